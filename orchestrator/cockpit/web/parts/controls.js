// Buttons, forms and dialogs. Each shows that it is busy, and why it failed.

import { fill, h } from "../lib/dom.js";
import * as drafts from "../lib/drafts.js";
import { icon } from "./icons.js";
import { explain, failure, loading, notice, prose } from "./layout.js";

const TOAST_MS = 8000;

/** A toast that is younger than this when the page changes was meant for the new page. */
const HAND_OVER_MS = 1000;

export const toasts = h("div", { class: "toasts", "aria-live": "polite" });
let lastToast = 0;
addEventListener("hashchange", () => performance.now() - lastToast > HAND_OVER_MS && fill(toasts));

/**
 * Bad news stays until it is dismissed, the next comes, or the page is left.
 * @param {"good" | "warn" | "bad"} tone @param {Child} message
 */
export function toast(tone, message) {
  const shown = notice(tone, message);
  shown.append(h("button", { class: "quiet", "aria-label": "Dismiss", onclick: () => shown.remove() }, icon("bad")));
  fill(toasts, shown);
  lastToast = performance.now();
  if (tone === "good") setTimeout(() => shown.remove(), TOAST_MS);
}

/** @param {Progress} progress */
export function report({ finished, messages }) {
  const lines = finished ? messages : [...messages, "Still at work; this page follows it."];
  if (lines.length) toast("good", prose(lines.join("\n")));
}

/**
 * Not `disabled`, which would drop the keyboard's focus.
 * @param {HTMLElement} control @param {() => unknown} work
 */
async function busy(control, work) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } finally {
    control.ariaBusy = null;
  }
}

/** @param {Child} label @param {() => unknown} work @param {string} look */
export function button(label, work, look = "button") {
  const onclick = () => busy(element, work).catch((error) => toast("bad", explain(error)));
  /** @type {HTMLButtonElement} */
  const element = h("button", { type: "button", class: look, onclick }, label);
  return element;
}

/** @param {string} label @param {HTMLElement} control @param {string} hint */
export function field(label, control, hint = "") {
  return h("div", "field", h("label", "", h("span", "", label), control), hint && h("small", "muted", prose(hint)));
}

/** @param {string} name @param {import("../lib/dom.js").Attributes & object} attributes */
export function input(name, attributes = {}) {
  return h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string} name @param {Record<string, string>} choices Each value with its label. */
export function select(name, choices) {
  const options = Object.entries(choices).map(([value, label]) => {
    const option = h("option", "", label);
    option.value = value;
    return option;
  });
  return h("select", { name }, options);
}

/**
 * Ctrl+Enter submits it too. What was typed stays if that fails.
 * @param {string} action @param {Child} fields
 * @param {(values: Record<string, string | undefined>, data: FormData) => unknown} submit Gets no empty value.
 * @param {string} [draft] The key under which what is typed is kept, until `submit` discards it.
 */
export function form(action, fields, submit, draft) {
  const [problem, go] = [h("div", "problem"), h("button", "button primary", action)];
  const element = h("form", "", fields, problem, h("div", "actions", go));
  if (draft) drafts.keep(element, draft);
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    const data = new FormData(element);
    const values = Object.fromEntries([...data].map(([name, value]) => [name, String(value).trim() || undefined]));
    fill(problem);
    busy(go, () => submit(values, data)).catch((error) =>
      fill(problem, notice("bad", explain(error))).scrollIntoView({ block: "nearest" }),
    );
  });
  return element;
}

/** @param {string} question @param {Child} detail @param {string} action @returns {Promise<boolean>} */
export function confirmed(question, detail, action) {
  return new Promise((resolve) => {
    const dialog = h("dialog", { "aria-label": question }, h("h2", "", question), h("div", "muted detail", detail));
    const choices = [
      button("Cancel", () => dialog.close()),
      button(action, () => dialog.close("yes"), "button danger"),
    ];
    dialog.append(h("div", "actions", choices));
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
    document.body.append(dialog);
    dialog.showModal();
  });
}

/**
 * The first page of a list, with a button that adds the next.
 * @template T @param {(after: number | null) => Promise<Page<T>>} load @param {(items: T[]) => Child} draw
 */
export async function paged(load, draw) {
  const box = h("div", "stack");
  /** @param {T[]} earlier @param {number | null} after */
  const show = async (earlier, after) => {
    let { items, next } = await load(after);
    // A filter can leave a page empty that is not the last.
    while (!items.length && next != null) ({ items, next } = await load(next));
    const all = [...earlier, ...items];
    fill(box, draw(all), next != null && button("Show more", () => show(all, next), "button more"));
  };
  await show([], null);
  return box;
}

/**
 * Fields above a box that is drawn again whenever one of them changes. The fields stay when the page is loaded again.
 * @param {string} name @param {Child} fields @param {(values: Record<string, string>) => Promise<Child>} draw
 */
export function filtered(name, fields, draw) {
  const filters = h(
    "form",
    { class: "filters", "aria-label": "Filters", onsubmit: (event) => event.preventDefault() },
    fields,
  );
  const box = h("div", "stack", loading());
  drafts.keep(filters, name);
  let asked = 0;
  const show = async () => {
    const mine = ++asked;
    const values = Object.fromEntries([...new FormData(filters)].map(([key, value]) => [key, String(value).trim()]));
    const drawn = await draw(values).catch((error) => failure(error, show));
    if (mine === asked) fill(box, drawn);
  };
  filters.addEventListener("input", show);
  show();
  return [filters, box];
}

/** Shows a secret that cannot be shown again. @param {string} about @param {string} secret */
export function shownOnce(about, secret) {
  const copy = button("Copy", () => navigator.clipboard.writeText(secret).then(() => toast("good", "Copied.")));
  return notice("good", h("p", "", about), h("pre", "command", secret), copy);
}
