// The steps of publishing, as several parts of a colony's page offer them.

import { send } from "../../lib/api.js";
import { confirmed, report } from "../../parts/controls.js";

/**
 * The page is drawn again however it ends, as a failure is kept with the colony.
 * @param {Watched} watched @param {string} verb @param {object} [fields]
 */
export function take({ path, refresh }, verb, fields) {
  return send("POST", `${path}/${verb}`, fields).then(report).finally(refresh);
}

/** @param {Watched} watched @param {object} [fields] */
export async function publishWork(watched, fields) {
  const { synced } = watched.colony;
  const risk = "The colony did not stop cleanly, so a file may be cut short. Read the changes first.";
  if (synced || (await confirmed("Publish all the same?", risk, "Publish")))
    await take(watched, "publish", { ...fields, unclean: !synced });
}
