// A close-up: the pixels round a label, under outlines that stay sharp at any size.

import { $, setAttributes } from "./dom.js";
import { corners, upright } from "./shapes.js";

const LEAST_SIDE = 16; // pixels of the image

export const points = (shape) => corners(shape).join(" ");

export function place(image, [x0, y0, x1, y1], href) {
  setAttributes(image, { x: x0, y: y0, width: x1 - x0, height: y1 - y0, href });
}

/** Shows a square `context` times as large as the label. Returns that square's side. */
export function frame(svg, box, context) {
  const [cx, cy, w, h] = upright(box.hbox);
  const side = context * Math.max(w, h, LEAST_SIDE);
  svg.setAttribute("viewBox", [cx - side / 2, cy - side / 2, side, side].join(" "));
  $(".label", svg).setAttribute("points", points(upright(box.hbox)));
  place($("image", svg), box.window, box.picture === "shown" ? box.pixels.src : "");
  return side;
}

export function outline(svg, shape) {
  for (const polygon of svg.querySelectorAll(".halo, .box")) polygon.setAttribute("points", points(shape));
}

/** Whether what is drawn in `node` depends on anything that has changed since the last call. */
export function changed(node, ...inputs) {
  const before = node.inputs;
  node.inputs = inputs;
  return before?.length !== inputs.length || inputs.some((input, i) => input !== before[i]);
}
