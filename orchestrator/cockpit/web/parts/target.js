// The operator's choice of where a fork's pull requests go.

import { send } from "../lib/api.js";
import { may } from "../lib/standing.js";
import { button } from "./controls.js";

/**
 * The buttons for that choice, if it is the `step` and this person may make it.
 * @param {Step | undefined} step @param {() => unknown} goOn
 */
export function targetChoices(step, goOn) {
  if (step?.kind !== "choose-target" || !may("operator")) return undefined;
  /** @param {"parent" | "fork"} target */
  const choose = (target) => () => send("PUT", "/target", { fork: step.fork, target }).then(goOn);
  return [button(`Open them in ${step.parent}`, choose("parent")), button("Keep them in the fork", choose("fork"))];
}
