// Each way in which publishing stops, and the step on the page that gets past it. tests/publish/stops.rs runs this,
// on a colony that did not stop cleanly and whose checkout pushes to a fork.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { forge, merge, reportCi } from "./forge.js";
import { excuse, host, link, newPerson, origin, run, settings } from "./rig.js";

const { id } = settings;
const [PARENT, FORK] = ["ada/stops", "ours/stops"];
const WORKFLOW = ".gitea/workflows/ci.yml";

const person = await newPerson();
const { page, press, see, visit, inspect } = person;
const asGuest = (script) => host(`cd ~/.local/state/skep/colonies/${id}; OUT=$PWD/out; cd repo*/worktree; ${script}`);
const saved = async (click) =>
  readFileSync(await (await Promise.all([page.waitForEvent("download"), click()]))[0].path());

/** Presses a button, waits for its request, and loads the page again: what it shows then must not depend on a toast. */
async function attempt(name, within) {
  const answered = page.waitForResponse((response) => /\/(publish|merge|update)$/.test(response.url()));
  await press(name, within);
  await answered;
  await page.reload();
}

async function approve(how) {
  await press(how);
  await press("Approve with passkey");
  await page.waitForURL(/publish$/);
}

await run({
  async "the operator signs in and enrols a passkey"() {
    excuse(/status of (40[019]|500)/);
    await page.goto(await link("skep approver add ada"));
    await press("Create passkey");
    await see("ada can now approve");
    await page.goto(await link("skep open --print"));
    await page.waitForURL(/colonies$/);
    await visit("Access");
    await see(/operator.*An SSH key/s, "tr");
  },

  async "a large file hides no other, and ignored files can be downloaded"() {
    const token = `ghp_${"a1B2c3D4e".repeat(4)}`;
    await asGuest(
      `head -c 3600000 /dev/urandom > large.bin; echo ${token} > secret; echo '\u202e' > hidden; echo made > $OUT/report.txt;
       mkdir -p .gitea/workflows $OUT/findings; echo 'on: push' > ${WORKFLOW}; echo 'A leak' > $OUT/findings/a.md`,
    );
    await page.goto(`${origin}/#/colonies/${id}/changes`);
    await see(/too large to show.*large\.bin/s, ".notice");
    await see("work", "ins");
    await inspect("changes-large");
    const report = page.getByRole("row", { name: "report.txt" });
    assert.equal(String(await saved(() => press("Download", report))), "made\n");
    assert((await saved(() => press("Download the whole workspace"))).includes("hello\nwork\n"));
  },

  async "a freeze shows on every page, and is thawed from any"() {
    await visit("Ledger");
    await press("Freeze publishing");
    await page.goto(`${origin}/#/colonies/${id}/publish`);
    await see("Publishing is frozen");
    await inspect("frozen");
    await press("Thaw it");
    await page.getByText("Publishing is frozen").waitFor({ state: "hidden" });
  },

  async "work from an unclean stop is taken once that is confirmed, and a fork's target is chosen"() {
    await press("Publish");
    await attempt("Publish", page.getByRole("dialog"));
    await see("Publish failed", ".pill");
    await inspect("target");
    await press(`Open them in 127.0.0.1/${PARENT}`);
    await attempt("Publish", page.getByRole("dialog"));
    await host(
      `python3 -c "import sqlite3; sqlite3.connect('../.local/state/skep/store.sqlite', 60).executescript('UPDATE colonies SET synced = 1')"`,
    );
    await page.reload();
  },

  async "a denied path is left out, and its patch can be downloaded"() {
    await see("The change touches a denied path");
    await inspect("denied");
    await visit("Changes");
    const denied = page.locator(".notice").filter({ hasText: WORKFLOW });
    assert.match(String(await saved(() => press("Download its patch", denied))), /^\+on: push$/m);
    await visit("Publish");
    await attempt("Publish without them");
  },

  async "a secret is taken out, and hidden text is released"() {
    await see("A gate holds this work");
    await see("secret", ".checklist");
    await asGuest("rm secret");
    await attempt("Publish again");
    await see("A gate holds this work");
    await forge("POST", `/repos/${FORK}/branches`, { new_branch_name: `skep/${id}` });
    await forge("POST", `/repos/${FORK}/branch_protections`, { rule_name: "skep/other", enable_push: false });
    await approve("Review and approve");
    await see("Your approval is recorded, but", ".toasts");
  },

  async "a branch that is taken gets another name, and a rejected push is tried again"() {
    await page.reload();
    await page.getByLabel("Branch name").fill("other");
    await inspect("rename");
    await attempt("Publish under this name");
    await see(/protected branch/, ".job");
    await visit("Colonies");
    await page.getByRole("link", { name: "Publish failed" }).click();
    await visit("Publish");
    await forge("DELETE", `/repos/${FORK}/branch_protections/skep%2Fother`);
    await attempt("Try again");
  },

  async "the pull request is approved without its merge, with the findings in sight"() {
    await see("This work needs approval");
    await press("Review, without the merge");
    await see(/Issues to file.*A leak/s);
    await see(new RegExp(`${PARENT}.*From the fork.*${FORK}`, "s"), ".decision");
    await press("Approve with passkey");
    await see("The merge needs approval");
    await see(`${PARENT}/pulls/1`, ".decision");
  },

  async "removing the colony warns of its open pull request"() {
    await press("Remove");
    await see("is still open", "dialog");
    await press("Cancel");
  },

  async "a closed pull request is reopened"() {
    await forge("PATCH", `/repos/${PARENT}/pulls/1`, { state: "closed" });
    await attempt("Merge");
    await see("The pull request was closed");
    await forge("PATCH", `/repos/${PARENT}/pulls/1`, { state: "open" });
    await attempt("I have reopened it");
    await see("The merge needs approval");
  },

  async "a title that someone changed escalates, until it is put right"() {
    const { title } = await forge("GET", `/repos/${PARENT}/pulls/1`);
    await forge("PATCH", `/repos/${PARENT}/pulls/1`, { title: `${title} and more` });
    await attempt("Merge");
    await see(/Publishing needs a person.*put that right on the forge/s, ".decision");
    await inspect("escalated");
    await forge("PATCH", `/repos/${PARENT}/pulls/1`, { title });
    await attempt("Merge");
    await see("The merge needs approval");
  },

  async "a base that has moved is taken in, and red CI holds the merge up until it is green"() {
    await forge("POST", `/repos/${PARENT}/contents/theirs.txt`, { content: btoa("theirs") });
    await attempt("Update from base");
    await see("The merge needs approval");
    await reportCi(person, PARENT, "failure");
    await attempt("Merge");
    await see("its CI is red", ".decision");
    await reportCi(person, PARENT, "success");
    await approve("Review and approve");
    await merge(person);
  },

  async "the ledger has the newest entry first, and filters"() {
    await visit("Ledger");
    await see(/merged/i, ".chain li:first-child");
    await page.getByLabel("Kind").selectOption("approval");
    await see("signed by ada", ".chain li:first-child");
    assert.equal(await page.locator(".chain li:not(.is-approval)").count(), 0);
    await inspect("ledger-filtered");
  },
});
