// Where a colony went, where it was refused, which secret was used where, and the rules that a person adds.

import { get, poll, send } from "../../lib/api.js";
import { h, painter } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { may } from "../../lib/standing.js";
import { button, field, form, input, toast } from "../../parts/controls.js";
import { empty, later, prose, section, table } from "../../parts/layout.js";
import { pill } from "../../parts/state.js";

/**
 * @typedef {object} Rules
 * @property {string[]} extents What a rule can hold for: the colony, and its repository if it has one.
 * @property {(verb: string, rule: string, extent: string) => Promise<void>} amend
 */

/** @type {Record<string, string>} */
const DONE = { allow: "is allowed", deny: "is denied", lift: "is no longer denied" };

/** @param {string} rule @param {Rules} rules */
function offered(rule, { extents, amend }) {
  if (!may("operator")) return h("p", "muted", "An operator can allow ", h("code", "", rule), " on this page.");
  const choices = extents.map((extent) => button(`Allow for this ${extent}`, () => amend("allow", rule, extent)));
  return [h("p", "muted", "The rule ", h("code", "", rule), " would."), h("div", "actions", choices)];
}

/** @param {Destination} destination @param {Rules} rules */
function row({ origin, reached, refused, failed, reason, offer, secrets }, rules) {
  /** @type {[number, string, string][]} */
  const counts = [
    [reached, "good", "reached"],
    [refused, "bad", "refused"],
    [failed, "warn", "failed"],
  ];
  return [
    [h("span", "mono", origin), reason && h("p", "muted", prose(reason)), offer && offered(offer, rules)],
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

/** @param {Traffic} traffic @param {Rules} rules */
function destinations({ origins, unlisted }, rules) {
  if (!origins.length) return empty("No traffic", "This colony has not tried to reach any host.");
  const rest = unlisted > 0 && h("p", "muted", `${counted(unlisted, "more request")} not listed.`);
  const aside = h("p", "muted", "A provider's key is added by the gateway, and is not listed here.");
  const rows = origins.map((destination) => row(destination, rules));
  return [table(["Origin", "Requests", "Secrets used"], rows), rest, aside];
}

/** @param {Traffic} traffic @param {Rules} rules */
function addedRules({ added: { allow, deny } }, { amend }) {
  /** @param {string} rule */
  const lift = (rule) => may("operator") && button("Lift", () => amend("lift", rule, "colony"));
  const rows = [
    ...allow.map((rule) => [h("span", "mono", rule), pill("good", "Allowed")]),
    ...deny.map((rule) => [h("span", "mono", rule), h("div", "actions", pill("bad", "Denied"), lift(rule))]),
  ];
  return rows.length > 0 && section("Added since the launch", table(["Rule", "Effect"], rows));
}

/** @param {Rules} rules */
function newRule({ extents, amend }) {
  const rule = input("rule", { placeholder: "example.com", required: true });
  const verbs = [h("option", { value: "allow" }, "Allow"), h("option", { value: "deny" }, "Deny")];
  const choices = extents.map((value) => h("option", { value }, `This ${value}`));
  const fields = [
    field("Rule", rule, "With a scheme or a port, it also opens a private address. A denial closes open connections."),
    h(
      "div",
      "pair",
      field("Effect", h("select", { name: "verb" }, verbs)),
      field("Holds for", h("select", { name: "extent" }, choices)),
    ),
  ];
  const element = form("Add", fields, async ({ verb = "", extent = "" }) => {
    await amend(verb, rule.value, extent);
    rule.value = "";
  });
  return h("details", "", h("summary", "", "Add a rule"), element);
}

/** @param {Watched} watched */
export function network({ signal, path, colony }) {
  return later(async () => {
    const box = h("div", "stack");
    const refresh = () => get(`${path}/network`).then(paint);
    /** @type {Rules} */
    const rules = {
      extents: colony.has_repository ? ["colony", "repository"] : ["colony"],
      async amend(verb, rule, extent) {
        /** @type {{ messages: string[] }} */
        const { messages } = await send("POST", `${path}/${verb}`, { rules: [rule], for: extent });
        const done = [h("code", "", rule), ` ${DONE[verb]} for this ${extent}. `, prose(messages.join("\n"))];
        toast(messages.length ? "warn" : "good", done);
        await refresh();
      },
    };
    /** @type {(traffic: Traffic) => void} */
    const paint = painter(box, (traffic) => [destinations(traffic, rules), addedRules(traffic, rules)]);
    await refresh();
    poll(signal, refresh);
    // The form is outside the box, so that new traffic leaves what is being typed.
    return h("div", "stack", box, may("operator") && newRule(rules));
  });
}
