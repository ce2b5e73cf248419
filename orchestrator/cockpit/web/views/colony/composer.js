// What a person types for the agent: answers, and follow-ups.

import { Problem, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import * as drafts from "../../lib/drafts.js";
import { may } from "../../lib/standing.js";
import { form, input, toast } from "../../parts/controls.js";
import { explain } from "../../parts/layout.js";

/**
 * Puts `text` in the colony's follow-up, after what is there, for the person to send.
 * @param {string} path @param {string} text
 */
export function addToFollowUp(path, text) {
  const whole = [drafts.read(`ask ${path}`).text, text].filter(Boolean).join("\n\n");
  drafts.write(`ask ${path}`, { text: whole });
  const box = document.querySelector(".composer textarea");
  if (box instanceof HTMLTextAreaElement) box.value = whole;
}

/**
 * Words that were typed for another question must not become the answer to this one.
 * @param {string} path @param {Question | undefined} question
 */
function rescueUnsentAnswer(path, question) {
  const { words, question: meant } = drafts.read(`answer ${path}`);
  if (meant === String(question?.id)) return;
  drafts.discard(`answer ${path}`);
  if (!words) return;
  addToFollowUp(path, String(words));
  toast("warn", "That question is no longer open. What you typed for it is now in the follow-up, not sent.");
}

/** @param {Watched} watched @param {Question} question */
function answerer({ path, refresh }, { id, text, options, multiple }) {
  const draft = `answer ${path}`;
  const ticked = String(drafts.read(draft).ticked).split(",");
  const choices = options.map(([label, about], at) => {
    const value = String(at + 1);
    const type = multiple ? "checkbox" : "radio";
    const box = h("input", { type, name: "choice", value, checked: ticked.includes(value) });
    return h("label", "choice", box, h("span", "", h("strong", "", label), about && h("small", "muted", about)));
  });
  const fieldset = h(
    "fieldset",
    { disabled: !may("operate") },
    h("legend", "text", text),
    h("div", "choices", choices),
  );
  if (!may("operate")) return h("div", "composer asking", fieldset);

  const placeholder = options.length ? "Your own words, with or without an option" : "Your answer";
  const own = input("words", { "aria-label": "Answer in words", placeholder });
  const keep = () => {
    const ticked = new FormData(element).getAll("choice").join(",");
    drafts.write(draft, { words: own.value, ticked, question: String(id) });
  };
  own.value = String(drafts.read(draft).words ?? "");
  const element = form("Answer", [fieldset, own], async ({ words }, data) => {
    const chosen = data.getAll("choice").map(Number);
    if (!words && !chosen.length) throw new Error("pick an option, or answer in words");
    // The next question may be shown before this request returns.
    drafts.discard(draft);
    try {
      await send("POST", `${path}/answer`, { choices: chosen, words, question: id });
      element.reset();
    } catch (error) {
      if (!(error instanceof Problem && error.status === 409)) {
        keep();
        throw error;
      }
      // The question is gone, and this form goes with it.
      if (words) addToFollowUp(path, words);
      toast("warn", [explain(error), words && ". Your words are now in the follow-up, not sent."]);
    }
    await refresh();
  });
  element.addEventListener("input", keep);
  return h("div", "composer asking", element);
}

/** @param {Watched} watched */
function followUp(watched) {
  const { path, refresh } = watched;
  const draft = `ask ${path}`;
  const box = h("textarea", {
    name: "text",
    rows: 1,
    required: true,
    "aria-label": "Follow-up",
    placeholder: "Send a follow-up",
  });
  /** @param {Record<string, string | undefined>} values */
  const submit = async ({ text = "" }) => {
    const [sent, { live, question }] = [box.value, watched.colony];
    await send("POST", `${path}/ask`, { text });
    // A resume takes a while, and the person may have typed on.
    box.value = box.value.startsWith(sent) ? box.value.slice(sent.length).trimStart() : box.value;
    drafts.write(draft, { text: box.value });
    if (question)
      toast("good", "The agent gets that when this turn ends. It still waits for an answer to its question.");
    else if (live) toast("good", "The agent gets that when this turn ends.");
    await refresh();
  };
  return h("div", "composer", form("Send", box, submit, draft));
}

/**
 * The follow-up's box is never drawn again, so a question that arrives takes neither its text nor the focus.
 * @param {Watched} watched
 */
export function composer(watched) {
  const asking = watched.bind(
    ({ question }) => question,
    (question) => {
      rescueUnsentAnswer(watched.path, question);
      return question && answerer(watched, question);
    },
  );
  return [asking, may("operate") && followUp(watched)];
}
