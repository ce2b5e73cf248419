// Notes that colonies proposed for later ones, and their review.

import { get, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { may } from "../lib/standing.js";
import { button, paged } from "../parts/controls.js";
import { colonyLink, empty, heading, tabs } from "../parts/layout.js";
import { pill } from "../parts/state.js";

/** @type {Record<string, string>} */
const TONES = { pending: "warn", approved: "good", rejected: "plain" };

/** @param {Note} note */
function card(note) {
  const element = h("article", "card padded stack note");
  /** @param {Note} note @returns {HTMLElement} */
  const draw = ({ id, scope, subject, colony, review, text }) => {
    /** @param {string} label @param {string} wanted */
    const choice = (label, wanted) =>
      may("operator") &&
      review !== wanted &&
      button(label, () => send("PUT", `/memory/${id}`, { review: wanted }).then(draw));
    const about = h(
      "p",
      "meta",
      h("span", "", `For ${scope === "all" ? "every repository" : subject}`),
      h("span", "", "from ", colonyLink(colony)),
    );
    const actions = h("div", "actions", choice("Reject", "rejected"), choice("Approve", "approved"));
    return fill(
      element,
      h("p", "text", text),
      h("div", "heading", h("div", "actions", pill(TONES[review], words(review)), about), actions),
    );
  };
  return draw(note);
}

/** @param {AbortSignal} _ @param {string} review */
export async function memory(_, review = "pending") {
  const none = empty(`No ${review} notes`, "A colony proposes a note by writing `/harness/out/memory/repo/NAME.md`.");
  const notes = await paged(
    (after) => get("/memory", { review, after }),
    (items) => (items.length ? items.map(card) : none),
  );
  const filters = tabs(
    "Review",
    Object.keys(TONES).map((name) => [words(name), `#/memory/${name}`]),
    words(review),
  );
  return [heading("Memory", "Later colonies read a note only once an operator approves it."), filters, notes];
}
