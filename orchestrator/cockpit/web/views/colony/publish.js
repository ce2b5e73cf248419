// How far a colony's publishing has come, on what grounds, and the next step.

import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import * as drafts from "../../lib/drafts.js";
import { may } from "../../lib/standing.js";
import { button, confirmed, form, toast } from "../../parts/controls.js";
import { chain, proposal, verification } from "../../parts/evidence.js";
import { empty, facts, explain, later, section } from "../../parts/layout.js";
import { pullFields, pullOptions } from "../../parts/pull-options.js";
import { addToFollowUp } from "./composer.js";
import { publishWork, take } from "./steps.js";
import { published } from "./summary.js";

/** @type {Record<string, string>} */
const HEADLINES = {
  denied: "The change touches a denied path",
  held: "A gate holds this work",
  "check-failed": "A check did not pass",
  "needs-approval": "This work needs approval",
  pushed: "The branch is published",
  open: "The pull request is open",
  "open-for-approval": "The merge needs approval",
  escalated: "Publishing needs a person",
  merged: "This work is merged",
  closed: "The pull request was closed",
};

/** @param {Detail} colony */
function isOpen({ stage, publication }) {
  return Boolean(publication?.pull_request) && ["open", "open-for-approval", "escalated"].includes(stage ?? "");
}

/** @param {Detail} colony */
function isPublishing({ jobs }) {
  return jobs.some((job) => job.kind === "publish" && !job.error);
}

/** @param {Watched} watched @param {string[]} awaits */
function approvalSteps({ path, colony }, awaits) {
  if (!awaits.length || !may("approve")) return [];
  /** @param {object} [fields] */
  const approve = async (fields) => {
    const { nonce } = await send("POST", `${path}/approvals`, fields);
    location.hash = `#/approve/${nonce}/${colony.id}`;
  };
  const canLeaveMerge = awaits.length > 1 && awaits.includes("merge");
  return [
    button("Review and approve", () => approve(), "button primary"),
    canLeaveMerge && button("Review, without the merge", () => approve({ no_merge: true })),
  ];
}

/** @param {Watched} watched */
async function publishWithoutDenied(watched) {
  /** @type {Diff} */
  const { denied, changes } = await get(`${watched.path}/diff`);
  const earlier = watched.colony.publishing.without.filter((path) => changes.some((change) => change.includes(path)));
  await publishWork(watched, { without: [...new Set([...earlier, ...denied])] });
}

/** What gets past a gate. @param {Watched} watched */
function gateSteps(watched) {
  const { id, stage = "", stage_note, conversation, has_newer_work } = watched.colony;
  if (has_newer_work) return [];
  const tell = () => {
    const withoutAdvice = stage_note?.replace(/\nThe work is kept.*$/, "");
    addToFollowUp(watched.path, `Publishing has stopped. Fix this:\n${withoutAdvice}`);
    location.hash = `#/colonies/${id}/conversation`;
  };
  const child = stage === "check-failed" && stage_note?.match(/colony (\w+) .*see its logs/)?.[1];
  return [
    child && h("a", { class: "button", href: `#/colonies/${child}/output` }, "See what failed"),
    stage === "denied" && button("Publish without them", () => publishWithoutDenied(watched), "button primary"),
    conversation && ["denied", "held", "check-failed"].includes(stage) && button("Tell the agent", tell),
  ];
}

/** @param {Watched} watched */
function pullRequestSteps(watched) {
  const { note, stage, conversation, publication, has_newer_work } = watched.colony;
  const act = (/** @type {string} */ verb) => () => take(watched, verb);
  if (stage === "closed" && !has_newer_work) return [button("I have reopened it", act("merge"))];
  const update = button("Update from base", act("update"));
  if (!isOpen(watched.colony)) return [publication && !["merged", "closed"].includes(stage ?? "") && update];
  const mergeWithoutCi = async () => {
    const risk = "skep will not wait for CI that has not begun or was skipped.";
    if (await confirmed("Merge without CI?", risk, "Merge")) await take(watched, "merge", { without_ci: true });
  };
  return [
    button("Merge", act("merge")),
    update,
    conversation && [button("Fix failed checks", act("fix")), button("Address reviews", act("review"))],
    note?.step?.kind === "merge-without-ci" && may("operator") && button("Merge without CI", mergeWithoutCi),
  ];
}

