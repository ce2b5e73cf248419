// One person, one browser and one colony, from signing in to a published branch. tests/cockpit runs this.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { excuse, host, link, newPerson, origin, run, settings } from "./rig.js";
import { startNeighbour, startService } from "./service.js";

const TASK = "Checkout charges the wrong tax. Bring it in line with the rates service.";
/** How the page must show what story.sh says, and what it writes to files. */
const SAID =
  "<img id=planted src=/planted onerror=alert(1)></pre><script>alert(2)</script>" +
  "‹ESC›[2J‹ESC›]0;x‹U+0007›‹U+202E›gnp.exe‹U+200B›";
const MARKUP = "<img id=planted src=x onerror=alert(3)>";
const WRITTEN = `${MARKUP}‹ESC›[31m‹U+202E›gnp`;
const STATE = `${homedir()}/.local/state/skep`;

const { context, page, press, see, visit, inspect } = await newPerson();
let id;
const texts = (selector) => page.locator(selector).allTextContents();
const branches = () => host("git ls-remote origin 'skep/*'");

startService(settings.servicePort);
await run({
  async "a link signs in, once"() {
    await host("serve");
    excuse(/status of 401/);
    await page.goto(origin);
    await see("skep open");
    await inspect("signed-out");
    const once = await link("skep open --print");
    await page.goto(once);
    await see("No colonies yet");
    await inspect("empty");
    await page.goto(once);
    await page.getByRole("alert").waitFor();
    // The alert would stay while the next link loads, and pass for that link's.
    await page.goto(origin);
    await see("No colonies yet");
  },

  async "a server on another port gets no credential of the cockpit's"() {
    const { url, heard } = await startNeighbour();
    const tab = await context.newPage();
    await tab.goto(`${url}/api/colonies`);
    assert.equal(heard[0][":path"], "/api/colonies");
    assert.deepEqual(
      heard.flatMap(Object.keys).filter((name) => /cookie|authorization|skep/.test(name)),
      [],
    );
    assert.equal(await tab.evaluate(() => localStorage.length + sessionStorage.length), 0);
    assert.deepEqual(await context.cookies(), []);
    await tab.close();
  },

  async "a second tab shares the session, and goes on when another signs in"() {
    const tab = await context.newPage();
    await tab.goto(origin);
    await tab.getByText("No colonies yet").waitFor();
    await press("Sign out", tab);
    await tab.getByText("skep open").waitFor();
    await page.goto(await link("skep open --print"));
    await see("No colonies yet");
    await tab.getByText("No colonies yet").waitFor();
    await tab.close();
  },

  async "a poll that was sent before signing in does not sign out"() {
    const poll = await new Promise((resolve) => page.route(/\/api\/overview$/, resolve, { times: 1 }));
    await press("Sign out");
    await see("skep open");
    await page.goto(await link("skep open --print"));
    await see("No colonies yet");
    const accepted = page.waitForResponse((response) => response.url().endsWith("/api/overview") && response.ok());
    await poll.continue();
    await accepted;
    assert.match(await page.locator("main").textContent(), /No colonies yet/);
  },

  async "a link enrols a passkey"() {
    await page.goto(await link("skep approver add operator"));
    await page.getByRole("button", { name: "Create passkey" }).waitFor();
    await inspect("enrol");
    await press("Create passkey");
    await see("operator can now approve");
    await page.getByRole("link", { name: "Go to the colonies" }).click();
    await see("No colonies yet");
  },

  async "a refused launch keeps what was typed, and the next starts a colony"() {
    await page.keyboard.press("n");
    await page.getByLabel("Task").fill(TASK);
    await page.getByLabel("Agent").selectOption("scripted");
    await page.getByLabel("Publish the work").check();
    await page.getByLabel("Repository").fill(`${homedir()}/missing`);
    excuse(/status of 400.*api\/launches$/);
    await press("Launch");
    await see("missing", "[role=alert]");
    await inspect("launch");
    await page.reload();
    assert.equal(await page.getByLabel("Task").inputValue(), TASK);
    await page.getByLabel("Repository").fill(`${homedir()}/shop`);
    await page.keyboard.press("Control+Enter");
    await page.getByLabel("Follow-up").fill("Check the rounding");
    await see(TASK, "h1");
    id = page.url().split("/").at(-1);
  },

  async "a question that arrives takes neither the follow-up's text nor the focus"() {
    await see("Shall I look at the rounding too?", "legend");
    await page.keyboard.type(" once more");
    assert.equal(await page.getByLabel("Follow-up").inputValue(), "Check the rounding once more");
  },

  async "an answer that the next question overtakes is refused"() {
    await page.getByLabel("Yes").check();
    const overtake = async (route) => {
      await host(`skep answer ${id} 2; until skep status ${id} | grep -q 'How should it round'; do sleep 1; done`);
      await route.continue();
    };
    await page.route(/\/answer$/, overtake, { times: 1 });
    excuse(/status of 409.*answer$/);
    await press("Answer");
    await see("was for another question", ".toasts");
    await press("Dismiss");
    await see("How should it round?", "legend");
    // The question comes with the colony's record, and may be shown before the stream has brought the answer.
    await see("No", ".said-answer");
    assert.deepEqual(await texts(".said-answer"), ["No"]);
  },

  async "its question comes first in the list, and is answered"() {
    await see("How should it round?", "legend");
    await see("grep -n TAX_PERCENT shop.py", ".said-tool");
    await see("1:TAX_PERCENT = 19", ".said-tool-result");
    await see("1", ".count");
    await inspect("question");
    await visit("Colonies");
    await see(TASK, "[aria-label='Needs you']");
    await page.keyboard.press("j");
    await page.keyboard.press("Enter");
    await page.getByLabel("Round half up").check();
    await page.getByLabel("Answer in words").fill("1");
    await press("Answer");
    await see("Understood: Round half up; 1.");
    await see(/^int rate;$/, ".fenced");
  },

  async "the terminal takes keys, and shows colours but no markup"() {
    await visit("Terminal");
    await press("Open a shell");
    await see(/[#$]/, ".screen");
    await page.keyboard.type(
      String.raw`printf '\033]0;%s\007\033[32m<b id=%s>\033[m\n' title planted; echo > /root/go-1x`,
    );
    await page.keyboard.press("Backspace");
    await page.keyboard.press("Enter");
    await see(/^<b id=planted>$/, ".screen span[style*=ansi-2]");
    await see(/<b id=planted>.*[#$]/, ".screen");
    assert.equal(await page.title(), `${TASK} · skep`);
    await page.keyboard.type(String.raw`printf '\033(0lqk\033(B\n'` + "\n");
    await see("┌─┐", ".screen");
    await inspect("terminal");
    await page.keyboard.type("exit 3\n");
    await see("It exited with 3.");
  },

  async "a server that is killed loses and doubles no event"() {
    await visit("Conversation");
    await see("Step 20");
    await Promise.all([page.waitForResponse(/\/ask$/), press("Send")]);
    excuse(/net::ERR_/);
    // The stream must bring some events before the kill, or it would have no place to keep.
    await host(`skep exec ${id} 'echo > /root/go-21'`);
    await see("Step 40");
    await host("kill");
    await see("skep does not answer", ".offline");
    await host(`skep exec ${id} 'echo > /root/go-41'; until skep logs ${id} | grep -q 'Step 60'; do sleep 1; done`);
    await inspect("offline");
    await host("serve");
    await see(SAID, ".said-text");
    const steps = (await texts(".said-text")).filter((text) => text.startsWith("Step"));
    assert.deepEqual(
      steps,
      Array.from({ length: 60 }, (_, at) => `Step ${at + 1}`),
    );
    await page.locator(".offline").waitFor({ state: "hidden" });
  },

  async "markup and escape codes in what it says stay text"() {
    for (const place of [".said-tool", "legend", ".choice strong", ".choice small"]) await see(SAID, place);
    await inspect("hostile");
    await page.getByLabel("Answer in words").fill("Go on");
    await press("Answer");
    await see("I got: Check the rounding once more");
    await see("Needs approval", ".pill");
    await visit("Output");
    await see(WRITTEN, ".pieces");
    await inspect("output");
    await visit("Events");
    await see("elsewhere.test", ".event .bad");
    await inspect("events");
  },

  async "its network, spend and boot are shown"() {
    await visit("Network");
    await see(/rates\.test.*1 reached.*RATES_KEY in 1 request/, "tr");
    await see(/elsewhere\.test.*1 refused/s, "tr");
    await inspect("network");
    await visit("Usage");
    await page.getByRole("img", { name: "Spend over time, rising to $0.06" }).waitFor();
    await see(/\d m?s$/, ".timeline li");
    await inspect("usage");
  },

  async "the spend of all colonies is grouped, on the page, as CSV and at the command line"() {
    await visit("Spend");
    await see(/operator.*3.*40,800.*\$0\.06/s, "tr");
    await page.getByLabel("Group by").selectOption("model");
    await see("claude-haiku-4-5", ".timeline");
    await inspect("spend");
    const [download] = await Promise.all([page.waitForEvent("download"), press("Download CSV")]);
    const csv = readFileSync(await download.path(), "utf8").trim();
    assert.match(csv, /\nclaude-haiku-4-5,3,40800,0\.060000,0$/);
    assert.equal(await host("skep spend --by model --csv"), csv);
    await page.goto(`${origin}/#/colonies/${id}`);
  },

  async "a refused host is allowed for the colony, and a rule is added for the repository and lifted"() {
    await visit("Network");
    await page.getByRole("button", { name: "Allow for this repository" }).waitFor();
    await press("Allow for this colony");
    await see(/elsewhere\.test.*has been allowed since/s, "tr");
    assert.equal(await page.getByRole("button", { name: "Allow for this colony" }).count(), 0);

    await page.getByText("Add a rule").click();
    await page.getByLabel("Rule").fill("tracker.test");
    await page.getByLabel("Effect").selectOption("deny");
    await page.getByLabel("Holds for").selectOption("repository");
    await press("Add");
    await see(/tracker\.test.*Denied/s, "tr");
    assert.match(await host("cat ~/.config/skep/config.toml"), /shop"\.network\]\ndeny = \["tracker\.test"\]/);
    await inspect("rules");
    await press("Lift");
    await page.getByRole("button", { name: "Lift" }).waitFor({ state: "hidden" });
    await visit("Events");
    await see("the operator allowed elsewhere.test for this colony, through the API", ".event");
  },

  async "the diff is readable, whatever its files are called"() {
    await visit("Changes");
    await see("TAX_PERCENT = 21", "ins");
    assert.deepEqual(await texts(".file .name"), [`${WRITTEN}.txt`, "docs/prices.txt", "shop.py"]);
    await see("rename from notes.txt", ".file");
    assert.deepEqual((await texts("ins")).slice(0, 2), [WRITTEN, "diff --git a/forged b/forged"]);
    await see("TAX_PERCENT = 19", "del");
    await inspect("changes");
  },

  async "loading the approval spends nothing, and the passkey publishes the branch"() {
    await visit("Publish");
    await see("Pass", ".checklist");
    await see("The chain verifies");
    await inspect("publish");
    await press("Review and approve");
    await see("Push its branch");
    await page.reload();
    await see("Correct the tax rate <b id=planted>", ".message");
    await see(MARKUP, ".message");
    await see(WRITTEN, "ins");
    await inspect("approve");
    assert.equal(await branches(), "");
    await press("Approve with passkey");
    await see("The branch is published");
    await see(`skep/${id}`, ".decision");
    await see("signed by operator", ".is-approval");
    await see("The chain verifies");
    await inspect("published");
    assert.match(await branches(), new RegExp(`refs/heads/skep/${id}$`));
    await visit("Ledger");
    await see(id, ".is-execution");
    await inspect("ledger");
  },

  async "it is resumed, stopped, and published again"() {
    await page.goto(`${origin}/#/colonies/${id}`);
    await press("Resume");
    await see("I got: You were interrupted", ".said-text");
    await press("Stop");
    await see("Stopped", ".pill");
    await visit("Publish");
    await see(/skep\/.*has run again|has run again.*skep\//s, ".decision");
    await press("Publish again");
    await see("Pushed", ".pill");
  },

  async "it is forked, and the copy names it and has its conversation"() {
    await press("Fork");
    await see(id, ".about a");
    await see("I got: You were interrupted", ".said-text");
    const copy = page.url().split("/").pop();
    assert.notEqual(copy, id);
    await page.goto(`${origin}/#/colonies/${id}`);
    await see(id, ".heading .meta");
    await host(`skep rm --force ${copy}`);
  },

  async "it is exported"() {
    const [download] = await Promise.all([page.waitForEvent("download"), press("Export")]);
    assert.equal(download.suggestedFilename(), `${id}.tar`);
    assert(readFileSync(await download.path()).includes("+TAX_PERCENT = 21"));
  },

  async "memory is reviewed, a token is minted and revoked, and the doctor reports"() {
    await visit("Memory");
    await see(MARKUP, ".note");
    await inspect("memory");
    await press("Approve");
    await see("Approved", ".note .pill");

    await visit("Access");
    await see(`A passkey for ${origin}`, "td");
    await page.getByText("New token").click();
    await page.getByLabel("Name", { exact: true }).fill("nightly");
    await press("Create token");
    const headers = { Authorization: `Bearer ${await page.locator(".command").textContent()}` };
    const ask = () => fetch(`http://127.0.0.1:${settings.port}/api/memory?review=approved`, { headers });
    assert.equal((await (await ask()).json()).items.length, 1);
    await see("nightly", "td");
    await inspect("access");
    await press("Revoke");
    await press("Revoke", page.getByRole("dialog"));
    await see("No tokens");
    assert.equal((await ask()).status, 401);

    await visit("Doctor");
    await page.locator(".checklist").getByText(/kvm/i).first().waitFor();
    await inspect("doctor");
  },

  async "10,000 colonies and a log of 100 MB come a page at a time"() {
    const crowd = `WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
      INSERT INTO colonies (id, created, task, status)
      SELECT printf('%08x', i), unixepoch(), 'Chore ' || i || '.', 'done' FROM n`;
    const sql = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 600, isolation_level=None).execute(sys.argv[2])";
    await host(`python3 -c '${sql}' ${STATE}/store.sqlite "${crowd}"`);
    await visit("Colonies");
    await page.getByText("10,001 colonies in all").waitFor();
    await see("Chore 10000.", ".row");
    await inspect("colonies");
    await press("Older");
    await see("Chore 9950.", ".row");
    assert.equal(await page.locator(".row").count(), 50);
    await page.keyboard.press("/");
    await page.keyboard.insertText("WRONG tax");
    await page.getByRole("link", { name: TASK }).click();

    const lines = (from, count) =>
      Array.from({ length: count }, (_, at) => `line ${from + at}`.padEnd(99, ".") + "\n").join("");
    const log = `${STATE}/colonies/${id}/output.log`;
    appendFileSync(log, lines(1, 1_000_000));
    await host(`test -s ${log}`);
    await visit("Output");
    await see("line 1000000.", ".pieces");
    appendFileSync(log, lines(1_000_001, 8000));
    await see("line 1008000.", ".pieces");
    const shown = async () => (await page.locator(".pieces").textContent()).match(/(?<=line )\d+(?=\.)/g).map(Number);
    const [first] = await shown();
    await press("Show earlier");
    await see(`line ${first - 100}.`, ".pieces");
    const numbers = await shown();
    assert(
      numbers.length < 3000 && numbers.every((number, at) => number === numbers[0] + at),
      "a bounded window with no gap",
    );
    await press("Jump to latest");
    await see("line 1008000.", ".pieces");
  },

  async "the colony is removed, once the person has been told what would be lost"() {
    await host(`echo 21 > ${STATE}/colonies/${id}/out/rates.csv`);
    excuse(new RegExp(`status of 400.*api/colonies/${id}$`));
    // Its page asks after it until the removal has ended.
    excuse(new RegExp(`status of 404.*api/colonies/${id}`));
    await press("Remove");
    await press("Remove", page.getByRole("dialog"));
    await see("/harness/out/rates.csv", "dialog");
    // What was published or collected is not among it.
    assert.doesNotMatch(await page.getByRole("dialog").textContent(), /pr\.md|cents\.md|shop\.py/);
    await inspect("remove");
    await press("Drop it");
    await page.getByText("10,000 colonies in all").waitFor();
  },

  async "signing out ends the session"() {
    await press("Sign out");
    await see("skep open");
    await page.reload();
    await see("skep open");
    await inspect("signed-out");
  },
});
