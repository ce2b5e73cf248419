// What a colony spent, and how its boot went.

import { get } from "../../lib/api.js";
import { h, svg } from "../../lib/dom.js";
import { clock, compact, counted, dollars, duration, words } from "../../lib/format.js";
import { empty, facts, later, section } from "../../parts/layout.js";
import { summary } from "./summary.js";

/**
 * A step for each request, in dollars, or in tokens where no model has a price.
 * @param {Spend["points"]} points
 */
function chart(points) {
  const [first, last] = [points[0], points[points.length - 1]];
  const unit = last.cost_usd ? "cost_usd" : "tokens";
  const label = (/** @type {number} */ amount) => (last.cost_usd ? dollars(amount) : compact(amount));
  const x = (/** @type {number} */ time) => 2 + (96 * (time - first.time_ms)) / (last.time_ms - first.time_ms || 1);
  const y = (/** @type {number} */ amount) => 100 - (100 * amount) / (last[unit] || 1);
  const d = `M0 100${points.map((point) => `H${x(point.time_ms)}V${y(point[unit])}`).join("")}H100`;
  const described = { role: "img", "aria-label": `Spend over time, rising to ${label(last[unit])}` };
  const paths = Object.entries({ grid: "M0 0H100M0 50H100M0 100H100", area: `${d}V100Z`, curve: d }).map(([name, d]) =>
    svg("path", { class: name, d }),
  );
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", ...described }, paths);
  const amounts = h(
    "div",
    "amounts",
    [1, 0.5, 0].map((part) => h("span", "", label(last[unit] * part))),
  );
  return h(
    "div",
    "chart",
    amounts,
    plot,
    h(
      "div",
      "times",
      [first, last].map(({ time_ms }) => h("span", "", clock(time_ms))),
    ),
  );
}

/** @param {string} path @param {Detail["models"]} models */
function spend(path, { requests, tokens, unpriced, estimated }) {
  return later(async () => {
    /** @type {Spend} */
    const { points, budget } = await get(`${path}/spend`);
    if (!points.length) return empty("Nothing spent", "No request has gone to a model.");
    const kinds = Object.entries(tokens).filter(([, count]) => count > 0);
    const figures = facts([
      ["Requests", requests],
      ...kinds.map(([name, count]) => /** @type {[string, string]} */ ([`${words(name)} tokens`, compact(count)])),
      ["Budget", budget],
      ["Not in the cost, having no price", unpriced > 0 && counted(unpriced, "request")],
      ["Estimated", estimated > 0 && counted(estimated, "request")],
    ]);
    return h("div", "card padded stack figures", figures, chart(points));
  });
}

/** @param {Detail["boot"]} phases */
function timeline(phases) {
  if (!phases.length) return empty("No boot yet", "Each phase of the machine's start will stand here.");
  const total = phases.reduce((sum, { ms }) => sum + ms, 0) || 1;
  let passed = 0;
  const rows = phases.map(({ name, ms }) => {
    const bar = h("span");
    Object.assign(bar.style, { left: `${(100 * passed) / total}%`, width: `${(100 * ms) / total}%` });
    passed += ms;
    return h("li", "", h("span", "", name), h("span", "track", bar), h("span", "muted", duration(ms)));
  });
  const sum = h("li", "", h("strong", "", "In all"), h("span"), h("strong", "muted", duration(total)));
  return h("ol", "card padded timeline", rows, sum);
}

/** @param {RoutingChoice} choice @returns {[string, string]} */
function rungFact({ rung, reason, cost_usd }) {
  return [`${rung.provider}/${rung.model}`, cost_usd ? `${reason} (${dollars(cost_usd)})` : reason];
}

/** @param {Watched} watched */
export function usage(watched) {
  const { bind, path } = watched;
  const spent = section(
    "Spend",
    bind(
      ({ models }) => models,
      (models) => spend(path, models),
    ),
  );
  return h(
    "div",
    "split",
    h(
      "div",
      "stack",
      spent,
      bind(
        ({ routing }) => routing,
        (routing) => routing && section("Routing", h("div", "card padded", facts(routing.choices.map(rungFact)))),
      ),
      section(
        "Boot",
        bind(({ boot }) => boot, timeline),
      ),
    ),
    summary(watched),
  );
}
