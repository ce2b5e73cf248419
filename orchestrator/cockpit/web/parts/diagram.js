// Draws an architecture map as boxes and arrows. The colony gives only names; every shape and place is worked out here.

import { svg } from "../lib/dom.js";

const BOX = { width: 190, height: 34 };
const GAP = { across: 24, down: 54 };
/** A layer with more parts than this takes several rows. */
const COLUMNS = 4;
/** Room for an arrow that leaves the top row upwards. */
const MARGIN = 24;

/**
 * The parts in rows, each above those that it uses. Where parts use each other, the earlier one is above.
 * @param {MapPart[]} parts
 */
function rowsOf(parts) {
  const rows = [];
  for (let left = parts; left.length;) {
    const waiting = left;
    const unused = waiting.filter(({ name }) => !waiting.some(({ uses }) => uses.includes(name)));
    const row = unused.length ? unused.slice(0, COLUMNS) : [waiting[0]];
    rows.push(row);
    left = waiting.filter((part) => !row.includes(part));
  }
  return rows;
}

/** @typedef {{ x: number, y: number }} Centre */

/** @param {Centre} from @param {Centre} to */
function arrow(from, to) {
  const way = to.y > from.y ? 1 : -1;
  // Two parts that use each other get an arrow each, side by side.
  const aside = way * 8;
  const start = from.y + (way * BOX.height) / 2;
  const end = to.y - (way * BOX.height) / 2;
  const pull = (way * GAP.down) / 2;
  // An arrow that skips a row bows out, so that it does not hide behind the boxes on its way.
  const bow = Math.abs(end - start) > GAP.down && Math.abs(to.x - from.x) < BOX.width ? BOX.width * 0.8 : 0;
  const head = end - way * 7;
  const curve = `M${from.x + aside} ${start}C${from.x + aside + bow} ${start + pull} ${to.x + aside + bow} ${head - pull}`;
  return svg(
    "g",
    "arrow",
    svg("path", { d: `${curve} ${to.x + aside} ${head}` }),
    svg("path", { class: "head", d: `M${to.x + aside} ${end}l-4 ${-way * 8}h8z` }),
  );
}

/** @param {MapPart} part @param {Centre} centre */
function box({ name, about }, { x, y }) {
  const outline = { x: x - BOX.width / 2, y: y - BOX.height / 2, rx: 7, ...BOX };
  return svg("g", "part", svg("title", "", about), svg("rect", outline), svg("text", { x, y }, name));
}

/** @param {MapPart[]} parts */
export function diagram(parts) {
  const rows = rowsOf(parts);
  const step = { x: BOX.width + GAP.across, y: BOX.height + GAP.down };
  const width = COLUMNS * step.x + 2 * MARGIN;
  const height = rows.length * step.y - GAP.down + 2 * MARGIN;
  /** @type {Map<string, Centre>} */
  const centres = new Map();
  rows.forEach((row, down) =>
    row.forEach(({ name }, across) => {
      const x = width / 2 + (across - (row.length - 1) / 2) * step.x;
      centres.set(name, { x, y: MARGIN + BOX.height / 2 + down * step.y });
    }),
  );
  const centre = (/** @type {string} */ name) => /** @type {Centre} */ (centres.get(name));
  return svg(
    "svg",
    { class: "diagram", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Which part uses which" },
    parts.map(({ name, uses }) => uses.map((used) => arrow(centre(name), centre(used)))),
    parts.map((part) => box(part, centre(part.name))),
  );
}
