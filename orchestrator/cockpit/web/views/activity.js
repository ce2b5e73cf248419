// Who did what.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, repositoryName, words } from "../lib/format.js";
import { field, filtered, input, paged, select } from "../parts/controls.js";
import { colonyLink, empty, heading, table } from "../parts/layout.js";

const ACTIONS =
  "launch resume fork ask answer exec grant stop remove apply publish approve merge setting access sign-in";

/** @param {Act} act */
function row({ time, person, via, action, colony, repository, detail }) {
  return [
    moment(time),
    [person && h("strong", "", person), h("p", "muted", via)],
    [words(action), h("p", "muted text", detail)],
    colony ? [colonyLink(colony), h("p", "muted", repositoryName({ repository }))] : h("span", "muted", "None"),
  ];
}

export function activity() {
  const actions = Object.fromEntries(ACTIONS.split(" ").map((action) => [action, words(action)]));
  const fields = [
    field("Person", input("person")),
    field("Action", select("action", { "": "Any", ...actions })),
    field("Colony", input("colony")),
    field("Repository", input("repository")),
  ];
  const none = empty("Nothing to show", "Nobody has done anything that fits these filters.");
  const list = filtered("activity", fields, (filters) =>
    paged(
      (after) => get("/activity", { ...filters, after }),
      (acts) => (acts.length ? table(["When", "Who", "What", "Colony"], acts.map(row)) : none),
    ),
  );
  return [heading("Activity", "Who did what, the newest first. Secrets are redacted."), list];
}
