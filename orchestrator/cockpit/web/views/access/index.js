// Who may sign in, use the API and approve.

import { get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { may } from "../../lib/standing.js";
import { paged } from "../../parts/controls.js";
import { heading, later, prose, section, table } from "../../parts/layout.js";
import { people } from "./people.js";
import { tokens } from "./tokens.js";

function approvers() {
  /** @param {{ name: string, origin: string }} approver */
  const row = ({ name, origin }) => [
    h("strong", "", name),
    origin === "ssh" ? "An SSH key" : `A passkey for ${origin}`,
  ];
  const how = "A person whose role allows it approves with their passkey. `skep approver add NAME` adds any other key.";
  return [
    h("p", "muted", prose(how)),
    later(() =>
      paged(
        (after) => get("/approvers", { after }),
        (items) => items.length > 0 && table(["Approver", "Signs with"], items.map(row)),
      ),
    ),
  ];
}

export function access() {
  if (!may("operator"))
    return [heading("Access", "Your tokens can do no more than you can."), section("Tokens", tokens())];
  const whoApproves = h("div", "stack", approvers());
  return [
    heading("Access", "Who may sign in, use the API and approve."),
    section(
      "People",
      people(() => fill(whoApproves, approvers())),
    ),
    section("Tokens", tokens()),
    section("Approvers", whoApproves),
  ];
}
