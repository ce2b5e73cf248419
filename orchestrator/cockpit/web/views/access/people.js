// The people who may sign in, for an operator to add, change and remove.

import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import * as drafts from "../../lib/drafts.js";
import { counted } from "../../lib/format.js";
import { button, confirmed, field, form, input, paged, select, shownOnce, toast } from "../../parts/controls.js";
import { empty, later, table } from "../../parts/layout.js";
import { described, limitFields, withLimits } from "./limits.js";

const DRAFT = "person";
const ROLES = {
  viewer: "viewer: look",
  member: "member: also launch, answer and publish",
  approver: "approver: also approve",
  operator: "operator: everything",
};

/** @param {string} name */
function pathOf(name) {
  return `/people/${encodeURIComponent(name)}`;
}

/** @param {Person} person */
function waysIn({ passkeys, email, subject }) {
  const account = email ?? subject;
  const ways = [passkeys > 0 && counted(passkeys, "passkey"), account && `OpenID as ${account}`];
  return ways.filter(Boolean).join(", ") || "Not yet";
}

/** @param {Person} person */
function mayReplace(person) {
  const present = `They have the role ${person.role}. Limits: ${described(person)}. This form takes the place of both.`;
  return confirmed(`${person.name} is there already`, present, "Replace");
}

/** @param {(name: string) => Person | undefined} find @param {() => unknown} saved */
function editor(find, saved) {
  /** Whose values the form was filled with. */
  let editing = "";
  const fields = [
    field("Person", input("name", { required: true }), "A name or an address, as the log and the ledger will show it."),
    field("Role", select("role", ROLES)),
    limitFields(),
    field("Address at the OpenID provider", input("email", { type: "email" })),
    field("Id at the OpenID provider", input("subject"), "Only for a provider that verifies no address."),
  ];
  /** @param {Record<string, string | undefined>} values */
  const submit = async (values) => {
    const present = find(values.name ?? "");
    if (present && present.name !== editing && !(await mayReplace(present))) return;
    const person = await send("POST", "/people", withLimits(values));
    editing = "";
    drafts.discard(DRAFT);
    element.reset();
    toast("good", `${person.name} has the role ${person.role}.`);
    await saved();
  };
  const element = form("Save person", h("div", "pair", fields), submit, DRAFT);
  const details = h("details", "card padded", h("summary", "", "Add or change a person"), h("div", "stack", element));
  /** @param {Person} person */
  const edit = (person) => {
    // An id that an address led to must not outlast a change of that address.
    for (const [name, value] of Object.entries({ ...person, subject: person.email ? "" : person.subject })) {
      const control = /** @type {HTMLInputElement | null} */ (element.elements.namedItem(name));
      if (control) control.value = [value ?? ""].flat().join(", ");
    }
    editing = person.name;
    details.open = true;
    element.querySelector("select")?.focus();
  };
  return { details, edit };
}

/** @param {() => unknown} changed */
export function people(changed) {
  const invitation = h("div", "stack");
  /** @param {string} name */
  const invite = async (name) => {
    const { link } = await send("POST", `${pathOf(name)}/link`);
    const about = `Send ${name} this link, with which they enrol a passkey. It works once, for 15 minutes.`;
    fill(invitation, shownOnce(about, link)).querySelector("button")?.focus();
  };
  /** @type {() => unknown} */
  let reload;
  /** @type {Person[]} */
  let listed = [];
  const find = (/** @type {string} */ name) => listed.find((one) => one.name.toLowerCase() === name.toLowerCase());
  const { details, edit } = editor(find, () => reload());

  /** @param {Person} person */
  const row = (person) => {
    const { name, role } = person;
    const remove = async () => {
      if (!(await confirmed(`Remove ${name}?`, "Their sessions, tokens and passkeys stop working at once.", "Remove")))
        return;
      await send("DELETE", pathOf(name));
      await reload();
    };
    const actions = [
      button("Passkey link", () => invite(name)),
      button("Change", () => edit(person)),
      button("Remove", remove),
    ];
    return [h("strong", "", name), role, described(person), waysIn(person), h("div", "actions", actions)];
  };
  const none = empty("No people yet", "Add someone, and send them a link to enrol a passkey.");
  const list = later((again) => {
    reload = () => Promise.all([again(), changed()]);
    return paged(
      (after) => get("/people", { after }),
      (items) => {
        listed = items;
        return items.length ? table(["Person", "Role", "Limits", "Signs in by", ""], items.map(row)) : none;
      },
    );
  });
  return [list, invitation, details];
}
