// From an address to its page.

import { Problem, connection } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { empty, failure, heading, loading } from "./parts/layout.js";
import { build, main, mark } from "./shell.js";
import { access } from "./views/access.js";
import { approve } from "./views/approve.js";
import { colonies } from "./views/colonies.js";
import { colony } from "./views/colony/index.js";
import { doctor } from "./views/doctor.js";
import { enrol } from "./views/enrol.js";
import { launch } from "./views/launch.js";
import { ledger } from "./views/ledger.js";
import { memory } from "./views/memory.js";
import { signIn, signedOut } from "./views/sign-in.js";

/** The old page stays this long while the next loads, so that a quick one does not flicker. */
const PATIENCE_MS = 200;
/** Pages that a one-time code opens, with no session. */
const PUBLIC = ["sign-in", "enrol"];

/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ access, approve, doctor, enrol, launch, ledger, memory, "sign-in": signIn }));
VIEWS.set("colonies", (signal, id, tab) => (id ? colony(signal, id, tab) : colonies(signal)));

/** @type {View} */
const missing = () => [heading("Not found", ""), empty("There is no such page", "Check the address.")];

let current = new AbortController();

/** Its first word, and the rest. None can name another route of the API. */
function place() {
  const [first, ...rest] = location.hash.split("/").slice(1).filter(Boolean);
  return { name: rest.every((word) => /^[\w-]+$/.test(word)) ? (first ?? "colonies") : "", rest };
}

/** @param {View} view @param {string[]} words */
async function show(view, ...words) {
  current.abort();
  const { signal } = (current = new AbortController());
  const slow = setTimeout(() => signal.aborted || fill(main, loading()), PATIENCE_MS);
  let page;
  try {
    page = await view(signal, ...words);
  } catch (error) {
    if (!(error instanceof Problem)) reportError(error);
    page = [heading("This page did not load", ""), failure(error, route)];
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  const wasOnTab = document.activeElement?.closest(".tabs");
  fill(main, page).scrollTo(0, 0);
  const tab = main.querySelector(".tabs [aria-current]");
  tab?.scrollIntoView({ block: "nearest", inline: "center" });
  /** @type {HTMLElement} */ (main.querySelector("[autofocus]") ?? (wasOnTab && tab) ?? main).focus({
    preventScroll: true,
  });
}

function route() {
  const { name, rest } = place();
  mark(["launch", "approve"].includes(name) ? "colonies" : name);
  return show(VIEWS.get(name) ?? missing, ...rest);
}

build();
addEventListener("hashchange", route);
connection.addEventListener("signed-out", () => {
  if (!PUBLIC.includes(place().name)) show((signal) => signedOut(signal, route));
});
route();
