// Two people take a stack of two pull requests from a fork to their merges. tests/cockpit runs this, with a Gitea that
// is both the forge and the OpenID provider.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { forge, merge, reportCi } from "./forge.js";
import { excuse, host, link, newPerson, origin, run, settings } from "./rig.js";

const PARENT = "ada/shop";
const FORK_URL = `${settings.forge}/team/shop.git`;
const PASSWORD = randomUUID();

const [operator, ada, grace] = [await newPerson(), await newPerson(), await newPerson()];
let first, second;

const publishTab = (person, id) => person.page.goto(`${origin}/#/colonies/${id}/publish`);

async function addPerson(name, email = "") {
  await operator.page.getByLabel("Person", { exact: true }).fill(name);
  await operator.page.getByLabel("Role").selectOption("approver");
  await operator.page.getByLabel("Address at").fill(email);
  await operator.press("Save person");
  await operator.see(name, "td");
}

async function enrol(person, name) {
  await operator.press("Passkey link", operator.page.getByRole("row", { name }).first());
  await operator.see(`Send ${name} this link`);
  await person.page.goto(await operator.page.locator(".command").textContent());
  await person.press("Create passkey");
  await person.see(`${name} is signed in`);
}

/** The scripted agent runs its task as a shell script. */
async function fillTask({ page }, title, script) {
  await page.getByLabel("Task").fill(`${script}; echo ${title} > /harness/out/pr.md; say Done`);
  await page.getByLabel("Agent").selectOption("scripted");
  await page.getByLabel("Publish the work").check();
}

async function launched({ page }) {
  await page.waitForURL(/#\/colonies\/\w+$/);
  return page.url().split("/").at(-1);
}

async function approveAndMerge(id) {
  await publishTab(grace, id);
  await reportCi(grace, PARENT, "success");
  await grace.press("Review and approve");
  await grace.see(/Launched by\s*ada/, ".decision");
  await grace.press("Approve with passkey");
  await grace.page.waitForURL(/publish$/);
  await merge(grace);
}

await run({
  async "the operator adds two people"() {
    await host("serve");
    excuse(/status of 40[19]/);
    await operator.page.goto(await link("skep open --print"));
    await operator.see("No colonies yet");
    await operator.visit("Access");
    await operator.page.getByText("Add or change a person").click();
    await addPerson("ada");
    await enrol(ada, "ada");
    await operator.inspect("people");
    await operator.page.getByLabel("Person", { exact: true }).fill("Ada");
    await operator.press("Save person");
    await operator.see("ada is there already", "dialog");
    await operator.press("Cancel");
  },

  async "the provider signs in only someone who has been added"() {
    const account = { username: "grace", email: "grace@example.com", password: PASSWORD, must_change_password: false };
    await forge("POST", "/admin/users", account);
    await grace.page.goto(`${origin}/#/activity`);
    await grace.see("Sign in with a passkey");
    await grace.inspect("sign-in");
    await grace.press("Sign in with 127.0.0.1");
    await grace.page.locator("[name=user_name]").fill("grace");
    await grace.page.locator("[name=password]").fill(PASSWORD);
    await grace.page.keyboard.press("Enter");
    await grace.press("Authorize Application");
    await grace.see("is no person here");

    await addPerson("grace", "Grace@example.com");
    await grace.press("Sign in with 127.0.0.1");
    await grace.page.getByText("grace, approver").waitFor();
    await grace.see("by OpenID Connect", "td");
    await enrol(grace, "grace");
  },

  async "what is typed outlasts the end of a session, and a passkey signs in again"() {
    await ada.page.goto(`${origin}/#/launch`);
    await fillTask(ada, "First", "touch first broken");
    await ada.page.getByLabel("Repository").fill(FORK_URL);
    const headers = { Origin: origin, "Skep-Session": await ada.page.evaluate(() => localStorage.session) };
    await ada.page.request.delete(`${origin}/api/session`, { headers });
    await ada.press("Sign in with a passkey");
    assert.equal(await ada.page.getByLabel("Repository").inputValue(), FORK_URL);
  },

  async "a launch on a fork fails until the operator has chosen its target, and is tried again as it was"() {
    await ada.press("Launch");
    await ada.see("an operator chooses that once");
    await ada.inspect("launch-failed");
    await host(`skep target parent --repo ${FORK_URL}`);
    await ada.visit("Colonies");
    await ada.page.getByRole("link", { name: "Launch failed" }).click();
    await ada.press("Edit and try again");
    await ada.press("Launch");
    first = await launched(ada);
  },

  async "a colony that builds on the first waits for it"() {
    await ada.see("Check failed", ".pill");
    await ada.page.goto(`${origin}/#/launch/${first}`);
    await fillTask(ada, "Second", "test -e first && touch second");
    await ada.press("Launch");
    await ada.see("it waits for a person");
    await ada.inspect("launching");
  },

  async "the other person has the agent mend the failed check, and both pull requests open in the parent"() {
    await publishTab(grace, first);
    await grace.page.getByRole("link", { name: "See what failed" }).click();
    await grace.see("$ test ! -e broken");
    await grace.page.goBack();
    await grace.press("Tell the agent");
    assert.match(await grace.page.getByLabel("Follow-up").inputValue(), /test ! -e broken/);
    await grace.page.getByLabel("Follow-up").fill("rm broken; say Mended");
    await grace.press("Send");
    second = await launched(ada);
    await ada.visit("Publish");
    await ada.see(new RegExp(`${PARENT}/pulls/2.*Builds on\\s*${first}`, "s"), ".decision");
    await ada.inspect("stacked");
  },

  async "whoever launched a colony does not approve it"() {
    await publishTab(ada, first);
    await ada.see(new RegExp(`Built on by\\s*${second}`), ".decision");
    await ada.press("Review and approve");
    await ada.see("another approver has to approve it");
    assert.equal(await ada.page.getByRole("button", { name: "Approve with passkey" }).count(), 0);
  },

  async "the first is merged, the second moves to the base by itself, and is merged"() {
    await approveAndMerge(first);
    await publishTab(ada, second);
    const opened = ada.page.locator(".chain li").filter({ hasText: /pull request http/i });
    await opened.nth(1).waitFor();
    await approveAndMerge(second);
  },

  async "the log says who did what"() {
    await ada.visit("Activity");
    await ada.page.getByRole("form", { name: "Filters" }).getByLabel("Colony").fill(first);
    await ada.see(/ada.*Launch.*touch first broken/s, "tr");
    await ada.see(/grace.*Ask/s, "tr");
    await ada.see(/grace.*Approve.*merge: First/s, "tr");
    await ada.inspect("activity");
  },

  async "an issue's own repository takes the place of the last one"() {
    await ada.page.goto(`${origin}/#/launch`);
    await ada.page.getByLabel("Task").waitFor();
    assert.equal(await ada.page.getByLabel("Repository").inputValue(), FORK_URL);
    await ada.page.getByLabel("Issue").fill(`${settings.forge}/ada/other/issues/1`);
    assert.equal(await ada.page.getByLabel("Repository").inputValue(), "");
  },
});
