// What an approval link opens. Loading it spends nothing.

import { Problem, get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { sign } from "../lib/passkey.js";
import * as standing from "../lib/standing.js";
import { button, field, form, report, toast } from "../parts/controls.js";
import { diff } from "../parts/diff.js";
import { proposal } from "../parts/evidence.js";
import { colonyLink, explain, facts, heading, notice, prose, section } from "../parts/layout.js";

/** @type {Record<string, string>} */
const PERMITS = {
  commit: "Commit this change",
  push: "Push its branch",
  "pull-request": "Open a pull request",
  merge: "Merge it",
  release: "Release what a gate holds back",
};

const ENROL_YOURSELF =
  'To approve as yourself, add yourself on the Access page as an operator, and open your "Passkey link".';

/** @param {string} [colony] */
function wayBack(colony) {
  const [href, label] = colony
    ? [`#/colonies/${colony}/publish`, "Back to the colony"]
    : ["#/colonies", "Go to the colonies"];
  return h("a", { class: "button", href }, label);
}

/**
 * Whatever fails, the person is told whether the approval counts.
 * @param {string} nonce @param {string} colony @param {Approver} approver @param {"candidate" | "workflows"} subject
 */
async function signFor(nonce, colony, approver, subject) {
  const accept_workflows = subject === "workflows";
  const challenge = (accept_workflows && approver.workflows_challenge) || approver.challenge;
  const assertion = await sign({ ...approver, challenge });
  try {
    report(await send("POST", `/approvals/${nonce}`, { approver: approver.name, assertion, accept_workflows }));
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    if (!error.status)
      throw new Error("skep did not answer, so your approval may or may not count; the colony's ledger will say", {
        cause: error,
      });
    const why = error.message.replace("nothing is approved: ", "");
    if (error.step?.kind !== "approved") throw new Error(`nothing is approved: ${why}`, { cause: error });
    toast("warn", explain(error));
  }
  // Publishing takes a while, and the person may have gone on to another page.
  if (location.hash.includes(nonce)) location.replace(`#/colonies/${colony}/publish`);
}

/** Why the person cannot sign here, if they cannot. @param {Approval} approval */
function obstacle({ is_barred, approvers }) {
  if (is_barred)
    return "You launched this colony, so another approver has to approve it. Send them this page's address.";
  if (approvers.length) return undefined;
  const { role, person } = standing.overview?.caller ?? {};
  return role
    ? `You have no passkey for this host that may sign this. An operator's Access page has a "Passkey link" for ${person}.`
    : `Nobody who may approve this has a passkey for this host. ${ENROL_YOURSELF}`;
}

/** @param {string} nonce @param {Approval} approval */
function signing(nonce, { colony, approvers, workflows }) {
  const who = h(
    "select",
    "",
    approvers.map(({ name }) => h("option", "", name)),
  );
  /** @param {"candidate" | "workflows"} subject */
  const signer = (subject) => () => signFor(nonce, colony, approvers[who.selectedIndex], subject);
  const accepting = workflows.length > 0 && [
    h("p", "muted", "Or let these workflows run on any colony's work for this repository, until they change:"),
    workflows.map(({ path, reasons }) => h("p", "text", h("span", "mono", path), ` ${reasons.join("; ")}`)),
    h("div", "actions", button("Accept these workflows", signer("workflows"))),
  ];
  // The host's operator is offered every approver's passkey, and may hold none of them.
  const hint = standing.overview?.caller.role ? "" : `This needs that approver's own passkey. ${ENROL_YOURSELF}`;
  return [form("Approve with passkey", field("Approver", who, hint), signer("candidate")), accepting];
}

/** @param {AbortSignal} _ @param {string} nonce @param {string} [from] The colony whose page made the link. */
export async function approve(_, nonce, from) {
  const head = heading(
    "Approve publishing",
    "Your signature covers exactly this content. Any later change needs a new one.",
  );
  /** @type {Approval} */
  let approval;
  try {
    approval = await get(`/approvals/${nonce}`);
  } catch (error) {
    if (!(error instanceof Problem) || !error.status) throw error;
    return [head, notice("bad", explain(error)), h("div", "actions", wayBack(from))];
  }
  const about = facts([
    ["You allow skep to", approval.permits.map((permit) => h("strong", "permit", PERMITS[permit] ?? permit))],
    ["Repository", approval.repository],
    ["From the fork", approval.fork],
    ["Colony", colonyLink(approval.colony)],
    ["Launched by", approval.launched_by],
    ["Candidate", h("span", "mono", approval.candidate)],
    ["Link expires", moment(approval.expires)],
  ]);
  const why = obstacle(approval);
  const decision = h(
    "div",
    "card padded stack decision",
    about,
    approval.permits.includes("release") &&
      notice("warn", 'This publishes what the gates mark "Hold" as it is, even a secret.'),
    approval.permits.includes("merge") && h("p", "muted", "skep merges only once the forge's CI has passed."),
    why ? notice("warn", prose(why)) : signing(nonce, approval),
    wayBack(approval.colony),
  );
  const content = h("div", "stack", proposal(approval), section("Changes", diff(approval.patch)));
  return [head, h("div", "split", content, decision)];
}
