// A patch, file by file. A large one is drawn as it is asked for.

import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { parse } from "../lib/patch.js";
import { button } from "./controls.js";

/** How many lines and files are drawn at a time. A thousand lines take a few tens of milliseconds. */
const LINES = 1000;
const FILES = 200;

/**
 * @template T
 * @param {T[]} items
 * @param {number} count
 * @param {string} noun
 * @param {(item: T) => Child} draw
 * @returns {Child}
 */
function inParts(items, count, noun, draw) {
  const rest = items.slice(count);
  const show = () => more.replaceWith(h("div", "parts", inParts(rest, count, noun, draw)));
  const more = button(`${counted(rest.length, `more ${noun}`)} not shown`, show, "button more");
  return [items.slice(0, count).map(draw), rest.length > 0 && more];
}

/** @param {import("../lib/patch.js").Line} line */
function row({ kind, before, after, text }) {
  const tag = kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
  return h("div", { class: `line ${kind}`, "data-before": before, "data-after": after }, h(tag, "", text));
}

/** @param {number} added @param {number} removed */
function tally(added, removed) {
  return h("span", "tally", h("span", "good", `+${added}`), " ", h("span", "bad", `−${removed}`));
}

/** @param {string} patch */
export function diff(patch) {
  const files = parse(patch);
  let room = LINES;
  /** @param {import("../lib/patch.js").Change} file */
  const card = ({ name, notes, added, removed, lines }) => {
    const summary = h(
      "summary",
      "",
      h("bdi", "name", name),
      h("span", "muted", notes.join(", ")),
      tally(added, removed),
    );
    const details = h("details", { class: "card file", open: lines.length <= room }, summary);
    const draw = () => details.append(h("div", "lines", inParts(lines, LINES, "line", row)));
    if (details.open) {
      room -= lines.length;
      draw();
    } else {
      details.addEventListener("toggle", draw, { once: true });
    }
    return details;
  };
  const sum = (/** @type {"added" | "removed"} */ kind) => files.reduce((total, file) => total + file[kind], 0);
  const total = h("p", "muted", `${counted(files.length, "file")} changed `, tally(sum("added"), sum("removed")));
  return h("div", "diff", total, inParts(files, FILES, "file", card));
}
