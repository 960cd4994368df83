// The sheet that is shown, the selected box, and all that the user can do to them.

import { get, set } from "./api.js";
import { boxOf, fetchBox, loadAnswers, loadPicture, meet, shapeOf, stateOf } from "./boxes.js";
import { decisionOf, same, save, saved } from "./decisions.js";
import { counted, toast } from "./dom.js";
import { gap } from "./shapes.js";

const UNDO_STEPS = 200;
const SAME_GESTURE_MS = 700;
const SAME_SHAPE = 0.01; // pixels
export const NO_FILTER = { label: null, image: null, imageName: "", text: "" };

// A sheet is {ids, after, cursor, filter}. All of `work` outlives a reload of the tab.
export const work = {
  sheet: null,
  selected: null,
  earlier: [],
  undo: [],
  redo: [],
  ...JSON.parse(sessionStorage.getItem(set.refinement)),
};
export const view = { capacity: 24, ready: false, scene: false, dragged: null, redraw() {} };

let ahead = null; // the next sheet, fetched while this one is looked at
let request = 0; // only the latest sheet asked for is shown
let turning = false;
let gesture = { id: null, time: 0 };

addEventListener("pagehide", () => sessionStorage.setItem(set.refinement, JSON.stringify(work)));

export const selectedBox = () => boxOf(work.selected);
export const sheetPictures = () => Promise.all(work.sheet.ids.map((id) => loadPicture(boxOf(id))));
export const undecided = () => work.sheet.ids.filter((id) => !stateOf(id) && boxOf(id).picture !== "failed");
export const queryOf = ({ view, label, image, text }) => ({ view, label, image, text });
const isQueue = ({ view }) => view === "doubtful" || view === "random";

async function fetchSheet(filter, after = null) {
  const { boxes, cursor } = await get("sheet", { ...queryOf(filter), after, count: view.capacity });
  return { ids: boxes.map((box) => meet(box).id), after, cursor, filter };
}

/** Shows the sheet that `find` gives, and then fetches what the next keys will need. */
async function show(find, selected) {
  const mine = ++request;
  turning = true;
  try {
    const sheet = await find();
    const boxes = await Promise.all(sheet.ids.map(fetchBox));
    if (selected != null) await fetchBox(selected);
    if (mine !== request) return;
    Object.assign(work, { sheet, selected: selected ?? sheet.ids[0] ?? null });
    view.ready = true;
    view.redraw();
    ahead = null;
    prepare(sheet, boxes).catch(() => {}); // what fails here is asked for again when it is needed
  } catch {
    toast("The server did not send the sheet.");
  } finally {
    if (mine === request) turning = false;
  }
}

async function prepare(sheet, boxes) {
  const current = () => work.sheet === sheet;
  await Promise.all(boxes.map((box) => loadPicture(box).then(view.redraw)));
  const next = current() && sheet.cursor != null && (await fetchSheet(sheet.filter, sheet.cursor));
  if (next && current()) ahead = next;
  for (const id of next?.ids ?? []) if (current()) await loadPicture(boxOf(id));
  for (const box of boxes) if (current()) await loadAnswers(box);
}

export async function start() {
  if (work.sheet?.ids.length) await show(() => work.sheet, work.selected);
  if (!view.ready) await show(() => fetchSheet({ view: "doubtful", ...NO_FILTER }));
}

export function filterBy(changes) {
  const filter = { ...work.sheet.filter, ...changes };
  work.earlier = [];
  view.scene = false;
  return show(() => saved().then(() => fetchSheet(filter)));
}

/** The same place in the list, after a change in how many boxes a sheet holds. */
export const refill = () => show(() => saved().then(() => fetchSheet(work.sheet.filter, work.sheet.after)));

/** After the last sheet comes the first, with any boxes that were passed over. */
export function next() {
  if (turning) return;
  const { sheet } = work;
  work.earlier = [...work.earlier.slice(-UNDO_STEPS), sheet];
  view.scene = false;
  return show(async () => {
    const ids = ahead?.ids.filter((id) => !isQueue(sheet.filter) || !stateOf(id));
    if (ids?.length) return { ...ahead, ids };
    await saved();
    const following = sheet.cursor != null && (await fetchSheet(sheet.filter, sheet.cursor));
    return following?.ids?.length ? following : fetchSheet(sheet.filter);
  });
}

export function previous() {
  const sheet = work.earlier.pop();
  view.scene = false;
  if (sheet) return show(() => sheet);
}

export function select(id) {
  work.selected = id;
  view.redraw();
}

export function step(by) {
  const { ids } = work.sheet;
  const id = ids[ids.indexOf(work.selected) + by];
  if (id != null) select(id);
}

function decide(decisions) {
  const changes = decisions
    .map(([id, after]) => [id, decisionOf(id), after])
    .filter(([, before, after]) => !same(before, after));
  if (!changes.length) return false;
  work.undo = [...work.undo.slice(-UNDO_STEPS), { changes, sheet: work.sheet, selected: work.selected }];
  work.redo = [];
  gesture.id = null;
  save(changes);
  view.redraw();
  return true;
}

/** Gives a box a shape. The steps of one turn of the wheel are undone together. */
export function reshape(box, shape, { continues = false } = {}) {
  const now = performance.now();
  const joins = continues && gesture.id === box.id && now - gesture.time < SAME_GESTURE_MS;
  const decision = gap(shape, box.proposal) < SAME_SHAPE ? ["accepted", box.proposal] : ["corrected", shape];
  if (!decide([[box.id, decision]])) return;
  if (joins) {
    const [[, , after]] = work.undo.pop().changes;
    work.undo.at(-1).changes[0][2] = after;
  }
  gesture = { id: continues ? box.id : null, time: now };
}

export async function pick(box, index) {
  const shape = (box.answers ?? (await loadAnswers(box)))[index];
  if (shape) reshape(box, shape);
}

export function accept(box) {
  reshape(box, shapeOf(box));
  step(1);
}

export function skip(box) {
  decide([[box.id, ["skipped", box.proposal]]]);
  step(1);
}

export const reset = (box) => decide([[box.id, null]]);

export function acceptSheet() {
  const boxes = undecided().map(boxOf);
  if (turning || boxes.some((box) => !box.picture)) return toast("Wait for the pictures.");
  if (decide(boxes.map((box) => [box.id, ["accepted", box.proposal]]))) {
    toast(`Accepted ${counted(boxes.length, "box", "boxes")}. Z takes it back.`);
  }
  return next();
}

/** Takes back a step, but not on a box that another tab has changed since, and shows its place. */
function reverse(from, to) {
  const last = from.pop();
  if (!last) return;
  const changes = last.changes
    .filter(([id, , after]) => same(decisionOf(id), after) || !boxOf(id))
    .map(([id, before, after]) => [id, after, before]);
  if (changes.length < last.changes.length) toast("Another tab has changed a box since. That change stays.");
  to.push({ ...last, changes });
  gesture.id = null;
  if (changes.length) save(changes);
  if (same(last.sheet, work.sheet) && boxOf(last.selected) && !turning) return select(last.selected);
  if (same(last.sheet, work.earlier.at(-1))) work.earlier.pop();
  return show(() => last.sheet, last.selected);
}

export const undo = () => reverse(work.undo, work.redo);
export const redo = () => reverse(work.redo, work.undo);
