// Where a colony went, where it was refused, and which secret was used where.

import { get, poll } from "../../lib/api.js";
import { h, painter } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { empty, later, prose, table } from "../../parts/layout.js";
import { pill } from "../../parts/state.js";

/** @param {Destination} destination */
function row({ origin, reached, refused, failed, reason, secrets }) {
  /** @type {[number, string, string][]} */
  const counts = [
    [reached, "good", "reached"],
    [refused, "bad", "refused"],
    [failed, "warn", "failed"],
  ];
  return [
    [h("span", "mono", origin), reason && h("p", "muted", prose(reason))],
    h(
      "div",
      "actions",
      counts.map(([count, tone, label]) => count > 0 && pill(tone, `${count} ${label}`)),
    ),
    secrets.length
      ? secrets.map(({ name, count }) => h("p", "", h("code", "", name), ` in ${counted(count, "request")}`))
      : h("span", "muted", "None"),
  ];
}

/** @param {{ origins: Destination[], unlisted: number }} traffic */
function draw({ origins, unlisted }) {
  if (!origins.length) return empty("No traffic", "This colony has not tried to reach any host.");
  const rest = unlisted > 0 && h("p", "muted", `${counted(unlisted, "more request")} not listed.`);
  const aside = h("p", "muted", "A provider's key is added by the gateway, and is not listed here.");
  return [table(["Origin", "Requests", "Secrets used"], origins.map(row)), rest, aside];
}

/** @param {Watched} watched */
export function network({ signal, path }) {
  return later(async () => {
    const box = h("div", "stack");
    const paint = painter(box, draw);
    const refresh = () => get(`${path}/network`).then(paint);
    await refresh();
    poll(signal, refresh);
    return box;
  });
}
