// A colony's facts, beside its conversation and its usage.

import { h } from "../../lib/dom.js";
import { compact, cost, duration, moment, repositoryName } from "../../lib/format.js";
import { colonyLink, facts, outsideLink } from "../../parts/layout.js";

/** @param {Detail} colony @returns {[string, Child][]} */
export function published({ publication, publishing: { after, earlier }, stacked }) {
  const { branch, commit, pull_request: url } = publication ?? {};
  const ended = earlier.filter((pull) => pull.url !== url);
  return [
    ["Branch", branch && h("span", "mono", branch)],
    ["Commit", commit && h("span", { class: "mono", title: commit }, commit.slice(0, 12))],
    ["Pull request", url && outsideLink(url)],
    [
      "Earlier pull requests",
      ended.length > 0 && ended.map((pull) => h("p", "", outsideLink(pull.url), `, ${pull.stage}`)),
    ],
    ["Builds on", after && colonyLink(after.colony)],
    ["Built on by", stacked.length > 0 && stacked.map((id) => h("p", "", colonyLink(id)))],
  ];
}

/** The guest wrote the items, so each is quoted. @param {Detail["side_work"]} work */
function sideWork(work) {
  if (!work) return undefined;
  const items = work.items.map((item) => h("p", "mono", `“${item}”`));
  const gap = work.complete ? [] : [h("p", {}, "Not all stashes and branches could be listed.")];
  return h("div", {}, ...items, ...gap, h("p", {}, "This is not published, and keeps the colony from being removed."));
}

/** @param {Detail} colony */
function draw(colony) {
  const { created, ended, models, tokens } = colony;
  const launcher = [colony.person, colony.launcher].filter(Boolean).join(", ");
  return facts([
    ["Repository", repositoryName(colony) || "None"],
    ["Agent", colony.agent],
    ["Member", colony.member],
    ["Launched", moment(created) + (launcher && ` by ${launcher}`)],
    ["Serves", colony.parent && colonyLink(colony.parent)],
    ["Forked from", colony.forked_from && colonyLink(colony.forked_from)],
    ["Ended after", ended && duration((ended - created) * 1000)],
    ["Exit code", colony.exit_code],
    ["Spend", models.requests ? `${compact(tokens)} tokens, ${cost(colony)}` : "No model used"],
    ["Only in git", sideWork(colony.side_work)],
    ...published(colony),
  ]);
}

/** @param {Watched} watched */
export function summary({ bind }) {
  return h(
    "section",
    { class: "about", "aria-label": "About this colony", tabindex: 0 },
    bind((colony) => colony, draw),
  );
}
