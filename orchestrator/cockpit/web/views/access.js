// API tokens, and who can approve.

import { get, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, moment } from "../lib/format.js";
import { button, confirmed, field, form, input, paged, toast } from "../parts/controls.js";
import { empty, heading, later, notice, prose, section, table } from "../parts/layout.js";

const SCOPES = {
  read: "read: look",
  operate: "operate: also answer, stop and publish",
  launch: "launch: also start colonies",
};

/** @param {Token} token @param {() => unknown} again */
function row({ name, scope, organisations, repositories, expires, max_colonies, daily_budget }, again) {
  const caps = [
    max_colonies != null && `${counted(max_colonies, "colony", "colonies")} at once`,
    daily_budget && `${daily_budget} a day`,
  ];
  const revoke = async () => {
    if (!(await confirmed(`Revoke ${name}?`, "Whatever uses this token stops working at once.", "Revoke"))) return;
    await send("DELETE", `/tokens/${encodeURIComponent(name)}`);
    await again();
  };
  const limits = [...organisations, ...repositories, ...caps].filter(Boolean).join(", ");
  return [
    h("strong", "", name),
    scope,
    limits || "None",
    expires ? moment(expires) : "Never",
    button("Revoke", revoke),
  ];
}

/** @param {() => unknown} again */
function minter(again) {
  const minted = h("div");
  const list = (/** @type {string | undefined} */ text) =>
    text
      ?.split(",")
      .map((item) => item.trim())
      .filter(Boolean);
  const fields = [
    field("Name", input("name", { required: true })),
    field(
      "Scope",
      h(
        "select",
        { name: "scope" },
        Object.entries(SCOPES).map(([value, label]) => h("option", { value }, label)),
      ),
    ),
    field("Organisations", input("organisations", { placeholder: "host/owner, …" })),
    field("Repositories", input("repositories", { placeholder: "host/owner/name, …" })),
    field("Expires in", input("expires_in", { value: "30d" })),
    field("Unfinished colonies, at most", input("max_colonies", { type: "number", min: 1 })),
    field("Daily budget", input("daily_budget", { placeholder: "$5" })),
  ];
  const element = form("Create token", h("div", "pair", fields), async (values) => {
    const limits = { organisations: list(values.organisations), repositories: list(values.repositories) };
    const { secret } = await send("POST", "/tokens", {
      ...values,
      ...limits,
      max_colonies: Number(values.max_colonies) || undefined,
    });
    const copy = button("Copy", () => navigator.clipboard.writeText(secret).then(() => toast("good", "Copied.")));
    fill(
      minted,
      notice("good", h("p", "", "Copy it now. skep keeps only its hash."), h("pre", "command", secret), copy),
    );
    element.reset();
    copy.focus();
    await again();
  });
  return h("details", "card padded", h("summary", "", "New token"), h("div", "stack", element, minted));
}

function tokens() {
  const none = empty("No tokens", "A token lets a script use the API, within limits that you set.");
  /** @type {() => unknown} */
  let reload;
  const list = later((again) => {
    reload = again;
    const draw = (/** @type {Token[]} */ items) =>
      table(
        ["Name", "Scope", "Limits", "Expires", ""],
        items.map((token) => row(token, again)),
      );
    return paged(
      (after) => get("/tokens", { after }),
      (items) => (items.length ? draw(items) : none),
    );
  });
  return [list, minter(() => reload())];
}

export async function access() {
  const draw = (/** @type {{ name: string, origin: string }[]} */ items) =>
    items.length > 0 &&
    table(
      ["Approver", "Passkey for"],
      items.map(({ name, origin }) => [h("strong", "", name), origin]),
    );
  const approvers = await paged((after) => get("/approvers", { after }), draw);
  const how = h(
    "p",
    "muted",
    prose("`skep approver add NAME` prints a link that enrols a passkey. No token can do that."),
  );
  return [
    heading("Access", "Who may use the API, and who may approve."),
    section("Tokens", tokens()),
    section("Approvers", how, approvers),
  ];
}
