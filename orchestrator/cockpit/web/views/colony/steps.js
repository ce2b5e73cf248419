// The steps of publishing, as several parts of a colony's page offer them.

import { send } from "../../lib/api.js";
import { confirmed, report } from "../../parts/controls.js";

/**
 * The page is drawn again however it ends, as a failure is kept with the colony.
 * @param {Watched} watched @param {string} verb @param {object} [fields]
 */
export async function take({ path, colony, refresh }, verb, fields) {
  // By the time of the answer, the person may be looking at another colony.
  const about = () => (location.hash.includes(colony.id) ? [] : [`Colony ${colony.id}:`]);
  try {
    const progress = await send("POST", `${path}/${verb}`, fields);
    report({ ...progress, messages: [...about(), ...progress.messages] });
  } catch (error) {
    if (error instanceof Error) error.message = [...about(), error.message].join(" ");
    throw error;
  } finally {
    await refresh();
  }
}

/** @param {Watched} watched @param {object} [fields] */
export async function publishWork(watched, fields) {
  const { synced } = watched.colony;
  const risk = "The colony did not stop cleanly, so a file may be cut short. Read the changes first.";
  if (synced || (await confirmed("Publish all the same?", risk, "Publish")))
    await take(watched, "publish", { ...fields, unclean: !synced });
}
