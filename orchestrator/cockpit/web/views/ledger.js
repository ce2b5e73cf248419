// The whole ledger, and the switch that stops all publishing.

import { get, send } from "../lib/api.js";
import * as standing from "../lib/standing.js";
import { button, field, filtered, input, paged, select } from "../parts/controls.js";
import { chain, verification } from "../parts/evidence.js";
import { empty, heading } from "../parts/layout.js";

const KINDS = { "": "Any", proposal: "Proposal", decision: "Decision", approval: "Approval", execution: "Execution" };

/** The notice at the top of every page thaws it again. @param {AbortSignal} signal */
function freezer(signal) {
  const freeze = button("Freeze publishing", () => send("PUT", "/freeze", { frozen: true }).then(standing.refresh));
  const settle = () => (freeze.hidden = Boolean(standing.overview?.frozen) || !standing.may("operator"));
  standing.changes.addEventListener("change", settle, { signal });
  settle();
  return freeze;
}

/** @param {AbortSignal} signal */
export function ledger(signal) {
  const fields = [
    field("Search", input("search", { type: "search", placeholder: "Colony, signer or words" })),
    field("Kind", select("kind", KINDS)),
  ];
  const entries = filtered("ledger", fields, (filters) => {
    const none =
      filters.search || filters.kind
        ? empty("No entry matches", "Try other words, or any kind.")
        : empty("Nothing has been published", "Each proposal, decision, approval and push will stand here.");
    return paged(
      (after) => get("/ledger", { ...filters, order: "newest", after }),
      (items) => (items.length ? chain(items, true) : none),
    );
  });
  const about = "The newest entry comes first. Each is signed, and holds the hash of the one before.";
  return [heading("Ledger", about, freezer(signal)), verification(), entries];
}
