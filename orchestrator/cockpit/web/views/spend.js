// What colonies have spent on models, in groups.

import { download, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, cost, counted } from "../lib/format.js";
import { button, field, filtered, select } from "../parts/controls.js";
import { empty, heading, notice, section, table } from "../parts/layout.js";

/** @type {Record<string, string>} */
const GROUPINGS = { person: "Person", repo: "Repository", model: "Model", day: "Day" };
const PERIODS = { 1: "Today", 7: "7 days", 30: "30 days", 365: "A year" };

/** @param {Sum} sum */
function nameOf({ name }) {
  return name ?? "Not recorded";
}

/**
 * A bar for each group: of dollars, or of tokens where nothing has a price.
 * @param {Spending} spending
 */
function chart({ groups, total }) {
  const unit = total.cost_usd ? "cost_usd" : "tokens";
  const most = groups.reduce((largest, sum) => Math.max(largest, sum[unit]), 0) || 1;
  const rows = groups.map((sum) => {
    const bar = h("span");
    bar.style.width = `${(100 * sum[unit]) / most}%`;
    const amount = total.cost_usd ? cost(sum) : `${compact(sum.tokens)} tokens`;
    return h("li", "", h("span", "", nameOf(sum)), h("span", "track", bar), h("span", "muted", amount));
  });
  return h("ol", "card padded timeline", rows);
}

/** @param {Child} name @param {Sum} sum */
function row(name, sum) {
  return [name, sum.requests.toLocaleString("en"), sum.tokens.toLocaleString("en"), cost(sum)];
}

/** @param {Record<string, string>} period */
async function draw(period) {
  /** @type {Spending} */
  const spending = await get("/spend", period);
  const { by, groups, total } = spending;
  if (!groups.length) return empty("Nothing spent", "No request has gone to a model in that time.");
  const rows = [...groups.map((sum) => row(nameOf(sum), sum)), row(h("strong", "", "In all"), total)];
  return [
    total.unpriced > 0 && notice("warn", `The cost leaves out ${counted(total.unpriced, "request")} with no price.`),
    section("Chart", chart(spending)),
    section("Figures", table([GROUPINGS[by], "Requests", "Tokens", "Cost"], rows)),
    h(
      "div",
      "actions",
      button("Download CSV", () => download("/spend.csv", `spend-by-${by}.csv`, period)),
    ),
  ];
}

export function spend() {
  const days = select("days", PERIODS);
  days.value = "30";
  const fields = [field("Group by", select("by", GROUPINGS)), field("Period", days)];
  return [
    heading("Spend", "What colonies have spent on models. Days end at midnight UTC."),
    filtered("spend", fields, draw),
  ];
}
