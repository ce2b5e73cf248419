// The long work on a colony that still runs, or has failed, with the step that gets past the failure.

import { h } from "../../lib/dom.js";
import { may } from "../../lib/standing.js";
import { button, form } from "../../parts/controls.js";
import { notice, prose } from "../../parts/layout.js";
import { branchField, pullOptions } from "../../parts/pull-options.js";
import { targetChoices } from "../../parts/target.js";
import { publishWork, take } from "./steps.js";

/** @param {Watched} watched @param {Job} job @returns {Child} */
function wayOn(watched, { kind, step }) {
  if (!may("operate")) return undefined;
  const choices = targetChoices(step, () => publishWork(watched));
  if (choices) return h("div", "actions", choices);
  if (step?.kind === "rename-branch")
    return form("Publish under this name", branchField(), (values) =>
      publishWork(watched, { options: pullOptions(values) }),
    );
  if (kind === "publish") return button("Try again", () => publishWork(watched));
  // The others have their buttons in the heading, or beside what they act on.
  return ["update", "fix", "merge"].includes(kind) && button("Try again", () => take(watched, kind));
}

/** @param {Watched} watched @param {Job} job */
function draw(watched, job) {
  const { kind, error, message } = job;
  const heading = h("strong", "", `The ${kind} job ${error ? "failed" : "is running"}`);
  const detail = error ?? message;
  const shown = notice(
    error ? "bad" : "warn",
    heading,
    detail && h("p", "text", prose(detail)),
    error && wayOn(watched, job),
  );
  // The failure may be long past, so it does not interrupt a screen reader.
  shown.role = "status";
  shown.classList.add("job");
  return shown;
}

/** @param {Watched} watched */
export function jobs(watched) {
  // The heading and the Publish tab already say why publishing has stopped at a stage.
  const shown = (/** @type {Detail} */ colony) => colony.jobs.filter((job) => !job.stage);
  // Each has a box of its own, so that a name that is being typed for one stays while another comes and goes.
  return ["launch", "resume", "fork", "apply", "publish", "update", "fix", "merge"].map((kind) =>
    watched.bind(
      (colony) => shown(colony).find((job) => job.kind === kind),
      (job) => job && draw(watched, job),
    ),
  );
}
