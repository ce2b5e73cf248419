// The pieces that every page is made of.

import { fill, h, spelled } from "../lib/dom.js";
import { icon } from "./icons.js";

/**
 * Text in which `backticks` mark commands.
 * @param {string} text @returns {Child}
 */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", "", part) : part));
}

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  return prose(message.replace(/^(?!skep)[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)));
}

/**
 * Names the page, and the browser's tab.
 * @param {string} text
 */
export function title(text) {
  document.title = `${spelled(text)} · skep`;
  return h("h1", "", text);
}

/** @param {string} text @param {string} about @param {Child[]} actions */
export function heading(text, about, ...actions) {
  const named = h("div", "", title(text), about && h("p", "muted", prose(about)));
  return h("header", "heading", named, h("div", "actions", actions));
}

/** @param {string} name @param {Child[]} children */
export function section(name, ...children) {
  return h("section", { "aria-label": name }, h("h2", "", name), children);
}

/** @param {string} what @param {string} why @param {Child[]} actions */
export function empty(what, why, ...actions) {
  return h("div", "empty", icon("colonies"), h("strong", "", what), h("p", "muted", prose(why)), actions);
}

/** @param {"good" | "warn" | "bad"} tone @param {Child[]} children */
export function notice(tone, ...children) {
  return h(
    "div",
    { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" },
    icon(tone),
    h("div", "", children),
  );
}

/**
 * A page with no navigation around it.
 * @param {string} text @param {Child[]} children
 */
export function porch(text, ...children) {
  return h("div", "porch", h("img", { src: "/icon.svg", alt: true, width: 48, height: 48 }), title(text), children);
}

export function loading() {
  return h(
    "div",
    { class: "loading", role: "status", "aria-label": "Loading" },
    [1, 2, 3].map(() => h("div")),
  );
}

/** @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  return notice("bad", h("p", "", explain(error)), h("button", { class: "button", onclick: retry }, "Try again"));
}

/**
 * A box that shows that it loads, then what `draw` gives, or why not.
 * @param {(again: () => Promise<void>) => Promise<Child>} draw
 */
export function later(draw) {
  const box = h("div", "stack", loading());
  const again = async () => void fill(box, await draw(again).catch((error) => failure(error, again)));
  again();
  return box;
}

/**
 * Rows whose value is missing are left out.
 * @param {[string, Child][]} rows
 */
export function facts(rows) {
  const shown = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts",
    shown.map(([name, value]) => h("div", "", h("dt", "", name), h("dd", "", value))),
  );
}

/**
 * On a phone each row becomes a card, with the headings as labels.
 * @param {string[]} headings @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = h(
    "thead",
    "",
    h(
      "tr",
      "",
      headings.map((name) => h("th", { scope: "col" }, name || h("span", "spoken", "Actions"))),
    ),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      "",
      row.map((cell, at) => h("td", { "data-label": headings[at] }, h("div", "", cell))),
    ),
  );
  return h("div", "card", h("table", "", head, h("tbody", "", body)));
}

/** @param {string} label @param {[string, string][]} links Each name and address. @param {string} current */
export function tabs(label, links, current) {
  const link = (/** @type {string[]} */ [name, href]) =>
    h("a", { href, "aria-current": name === current && "page" }, name);
  return h("nav", { class: "tabs", "aria-label": label }, links.map(link));
}

/** @param {string} id */
export function colonyLink(id) {
  return h("a", { class: "mono", href: `#/colonies/${encodeURIComponent(id)}` }, id);
}

/** @param {string} href */
export function outsideLink(href) {
  return h("a", { href, target: "_blank", rel: "noreferrer" }, href);
}
