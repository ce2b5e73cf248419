// The form that starts a colony which only reads: a chat, or the making of a map.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as drafts from "../lib/drafts.js";
import { field, form, input, select } from "./controls.js";

/**
 * Launches a colony, and goes to it. If that fails, its page leads back to this one, with the form as it was.
 * @param {AbortSignal} signal @param {string} draft @param {object} launch
 */
export async function launchFrom(signal, draft, launch) {
  const back = location.hash;
  /** @type {Launching} */
  const { job } = await send("POST", "/launches", launch);
  drafts.write(`launching ${job}`, { ...drafts.read(draft), back, draft });
  drafts.discard(draft);
  if (!signal.aborted) location.hash = `#/launching/${job}`;
}

/** @param {AbortSignal} signal @param {"chat" | "map"} reading @param {string} action @param {Child} [first] */
export async function readerForm(signal, reading, action, first) {
  /** @type {{ agents: string[], repositories: string[] }} */
  const { agents, repositories } = await get("/launch-options");
  const recent = h(
    "datalist",
    { id: "repositories" },
    repositories.map((value) => h("option", { value })),
  );
  const repository = input("repository", { list: recent.id, required: true, value: repositories[0] });
  const agent = select("agent", Object.fromEntries(agents.map((name) => [name, name])));
  agent.value = agents.find((name) => name === localStorage.getItem("agent")) ?? agents[0];
  const fields = [
    first,
    h("div", "pair", field("Repository", repository, "An absolute path or a URL."), recent, field("Agent", agent)),
  ];
  const draft = `new ${reading}`;
  /** @param {Record<string, string | undefined>} values */
  const submit = (values) => {
    localStorage.setItem("agent", agent.value);
    return launchFrom(signal, draft, { ...values, reading });
  };
  return h("div", "card padded", form(action, fields, submit, draft));
}
