// What the agent says and does, its questions, and follow-ups.

import { h } from "../../lib/dom.js";
import { splitAtFences } from "../../lib/fences.js";
import { clock, compact, counted } from "../../lib/format.js";
import { may } from "../../lib/standing.js";
import { button } from "../../parts/controls.js";
import { events, feed } from "../../parts/feed.js";
import { icon } from "../../parts/icons.js";
import { empty, notice, prose } from "../../parts/layout.js";
import { addToFollowUp, composer } from "./composer.js";
import { summary } from "./summary.js";

/** Of a tool's input or output, before the rest is folded. */
const SHOWN_LINES = 6;
/** What skep says before a follow-up whose turn never came. */
const UNDELIVERED = "this follow-up was not delivered: ";

/** @param {string} text */
function folded(text) {
  const lines = text.trimEnd().split("\n");
  const rest = lines.splice(SHOWN_LINES);
  const more =
    rest.length > 0 &&
    h("details", "", h("summary", "", counted(rest.length, "more line")), h("pre", "", rest.join("\n")));
  return h("div", "", h("pre", "", lines.join("\n")), more);
}

/** @param {Said} said @returns {Child} */
function content(said) {
  switch (said.type) {
    case "prompt":
    case "answer":
      return h("p", "text", said.text.trim());
    case "tool":
      return [icon("tool"), h("strong", "", said.name), folded(said.input)];
    case "tool-result":
      return folded(said.output.trim() ? said.output : said.failed ? "(failed)" : "(no output)");
    case "usage":
      return `${compact(said.input_tokens)} tokens in, ${compact(said.output_tokens)} out`;
    case "result":
      return said.failed ? h("span", "text", `The turn failed: ${said.text}`) : "The turn ended";
    case "text":
      return splitAtFences(said.text).map((part, at) =>
        at % 2 ? h("pre", "fenced", part) : h("p", "text", prose(part.trim())),
      );
    default:
      return h("p", "text", prose(said.text));
  }
}

/** @param {Watched} watched @param {Happening} event */
function entry({ path }, { kind, data, text, time_ms }) {
  /** @type {Said} */
  const said = kind === "agent" ? data : { type: "notice", text };
  const unsent = said.type === "notice" && said.text.startsWith(UNDELIVERED) && said.text.slice(UNDELIVERED.length);
  return h(
    "div",
    { class: `said said-${said.type}${"failed" in said && said.failed ? " failed" : ""}`, title: clock(time_ms) },
    content(said),
    unsent && may("operate") && button("Put it back in the follow-up", () => addToFollowUp(path, unsent)),
  );
}

/** @param {Watched} watched */
export function conversation(watched) {
  const { bind, signal, colony } = watched;
  const log = feed(
    signal,
    "Conversation",
    events(watched, "conversation", (event) => entry(watched, event)),
    empty("Nothing said yet", "The agent's words and tool calls appear here as they happen."),
  );
  const review = h("a", { href: `#/colonies/${colony.id}/publish` }, "Review it");
  const call = bind(
    ({ needs_person, live }) => needs_person && !live,
    (waits) => waits && notice("warn", "This work waits for a person. ", review),
  );
  return h("div", "split fills", h("div", "talk", log, call, composer(watched)), summary(watched));
}
