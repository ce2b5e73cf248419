// Starts a colony from a task or an issue, or on another colony's work.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as drafts from "../lib/drafts.js";
import { firstLine } from "../lib/format.js";
import { changes, may, overview } from "../lib/standing.js";
import { field, form, input, select } from "../parts/controls.js";
import { colonyLink, empty, heading, notice } from "../parts/layout.js";
import { branchField, pullFields, pullOptions } from "../parts/pull-options.js";

/** The key of the form's draft. @param {string} [after] */
export function draftKey(after = "") {
  return `launch ${after}`;
}

/** @param {string} after */
async function below(after) {
  /** @type {Colony} */
  const { task } = await get(`/colonies/${after}`);
  const what = ["It starts on the work of ", colonyLink(after), `, “${firstLine(task)}”, once that is published.`];
  return notice("good", what);
}

/**
 * The last repository is only a guess, so it gives way to an issue that names its own.
 * @param {string[]} recent @param {HTMLInputElement} issue @param {string} draft
 */
function repositoryField(recent, issue, draft) {
  const list = h(
    "datalist",
    { id: "repositories" },
    recent.map((value) => h("option", { value })),
  );
  const repository = input("repository", { list: list.id });
  const guess = () => {
    if (!("repository" in drafts.read(draft))) repository.value = issue.value.includes("://") ? "" : (recent[0] ?? "");
  };
  issue.addEventListener("input", guess);
  issue.value = String(drafts.read(draft).issue ?? "");
  guess();
  return [
    field("Repository", repository, "An absolute path or a URL. With none: the issue's, or an empty workspace."),
    list,
  ];
}

/** @param {boolean} isStacked */
function settings(isStacked) {
  return [
    !isStacked && field("Base branch", input("base", { placeholder: "The repository's own" })),
    field("Model", input("model", { placeholder: "The agent's own" })),
    may("operator") && [
      field("Budget", input("budget", { placeholder: "$5, or 2M tokens as 2M" })),
      field("Time limit", input("timeout", { placeholder: "30m" })),
      field("User", input("user", { placeholder: "root" })),
    ],
  ];
}

/** @param {AbortSignal} signal @param {string} [after] The colony to build on. */
export async function launch(signal, after) {
  const head = heading("New colony", "The agent gets a copy of the repository, and no real credential.");
  if (!may("launch")) return [head, empty("Your role launches no colonies", "An operator can make you a member.")];
  /** @type {{ agents: string[], repositories: string[], frozen: boolean }} */
  const { agents, repositories, frozen } = await get("/launch-options");
  const draft = draftKey(after);
  const placeholder = "Say what the agent is to do, and how it can tell that it is done.";
  const issue = input("issue", { placeholder: "URL or number" });
  const agent = select("agent", Object.fromEntries(agents.map((name) => [name, name])));
  agent.value = agents.find((name) => name === localStorage.getItem("agent")) ?? agents[0];
  const checked = !frozen && localStorage.getItem("publish") === "true";
  const publish = h("input", { type: "checkbox", name: "publish", checked, disabled: frozen });
  changes.addEventListener("change", () => (publish.disabled &&= Boolean(overview?.frozen)), { signal });
  const docker = h("input", { type: "checkbox", name: "docker" });
  const fields = [
    after && (await below(after)),
    field("Task", h("textarea", { name: "task", rows: 6, autofocus: true, placeholder })),
    field("Issue", issue, "In place of a task, or beside one."),
    h("div", "pair", !after && repositoryField(repositories, issue, draft), field("Agent", agent)),
    h("label", "check", publish, "Publish the work once it passes the gates"),
    may("operator") && h("label", "check", docker, "Run Docker in the colony"),
    h("details", "", h("summary", "", "Base, model and limits"), h("div", "pair", settings(Boolean(after)))),
    h("details", "", h("summary", "", "Branch and pull request"), h("div", "pair", branchField(), pullFields())),
  ];

  /** @param {Record<string, string | undefined>} values */
  const submit = async (values) => {
    const { task, issue, repository, base, model, budget, timeout, user } = values;
    if (!task && !issue) throw new Error("give a task, an issue, or both");
    /** @type {Launching} */
    const { job } = await send("POST", "/launches", {
      ...{ task, issue, repository, base, after, model, budget, timeout, user },
      agent: agent.value,
      options: pullOptions(values),
      docker: docker.checked,
      publish: publish.checked && Boolean(repository ?? issue ?? after),
    });
    localStorage.setItem("agent", agent.value);
    localStorage.setItem("publish", String(publish.checked));
    // The launch may yet fail, and its page then offers the form as it was.
    drafts.write(`launching ${job}`, { ...drafts.read(draft), after: after ?? "" });
    drafts.discard(draft);
    if (!signal.aborted) location.hash = `#/launching/${job}`;
  };
  return h("div", "narrow stack", head, h("div", "card padded", form("Launch", fields, submit, draft)));
}
