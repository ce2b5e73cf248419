// Requests, polling and event streams.

const POLL_MS = 2000;
/** A poll rests this many times as long as it took, so that a busy host is left to its colonies. */
const REST = 10;
const MAX_POLL_MS = 10_000;
const RECONNECT_MS = 1000;

/** Fires `reached`, `unreachable` and `signed-out`. */
export const connection = new EventTarget();

export class Problem extends Error {
  /** @param {number} status 0 if skep did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {Record<string, string | number | boolean | null | undefined>} query */
export function address(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
  return `/api${path}${pairs.length ? `?${search}` : ""}`;
}

/** @param {string} url @param {RequestInit} options @returns {Promise<any>} */
async function request(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  // A tunnel or reverse proxy answers with a page of its own while skep is down.
  if (!response || !reply || !(response.ok || reply.error)) {
    connection.dispatchEvent(new Event("unreachable"));
    throw new Problem(0, "skep does not answer; see that `skep serve` runs");
  }
  connection.dispatchEvent(new Event("reached"));
  if (response.ok) return reply;
  if (response.status === 401) connection.dispatchEvent(new Event("signed-out"));
  throw new Problem(response.status, reply.error.message);
}

/** @param {string} path @param {Parameters<typeof address>[1]} [query] */
export function get(path, query) {
  return request(address(path, query), {});
}

/** @param {"POST" | "PUT" | "DELETE"} method @param {string} path @param {object} fields */
export function send(method, path, fields = {}) {
  const body = method === "DELETE" ? undefined : JSON.stringify(fields);
  return request(address(path), { method, body, headers: body ? { "Content-Type": "application/json" } : {} });
}

/**
 * Runs `work` again and again while the page is in sight.
 * @param {AbortSignal} signal @param {() => unknown} work
 */
export async function poll(signal, work) {
  for (let took = 0; ;) {
    await new Promise((resolve) => setTimeout(resolve, Math.min(POLL_MS + REST * took, MAX_POLL_MS)));
    if (signal.aborted) return;
    const began = performance.now();
    try {
      if (!document.hidden) await work();
    } catch (error) {
      // What is shown stays, and the shell says when skep is out of reach.
      if (!(error instanceof Problem)) throw error;
    }
    took = performance.now() - began;
  }
}

/**
 * Hands over each of a colony's events after the cursor `after` once, across restarts of the server. A page that is out
 * of sight gives up its connection, as a browser has only six for a host.
 * @param {AbortSignal} signal @param {string} path @param {{ after: number, only?: string }} query
 * @param {(event: Happening) => void} happened @param {() => void} changed The colony's record has.
 */
export function follow(signal, path, { after, only }, happened, changed) {
  /** @type {EventSource | undefined} */
  let source;
  const open = () => {
    source?.close();
    if (signal.aborted || document.hidden) return;
    source = new EventSource(address(`${path}/stream`, { after, only }));
    source.addEventListener("colony", changed);
    source.addEventListener("message", ({ data }) => {
      const event = JSON.parse(data);
      after = event.cursor;
      happened(event);
    });
    // By itself, an EventSource gives up for good at a reverse proxy's 502.
    source.addEventListener("error", () => {
      source?.close();
      setTimeout(open, RECONNECT_MS);
    });
  };
  document.addEventListener("visibilitychange", open, { signal });
  signal.addEventListener("abort", open);
  open();
}
