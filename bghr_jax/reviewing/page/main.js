// Joins the keys, the buttons and the wheel to the actions, and the actions to the drawing.

import { set } from "./api.js";
import { shapeOf } from "./boxes.js";
import { events, keepInSync, server, unsent } from "./decisions.js";
import { $, counted, toast } from "./dom.js";
import * as inspector from "./inspector.js";
import * as scene from "./scene.js";
import * as shapes from "./shapes.js";
import * as sheet from "./sheet.js";
import * as sidebar from "./sidebar.js";
import * as acts from "./work.js";
import { filterBy, reshape, selectedBox, view, work } from "./work.js";

const WHEEL_STEP = 50; // of `deltaY`; a notch is two steps
const DEGREE = Math.PI / 180;

/** An action on the selected box, if there is one and its picture is there to be seen. */
const onBox = (action) => (event) => selectedBox()?.picture === "shown" && action(selectedBox(), event);
const reshaping = (make) => onBox((box) => reshape(box, make(box, shapeOf(box))));

function turn(box, steps, free) {
  const shape = shapeOf(box);
  reshape(box, free ? shapes.spun(shape, (steps * DEGREE) / 2) : shapes.turned(box, shape, steps), { continues: true });
}

function showScene(shown) {
  view.scene = shown;
  if (!shown && !work.sheet.ids.includes(work.selected)) work.selected = work.sheet.ids[0] ?? null;
  view.redraw();
}

function zoom(by) {
  sheet.zoom(by);
  return acts.refill();
}

function switchTheme() {
  const shown = localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem("theme", (document.documentElement.dataset.theme = shown === "dark" ? "light" : "dark"));
}

const ACTIONS = {
  acceptSheet: () => (view.scene ? showScene(false) : acts.acceptSheet()),
  accept: onBox(acts.accept),
  skip: onBox(acts.skip),
  reset: onBox(acts.reset),
  left: onBox((box, event) => turn(box, -1, event.shiftKey)),
  right: onBox((box, event) => turn(box, 1, event.shiftKey)),
  mirror: reshaping((_, shape) => shapes.mirrored(shape)),
  horizontal: reshaping((box) => shapes.upright(box.hbox)),
  scene: () => showScene(!view.scene),
  next: acts.next,
  previous: acts.previous,
  undo: acts.undo,
  redo: acts.redo,
  theme: switchTheme,
  help: () => $("#help").showModal(),
};

const REPEATING_KEYS = {
  q: ACTIONS.left,
  e: ACTIONS.right,
  arrowleft: () => acts.step(-1),
  arrowright: () => acts.step(1),
  arrowup: () => acts.step(-sheet.layout.columns),
  arrowdown: () => acts.step(sheet.layout.columns),
};

const KEYS = {
  ...REPEATING_KEYS,
  ...Object.fromEntries([1, 2, 3, 4, 5].map((n) => [n, onBox((box) => acts.pick(box, n - 1))])),
  enter: ACTIONS.acceptSheet,
  " ": ACTIONS.accept,
  s: ACTIONS.skip,
  r: ACTIONS.reset,
  m: ACTIONS.mirror,
  h: ACTIONS.horizontal,
  w: ACTIONS.scene,
  n: ACTIONS.next,
  p: ACTIONS.previous,
  z: (event) => (event.shiftKey ? acts.redo() : acts.undo()),
  y: ACTIONS.redo,
  t: ACTIONS.theme,
  "?": ACTIONS.help,
  c: (event) => sidebar.stepClass(event.shiftKey ? -1 : 1),
  i: onBox(({ image, name }) => filterBy({ image: image === work.sheet.filter.image ? null : image, imageName: name })),
  "/": () => $("#search").select(),
  escape: () => (view.scene ? showScene(false) : filterBy(acts.NO_FILTER)),
  "+": () => zoom(1),
  "=": () => zoom(1),
  "-": () => zoom(-1),
  b: () => document.body.classList.toggle("bright"),
  o: () => document.body.classList.add("bare"),
};

