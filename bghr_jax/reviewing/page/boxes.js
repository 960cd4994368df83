// The boxes that the page has met, with their pictures and the search's other answers.

import { address, get } from "./api.js";
import { decisionOf, learn } from "./decisions.js";

const PICTURE_SIDE = 640;
const KEPT = 1000;

const met = new Map(); // the least recently used first

export const boxOf = (id) => met.get(id);
export const stateOf = (id) => decisionOf(id)?.[0] ?? "";
export const shapeOf = (box) => (["", "skipped"].includes(stateOf(box.id)) ? box.proposal : decisionOf(box.id)[1]);

export function pictureAddress(image, [x0, y0, x1, y1], side = PICTURE_SIDE) {
  return address(`images/${image}.jpg`, { x0, y0, x1, y1, side });
}

export function meet(described) {
  const box = met.get(described.id) ?? described;
  learn(box.id, described.decision);
  met.delete(box.id);
  met.set(box.id, box);
  if (met.size > KEPT) met.delete(met.keys().next().value);
  return box;
}

export const fetchBox = async (id) => meet(met.get(id) ?? (await get(`boxes/${id}`)));

/** Sets `box.picture` to "shown" or "failed". A box that no one could see is never accepted. */
export function loadPicture(box) {
  return (box.loading ??= new Promise((done) => {
    const image = (box.pixels = new Image());
    image.onload = () => done((box.picture = "shown"));
    image.onerror = () => done(Object.assign(box, { picture: "failed", loading: null }));
    image.src = pictureAddress(box.image, box.window);
  }));
}

/** Sets `box.answers`, of which the first is the proposal. */
export function loadAnswers(box) {
  return (box.asking ??= get(`boxes/${box.id}/answers`)
    .catch(() => [])
    .then((others) => (box.answers = [box.proposal, ...others])));
}
