// What surrounds every page: navigation, the theme, keys, and the state of the connection.

import { Problem, connection, get, poll, send } from "./lib/api.js";
import { fill, h, painter } from "./lib/dom.js";
import * as drafts from "./lib/drafts.js";
import { words } from "./lib/format.js";
import * as session from "./lib/session.js";
import * as standing from "./lib/standing.js";
import { button, toast, toasts } from "./parts/controls.js";
import { icon } from "./parts/icons.js";
import { notice, prose } from "./parts/layout.js";

/** @type {import("./parts/icons.js").Icon[]} */
const PLACES = [
  "colonies",
  "chats",
  "recall",
  "activity",
  "spend",
  "ledger",
  "memory",
  "architecture",
  "map",
  "access",
  "doctor",
];
const THEMES = ["system", "light", "dark"];

export const main = h("main", { tabindex: -1 });
/** Stands at the top of every page. */
export const frozen = h("div", "bound");
const waiting = h("span", { class: "count", title: "Colonies that need you" });
const links = PLACES.map((name) =>
  h("a", { href: `#/${name}` }, icon(name), h("span", "", words(name)), name === "colonies" && waiting),
);

/** @param {string} place */
export function mark(place) {
  links.forEach((link, at) => (link.ariaCurrent = PLACES[at] === place ? "page" : null));
}

/** Few installs are a receiver, so only those link to the map. @param {boolean} isReceiver */
export function offerMap(isReceiver) {
  links[PLACES.indexOf("map")].hidden = !isReceiver;
}

async function askWhetherReceiver() {
  try {
    offerMap((await get("/installs")).receiving);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
  }
}

function themeSwitch() {
  const label = h("span");
  const apply = (/** @type {string} */ theme) => {
    document.documentElement.dataset.theme = theme;
    fill(label, `${words(theme)} theme`);
  };
  apply(localStorage.getItem("theme") ?? "system");
  const next = () => {
    const theme = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1) % THEMES.length];
    localStorage.setItem("theme", theme);
    apply(theme);
  };
  return button([icon("theme"), label], next, "quiet");
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = /** @type {HTMLElement[]} */ ([...main.querySelectorAll("a.row")]);
  const at = rows.findIndex((row) => row === document.activeElement);
  if (event.key === "n") location.hash = "#/launch";
  else if (event.key === "j") rows[at + 1]?.focus();
  else if (event.key === "k") rows[at - 1]?.focus();
  else if (event.key === "/") /** @type {HTMLElement | null} */ (main.querySelector("[type=search]"))?.focus();
  else return;
  event.preventDefault();
}

async function thaw() {
  await send("PUT", "/freeze", { frozen: false });
  const { frozen: stays } = await standing.refresh();
  if (stays) toast("warn", prose("It stays frozen until `skep serve` is started without `SKEP_NO_WRITE`."));
}

/** @param {{ isFrozen: boolean, mayThaw: boolean }} freeze */
function freezeNotice({ isFrozen, mayThaw }) {
  const what = "Publishing is frozen: nothing is pushed, opened or merged. ";
  return (
    isFrozen &&
    notice("warn", h("p", "", what, !mayThaw && "An operator can thaw it."), mayThaw && button("Thaw it", thaw))
  );
}

export function build() {
  const [version, who] = [h("small", "muted"), h("p", "who muted")];
  const offline = h(
    "div",
    { class: "offline", hidden: true },
    notice("warn", "skep does not answer. Colonies keep running; reconnecting…"),
  );
  const signOut = async () => {
    await send("DELETE", "/session");
    session.forget();
    drafts.discardAll();
    connection.dispatchEvent(new Event("signed-out"));
  };
  const brand = h(
    "a",
    { class: "brand", href: "#/colonies" },
    h("img", { src: "/icon.svg", alt: true }),
    "skep",
    version,
  );
  const leave = button([icon("leave"), h("span", "", "Sign out")], signOut, "quiet");
  const skip = button("Skip to content", () => main.focus(), "button skip");
  const tools = h("div", "tools", who, themeSwitch(), leave);
  fill(
    document.body,
    h("header", "side", skip, brand, h("nav", { "aria-label": "Main" }, links), tools),
    main,
    offline,
    toasts,
  );

  connection.addEventListener("unreachable", () => (offline.hidden = false));
  connection.addEventListener("reached", () => (offline.hidden = true));
  document.addEventListener("keydown", shortcut);
  const paintFreeze = painter(frozen, freezeNotice);
  let wasSignedIn = false;
  offerMap(false);
  standing.changes.addEventListener("change", () => {
    const { overview } = standing;
    if (overview && !wasSignedIn) askWhetherReceiver();
    wasSignedIn = Boolean(overview);
    fill(waiting, overview?.counts.needs_person || "");
    fill(version, overview?.version);
    fill(who, overview && [...new Set([overview.caller.person, overview.caller.role ?? "operator"])].join(", "));
    links[PLACES.indexOf("doctor")].hidden = !standing.may("operator");
    paintFreeze({ isFrozen: Boolean(overview?.frozen), mayThaw: standing.may("operator") });
  });
  poll(new AbortController().signal, () => standing.overview && standing.refresh());
}
