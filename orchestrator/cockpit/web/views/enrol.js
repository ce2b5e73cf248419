// The link with which a person, or an approver, enrols a passkey.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { create } from "../lib/passkey.js";
import * as session from "../lib/session.js";
import { form } from "../parts/controls.js";
import { explain, notice, porch } from "../parts/layout.js";

/** @param {AbortSignal} _ @param {string} code */
export async function enrol(_, code) {
  const onwards = h("a", { class: "button", href: "#/colonies" }, "Go to the colonies");
  /** @type {Enrolment} */
  let options;
  try {
    options = await send("POST", "/enrolment/options", { code });
  } catch (error) {
    return porch("Enrol a passkey", notice("bad", explain(error)), onwards);
  }
  const name = h("strong", "", options.name);
  const about = options.role
    ? h("p", "muted", "You will sign in with it as ", name, `, with the role ${options.role}.`)
    : h("p", "muted", "Your approvals will be signed with it, and stand in the ledger under the name ", name, ".");
  const box = h("div", "stack");
  const submit = async () => {
    const enrolled = await send("POST", "/enrolment", { code, ...(await create(options)) });
    if (enrolled.session) session.remember(enrolled.session.secret);
    const done = enrolled.session ? "is signed in" : "can now approve with this passkey";
    fill(box, notice("good", `${options.name} ${done}.`), onwards);
    onwards.focus();
  };
  return porch("Enrol a passkey", fill(box, form("Create passkey", about, submit)));
}
