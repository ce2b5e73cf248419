// The work changes while a page shows it. tests/publish/shown.rs runs this, on a push that waits for a workflow.

import assert from "node:assert/strict";
import { excuse, host, link, newPerson, origin, run, settings } from "./rig.js";

const { page, press, see, visit, inspect } = await newPerson();
const README = `~/.local/state/skep/colonies/${settings.id}/repo-*/worktree/README.md`;
const addLine = (line) => host(`echo ${line} | tee -a ${README}`);
const branches = () => host("git ls-remote origin 'skep/*'");

await run({
  async "a person signs in and enrols a passkey"() {
    excuse(/status of 40[19]/);
    await page.goto(await link("skep open --print"));
    await see("Needs you");
    await page.goto(await link("skep approver add ada"));
    await press("Create passkey");
    await see("ada can now approve");
  },

  async "Apply is refused for a diff that is no longer the work, and the page shows the new one"() {
    await page.goto(`${origin}/#/colonies/${settings.id}/changes`);
    await see("work", "ins");
    await addLine("unseen");
    await press("Apply to checkout");
    await press("Apply");
    await see("has changed", ".toasts");
    assert.equal(await host("git status --short"), "");
    await press("Dismiss");
    await see("unseen", "ins");
  },

  async "an open approval is refused once the work has changed"() {
    await host(`skep publish ${settings.id} || true`);
    await visit("Publish");
    await press("Review and approve");
    // The page before this one names the secret too.
    await see("Approve with passkey", "button");
    await see("names the secret NPM_TOKEN", ".decision");
    await inspect("approve-workflows");
    await addLine("later");
    await press("Approve with passkey");
    await see(/Nothing is approved: .*has changed/, ".problem");
    assert.equal(await branches(), "");
  },

  async "the workflows are accepted for the new work, and that is withdrawn"() {
    await page.goto(`${origin}/#/colonies/${settings.id}/publish`);
    await press("Publish again");
    await see("the push waits for a person", ".toasts");
    await press("Dismiss");
    await press("Review and approve");
    await see("later", "ins");
    await press("Accept these workflows");
    await see("The branch is published");
    await press("Stop accepting these workflows");
    await see("waits for a person again", ".toasts");
    assert.equal(await host("skep approver workflows --json"), "[]");
  },
});
