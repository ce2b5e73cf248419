// A launch that has made no colony yet. It goes on if the page is left.

import { get, send } from "../lib/api.js";
import { h, painter } from "../lib/dom.js";
import * as drafts from "../lib/drafts.js";
import { firstLine } from "../lib/format.js";
import { button, toast } from "../parts/controls.js";
import { heading, notice, prose } from "../parts/layout.js";
import { targetChoices } from "../parts/target.js";
import { draftKey } from "./launch.js";

/** Most launches take about this long. */
const POLL_MS = 400;

/** @param {number} job @param {string} hash Where to go then. */
async function giveUp(job, hash) {
  await send("DELETE", `/launches/${job}`);
  drafts.discard(`launching ${job}`);
  location.replace(hash);
}

/** @param {Launching} launch */
function edit({ job, about }) {
  const kept = drafts.read(`launching ${job}`);
  const { after = "", back = `#/launch/${after}`, draft = draftKey(String(after)), ...typed } = kept;
  drafts.write(String(draft), { task: about, ...typed });
  return giveUp(job, String(back));
}

/** @param {Launching} launch */
function draw(launch) {
  const { job, error, step, messages } = launch;
  const said = messages.map((message) => h("p", "text muted", prose(message)));
  if (!error) {
    const stop = button("Cancel the launch", () => edit(launch));
    return [notice("good", h("p", "", "It is starting. You can leave this page."), said), h("div", "actions", stop)];
  }
  const again = button("Edit and try again", () => edit(launch), "button primary");
  return [
    notice("bad", h("strong", "", "No colony was started"), h("p", "text", prose(error))),
    said,
    h(
      "div",
      "actions",
      targetChoices(step, () => edit(launch)),
      again,
      button("Dismiss", () => giveUp(job, "#/colonies")),
    ),
  ];
}

/** @param {AbortSignal} signal @param {string} job */
export async function launching(signal, job) {
  const box = h("div", "stack");
  const paint = painter(box, draw);
  /** @param {Launching} launch */
  const follow = (launch) => {
    if (signal.aborted) return;
    if (launch.colony) {
      drafts.discard(`launching ${job}`);
      // Whatever it waited for has come.
      const warnings = launch.messages.filter((message) => !message.startsWith("waiting for"));
      if (warnings.length) toast("warn", prose(warnings.join("\n")));
      return location.replace(`#/colonies/${launch.colony}`);
    }
    paint(launch);
    // While skep does not answer, what is shown stays.
    const look = () => get(`/launches/${job}`).then(follow, () => follow(launch));
    if (!launch.error) setTimeout(() => signal.aborted || look(), POLL_MS);
  };
  /** @type {Launching} */
  const launch = await get(`/launches/${job}`);
  follow(launch);
  return h("div", "narrow stack", heading("Launching", firstLine(launch.about)), box);
}
