// The selected box in its whole image, among all the others.

import { get } from "./api.js";
import { boxOf, fetchBox, pictureAddress, shapeOf, stateOf } from "./boxes.js";
import { $, drag, pointIn, setAttributes, svgElement } from "./dom.js";
import { changed, outline, place, points } from "./picture.js";
import { select, selectedBox, view } from "./work.js";

const OVERVIEW_SIDE = 2048;
const NEIGHBOURS = 5000;
const LEAST_SIDE = 24; // pixels of the image

const scene = $("#scene");
const svg = $("svg", scene);
let sight; // [x, y, width, height]
let sharpening;

function look(at) {
  sight = at;
  svg.setAttribute("viewBox", sight.join(" "));
  clearTimeout(sharpening);
  sharpening = setTimeout(sharpen, 150);
}

/** Lays the part in sight, at the screen's own resolution, over the overview. */
function sharpen() {
  if (!view.scene) return;
  const { image, size } = selectedBox();
  const { left, top, right, bottom } = svg.getBoundingClientRect();
  const part = [[left, top], [right, bottom]]
    .flatMap(([clientX, clientY]) => pointIn(svg, { clientX, clientY }))
    .map((value, i) => Math.round(Math.max(0, Math.min(value, size[i % 2]))));
  const sides = [part[2] - part[0], part[3] - part[1]];
  if (Math.min(...sides) < 1) return;
  const side = Math.min(Math.ceil(Math.max(...sides) * svg.getScreenCTM().a * devicePixelRatio), 4096);
  const loading = Object.assign(new Image(), { src: pictureAddress(image, part, side) });
  loading.onload = () => image === selectedBox()?.image && place($(".detail", svg), part, loading.src);
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  const [x, y] = pointIn(svg, event);
  const longer = Math.max(sight[2], sight[3]);
  const most = (1.5 * Math.max(...selectedBox().size)) / longer;
  const scale = Math.max(LEAST_SIDE / longer, Math.min(Math.exp(event.deltaY / 400), most));
  look([x + (sight[0] - x) * scale, y + (sight[1] - y) * scale, sight[2] * scale, sight[3] * scale]);
});

svg.addEventListener("pointerdown", (start) => {
  const [from, { id }] = [pointIn(svg, start), start.target.dataset];
  const pan = (event) => {
    const to = pointIn(svg, event);
    look([sight[0] + from[0] - to[0], sight[1] + from[1] - to[1], sight[2], sight[3]]);
  };
  drag(svg, start, pan, async (moved) => {
    if (!moved && id) select((await fetchBox(+id)).id);
  });
});

async function drawOthers(box) {
  const others = await get(`boxes/${box.id}/neighbours`, { count: NEIGHBOURS }).catch(() => []);
  if (box !== selectedBox()) return;
  const polygons = others.map(([id, seen, state]) =>
    svgElement("polygon", {
      points: points(boxOf(id) ? shapeOf(boxOf(id)) : seen),
      "data-state": boxOf(id) ? stateOf(id) : (state ?? "skipped"),
      ...(state != null && { "data-id": id }),
    }),
  );
  $(".others", svg).replaceChildren(...polygons);
}

export function draw() {
  const box = selectedBox();
  view.scene &&= Boolean(box);
  scene.hidden = !view.scene;
  const shown = view.scene ? box : null;
  if (changed(scene, shown?.image) && shown) {
    const whole = [0, 0, ...box.size];
    place($(".whole", svg), whole, pictureAddress(box.image, whole, Math.min(Math.max(...box.size), OVERVIEW_SIDE)));
    place($(".detail", svg), whole, "");
    $(".others", svg).replaceChildren();
    look(whole);
  }
  if (changed(svg, shown) && shown) drawOthers(box);
  if (!shown) return;
  const shape = shapeOf(box);
  const r = Math.max(0.8 * Math.hypot(shape[2], shape[3]), Math.max(...box.size) / 60);
  outline(svg, shape);
  $(".box", svg).dataset.state = stateOf(box.id);
  setAttributes($(".ring", svg), { cx: shape[0], cy: shape[1], r });
}
