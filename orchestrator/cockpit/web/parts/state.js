// One word and one colour for where a colony stands.

import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";

/** @type {Record<string, [string, string]>} A status or stage that is not here is a failure. */
const STATES = {
  queued: ["Queued", "plain"],
  starting: ["Starting", "live"],
  running: ["Running", "live"],
  waiting: ["Has a question", "warn"],
  done: ["Done", "good"],
  stopped: ["Stopped", "plain"],
  held: ["Held", "warn"],
  "check-failed": ["Check failed", "warn"],
  "needs-approval": ["Needs approval", "warn"],
  "open-for-approval": ["Needs approval", "warn"],
  escalated: ["Escalated", "warn"],
  pushed: ["Pushed", "good"],
  open: ["Pull request", "good"],
  merged: ["Merged", "good"],
  closed: ["Closed", "plain"],
};

/** @param {string} tone @param {string} label */
export function pill(tone, label) {
  return h("span", `pill ${tone}`, label);
}

/** @param {Pick<Colony, "live" | "status" | "stage" | "has_newer_work" | "jobs">} colony */
export function state({ live, status, stage, has_newer_work, jobs }) {
  const failed = !live && jobs.find((job) => job.error && !job.stage);
  if (failed) return pill("bad", `${words(failed.kind)} failed`);
  if (!live && jobs.some((job) => !job.error && ["publish", "update"].includes(job.kind)))
    return pill("live", "Publishing");
  // After another run, the stage is that of the earlier work.
  const name = live || has_newer_work || status === "flagged" ? status : (stage ?? status);
  const [label, tone] = STATES[name] ?? [words(name), "bad"];
  return pill(tone, label);
}
