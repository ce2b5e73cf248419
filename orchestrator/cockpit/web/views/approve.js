// What an approval link opens. Loading it spends nothing.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { sign } from "../lib/passkey.js";
import { field, form, report } from "../parts/controls.js";
import { diff } from "../parts/diff.js";
import { proposal } from "../parts/evidence.js";
import { colonyLink, facts, heading, notice, prose, section } from "../parts/layout.js";

/** @type {Record<string, string>} */
const PERMITS = {
  commit: "Commit this change",
  push: "Push its branch",
  "pull-request": "Open a pull request",
  merge: "Merge it",
  release: "Release what a gate holds back",
};

/** @param {AbortSignal} _ @param {string} nonce */
export async function approve(_, nonce) {
  /** @type {Approval} */
  const approval = await get(`/approvals/${nonce}`);
  const { colony, approvers, permits } = approval;
  const who = h(
    "select",
    "",
    approvers.map(({ name }) => h("option", "", name)),
  );
  const submit = async () => {
    const approver = approvers[who.selectedIndex];
    report(await send("POST", `/approvals/${nonce}`, { approver: approver.name, assertion: await sign(approver) }));
    location.replace(`#/colonies/${colony}/publish`);
  };
  const nobody = notice(
    "warn",
    prose(
      "No approver has a passkey for this host. Run `skep approver add NAME`, open its link, and load this page again.",
    ),
  );
  const about = facts([
    ["You allow skep to", permits.map((permit) => h("strong", "permit", PERMITS[permit] ?? permit))],
    ["Repository", approval.repository],
    ["Colony", colonyLink(colony)],
    ["Candidate", h("span", "mono", approval.candidate)],
    ["Link expires", moment(approval.expires)],
  ]);
  const decision = h(
    "aside",
    "card padded stack decision",
    about,
    approvers.length ? form("Approve with passkey", field("Approver", who), submit) : nobody,
  );
  return [
    heading("Approve publishing", "Your signature covers exactly this content. Any later change needs a new one."),
    h("div", "split", h("div", "stack", proposal(approval), section("Changes", diff(approval.patch))), decision),
  ];
}