/** Where a layout has no Latin letters or digits on them, keys go by their place. */
function keyOf({ key, code }) {
  const byPlace = /^Digit[1-5]/.test(code) ? !"+-=/?".includes(key) : /^Key/.test(code) && /[^ -~]/.test(key);
  return (byPlace ? code.at(-1) : key).toLowerCase();
}

function onKey(event) {
  const key = keyOf(event);
  if (event.target === $("#search")) {
    if (key === "enter" || key === "escape") event.target.blur();
    return;
  }
  const pressesButton = event.target.matches("button") && (key === "enter" || key === " ");
  const shortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y");
  if (!Object.hasOwn(KEYS, key) || $("#help").open || pressesButton || shortcut) return;
  event.preventDefault();
  if (!view.dragged && (!event.repeat || key in REPEATING_KEYS)) KEYS[key](event);
}

let rolled = 0;

function onWheel(event, box) {
  if (box?.picture !== "shown" || event.ctrlKey || view.dragged) return;
  event.preventDefault();
  rolled += event.deltaY || (event.shiftKey ? event.deltaX : 0); // some systems swap them with Shift
  const steps = Math.trunc(rolled / WHEEL_STEP);
  if (!steps) return;
  rolled = 0;
  work.selected = box.id;
  turn(box, steps, event.shiftKey);
}

function drawStatus() {
  const waiting = unsent().size;
  const status = server.failed ? "failed" : waiting ? "saving" : "saved";
  const kept = server.failed && waiting ? ` This browser keeps ${counted(waiting, "decision")} until then.` : "";
  $("#saving").dataset.status = status;
  $("#saving").textContent = { failed: waiting ? "Not saved" : "Stopped", saving: "Saving", saved: "Saved" }[status];
  Object.assign($("#problem"), { hidden: !server.problem, textContent: server.problem ? server.problem + kept : "" });

  const count = acts.undecided().length;
  $("#accept-text").textContent = view.scene ? "Back to the sheet" : count ? `Accept ${count} and go on` : "Go on";
  const idle = { undo: !work.undo.length, redo: !work.redo.length, previous: !work.earlier.length };
  for (const [action, disabled] of Object.entries(idle)) $(`[data-do="${action}"]`).disabled = disabled;
}

view.redraw = () => {
  if (!view.ready) return;
  for (const part of [sheet, scene, inspector, sidebar]) part.draw();
  drawStatus();
};

document.title = `${set.name} · bghr review`;
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
$("#set-name").textContent = set.name;
$("#set-size").textContent = `${counted(set.boxes, "box", "boxes")} in ${counted(set.images, "image")}`;
events.addEventListener("synced", view.redraw);
events.addEventListener("refused", ({ detail }) =>
  toast(`Another tab had just decided ${counted(detail.length, "box", "boxes")}. Its work stays.`),
);
sheet.lay();
keepInSync();
await acts.start();

const tileAt = (event) => event.target.closest("figure")?.box;
new ResizeObserver(sheet.lay).observe($("#stage"));
addEventListener("keydown", onKey);
for (const type of ["keyup", "blur"]) addEventListener(type, () => document.body.classList.remove("bare"));
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button")) return;
  event.preventDefault(); // a button that took the focus would take Enter and Space too
  document.activeElement.blur();
});
addEventListener("click", (event) => {
  const { dataset } = event.target.closest("button") ?? {};
  if (dataset?.do) ACTIONS[dataset.do](event);
  if (dataset?.view) filterBy({ view: dataset.view });
});
$("#sheet").addEventListener("pointerdown", (event) => tileAt(event) && acts.select(tileAt(event).id));
$("#sheet").addEventListener("dblclick", (event) => tileAt(event) && showScene(true));
$("#sheet").addEventListener("wheel", (event) => onWheel(event, tileAt(event)));
$(".close-up").addEventListener("wheel", (event) => onWheel(event, selectedBox()));
$("#search").addEventListener("input", ({ target }) => filterBy({ text: target.value, image: null }));