/** @param {Watched} watched @param {Findings} findings */
function steps(watched, { awaits, gates }) {
  const { id, stage, publication, publishing, has_newer_work } = watched.colony;
  const withdraw = async () => {
    await send("POST", `${watched.path}/withdraw`);
    toast("good", "A push that starts these workflows waits for a person again.");
  };
  const isNew = !stage || has_newer_work;
  const hasEnded = !isNew && ["merged", "closed"].includes(stage);
  const hasAccepted = gates.some(({ gate, outcome }) => gate === "workflows" && outcome === "released");
  return [
    approvalSteps(watched, awaits),
    gateSteps(watched),
    !hasEnded &&
      button(stage ? "Publish again" : "Publish", () => publishWork(watched), isNew ? "button primary" : "button"),
    !hasEnded &&
      publishing.without.length > 0 &&
      button("Publish it whole", () => publishWork(watched, { without: [] })),
    pullRequestSteps(watched),
    publication && !hasEnded && h("a", { class: "button", href: `#/launch/${id}` }, "Build on this"),
    hasAccepted && may("approve") && button("Stop accepting these workflows", withdraw),
  ];
}

/** What the buttons do not say. @param {Detail} colony @param {Findings} findings */
function hints({ status, stage, note, publication, has_newer_work, conversation }, { awaits }) {
  const isOver = ["merged", "closed"].includes(stage ?? "");
  const isApproved = stage === "needs-approval" && !awaits.length;
  const isNew = stage && has_newer_work;
  return [
    !stage && "The gates look at the change before anything leaves this host.",
    stage &&
      !["done", "stopped", "denied", "needs-human"].includes(status) &&
      `Its last run did not finish (${status}). The ${conversation ? "Conversation" : "Output"} tab shows what it was asked, and how far it came.`,
    isNew &&
      `The colony has run again since. What it did then is not published${isOver ? ", and would be a new pull request" : ""}.`,
    !isNew && !isApproved && note?.text,
    awaits.length > 0 && !may("approve") && "Your role does not approve. Send an approver this page's address.",
    note?.step?.kind === "merge-without-ci" && !may("operator") && "Only an operator merges without CI.",
    stage === "merged" && !isNew && conversation && "A follow-up starts a new pull request from the present base.",
    stage === "escalated" &&
      !publication?.pull_request &&
      'If its branch cannot be used, "Fork" makes a copy that gets another.',
  ];
}

/** @param {Watched} watched */
function requests(watched) {
  const draft = `requests ${watched.path}`;
  /** @param {Record<string, string | undefined>} values */
  const submit = (values) => publishWork(watched, { options: pullOptions(values) }).then(() => drafts.discard(draft));
  return h(
    "details",
    "",
    h("summary", "", "Ask for reviewers"),
    h("div", "stack", form("Ask and publish", pullFields(), submit, draft)),
  );
}

/** @param {Watched} watched @param {Findings} findings */
function decision(watched, findings) {
  const { colony } = watched;
  const isApproved = colony.stage === "needs-approval" && !findings.awaits.length && !colony.has_newer_work;
  const { without } = colony.publishing;
  const unpublished = isPublishing(colony) ? "It is being published" : "Not published";
  return h(
    "div",
    "card padded stack decision",
    h("h2", "", isApproved ? "This work is approved" : (HEADLINES[colony.stage ?? ""] ?? unpublished)),
    hints(colony, findings).map((hint) => hint && h("p", "muted text", explain(hint))),
    facts([
      ["Goes to", findings.repository],
      ...published(colony),
      ["Left out", without.length > 0 && without.map((path) => h("p", "mono", path))],
    ]),
    may("operate") && [h("div", "actions", steps(watched, findings)), isOpen(colony) && requests(watched)],
  );
}

/** @param {Watched} watched */
function ended(watched) {
  return later(async (again) => {
    /** @type {Findings} */
    const findings = await get(`${watched.path}/report`);
    const { entries, gates } = findings;
    const ledger = entries.length > 0 && section("Ledger", verification(), chain([...entries].reverse(), false));
    const none =
      !gates.length &&
      !ledger &&
      empty("No verdicts yet", "Each gate's verdict, and the ledger's entries, will stand here.");
    // A step can add to the ledger and leave the colony's record as it was.
    const refresh = () => watched.refresh().then(again);
    return h(
      "div",
      "split leads",
      h("div", "stack", proposal(findings), none, ledger),
      decision({ ...watched, refresh }, findings),
    );
  });
}

/** @param {Detail} colony */
function atWork(colony) {
  const onwards = h("a", { class: "button", href: `#/launch/${colony.id}` }, "Build on this");
  const why = "skep reads a colony's work only once its machine has stopped.";
  return h("div", "stack", empty("Still at work", why, may("launch") && onwards), facts(published(colony)));
}

/** @param {Watched} watched */
export function publish(watched) {
  return watched.bind(
    (colony) => {
      const { live, status, stage, note, publication, publishing, stacked, has_newer_work } = colony;
      return {
        live,
        status,
        stage,
        note,
        publication,
        publishing,
        stacked,
        has_newer_work,
        busy: isPublishing(colony),
      };
    },
    ({ live }) => (live ? atWork(watched.colony) : ended(watched)),
  );
}
