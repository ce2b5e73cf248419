// The installs that report to this one, and their usage.

import { get, poll } from "../lib/api.js";
import { h, painter } from "../lib/dom.js";
import { ago, counted } from "../lib/format.js";
import { button } from "../parts/controls.js";
import { empty, heading, prose, section, table } from "../parts/layout.js";
import { offerMap } from "../shell.js";

const USAGE = {
  colonies: "Colonies",
  with_agent: "With an agent",
  succeeded: "Succeeded",
  published: "Published",
  model_requests: "Model requests",
  tokens: "Tokens",
};

/** @param {InstallMap} map */
function versionChart({ versions, running }) {
  const rows = versions.map(({ version, installs }) => {
    const bar = h("span");
    bar.style.width = `${(100 * installs) / running}%`;
    const amount = h("span", "muted", counted(installs, "install"));
    return h("li", "", h("span", "", version), h("span", "track", bar), amount);
  });
  return h("ol", "card padded timeline", rows);
}

/** @param {Install} install */
function row({ id, version, platform, colonies, seen }) {
  return [h("code", "", id), version, platform, colonies.toLocaleString("en"), ago(seen)];
}

/** @param {InstallMap} map */
function runningInstalls(map) {
  const { running, colonies, installs } = map;
  if (!running) return empty("No install is running", "None has sent a heartbeat in the last quarter of an hour.");
  return [
    section(
      `${counted(running, "install")} running, with ${counted(colonies, "colony", "colonies")}`,
      table(["Install", "Version", "Platform", "Colonies", "Last heard"], installs.map(row)),
      running > installs.length && h("p", "muted", `These are the ${installs.length} with the most colonies.`),
    ),
    section("Versions", versionChart(map)),
  ];
}

/** @param {InstallMap} map */
function usageSums({ days, batches, usage }) {
  const rows = Object.entries(USAGE).map(([name, label]) => [label, usage[name].toLocaleString("en")]);
  const title = `Usage in ${days} days, from ${counted(batches, "batch", "batches")}`;
  return batches > 0 && section(title, table(["Count", "Sum"], rows));
}

/** @param {InstallMap} map */
function draw(map) {
  if (map.receiving) return [runningInstalls(map), usageSums(map)];
  const how = h("p", "", prose("The operator turns it on with `skep telemetry on receiver`."));
  return empty("The receiver is off", "This install takes no reports from others.", how);
}

/** @param {AbortSignal} signal */
export async function map(signal) {
  const box = h("div", "bound");
  const paint = painter(box, draw);
  const refresh = async () => {
    /** @type {InstallMap} */
    const read = await get("/installs");
    offerMap(read.receiving);
    paint(read);
  };
  await refresh();
  poll(signal, refresh);
  const about = "The installs that report to this one. Anyone can, so the figures are their own word.";
  return [heading("Map", about, button("Refresh", refresh)), box];
}
