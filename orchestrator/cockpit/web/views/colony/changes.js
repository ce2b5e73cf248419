// What a colony has changed.

import { download, get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { may } from "../../lib/standing.js";
import { button, confirmed, report } from "../../parts/controls.js";
import { diff } from "../../parts/diff.js";
import { empty, later, notice, prose } from "../../parts/layout.js";
import { lastName, otherFiles } from "./files.js";

/**
 * Files whose changes the diff or the pull request lacks, each with its patch.
 * @param {Watched} watched @param {string} why @param {string[]} paths
 */
function patches({ path: route }, why, paths) {
  /** @param {string} path */
  const line = (path) => {
    const save = button("Download its patch", () => download(`${route}/patch`, `${lastName(path)}.patch`, { path }));
    return h("div", "heading", h("bdi", "mono", path), save);
  };
  return paths.length > 0 && notice("warn", h("strong", "", prose(why)), paths.map(line));
}

/** @param {Watched} watched */
export function changes(watched) {
  const { path, bind, colony } = watched;
  /** @param {string} tree Names the diff on the page. @param {() => unknown} again */
  const apply = async (tree, again) => {
    const unclean = !watched.colony.synced;
    const risk = unclean && " The colony did not stop cleanly, so a file may be cut short.";
    const detail = [`This changes the files in ${colony.repository}.`, risk];
    if (!(await confirmed("Apply to your checkout?", detail, "Apply"))) return;
    try {
      report(await send("POST", `${path}/apply`, { unclean, tree }));
    } catch (error) {
      // The work may have changed, so the page shows it as it is now.
      again();
      throw error;
    }
  };
  /** @param {boolean} live */
  const draw = (live) =>
    later(async (again) => {
      /** @type {[Diff, Child]} */
      const [{ tree, changes, patch, dropped, too_large, denied }, others] = await Promise.all([
        get(`${path}/diff`),
        otherFiles(watched, "Files that are in no change"),
      ]);
      const mayApply = !live && changes.length > 0 && colony.repository?.startsWith("/") && may("operator");
      const actions = [
        live && button("Refresh", again),
        changes.length > 0 && button("Download patch", () => download(`${path}/patch`, `${colony.id}.patch`)),
        mayApply && button("Apply to checkout", () => apply(tree, again)),
      ];
      const unpublished = [...new Set([...denied, ...watched.colony.publishing.without])];
      const why = others ? "No file that git tracks has changed." : "The files are as the colony found them.";
      return [
        h("div", "actions", actions),
        patches(
          watched,
          "skep does not publish these. To change one yourself, `git apply` its patch in a clone.",
          unpublished,
        ),
        patches(watched, "These changes are too large to show here, and are part of the work all the same.", too_large),
        dropped.length > 0 &&
          notice(
            "warn",
            h("strong", "", "Left out of the change:"),
            dropped.map((name) => h("p", "text", name)),
          ),
        patch && diff(patch),
        !changes.length && empty("No changes", why),
        others,
      ];
    });
  return bind(({ live }) => live, draw);
}
