// The fields for a colony's branch, and for what its pull request is given.

import { items } from "../lib/format.js";
import { may } from "../lib/standing.js";
import { field, input } from "./controls.js";

export function pullFields() {
  return [
    field("Reviewers", input("reviewers", { placeholder: "login, organisation/team, …" })),
    field("Assignees", input("assignees", { placeholder: "login, …" })),
    may("operator") && field("Labels", input("labels", { placeholder: "name, …" })),
  ];
}

export function branchField() {
  return field("Branch name", input("branch", { placeholder: "The colony's id" }), "It goes under `skep/`.");
}

/** @param {Record<string, string | undefined>} values */
export function pullOptions({ branch, reviewers, assignees, labels }) {
  return { branch, reviewers: items(reviewers), assignees: items(assignees), labels: items(labels) };
}
