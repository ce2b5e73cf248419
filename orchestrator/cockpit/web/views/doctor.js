// What `skep doctor` finds.

import { get } from "../lib/api.js";
import { button } from "../parts/controls.js";
import { checklist } from "../parts/evidence.js";
import { heading, later, notice } from "../parts/layout.js";

export function doctor() {
  const findings = later(async (again) => {
    /** @type {Examination} */
    const { ok, checks } = await get("/doctor");
    const list = checks.map(({ name, status, detail, fix }) => ({
      gate: name,
      outcome: status,
      notes: fix ? [detail, fix] : [detail],
    }));
    const verdict = notice(
      ok ? "good" : "bad",
      ok ? "This host can run colonies." : "This host cannot run colonies until the failures below are fixed.",
    );
    return [verdict, checklist(list), button("Check again", again, "button more")];
  });
  return [
    heading("Doctor", "What skep needs of this host. It starts a colony to see, which can take a minute."),
    findings,
  ];
}
