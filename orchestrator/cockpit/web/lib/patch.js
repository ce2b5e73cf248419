// Reads git's unified diff. Each line of a hunk has a mark before it, so no content can pass for a header.

/** @typedef {{ kind: "added" | "removed" | "same" | "note", before?: number, after?: number, text: string }} Line */
/** @typedef {{ name: string, added: number, removed: number, notes: string[], lines: Line[] }} Change */

/** @type {Record<string, string>} */
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\\n", r: "\r", t: "\\t", v: "\v" };

/**
 * A name that git may have quoted as C does. Tabs and line breaks stay spelled.
 * @param {string} name
 */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  return name.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octal, letter) => {
    if (!octal) return ESCAPES[letter] ?? letter;
    const bytes = Uint8Array.from(octal.split("\\").slice(1), (digits) => parseInt(String(digits), 8));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  });
}

/** @param {string} patch @returns {Change[]} */
export function parse(patch) {
  /** @type {Change[]} */
  const files = [];
  let [before, after, isBinary] = [0, 0, false];
  for (const line of patch.split("\n")) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      // The two names are the same but for a rename, which has a line of its own.
      const names = line.slice("diff --git ".length);
      const name = unquoted(names.slice((names.length + 1) / 2)).slice(2);
      files.push({ name, added: 0, removed: 0, notes: [], lines: [] });
      isBinary = false;
    } else if (!file || !line || isBinary) {
      continue;
    } else if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: "note", text: line });
    } else if (!file.lines.length) {
      isBinary = /^(GIT binary patch|Binary files )/.test(line);
      const [, verb, way, name] = /^(rename|copy) (from|to) (.*)/s.exec(line) ?? [];
      if (way === "to") file.name = unquoted(name);
      else if (way) file.notes.push(`${verb} from ${unquoted(name)}`);
      else if (isBinary) file.notes.push("binary");
      else if (!/^(index|similarity|---|\+\+\+) /.test(line))
        file.notes.push(line.replace(/(?<=file) mode 100644/, ""));
    } else if (line[0] === "+") {
      file.added++;
      file.lines.push({ kind: "added", after: after++, text: line.slice(1) });
    } else if (line[0] === "-") {
      file.removed++;
      file.lines.push({ kind: "removed", before: before++, text: line.slice(1) });
    } else if (line[0] === " ") {
      file.lines.push({ kind: "same", before: before++, after: after++, text: line.slice(1) });
    } else {
      file.lines.push({ kind: "note", text: line });
    }
  }
  return files;
}
