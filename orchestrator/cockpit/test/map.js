// The map of installs, on a server that becomes a receiver. tests/cockpit runs this.

import assert from "node:assert/strict";
import { host, link, newPerson, origin, run } from "./rig.js";

const operator = await newPerson();
const { page } = operator;

async function report(route, digit, fields) {
  const body = JSON.stringify({ id: digit.repeat(32), platform: "linux-x86_64", ...fields });
  const reply = await fetch(`${origin}/api/telemetry/${route}`, { method: "POST", body });
  assert.equal(reply.status, 200);
}

await run({
  async "a server that is no receiver has no link to the map, and the page says how to make it one"() {
    await page.goto(await link("skep open --print"));
    await operator.see("Colonies", "h1");
    await page.goto(`${origin}/#/map`);
    await operator.see("skep telemetry on receiver");
    assert.equal(await page.getByRole("link", { name: "Map" }).count(), 0);
  },

  async "installs appear as they report"() {
    await host("skep telemetry on receiver");
    await operator.see("No install is running");
    await report("heartbeat", "a", { version: "0.1.0", colonies: 3 });
    await report("heartbeat", "b", { version: "0.2.0", colonies: 1 });
    const counts = { colonies: 12, with_agent: 9, succeeded: 10, published: 7, model_requests: 340, tokens: 1234567 };
    await report("usage", "c", { version: "0.2.0", counts });
    await operator.see("2 installs running, with 4 colonies");
    await operator.see("1,234,567");
    await operator.inspect("map");
  },

  async "the navigation of a receiver leads to the map"() {
    await operator.visit("Spend");
    await page.reload();
    await operator.visit("Map");
    await operator.see("aaaaaaaa", "td");
  },
});
