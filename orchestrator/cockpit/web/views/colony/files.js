// The files that a colony made and that are in no diff, to download.

import { download, get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { button } from "../../parts/controls.js";
import { empty, later, notice, section, table } from "../../parts/layout.js";

/** @param {string} path */
export function lastName(path) {
  return path.replace(/\/$/, "").split("/").at(-1) ?? "";
}

/**
 * Nothing if there are none.
 * @param {Watched} watched @param {string} name
 */
export async function otherFiles({ path: route, colony }, name) {
  /** @type {Files} */
  const { paths, unlisted, unreadable } = await get(`${route}/files`);
  if (!paths.length && !unreadable) return undefined;
  /** @param {string} label @param {string} path @param {string} as */
  const saver = (label, path, as) => button(label, () => download(`${route}/file`, as, { path }));
  const rows = paths.map((path) => [h("bdi", "mono", path), saver("Download", path, lastName(path))]);
  return section(
    name,
    unreadable && notice("warn", `Not all of the colony could be read: ${unreadable}`),
    rows.length > 0 && table(["File or folder", ""], rows),
    unlisted > 0 && h("p", "muted", `${counted(unlisted, "more is", "more are")} not listed.`),
    h("div", "actions", saver("Download the whole workspace", "", `${colony.id}-workspace`)),
  );
}

/** The tab of a colony with no repository. @param {Watched} watched */
export function files(watched) {
  const none = empty("No files", "What it writes to `/workspace` or `/harness/out` can be downloaded here.");
  return watched.bind(
    ({ live }) => live,
    (live) =>
      later(async (again) => [
        (await otherFiles(watched, "What it made")) ?? none,
        live && h("div", "actions", button("Refresh", again)),
      ]),
  );
}
