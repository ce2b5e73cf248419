// Requests, polling, event streams, sockets and downloads. Each carries the session.

import * as session from "./session.js";

const POLL_MS = 2000;
/** A poll rests this many times as long as it took, so that a busy host is left to its colonies. */
const REST = 10;
const MAX_POLL_MS = 10_000;
const RECONNECT_MS = 1000;
/** A browser does not say when it has saved a download. It has begun to long before this. */
const DOWNLOAD_KEPT_MS = 60_000;

/** Fires `reached`, `unreachable` and `signed-out`. */
export const connection = new EventTarget();

export class Problem extends Error {
  /** @param {number} status 0 if skep did not answer. @param {string} message @param {Step} [step] */
  constructor(status, message, step) {
    super(message);
    this.status = status;
    this.step = step;
  }
}

/** @param {string} path @param {Record<string, string | number | boolean | null | undefined>} query */
function address(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
  return `/api${path}${pairs.length ? `?${search}` : ""}`;
}

/** @param {string} url @param {RequestInit} options @returns {Promise<Response>} */
async function fetchSignedIn(url, options = {}) {
  const sent = session.secret();
  const response = await fetch(url, { ...options, headers: { ...options.headers, ...session.headers() } });
  // A poll may be under way while the person signs in. Its refusal says nothing of the new session.
  if (response.status === 401 && session.secret() !== sent) return fetchSignedIn(url, options);
  return response;
}

/** @param {string} url @param {RequestInit} options @returns {Promise<any>} */
async function request(url, options) {
  try {
    return await replyOf(await fetchSignedIn(url, options).catch(() => null));
  } catch (error) {
    const isWrite = (options.method ?? "GET") !== "GET";
    if (isWrite && error instanceof Problem && !error.status)
      error.message += ". It may have done this all the same, so look before you try again";
    throw error;
  }
}

/** The JSON of a response, or else its problem is thrown. @param {Response | null} response @returns {Promise<any>} */
async function replyOf(response) {
  const reply = await response?.json().catch(() => null);
  // A tunnel or reverse proxy answers with a page of its own while skep is down.
  if (!response || !reply || !(response.ok || reply.error)) {
    connection.dispatchEvent(new Event("unreachable"));
    throw new Problem(0, "skep does not answer; see that `skep serve` runs");
  }
  connection.dispatchEvent(new Event("reached"));
  if (response.ok) return reply;
  if (response.status === 401) connection.dispatchEvent(new Event("signed-out"));
  throw new Problem(response.status, reply.error.message, reply.error.step);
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
 * Saves what a route gives as the file `name`, or as `name.tar` if it is an archive.
 * @param {string} path @param {string} name @param {Parameters<typeof address>[1]} [query]
 */
export async function download(path, name, query) {
  const response = await fetchSignedIn(address(path, query)).catch(() => null);
  if (!response?.ok) return replyOf(response);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = response.headers.get("Content-Type") === "application/x-tar" ? `${name}.tar` : name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_KEPT_MS);
}

/** @param {string} path @param {Parameters<typeof address>[1]} query */
export function openSocket(path, query) {
  return new WebSocket(location.origin.replace(/^http/, "ws") + address(path, query), session.subprotocols());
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
 * Hands over the server-sent events at `url` until their stream ends or breaks. An `EventSource` can send no header.
 * @param {AbortSignal} signal @param {string} url @param {(name: string, data: any) => void} take
 */
async function readEvents(signal, url, take) {
  const response = await fetchSignedIn(url, { signal }).catch(() => null);
  if (!response?.ok || !response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const piece = await reader.read().catch(() => null);
    if (!piece || piece.done || signal.aborted) return;
    const events = (unfinished + piece.value).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const lines of events.map((event) => event.split("\n"))) {
      const field = (/** @type {string} */ start) => lines.find((line) => line.startsWith(start))?.slice(start.length);
      const data = field("data: ");
      if (data) take(field("event: ") ?? "message", JSON.parse(data));
    }
  }
}

/**
 * Hands over each of a colony's events after the cursor `after` once, across restarts of the server. A page that is out
 * of sight gives up its connection, as a browser has only six for a host.
 * @param {AbortSignal} signal @param {string} path @param {{ after: number, only?: string }} query
 * @param {(event: Happening) => void} happened @param {() => void} changed The colony's record has.
 */
export function follow(signal, path, { after, only }, happened, changed) {
  let current = new AbortController();
  /** @param {string} name @param {any} data */
  const take = (name, data) => {
    if (name === "colony") changed();
    if (name !== "message") return;
    after = data.cursor;
    happened(data);
  };
  const open = async () => {
    current.abort();
    current = new AbortController();
    const wanted = AbortSignal.any([signal, current.signal]);
    while (!wanted.aborted && !document.hidden) {
      await readEvents(wanted, address(`${path}/stream`, { after, only }), take);
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
    }
  };
  document.addEventListener("visibilitychange", open, { signal });
  open();
}
