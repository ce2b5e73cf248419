// The browser, the line to the test that runs it, and what must hold on every page.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { inspect } from "node:util";

const require = createRequire(import.meta.url);
const { chromium } = require("playwright-core");
const axe = require("axe-core");

/** Only a hang takes this long, on however slow a machine. */
const PATIENCE_MS = 600_000;
const DESK = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 800 };

export const settings = JSON.parse(process.argv[2]);
export const origin = `http://localhost:${settings.port}`;

const input = createInterface({ input: process.stdin });
const replies = input[Symbol.asyncIterator]();
// Playwright ends the browser as this process exits.
input.on("close", () => process.exit(1));

/** `serve`, `kill`, or a script to run where skep runs. Gives what that printed. */
export async function host(request) {
  console.log(JSON.stringify(request));
  return JSON.parse((await replies.next()).value).trim();
}

/** The link that a command prints. */
export async function link(command) {
  return (await host(`${command} 2>&1`)).match(/http:\S+/)[0];
}

const executablePath = process.env.PATH.split(":")
  .map((folder) => `${folder}/chromium`)
  .find(existsSync);
assert(executablePath, "chromium is not on PATH; run scripts/install-packages test");
const quiet = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];
const noOtherHost = "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
const browser = await chromium.launch({ executablePath, args: [...quiet, noOtherHost], timeout: PATIENCE_MS });

/** Whatever no page may cause. Chromium reports a breach of the content security policy on the console. */
const troubles = [];
let excused = [];
const pages = [];

/** Chromium logs each request that fails. From here on, these are meant to. */
export function excuse(...patterns) {
  excused = [...excused, ...patterns];
}

function watchForTrouble(page) {
  const isOwn = () => page.url().startsWith(origin);
  const mayAsk = (url) => [origin, settings.forge].some((server) => url.startsWith(`${server}/`));
  page.on("pageerror", (error) => isOwn() && troubles.push(error.stack));
  page.on("dialog", (dialog) => troubles.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => mayAsk(request.url()) || troubles.push(`a request: ${request.url()}`));
  page.on("console", (message) => {
    const text = `${message.text()} at ${message.location().url}`;
    if (isOwn() && message.type() === "error" && !excused.some((pattern) => pattern.test(text))) troubles.push(text);
  });
}

async function giveAuthenticator(page) {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("WebAuthn.enable");
  const options = {
    protocol: "ctap2",
    transport: "internal",
    hasResidentKey: true,
    hasUserVerification: true,
    isUserVerified: true,
  };
  await devtools.send("WebAuthn.addVirtualAuthenticator", { options });
}

/** What axe-core finds, by all of its usual rules. */
async function findings(page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
  return violations.flatMap(({ id, nodes }) =>
    nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`),
  );
}

/** Checks the page as it stands, at both sizes and in both themes. If the folder for screenshots exists, it gets them. */
async function inspectPage(page, name) {
  await page.locator("h1").waitFor();
  for (const [size, viewport, colorScheme] of [
    ["phone", PHONE, "dark"],
    ["desk", DESK, "light"],
  ]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    const found = await page.evaluate(() => ({
      planted: document.querySelectorAll("#planted, main script, main b").length,
      unseen: (document.title + document.body.textContent).match(/[^\P{Cc}\n\t]|\p{Cf}/gu),
      overflows: [document.documentElement, document.querySelector("main")].some(
        (box) => box.scrollWidth > box.clientWidth,
      ),
    }));
    // Hiding the caret takes an inline style, which the policy forbids.
    if (existsSync(settings.screenshots))
      await page.screenshot({ path: `${settings.screenshots}/${name}-${size}.png`, caret: "initial" });
    assert.deepEqual(
      { ...found, axe: await findings(page), troubles },
      { planted: 0, unseen: null, overflows: false, axe: [], troubles: [] },
      `${name} on a ${size}`,
    );
  }
}

/** A person at a browser of their own, which has an authenticator. */
export async function newPerson() {
  // A person may accept the certificate of a colony's server, so this browser takes any.
  const context = await browser.newContext({
    viewport: DESK,
    locale: "en-GB",
    reducedMotion: "reduce",
    ignoreHTTPSErrors: true,
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  pages.push(page);
  watchForTrouble(page);
  await giveAuthenticator(page);
  return {
    context,
    page,
    press: (name, within = page) => within.getByRole("button", { name, exact: true }).click(),
    /** Follows a link of the navigation, and waits until the old page has gone. */
    async visit(name) {
      const link = page.getByRole("navigation").getByRole("link", { name });
      const leaves = await link.evaluate(({ href }) => href !== location.href);
      const old = await page.locator("main > :last-child").elementHandle();
      await link.click();
      // The old page stays for a moment, and may hold what the next step waits for.
      if (leaves) await page.waitForFunction((part) => !part.isConnected, old);
    },
    inspect: (name) => inspectPage(page, name),
    /** Waits until a visible element that `selector` matches holds `text`. Fails early if the page reports an error instead. */
    async see(text, selector = "main") {
      const wanted = page.locator(selector).filter({ hasText: text, visible: true });
      const alert = page.getByRole("alert").filter({ hasNotText: text });
      await wanted.or(alert).first().waitFor();
      assert.deepEqual(await alert.allTextContents(), [], `while waiting for ${text} in ${selector}`);
    },
  };
}

/** Takes the steps in order, and exits. */
export async function run(steps) {
  let code = 0;
  try {
    for (const [name, step] of Object.entries(steps)) {
      console.error(`${Math.round(process.uptime())} s: ${name}`);
      await step();
    }
  } catch (error) {
    console.error(inspect(error, { depth: 5, maxStringLength: 2000 }), troubles);
    for (const page of pages)
      console.error(`\nThe page at ${page.url()}:\n${(await page.locator("body").innerText()).slice(0, 4000)}`);
    code = 1;
  }
  await browser.close();
  process.exit(code);
}
