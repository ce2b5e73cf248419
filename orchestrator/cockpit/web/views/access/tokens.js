// API tokens.

import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import * as drafts from "../../lib/drafts.js";
import { counted, moment } from "../../lib/format.js";
import { may } from "../../lib/standing.js";
import { button, confirmed, field, form, input, paged, select, shownOnce } from "../../parts/controls.js";
import { empty, later, table } from "../../parts/layout.js";
import { described, limitFields, withLimits } from "./limits.js";

const DRAFT = "token";

/** @param {Token} token @param {() => unknown} again */
function row(token, again) {
  const { name, person, scope, expires, max_colonies } = token;
  const revoke = async () => {
    if (!(await confirmed(`Revoke ${name}?`, "Whatever uses this token stops working at once.", "Revoke"))) return;
    await send("DELETE", `/tokens/${encodeURIComponent(name)}`);
    await again();
  };
  const cap = max_colonies != null && `${counted(max_colonies, "colony", "colonies")} at once`;
  return [
    h("strong", "", name),
    person ?? "The operator",
    scope,
    described(token, cap),
    expires ? moment(expires) : "Never",
    button("Revoke", revoke),
  ];
}

/** @param {() => unknown} again */
function minter(again) {
  const minted = h("div");
  const scopes = {
    read: "read: look",
    ...(may("launch") && { operate: "operate: also answer, stop and publish", launch: "launch: also start colonies" }),
  };
  const fields = [
    field("Name", input("name", { required: true })),
    field("Scope", select("scope", scopes)),
    limitFields(),
    field("Expires in", input("expires_in", { value: "30d" }), "With a unit, such as 12h. Empty: never."),
    field("Unfinished colonies, at most", input("max_colonies", { type: "number", min: 1 })),
    may("operator") && field("Belongs to", input("person", { placeholder: "You" })),
  ];
  /** @param {Record<string, string | undefined>} values */
  const submit = async (values) => {
    const max_colonies = Number(values.max_colonies) || undefined;
    const { secret } = await send("POST", "/tokens", { ...withLimits(values), max_colonies });
    fill(minted, shownOnce("Copy it now. skep keeps only its hash.", secret)).querySelector("button")?.focus();
    drafts.discard(DRAFT);
    element.reset();
    await again();
  };
  const element = form("Create token", h("div", "pair", fields), submit, DRAFT);
  return h("details", "card padded", h("summary", "", "New token"), h("div", "stack", element, minted));
}

export function tokens() {
  const none = empty("No tokens", "A token lets a script use the API, within limits that you set.");
  /** @type {() => unknown} */
  let reload;
  const list = later((again) => {
    reload = again;
    const headings = ["Name", "Belongs to", "Scope", "Limits", "Expires", ""];
    return paged(
      (after) => get("/tokens", { after }),
      (items) =>
        items.length
          ? table(
              headings,
              items.map((token) => row(token, again)),
            )
          : none,
    );
  });
  return [list, minter(() => reload())];
}
