// From an address to its page.

import { Problem, connection } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import * as standing from "./lib/standing.js";
import { empty, failure, heading, loading } from "./parts/layout.js";
import { build, frozen, main, mark } from "./shell.js";
import { access } from "./views/access/index.js";
import { activity } from "./views/activity.js";
import { approve } from "./views/approve.js";
import { architecture } from "./views/architecture.js";
import { chats } from "./views/chats.js";
import { colonies } from "./views/colonies.js";
import { colony } from "./views/colony/index.js";
import { doctor } from "./views/doctor.js";
import { enrol } from "./views/enrol.js";
import { launch } from "./views/launch.js";
import { launching } from "./views/launching.js";
import { ledger } from "./views/ledger.js";
import { map } from "./views/map.js";
import { memory } from "./views/memory.js";
import { recall } from "./views/recall.js";
import { RETURN_PATH, backFromProvider, signIn, signedOut } from "./views/sign-in.js";
import { spend } from "./views/spend.js";

/** The old page stays this long while the next loads, so that a quick one does not flicker. */
const PATIENCE_MS = 200;

/** @type {Map<string, View>} Pages that a one-time code opens, with no session. */
const PUBLIC = new Map(Object.entries({ enrol, "sign-in": signIn }));
/** @type {Map<string, View>} */
const VIEWS = new Map(
  Object.entries({
    access,
    activity,
    approve,
    architecture,
    chats,
    doctor,
    launch,
    launching,
    ledger,
    map,
    memory,
    recall,
    spend,
  }),
);
VIEWS.set("colonies", (signal, id, tab) => (id ? colony(signal, id, tab) : colonies(signal)));

/** @type {View} */
const missing = () => [heading("Not found", ""), empty("There is no such page", "Check the address.")];

let current = new AbortController();
/** Whether the page that is shown goes when the session ends. */
let needsSession = false;

/** Its first word, and the rest. None can name another route of the API. */
function place() {
  const [first, ...rest] = location.hash.split("/").slice(1).filter(Boolean);
  return { name: rest.every((word) => /^[\w-]+$/.test(word)) ? (first ?? "colonies") : "", rest };
}

/** @param {View} view @param {string[]} words */
async function show(view, ...words) {
  current.abort();
  const { signal } = (current = new AbortController());
  const wasOnTab = document.activeElement?.closest(".tabs");
  // The old page's buttons would act on what the address no longer names.
  for (const part of main.children) if (part !== frozen) part.setAttribute("inert", "");
  document.querySelector("dialog")?.close();
  const slow = setTimeout(() => signal.aborted || fill(main, loading()), PATIENCE_MS);
  let page;
  try {
    if (needsSession) await standing.refresh();
    page = await view(signal, ...words);
  } catch (error) {
    if (!(error instanceof Problem)) reportError(error);
    page = [heading("This page did not load", ""), failure(error, route)];
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  fill(main, frozen, page).scrollTo(0, 0);
  const tab = main.querySelector(".tabs [aria-current]");
  tab?.scrollIntoView({ block: "nearest", inline: "center" });
  /** @type {HTMLElement} */ (main.querySelector("[autofocus]") ?? (wasOnTab && tab) ?? main).focus({
    preventScroll: true,
  });
}

function route() {
  const { name, rest } = place();
  mark(["launch", "launching", "approve"].includes(name) ? "colonies" : name);
  needsSession = !PUBLIC.has(name);
  return show(PUBLIC.get(name) ?? VIEWS.get(name) ?? missing, ...rest);
}

build();
addEventListener("hashchange", route);
connection.addEventListener("signed-out", () => {
  standing.forget();
  if (!needsSession) return;
  needsSession = false;
  show((signal) => signedOut(signal, route));
});
if (location.pathname === RETURN_PATH) show((signal) => backFromProvider(signal, route));
else route();
