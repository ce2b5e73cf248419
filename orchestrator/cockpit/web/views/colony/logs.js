// A colony's output, and all that happened at its boundaries.

import { get, poll } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { clock } from "../../lib/format.js";
import { events, feed } from "../../parts/feed.js";
import { empty } from "../../parts/layout.js";

/** A log that is this many pages ahead is not caught up with, but opened again at its end. */
const MAX_LAG = 16;

/** @param {Span & { text: string }} page */
function pieces({ text, end }) {
  return text ? [{ end, size: text.length, node: h("span", "", text.replaceAll("\r\n", "\n")) }] : [];
}

/** @param {Watched} watched */
export function output({ signal, path }) {
  /** @type {import("../../parts/feed.js").Source} */
  const source = {
    async read(before) {
      const page = await get(`${path}/output`, { before });
      return { ...page, pieces: pieces(page) };
    },
    follow(signal, after, add, skip) {
      poll(signal, async () => {
        for (let more = true, count = 0; more; count++) {
          if (count === MAX_LAG) return skip();
          const page = await get(`${path}/output`, { after });
          if (signal.aborted) return;
          pieces(page).forEach(add);
          [more, after] = [page.more && page.end > after, page.end];
        }
      });
    },
  };
  return h(
    "div",
    "card log fills",
    feed(signal, "Output", source, empty("No output", "What the command prints appears here.")),
  );
}

/** @param {Happening} event */
function line({ time_ms, kind, text, data }) {
  const isTrouble = kind === "defeated" || ["refused", "failed"].includes(data?.event);
  return h(
    "div",
    "event",
    h("span", "muted", clock(time_ms)),
    h("span", "muted", kind),
    h("span", isTrouble ? "bad" : "", text),
  );
}

/** @param {Watched} watched */
export function eventLog(watched) {
  const none = empty("No events", "Requests, refusals and the agent's steps appear here.");
  return h("div", "card log fills", feed(watched.signal, "Events", events(watched, undefined, line), none));
}
