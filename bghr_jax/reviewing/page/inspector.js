// The selected box, large: its handles, its measures, and the search's other answers.

import { get, set } from "./api.js";
import { boxOf, loadAnswers, loadPicture, shapeOf, stateOf } from "./boxes.js";
import { same } from "./decisions.js";
import { $, copyOf, drag, element, pointIn, svgElement } from "./dom.js";
import { changed, frame, outline, points } from "./picture.js";
import * as shapes from "./shapes.js";
import { pick, reshape, selectedBox, sheetPictures, view } from "./work.js";

const CONTEXT = 1.8;
const NEIGHBOURS = 40;
const CURSORS = ["ns-resize", "nesw-resize", "ew-resize", "nwse-resize"];

const panel = $("#inspector");
const svg = $(".close-up").appendChild(copyOf("picture"));
const answers = [0, 1, 2, 3, 4].map((index) => {
  const properties = { ariaLabel: `Answer ${index + 1}`, onclick: () => pick(selectedBox(), index) };
  const button = element("button", properties, copyOf("picture"), element("kbd", {}, index + 1));
  return $("#answers").appendChild(button);
});
let side = 1;

function handles(shape) {
  const corners = shapes.corners(shape);
  const sides = corners.map(([x1, y1], i) => {
    const [x2, y2] = corners[(i + 1) % 4];
    const line = svgElement("line", { x1, y1, x2, y2, "data-side": i });
    line.style.cursor = CURSORS.at(Math.round((Math.atan2(y2 - y1, x2 - x1) * 4) / Math.PI) % 4);
    return line;
  });
  const dots = corners.flatMap(([cx, cy]) => [
    svgElement("circle", { cx, cy, r: side / 95 }),
    svgElement("circle", { cx, cy, r: side / 40, class: "reach" }),
  ]);
  return [...sides, ...dots];
}

/** What a drag that began on this part makes of the shape, given where it began and where it is. */
function gripOn(part, box, shape) {
  const by = (from, to) => [to[0] - from[0], to[1] - from[1]];
  const bearing = (point) => Math.atan2(...by(shape, point).reverse());
  if (part.matches("line")) return (from, to) => shapes.resized(shape, +part.dataset.side, by(from, to));
  if (part.matches(".box")) return (from, to) => shapes.moved(shape, by(from, to));
  return (from, to, free) =>
    free ? shapes.spun(shape, bearing(to) - bearing(from)) : shapes.aimed(box, view.dragged ?? shape, to);
}

svg.addEventListener("pointerdown", (start) => {
  const box = selectedBox();
  if (start.button !== 0 || box.picture !== "shown") return;
  const grip = gripOn(start.target, box, shapeOf(box));
  const from = pointIn(svg, start);
  const move = (event) => {
    view.dragged = grip(from, pointIn(svg, event), event.shiftKey);
    draw();
  };
  drag(svg, start, move, (moved) => {
    const shape = view.dragged;
    view.dragged = null;
    if (moved) reshape(box, shape);
  });
});

/** One box at a time, so that a held arrow key leaves no queue of requests behind it. */
function fetcher(field, load) {
  let busy = false;
  return async (box) => {
    if (busy || box[field]) return;
    busy = true;
    await Promise.all([loadPicture(box), sheetPictures()]);
    box[field] = await load(box);
    busy = false;
    view.redraw();
  };
}

const fetchAnswers = fetcher("answers", loadAnswers);
const fetchNeighbours = fetcher("neighbours", ({ id }) =>
  get(`boxes/${id}/neighbours`, { count: NEIGHBOURS }).catch(() => []),
);

export function draw() {
  const box = selectedBox();
  panel.inert = !box;
  if (!box) return;
  const shape = view.dragged ?? shapeOf(box);
  const [name, colour] = set.classes[box.label];
  if (changed(panel, box, box.picture)) {
    side = frame(svg, box, CONTEXT);
    for (const button of answers) frame($("svg", button), box, 1.3);
    $(".title h2").textContent = $(".title h2").title = name;
    $(".title .swatch").style.background = colour;
    $("#confidence").textContent = box.confidence.toFixed(2);
    $("#source").textContent = $("#source").title = `Box ${box.row + 1} of ${box.name}`;
  }
  if (changed($(".others", svg), box, box.neighbours)) {
    const others = (box.neighbours ?? []).map(([id, seen]) => (boxOf(id) ? shapeOf(boxOf(id)) : seen));
    $(".others", svg).replaceChildren(...others.map((one) => svgElement("polygon", { points: points(one) })));
  }
  if (changed(svg, box, shape)) {
    const [long, short, degrees] = shapes.measures(shape);
    outline(svg, shape);
    $(".handles", svg).replaceChildren(...handles(shape));
    $("#angle").textContent = `${degrees.toFixed(1).replace("-0.0", "0.0")}°`;
    $("#size").textContent = `${Math.round(long)} × ${Math.round(short)} px`;
  }
  panel.dataset.state = $(".title .state").textContent = stateOf(box.id);
  $("#answers").ariaBusy = !box.answers;
  answers.forEach((button, index) => {
    const answer = (box.answers ?? [box.proposal])[index];
    Object.assign(button, { disabled: !answer, ariaCurrent: same(answer, shape) });
    if (answer) outline($("svg", button), answer);
  });
  fetchNeighbours(box);
  fetchAnswers(box);
}
