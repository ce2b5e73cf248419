// What publishing rests on: the gates' verdicts, the commit message, and the ledger.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, counted, moment, words } from "../lib/format.js";
import { icon } from "./icons.js";
import { colonyLink, later, notice, prose, section } from "./layout.js";

/** @type {Record<string, "good" | "warn">} Any other outcome is bad. */
const TONES = { pass: "good", ok: "good", released: "warn", warn: "warn", hold: "warn" };

/** @param {Verdict[]} checks */
export function checklist(checks) {
  /** @param {Verdict} check */
  const item = ({ gate, outcome, notes }) => {
    const tone = TONES[outcome] ?? "bad";
    const about = h(
      "div",
      "",
      h("strong", "", words(gate)),
      notes.map((note) => h("p", "muted text", prose(note))),
    );
    return h("li", "", h("span", `badge ${tone}`, icon(tone)), about, h("span", `outcome ${tone}`, words(outcome)));
  };
  return h("ul", "card checklist", checks.map(item));
}

/** @param {{ title: string, body: string }} text */
function message({ title, body }) {
  return h(
    "div",
    { class: "card padded message", tabindex: 0 },
    h("strong", "text", title),
    body && h("p", "text", body),
  );
}

/** @param {Proposal} proposal */
export function proposal({ title, body, gates, findings }) {
  return [
    title && section("Commit message, as the colony wrote it", message({ title, body })),
    gates.length > 0 && section("Gates", checklist(gates)),
    findings.length > 0 && section("Issues to file", h("div", "stack", findings.map(message))),
  ];
}

/** @param {Entry[]} entries @param {boolean} withColony */
export function chain(entries, withColony) {
  /** @param {Entry} entry */
  const link = ({ position, hash, time, kind, colony, signer, summary }) => {
    const seal = h("span", { class: "mono", title: hash }, `#${position} ${hash.slice(0, 12)}`);
    const about = [
      h("span", "", `${words(kind)}, signed by ${signer}`),
      h("span", "", moment(time)),
      // An entry about a repository's workflows belongs to no colony.
      withColony && !colony.startsWith("workflows-") && colonyLink(colony),
      seal,
    ];
    return h("li", `is-${kind}`, h("p", "text", summary), h("p", "meta", about));
  };
  return h("ol", "card chain", entries.map(link));
}

/** Has the server check every hash and signature now. */
export function verification() {
  return later(async () => {
    /** @type {Verification} */
    const { ok, entries = 0, problem = "", time } = await get("/ledger/verification");
    const whole = `${counted(entries, "entry", "entries")}, checked at ${clock(time * 1000)}.`;
    return notice(
      ok ? "good" : "bad",
      h("strong", "", ok ? "The chain verifies. " : "The chain is broken. "),
      ok ? whole : problem,
    );
  });
}
