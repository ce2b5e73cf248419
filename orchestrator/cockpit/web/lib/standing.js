// Who is signed in, and how the install stands.

import { get } from "./api.js";

const SCOPES = ["read", "operate", "launch", "approve", "operator"];

/** Fires `change` with each new overview. */
export const changes = new EventTarget();

/** @type {Overview | undefined} */
export let overview;

export async function refresh() {
  const read = /** @type {Overview} */ (await get("/overview"));
  overview = read;
  changes.dispatchEvent(new Event("change"));
  return read;
}

export function forget() {
  overview = undefined;
  changes.dispatchEvent(new Event("change"));
}

/**
 * Pages offer only what the server would allow.
 * @param {"operate" | "launch" | "approve" | "operator"} scope
 */
export function may(scope) {
  return SCOPES.indexOf(overview?.caller.scope ?? "") >= SCOPES.indexOf(scope);
}
