// A window onto a log of any length: it opens at the end, follows it, and pages back.

import { follow, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button } from "./controls.js";
import { failure, loading } from "./layout.js";

/** How many bytes of a log the page holds. What is further from the reader is dropped, and can be fetched again. */
const WINDOW_BYTES = 256 << 10;
/** A reader this near the end is kept at it. */
const STICK_PX = 60;

/** @typedef {{ end: number, size: number, node: HTMLElement }} Piece */
/**
 * @typedef {object} Source
 * @property {(before?: number) => Promise<{ start: number, pieces: Piece[], end: number }>} read Backwards.
 * @property {(signal: AbortSignal, after: number, add: (piece: Piece) => void, skip: () => Promise<void>) => void} follow
 */

/** @param {AbortSignal} signal @param {string} label @param {Source} source @param {Child} whenEmpty */
export function feed(signal, label, source, whenEmpty) {
  /** @type {Piece[]} */
  let pieces = [];
  let [start, size, sticks, following] = [0, 0, true, new AbortController()];
  const [list, blank] = [h("div", "pieces"), h("div", "blank", loading())];
  const [earlier, latest] = [
    button("Show earlier", goBack, "button more"),
    button("Jump to latest", open, "button latest"),
  ];
  const scroller = h("div", { class: "scroller", role: "log", "aria-label": label, tabindex: 0 }, earlier, list, blank);

  function settle() {
    earlier.hidden = start === 0;
    latest.hidden = sticks && !following.signal.aborted;
    blank.hidden = pieces.length > 0;
  }

  /** @param {"shift" | "pop"} side */
  function trim(side) {
    while (size > WINDOW_BYTES && pieces.length > 1) {
      const piece = /** @type {Piece} */ (pieces[side]());
      piece.node.remove();
      size -= piece.size;
      if (side === "shift") start = piece.end;
      else following.abort();
    }
    settle();
  }

  /** @param {Piece} piece */
  function add(piece) {
    pieces.push(piece);
    list.append(piece.node);
    size += piece.size;
    trim("shift");
  }

  async function goBack() {
    const [before, page, shown] = [start, await source.read(start), pieces[0]];
    // The window moved on while that was fetched.
    if (before !== start) return;
    const top = shown?.node.getBoundingClientRect().top;
    [start, sticks, pieces] = [page.start, false, [...page.pieces, ...pieces]];
    list.prepend(...page.pieces.map((piece) => piece.node));
    size += page.pieces.reduce((sum, piece) => sum + piece.size, 0);
    trim("pop");
    if (shown?.node.isConnected) scroller.scrollTop += shown.node.getBoundingClientRect().top - top;
  }

  async function open() {
    const page = await source.read();
    following.abort();
    following = new AbortController();
    [start, size, sticks, pieces] = [page.start, 0, true, []];
    fill(list);
    fill(blank, whenEmpty);
    page.pieces.forEach(add);
    settle();
    stick();
    source.follow(AbortSignal.any([signal, following.signal]), page.end, add, open);
  }

  function stick() {
    if (sticks) scroller.scrollTop = scroller.scrollHeight;
  }

  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const isNear = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < STICK_PX;
    [sticks, lastTop] = [isNear || (sticks && scroller.scrollTop >= lastTop), scroller.scrollTop];
    settle();
  });
  const observer = new ResizeObserver(stick);
  [list, scroller].forEach((element) => observer.observe(element));
  signal.addEventListener("abort", () => observer.disconnect());
  const begin = () => open().catch((error) => void fill(blank, failure(error, begin)));
  settle();
  begin();
  return h("div", "feed", scroller, latest);
}

/**
 * A colony's events.
 * @param {Watched} watched @param {"conversation" | undefined} only @param {(event: Happening) => HTMLElement} draw
 * @returns {Source}
 */
export function events({ path, refresh }, only, draw) {
  /** @param {Happening} event @returns {Piece} */
  const piece = (event) => ({ end: event.cursor, size: JSON.stringify(event).length, node: draw(event) });
  return {
    async read(before) {
      /** @type {Span & { items: Happening[] }} */
      const page = await get(`${path}/events`, { before, only, limit: 100 });
      return { ...page, pieces: page.items.map(piece) };
    },
    follow(signal, after, add) {
      follow(
        signal,
        path,
        { after, only },
        (event) => add(piece(event)),
        () => refresh().catch(() => {}),
      );
    },
  };
}
