// Turns a chat into the task of a new colony.

import { h } from "../../lib/dom.js";
import { field, form } from "../../parts/controls.js";
import { launchFrom } from "../../parts/reader-form.js";

const HINT =
  "A new colony gets this and the chat, with the agent's words marked as information. It can change files, " +
  "and publishes nothing until you say so.";

/** @param {Watched} watched */
export function task({ signal, colony: { id } }) {
  const draft = `task of ${id}`;
  const placeholder = "Say which of the things that you talked about is to be done.";
  const box = h("textarea", { name: "task", rows: 3, required: true, placeholder });
  /** @param {Record<string, string | undefined>} values */
  const submit = ({ task }) => launchFrom(signal, draft, { task, from_chat: id });
  return h("div", "card padded", form("Launch the task", field("Task", box, HINT), submit, draft));
}
