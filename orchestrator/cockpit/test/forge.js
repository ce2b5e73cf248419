// What other people do on the forge.

import assert from "node:assert/strict";
import { settings } from "./rig.js";

/** Calls Gitea's API as its administrator. */
export async function forge(method, path, body) {
  const headers = { Authorization: `token ${settings.token}`, "Content-Type": "application/json" };
  const response = await fetch(`${settings.forge}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert(response.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

/** Sets the state of the check `ci` on the commit that the person's Publish tab shows. */
export async function reportCi({ page }, repository, state) {
  const commit = await page.locator(".decision [title]").getAttribute("title");
  // A fork's commit reaches its parent a moment after the push.
  const path = `/repos/${repository}/statuses/${commit}`;
  for (let tries = 1; ; tries++) {
    try {
      return await forge("POST", path, { context: "ci", state });
    } catch (error) {
      if (tries === 600) throw error;
      await page.waitForTimeout(500);
    }
  }
}

/** Presses Merge until the work is merged. Gitea refuses a merge while it looks for conflicts. */
export async function merge({ page }) {
  const merged = page.getByRole("heading", { name: "This work is merged" });
  const ready = page.locator(".decision button:not([aria-busy])").filter({ hasText: /^Merge$/ });
  for (let tries = 1; !(await merged.isVisible()); tries++) {
    assert(tries < 600, "it is not merged");
    if (await ready.isVisible()) await ready.click({ timeout: 1000 }).catch(() => {});
    await page.waitForTimeout(1000);
  }
  await page.reload();
}
