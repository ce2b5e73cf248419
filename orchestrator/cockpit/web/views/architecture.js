// The newest architecture map of each repository.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { repositoryName, words } from "../lib/format.js";
import { may } from "../lib/standing.js";
import { button } from "../parts/controls.js";
import { diagram } from "../parts/diagram.js";
import { colonyLink, empty, heading, later, table } from "../parts/layout.js";
import { readerForm } from "../parts/reader-form.js";
import { pill } from "../parts/state.js";

const SHORT_COMMIT = 12;

/** @param {MapNote} found */
function freshness({ stale, head }) {
  if (!head) return pill("plain", "Repository not found");
  return stale ? pill("warn", `Stale: now at ${head.slice(0, SHORT_COMMIT)}`) : pill("good", "Up to date");
}

/** @param {MapNote} found @param {() => unknown} again */
function card(found, again) {
  const { note, review, origin, colony, commit, map } = found;
  /** @param {string} label @param {string} wanted */
  const choice = (label, wanted) =>
    may("operator") &&
    review !== wanted &&
    button(label, () => send("PUT", `/memory/${note}`, { review: wanted }).then(again));
  const about = h(
    "p",
    "meta",
    h("span", "", "Commit ", h("span", "mono", commit.slice(0, SHORT_COMMIT))),
    h("span", "", "from ", colonyLink(colony)),
  );
  const standing = [pill(review === "approved" ? "good" : "warn", words(review)), freshness(found), about];
  const rows = map.parts.map(({ name, path, about, uses }) =>
    [name, path, about, uses.join(", ")].map((text) => h("span", "text", text)),
  );
  return h(
    "article",
    "card padded stack",
    h("h2", "", repositoryName({ origin })),
    h(
      "div",
      "heading",
      h("div", "actions", standing),
      h("div", "actions", choice("Reject", "rejected"), choice("Approve", "approved")),
    ),
    h("p", "text", map.summary),
    diagram(map.parts),
    table(["Part", "Path", "What it does", "Uses"], rows),
  );
}

/** @param {AbortSignal} signal */
export async function architecture(signal) {
  const maps = later(async (again) => {
    /** @type {{ items: MapNote[] }} */
    const { items } = await get("/maps");
    return items.length ? items.map((found) => card(found, again)) : empty("No maps yet", "`skep map` makes one, too.");
  });
  return [
    heading("Architecture", "An agent's map of each repository. Later colonies read one once it is approved."),
    may("launch") && (await readerForm(signal, "map", "Make a map")),
    maps,
  ];
}
