// Starts a chat about a repository, and lists the earlier ones. A chat's own page is its colony's.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/standing.js";
import { field, paged } from "../parts/controls.js";
import { empty, heading } from "../parts/layout.js";
import { readerForm } from "../parts/reader-form.js";
import { row } from "./colonies.js";

/** @param {number | null} after @returns {Promise<Page<Colony>>} */
async function load(after) {
  // Each chat's task starts with these letters, but so may another colony's.
  /** @type {Page<Colony>} */
  const page = await get("/colonies", { search: "chat:", after });
  return { ...page, items: page.items.filter(({ reading }) => reading === "chat") };
}

/** @param {AbortSignal} signal */
export async function chats(signal) {
  const placeholder = "Ask how something works, or how best to change it.";
  const message = field("Message", h("textarea", { name: "task", rows: 3, required: true, placeholder }));
  const none = empty("No chats yet", "`skep chat` starts one in a terminal, too.");
  return [
    heading("Chats", "Talk with an agent about a repository. It can change and publish nothing."),
    may("launch") && (await readerForm(signal, "chat", "Start the chat", message)),
    await paged(load, (items) => (items.length ? h("ul", "card rows", items.map(row)) : none)),
  ];
}
