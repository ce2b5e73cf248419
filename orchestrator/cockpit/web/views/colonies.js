// All colonies at a glance, with those that need a person first.

import { get, poll } from "../lib/api.js";
import { h, painter } from "../lib/dom.js";
import { ago, cost, counted, firstLine, repositoryName } from "../lib/format.js";
import * as standing from "../lib/standing.js";
import { button, toast } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { empty, explain, heading, notice, section } from "../parts/layout.js";
import { pill, state } from "../parts/state.js";

const PAGE = 50;

/** @param {Colony} colony */
export function row(colony) {
  const { id, task, agent, person, created, tokens, needs_person, stage, stage_note, live } = colony;
  const isPublishing = needs_person && !live && stage;
  const about = [
    repositoryName(colony),
    person,
    agent,
    isPublishing && stage_note && firstLine(stage_note).split(";")[0],
  ].filter(Boolean);
  const meta = h(
    "span",
    "meta",
    h("span", "mono", id),
    about.map((text) => h("span", "", text)),
  );
  const cells = [
    h("span", "what", h("strong", "", colony.summary?.title ?? (firstLine(task) || id)), meta),
    h("span", "cost", tokens > 0 && cost(colony)),
    h("span", "when", ago(created)),
  ];
  return h(
    "li",
    "",
    h(
      "a",
      { class: "row", href: `#/colonies/${id}${isPublishing ? "/publish" : ""}` },
      h("span", "state", state(colony)),
      cells,
    ),
  );
}

/** @param {Launching} launch */
function launchRow({ job, created, about, error, messages }) {
  const cells = [
    h("span", "state", error ? pill("bad", "Launch failed") : pill("live", "Launching")),
    h("span", "what", h("strong", "", firstLine(about)), h("span", "meta", firstLine(error ?? messages.at(-1) ?? ""))),
    h("span", "cost"),
    h("span", "when", ago(created)),
  ];
  return h("li", "", h("a", { class: "row", href: `#/launching/${job}` }, cells));
}

/** @param {string} name @param {Child[]} rows @param {string} look @param {Child} [below] */
function group(name, rows, look = "", below) {
  return rows.length > 0 && section(name, h("ul", `card rows ${look}`, rows), below);
}

/** @param {Page<Colony> | undefined} page */
function cutShort(page) {
  return page?.next != null && h("p", "muted", `These are the newest ${PAGE}. The others are in the list below.`);
}

/** @param {Health} health */
function figures({ counts, capacity, healthy }) {
  const parts = [
    `${counts.running + counts.waiting} of ${capacity.colonies} places in use`,
    `${counts.queued} queued`,
    `${counted(counts.total, "colony", "colonies")} in all`,
  ];
  const doctor = standing.may("operator")
    ? h("a", { href: "#/doctor" }, "See what the doctor finds.")
    : "Tell an operator.";
  return [
    h(
      "p",
      "meta",
      parts.map((text) => h("span", "", text)),
    ),
    !healthy && notice("warn", "This host cannot run colonies yet. ", doctor),
  ];
}

/** @param {AbortSignal} signal */
export async function colonies(signal) {
  /** @type {number[]} The cursor of each page after the first, up to the one that is shown. */
  const trail = [];
  const search = h("input", { type: "search", placeholder: "Search colonies", "aria-label": "Search colonies" });
  const launch = () =>
    standing.may("launch") && h("a", { class: "button primary", href: "#/launch" }, icon("plus"), "New colony");
  const [summary, lists] = [h("div", "stack summary"), h("div", "stack")];
  const turn = async (/** @type {() => unknown} */ move) => {
    move();
    await refresh();
    lists.querySelector("a")?.focus();
  };

  const paintSummary = painter(summary, figures);
  const paint = painter(
    lists,
    (
      /** @type {{ pages: Page<Colony>[], launches: Launching[], minute: number, text: string }} */ {
        pages: [all, needy, live],
        launches,
      },
    ) => {
      const atWork = live?.items.filter((colony) => !colony.needs_person) ?? [];
      const above = new Set([...(needy?.items ?? []), ...atWork].map((colony) => colony.id));
      const rest = all.items.filter((colony) => !above.has(colony.id));
      const newer = trail.length > 0 && button("Newer", () => turn(() => trail.pop()));
      const older = all.next != null && button("Older", () => turn(() => trail.push(Number(all.next))));
      if (!above.size && !launches.length && !rest.length && !newer && !older) {
        const why = "A colony is a small virtual machine in which an agent works on a copy of your repository.";
        return search.value
          ? empty("No colony matches", "Try other words of its task.")
          : empty("No colonies yet", why, launch());
      }
      const name = search.value ? "Matches" : newer ? "Older" : "Recent";
      return [
        group("Needs you", needy?.items.map(row) ?? [], "needy", cutShort(needy)),
        group("Your launches", launches.map(launchRow)),
        group("At work", atWork.map(row), "", cutShort(live)),
        group(name, rest.map(row)),
        h("div", "actions", newer, older),
      ];
    },
  );

  let asked = 0;
  async function refresh() {
    const [mine, text] = [++asked, search.value.trim()];
    const wanted = [get("/colonies", { search: text, limit: PAGE, after: trail.at(-1) })];
    const isFront = !text && !trail.length;
    if (isFront) wanted.push(...["needs-person", "live"].map((show) => get("/colonies", { show, limit: PAGE })));
    const own = isFront && standing.may("launch") ? get("/launches", { limit: 200 }) : { items: [] };
    const [health, { items: launches }, ...pages] = await Promise.all([standing.refresh(), own, ...wanted]);
    if (mine !== asked) return;
    paintSummary(health);
    paint({ pages, launches, minute: Math.floor(Date.now() / 60_000), text });
  }

  search.addEventListener("input", () => {
    trail.length = 0;
    refresh().catch((error) => toast("bad", explain(error)));
  });
  await refresh();
  poll(signal, refresh);
  return [heading("Colonies", "", search, launch()), summary, lists];
}
