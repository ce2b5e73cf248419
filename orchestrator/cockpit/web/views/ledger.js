// The whole ledger, and the switch that stops all publishing.

import { get, send } from "../lib/api.js";
import { button, paged } from "../parts/controls.js";
import { chain, verification } from "../parts/evidence.js";
import { empty, heading, later } from "../parts/layout.js";

function freezer() {
  return later(async (again) => {
    const { frozen } = await get("/launch-options");
    const flip = () => send("PUT", "/freeze", { frozen: !frozen }).then(again);
    return frozen ? button("Publishing is frozen: thaw it", flip, "button danger") : button("Freeze publishing", flip);
  });
}

export async function ledger() {
  const none = empty("Nothing has been published", "Each proposal, decision, approval and push will stand here.");
  const entries = await paged(
    (after) => get("/ledger", { after, limit: 200 }),
    (items) => (items.length ? chain(items, true) : none),
  );
  return [
    heading("Ledger", "Each entry is signed, and holds the hash of the one before.", freezer()),
    verification(),
    entries,
  ];
}
