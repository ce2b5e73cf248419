// The one way from a string to the page: as text, with whatever would not be seen spelled out.

const UNSEEN = String.raw`\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}`;
/** Line breaks, tabs, and the one selector that makes an emoji colourful. */
const HARMLESS = String.raw`[\n\t]|(?<=\p{Extended_Pictographic})\ufe0f`;
const SEQUENCE = String.raw`\x1b\[[0-?]{0,32}[@-~]`;
const HIDDEN = new RegExp(`(?:${SEQUENCE}|(?!${HARMLESS})[${UNSEEN}]){1,256}`, "gu");
/** Past this many in one string, they are spelled out with no box each, so that a flood cannot stall the page. */
const MAX_MARKS = 2000;
/** Where a link may lead. */
const SAFE_LINK = /^(#\/|https?:\/\/)/;

/** @param {string} run */
function spell(run) {
  return run.replace(/[^ -~]/gu, (character) => {
    const number = (character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
    return { "001B": "‹ESC›", "000D": "‹CR›" }[number] ?? `‹U+${number}›`;
  });
}

/**
 * For where only a string can stand, such as a title.
 * @param {string} text
 */
export function spelled(text) {
  return text.replace(HIDDEN, spell);
}

/** @param {ParentNode} parent @param {Child} child */
function add(parent, child) {
  if (Array.isArray(child)) {
    child.forEach((each) => add(parent, each));
  } else if (child instanceof Node) {
    parent.append(child);
  } else if (child || child === 0) {
    const text = String(child);
    let [from, marks] = [0, 0];
    for (const { 0: run, index } of text.matchAll(HIDDEN)) {
      if (++marks > MAX_MARKS) break;
      parent.append(text.slice(from, index), h("mark", "unseen", spell(run)));
      from = index + run.length;
    }
    parent.append(spelled(text.slice(from)));
  }
}

/**
 * Replaces what `parent` holds.
 * @template {ParentNode} T @param {T} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fragment = document.createDocumentFragment();
  add(fragment, children);
  parent.replaceChildren(fragment);
  return parent;
}

/** @typedef {string | Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @template {Element} T @param {T} element @param {Attributes} attributes @param {Child[]} children */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.replace(/^on/, ""), value);
    } else if ((value || value === 0) && (name !== "href" || SAFE_LINK.test(String(value)))) {
      element.setAttribute(name, value === true ? "" : spelled(String(value)));
    }
  }
  add(element, children);
  return element;
}

/**
 * An element. `attributes` is its classes, or its attributes and `on…` listeners. An attribute that is `true` is set
 * with an empty value.
 * @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = "", ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A function that draws a value into `box` unless that is what it shows already, so focus and selection stay.
 * @template T @param {HTMLElement} box @param {(value: T) => Child} draw @returns {(value: T) => void}
 */
export function painter(box, draw) {
  let shown = "";
  return (value) => {
    const wanted = JSON.stringify([value]);
    if (wanted === shown) return;
    shown = wanted;
    const link = box.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    fill(box, draw(value));
    if (link) [...box.querySelectorAll("a")].find((each) => each.getAttribute("href") === link)?.focus();
  };
}
