// The link that `skep approver add` makes.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { create } from "../lib/passkey.js";
import { form } from "../parts/controls.js";
import { explain, notice, porch } from "../parts/layout.js";

/** @param {AbortSignal} _ @param {string} code */
export async function enrol(_, code) {
  /** @type {Enrolment} */
  let options;
  try {
    options = await send("POST", "/enrolment/options", { code });
  } catch (error) {
    return porch("Enrol a passkey", notice("bad", explain(error)));
  }
  const about = h(
    "p",
    "muted",
    "Your approvals will be signed with it, and stand in the ledger under the name ",
    h("strong", "", options.name),
    ".",
  );
  const box = h("div", "stack");
  const submit = async () => {
    await send("POST", "/enrolment", { code, ...(await create(options)) });
    fill(
      box,
      notice("good", `${options.name} can now approve with this passkey.`),
      h("a", { class: "button", href: "#/colonies" }, "Go to the colonies"),
    );
  };
  return porch("Enrol a passkey", fill(box, form("Create passkey", about, submit)));
}
