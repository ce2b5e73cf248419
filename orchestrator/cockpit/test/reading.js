// A chat, the task that follows from it, and an architecture map. tests/cockpit runs this.

import assert from "node:assert/strict";
import { host, link, newPerson, run, settings } from "./rig.js";

const operator = await newPerson();
const { page } = operator;

async function choose(agent) {
  await page.getByLabel("Repository").fill(settings.repository);
  await page.getByLabel("Agent").selectOption(agent);
}

await run({
  async "a chat is started from its page"() {
    await host("serve");
    await page.goto(await link("skep open --print"));
    await operator.see("Colonies", "h1");
    await operator.visit("Chats");
    await page.getByLabel("Message").fill("say It says $(cat README.md)");
    await choose("scripted");
    await operator.press("Start the chat");
    await operator.see("It says hello", ".said-text");
    await operator.see("Done", ".pill");
  },

  async "it is listed there, and has nothing to publish"() {
    await operator.visit("Chats");
    await operator.see("chat: say It says", "a.row");
    await operator.inspect("chats");
    await page.locator("a.row").click();
    await operator.see("Task", ".tabs");
    assert.doesNotMatch(await page.locator(".tabs").innerText(), /Publish|Changes/);
  },

  async "one step turns it into a task, which has the transcript"() {
    await page.getByRole("link", { name: "Task", exact: true }).click();
    await page.getByLabel("Task").fill('say Wrapped: $(echo "$SKEP_TASK" | grep -A1 "^<untrusted" | tail -1) #');
    await operator.press("Launch the task");
    await operator.see("Wrapped: It says hello", ".said-text");
  },

  async "a map is made from its page, and drawn with the colony's words as text"() {
    await operator.visit("Architecture");
    await choose("mapper");
    await operator.press("Make a map");
    await operator.see("It has written the map");
    // The note is stored just after the colony has ended.
    await host("until skep memory list 2>&1 | grep -q Architecture; do sleep 1; done");
    await page.getByRole("link", { name: "See it" }).click();
    await operator.see("Up to date", ".pill");
    assert.deepEqual(await page.locator(".diagram text").allTextContents(), ["<b>web</b>", "core", "store"]);
    assert.equal(await page.locator(".diagram .arrow").count(), 4);
    await operator.inspect("architecture");
  },

  async "after a new commit it is marked as stale"() {
    await host("git commit -q --allow-empty -m Next");
    await operator.press("Approve");
    await operator.see("Approved", ".pill");
    await operator.see("Stale", ".pill");
  },
});
