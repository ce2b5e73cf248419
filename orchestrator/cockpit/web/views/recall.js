// The search of earlier conversations.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { ago, repositoryName, words } from "../lib/format.js";
import { field, form, input } from "../parts/controls.js";
import { colonyLink, empty, facts, heading } from "../parts/layout.js";
import { state } from "../parts/state.js";

const RESULTS = 20;

/** The last search, which is made again for a person who comes back from one of its colonies. */
let last = "";

/** @param {Passage} passage @returns {Child} */
function marked({ text, matched }) {
  const literals = matched.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const whole = new RegExp(`(?<![\\p{L}\\p{N}])(${literals.join("|")})(?![\\p{L}\\p{N}])`, "u");
  return text.split(whole).map((piece, at) => (at % 2 ? h("mark", "match", piece) : piece));
}

/** @param {Recalled} found */
function card({ colony, created, status, origin, task, summary, passages }) {
  const about = h(
    "p",
    "meta",
    h("span", "", colonyLink(colony)),
    h("span", "", repositoryName({ origin })),
    h("span", "", ago(created)),
  );
  return h(
    "article",
    "card padded stack",
    h("strong", "text", task),
    summary && h("p", "text muted", `${summary.title}: ${summary.text}`),
    facts(passages.map((passage) => [words(passage.speaker), h("span", "text", marked(passage))])),
    h("div", "actions", state({ status, live: false, has_newer_work: false, jobs: [] }), about),
  );
}

export async function recall() {
  const results = h("div", { class: "stack", "aria-live": "polite" });
  /** @param {string} typed */
  const search = async (typed) => {
    /** @type {{items: Recalled[]}} */
    const { items } = await get("/recall", { words: typed, limit: RESULTS });
    last = typed;
    const none = empty("Nothing found", "No conversation that has ended has all of these words.");
    fill(results, items.length ? items.map(card) : none);
  };
  const box = input("words", { type: "search", required: true, autofocus: true, value: last });
  if (last) await search(last);
  return [
    heading("Recall", "Search what was asked, said and run in earlier colonies."),
    form("Search", field("Words", box), (values) => search(values.words ?? "")),
    results,
  ];
}
