// Finds Markdown's fenced code in what an agent says.

const OPENING = /^\s*(`{3,}(?!.*`)|~{3,})/;

/**
 * The parts of `text` in turn: prose, code, prose and so on. A fence that is left open runs to the end.
 * @param {string} text
 */
export function splitAtFences(text) {
  /** @type {string[][]} */
  const parts = [[]];
  let fence = "";
  for (const line of text.split(/\r?\n/)) {
    const mark = OPENING.exec(line)?.[1] ?? "";
    const isClosing = fence && mark.startsWith(fence) && mark === line.trim();
    if (isClosing || (mark && !fence)) {
      fence = isClosing ? "" : mark;
      parts.push([]);
    } else {
      parts[parts.length - 1].push(line);
    }
  }
  return parts.map((lines) => lines.join("\n"));
}
