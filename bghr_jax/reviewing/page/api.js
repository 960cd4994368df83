// Requests to the server. Addresses are relative, so each carries the page's token.

/** The server is there, and says no. */
export class Refusal extends Error {}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `${path}?${new URLSearchParams(given)}`;
}

async function answer(request) {
  const response = await request;
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw error ? new Refusal(error) : new Error(response.statusText);
}

export const get = (path, query) => answer(fetch(address(path, query)));
export const post = (path, body) => answer(fetch(path, { method: "POST", body: JSON.stringify(body) }));

export const set = await get("set");
