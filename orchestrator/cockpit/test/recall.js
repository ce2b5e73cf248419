// The search of earlier conversations. tests/cockpit runs this.

import assert from "node:assert/strict";
import { link, newPerson, run } from "./rig.js";

const operator = await newPerson();
const { page } = operator;

async function search(words) {
  await page.getByLabel("Words").fill(words);
  await operator.press("Search");
}

await run({
  async "a search shows the passage as text, with its matches marked"() {
    await page.goto(await link("skep open --print"));
    await operator.see("Colonies", "h1");
    await operator.visit("Recall");
    await search("seal f(x");
    await operator.see("<b id=planted>Seals</b> call f(x)", "article");
    assert.deepEqual(await page.locator(".match").allTextContents(), ["Seals", "f(x"]);
    assert.match(await page.locator("article a").getAttribute("href"), /colonies\/a1$/);
    await operator.inspect("recall");
  },

  async "the results are still there after a look at another page"() {
    await operator.visit("Memory");
    await operator.visit("Recall");
    await operator.see("Seals", "article");
  },

  async "a search that finds nothing says so"() {
    await search("seal otter");
    await operator.see("Nothing found");
  },
});
