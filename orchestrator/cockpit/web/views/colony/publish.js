// How far a colony's publishing has come, on what grounds, and the next step.

import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { button, confirmed, report } from "../../parts/controls.js";
import { chain, proposal, verification } from "../../parts/evidence.js";
import { empty, facts, later, prose, section } from "../../parts/layout.js";
import { published } from "./summary.js";

/** @type {Record<string, string>} */
const HEADLINES = {
  denied: "The change touches a denied path",
  held: "A gate holds this work",
  "check-failed": "A check did not pass",
  "needs-approval": "This work needs your approval",
  pushed: "The branch is published",
  open: "The pull request is open",
  "open-for-approval": "The merge needs your approval",
  escalated: "The forge does not hold what was granted",
  merged: "This work is merged",
  closed: "The pull request was closed",
};

/** @param {Watched} watched @param {Findings} findings @param {() => Promise<unknown>} refresh */
function nextStep({ path, colony }, { awaits }, refresh) {
  const { stage = "", stage_note, publication, synced } = colony;
  /** @param {string} verb @param {object} [fields] */
  const act = (verb, fields) => send("POST", `${path}/${verb}`, fields).then(report).finally(refresh);
  const publish = async () => {
    const risk = "The colony did not stop cleanly, so a file may be cut short. Read the changes first.";
    if (synced || (await confirmed("Publish all the same?", risk, "Publish")))
      await act("publish", { unclean: !synced });
  };
  const approve = async () => (location.hash = `#/approve/${(await send("POST", `${path}/approvals`)).nonce}`);
  const isOpen = stage?.startsWith("open");
  const others = { merge: "Merge", update: "Update from base", fix: "Fix failed checks", review: "Address reviews" };
  const actions = [
    awaits.length > 0 && button("Review and approve", approve, "button primary"),
    !awaits.length &&
      !["merged", "closed"].includes(stage) &&
      button(stage ? "Publish again" : "Publish", publish, stage ? "button" : "button primary"),
    isOpen && Object.entries(others).map(([verb, label]) => button(label, () => act(verb))),
  ];
  const isApproved = stage === "needs-approval" && !awaits.length;
  const headline = isApproved ? "This work is approved" : (HEADLINES[stage] ?? "Not published");
  const note = stage ? !isApproved && stage_note : "The gates look at the change before anything leaves this host.";
  const told = [h("h2", "", headline), note && h("p", "muted text", prose(note))];
  return h(
    "aside",
    "card padded stack decision",
    told,
    publication && facts(published(publication)),
    h("div", "actions", actions),
  );
}

/** @param {Watched} watched */
export function publish(watched) {
  const draw = () =>
    later(async (again) => {
      /** @type {Findings} */
      const findings = await get(`${watched.path}/report`);
      const { entries, gates } = findings;
      const ledger = entries.length > 0 && section("Ledger", verification(), chain(entries, false));
      const none =
        !gates.length &&
        !ledger &&
        empty("No verdicts yet", "Each gate's verdict, and the ledger's entries, will stand here.");
      const step = nextStep(watched, findings, () => watched.refresh().then(again));
      return h("div", "split leads", h("div", "stack", proposal(findings), none, ledger), step);
    });
  const early = empty("Still at work", "skep reads a colony's work only once its machine has stopped.");
  return watched.bind(
    ({ live, stage, stage_note, publication }) => !live && { stage, stage_note, publication },
    (hasEnded) => (hasEnded ? draw() : early),
  );
}
