// Small helpers for the page. Names reach it only as `textContent`, so they stay text.

export const $ = (selector, within = document) => within.querySelector(selector);
export const copyOf = (template) => $(`template#${template}`).content.firstElementChild.cloneNode(true);
export const number = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export const svgElement = (tag, attributes) =>
  setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);

/** Where a pointer is, in the coordinates that an SVG draws in. */
export function pointIn(svg, event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [x, y];
}

/** Follows a drag from its `pointerdown`. A press that hardly moves is none: `end` is told so. */
export function drag(node, start, move, end) {
  const over = new AbortController();
  const on = (type, listener) => node.addEventListener(type, listener, { signal: over.signal });
  let moved = false;
  node.setPointerCapture(start.pointerId);
  on("pointermove", (event) => {
    moved ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 2;
    if (moved) move(event);
  });
  on("lostpointercapture", () => {
    over.abort();
    end(moved);
  });
}

export function toast(text) {
  $("#toast").textContent = text;
  $("#toast").animate({ opacity: [1, 1, 0], offset: [0, 0.9, 1] }, 1200 + 40 * text.length);
}
