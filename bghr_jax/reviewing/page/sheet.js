// The grid of close-ups. It always fits the window, so one key accepts only what is in sight.

import { set } from "./api.js";
import { boxOf, shapeOf, stateOf } from "./boxes.js";
import { $, copyOf } from "./dom.js";
import { changed, frame, outline } from "./picture.js";
import { view, work } from "./work.js";

const CONTEXT = 1.45;
const CAPTION = 24;
const SIZES = [104, 132, 164, 208, 270, 360];

const grid = $("#sheet");
export const layout = { size: Number(localStorage.getItem("size") ?? 2), columns: 1 };

export function zoom(by) {
  layout.size = Math.max(0, Math.min(layout.size + by, SIZES.length - 1));
  localStorage.setItem("size", layout.size);
  lay();
}

/** Chooses the columns and rows. A sheet that was filled for a larger window is squeezed in. */
export function lay() {
  const { clientWidth: width, clientHeight: height } = $("#stage");
  const fit = (size) => [width / size, height / (size + CAPTION)].map((n) => Math.max(Math.round(n), 1));
  let size = Math.max(SIZES[layout.size], Math.sqrt((width * height) / 150));
  let [columns, rows] = fit(size);
  view.capacity = columns * rows;
  while (columns * rows < work.sheet?.ids.length && size > 1) [columns, rows] = fit((size *= 0.95));
  layout.columns = columns;
  grid.style.setProperty("--columns", columns);
  grid.style.setProperty("--rows", rows);
}

function tileOf(id) {
  const [tile, box] = [copyOf("tile"), boxOf(id)];
  const [name, colour] = set.classes[box.label];
  tile.prepend(copyOf("picture"));
  Object.assign(tile, { box, title: `${name} in ${box.name}` });
  $(".name", tile).textContent = name;
  $(".swatch", tile).style.background = colour;
  $(".confidence", tile).textContent = box.confidence.toFixed(2);
  return tile;
}

function emptyText({ view, label, image, text }) {
  if (label != null || image != null || text) return ["No box matches", "Esc clears the filters."];
  if (view === "reviewed") return ["Nothing reviewed yet", "Boxes that you accept or correct come here."];
  if (view === "skipped") return ["Nothing skipped", "S sets aside a box that you cannot judge."];
  return ["Every box has been seen", "The label files show your decisions."];
}

export function draw() {
  if (changed(grid, work.sheet)) {
    grid.replaceChildren(...work.sheet.ids.map(tileOf));
    [$("#empty b").textContent, $("#empty span").textContent] = emptyText(work.sheet.filter);
    $("#empty").hidden = work.sheet.ids.length > 0;
    lay();
  }
  for (const tile of grid.children) {
    const [{ box }, svg] = [tile, $("svg", tile)];
    tile.ariaSelected = box.id === work.selected;
    if (changed(svg, box.picture)) frame(svg, box, CONTEXT);
    if (!changed(tile, shapeOf(box), stateOf(box.id), box.picture)) continue;
    outline(svg, shapeOf(box));
    tile.dataset.state = stateOf(box.id);
    $(".state", tile).textContent = box.picture === "failed" ? "cannot read the image" : stateOf(box.id);
  }
}
