// One colony: its heading, what can be done to it, and its tabs.

import { Problem, download, get, poll, send } from "../../lib/api.js";
import { h, painter } from "../../lib/dom.js";
import { firstLine, repositoryName } from "../../lib/format.js";
import { may } from "../../lib/standing.js";
import { button, confirmed, toast } from "../../parts/controls.js";
import { explain, notice, outsideLink, prose, tabs, title } from "../../parts/layout.js";
import { state } from "../../parts/state.js";
import { changes } from "./changes.js";
import { conversation } from "./conversation.js";
import { files } from "./files.js";
import { jobs } from "./jobs.js";
import { eventLog, output } from "./logs.js";
import { network } from "./network.js";
import { publish } from "./publish.js";
import { task } from "./task.js";
import { terminal } from "./terminal.js";
import { usage } from "./usage.js";

/** @param {AbortSignal} signal @param {string} path @returns {Promise<Watched>} */
async function watch(signal, path) {
  /** @type {(() => void)[]} */
  const painters = [];
  let asked = 0;
  /** @type {Watched} */
  const watched = {
    signal,
    path,
    colony: await get(path),
    async refresh() {
      const [mine, colony] = [++asked, await get(path)];
      if (mine !== asked || signal.aborted) return;
      watched.colony = colony;
      painters.forEach((paint) => paint());
    },
    bind(pick, draw) {
      const box = h("div", "bound");
      const paint = painter(box, draw);
      painters.push(() => paint(pick(watched.colony)));
      paint(pick(watched.colony));
      return box;
    },
  };
  poll(signal, watched.refresh);
  return watched;
}

/** @param {Watched} watched */
async function remove({ path, colony: { publication, stage = "", stacked } }) {
  const url = !["merged", "closed"].includes(stage) && publication?.pull_request;
  const detail = [
    h("p", "", "Its files and logs are deleted. The ledger keeps its entries."),
    url &&
      h("p", "warn", "Its pull request ", outsideLink(url), " is still open. skep will no longer update or merge it."),
    stacked.length > 0 && h("p", "warn", `These colonies build on it: ${stacked.join(", ")}.`),
  ];
  if (!(await confirmed("Remove this colony?", detail, "Remove"))) return;
  try {
    await send("DELETE", path);
  } catch (error) {
    if (!(error instanceof Problem && error.step?.kind === "discard")) throw error;
    if (!(await confirmed("Drop its unpublished work?", h("span", "text", explain(error)), "Drop it"))) return;
    await send("DELETE", `${path}?force=true`);
  }
  location.hash = "#/colonies";
}

/**
 * Opens the copy, whose conversation then takes the follow-up.
 * @param {string} path
 */
async function fork(path) {
  const { id, messages } = await send("POST", `${path}/fork`, {});
  location.hash = `#/colonies/${id}`;
  if (messages.length) toast("warn", prose(messages.join("\n")));
}

/** @param {Watched} watched @param {boolean} live */
function actions(watched, live) {
  const { path, refresh, colony } = watched;
  const act = (/** @type {string} */ verb) => () => send("POST", `${path}/${verb}`).finally(refresh);
  if (live) return may("operate") && button("Stop", act("stop"));
  return [
    may("launch") && [button("Resume", act("resume")), button("Fork", () => fork(path))],
    button("Export", () => download(`${path}/export`, colony.id)),
    may("operator") && button("Remove", () => remove(watched)),
  ];
}

/** @param {Pick<Detail, "live" | "status" | "map_error">} colony */
function mapOutcome({ live, status, map_error }) {
  if (live || status === "flagged") return null;
  if (map_error) return notice("bad", h("span", "text", explain(map_error)));
  return notice("good", "It has written the map. ", h("a", { href: "#/architecture" }, "See it"));
}

/** @param {AbortSignal} signal @param {string} id @param {string} [wanted] */
export async function colony(signal, id, wanted) {
  const watched = await watch(signal, `/colonies/${id}`);
  const { bind, colony } = watched;
  /** @type {[string, boolean, (watched: Watched) => Child][]} */
  const all = [
    ["Conversation", colony.conversation, conversation],
    ["Output", !colony.conversation, output],
    ["Task", colony.reading === "chat" && may("launch"), task],
    ["Changes", colony.has_repository && !colony.reading, changes],
    ["Files", !colony.has_repository, files],
    ["Publish", colony.has_repository && !colony.reading, publish],
    ["Network", true, network],
    ["Terminal", may("operate"), terminal],
    ["Usage", true, usage],
    ["Events", true, eventLog],
    ["Output", colony.conversation, output],
  ];
  const offered = all.filter(([, applies]) => applies);
  const [name, , draw] = offered.find(([name]) => name.toLowerCase() === wanted) ?? offered[0];

  const about = [
    h("span", "mono", id),
    [repositoryName(colony), colony.person, colony.agent].map((text) => text && h("span", "", text)),
  ];
  const standing = bind(
    ({ live, status, stage, has_newer_work, jobs }) => ({ live, status, stage, has_newer_work, jobs }),
    state,
  );
  standing.role = "status";
  const named = h("div", "", title(firstLine(colony.task) || id), h("div", "actions", standing, h("p", "meta", about)));
  return [
    h(
      "header",
      "heading colony",
      named,
      h(
        "div",
        "actions",
        bind(
          ({ live }) => live,
          (live) => actions(watched, live),
        ),
      ),
    ),
    bind(
      ({ reason, status }) => status !== "stopped" && reason,
      (reason) => reason && notice("bad", prose(reason)),
    ),
    bind(
      ({ summary }) => summary,
      (summary) => summary && h("p", "text muted", `A model's summary. ${summary.title}: ${summary.text}`),
    ),
    colony.reading === "map" && bind(({ live, status, map_error }) => ({ live, status, map_error }), mapOutcome),
    jobs(watched),
    tabs(
      "Colony",
      offered.map(([name]) => [name, `#/colonies/${id}/${name.toLowerCase()}`]),
      name,
    ),
    draw(watched),
  ];
}
