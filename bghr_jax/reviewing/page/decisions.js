// Decisions take effect at once, and stay in the browser's storage until the server has them.
//
// A decision is [kind, shape], or null. A change is [box, before, after]: the server refuses one
// whose `before` is out of date, so a tab never overwrites work that it has not shown.

import { Refusal, post, set } from "./api.js";

const POLL_MS = 1500;
const UNSENT = `${set.edition} unsent `;
const ADDRESS = `${set.edition} address`;
const ownKey = UNSENT + crypto.randomUUID();

const known = new Map();
const batches = []; // the first may have arrived unanswered, so it is sent again as it is
let since = 0;
let wake = () => {};
const waiting = [];

export const server = { progress: null, problem: null, failed: false };
export const events = new EventTarget();
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const decisionOf = (id) => known.get(id) ?? null;
export const unsent = () => new Set(batches.flat().map(([id]) => id));
export const saved = () => (batches.length ? new Promise((done) => waiting.push(done)) : Promise.resolve());

/** Takes a decision that came with a box, which can only be as new as those already known. */
export function learn(id, decision) {
  if (!known.has(id)) known.set(id, decision);
}

export function save(changes) {
  if (batches.length < 2) batches.push([]);
  const batch = batches.at(-1);
  for (const [id, before, after] of changes) {
    known.set(id, after);
    const earlier = batch.find(([other]) => other === id);
    if (earlier) earlier[2] = after;
    else batch.push([id, before, after]);
  }
  keep();
  wake();
}

function keep() {
  if (batches.length) localStorage.setItem(ownKey, JSON.stringify(batches));
  else localStorage.removeItem(ownKey);
}

async function sync() {
  const changes = batches[0];
  const reply = await post("sync", { since, changes: changes ?? [] });
  if (changes) batches.shift();
  keep();
  const ours = unsent();
  for (const [id, decision] of reply.decided) if (!ours.has(id)) known.set(id, decision);
  if (reply.since !== since || !server.progress) server.progress = reply.progress;
  since = reply.since;
  Object.assign(server, { problem: reply.problem, failed: false });
  if (reply.refused.length) events.dispatchEvent(new CustomEvent("refused", { detail: reply.refused }));
  if (!batches.length) for (const done of waiting.splice(0)) done();
}

/** A tab holds a lock for as long as it lives. What a closed one left unsent is sent from here. */
function adoptUnsent() {
  navigator.locks.request(ownKey, () => new Promise(() => {}));
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(UNSENT))) {
    navigator.locks.request(key, () => {
      batches.push(...JSON.parse(localStorage.getItem(key) ?? "[]"));
      keep();
      localStorage.removeItem(key);
      wake();
    });
  }
}

/** A server that is started again has a new token. Old tabs follow the first page that it opens. */
function followRestarts() {
  localStorage.setItem(ADDRESS, location.href);
  addEventListener("storage", ({ key, newValue }) => {
    if (key === ADDRESS && newValue) location.replace(newValue);
  });
}

export async function keepInSync() {
  adoptUnsent();
  followRestarts();
  for (;;) {
    await sync().catch((error) => {
      const stopped = "The server has stopped. Run bghr review again, and open the address that it prints.";
      const cause = error instanceof Refusal ? `Cannot save: ${error.message}.` : stopped;
      Object.assign(server, { problem: cause, failed: true });
    });
    events.dispatchEvent(new Event("synced"));
    if (batches.length && !server.failed) continue;
    await new Promise((done) => setTimeout((wake = done), POLL_MS));
  }
}
