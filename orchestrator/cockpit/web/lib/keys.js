// What a key sends to a terminal, as xterm has it.

/** @type {Record<string, string>} */
const PLAIN = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };
/** @type {Record<string, string>} */
const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
/** @type {Record<string, number>} */
const NUMBERED = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6 };

/**
 * Nothing for a key that is the browser's, or that arrives as text.
 * @param {Pick<KeyboardEvent, "key"> & Partial<KeyboardEvent>} event @param {boolean} applicationCursor
 */
export function sequence({ key, ctrlKey, altKey, shiftKey, metaKey, isComposing }, applicationCursor) {
  // Shift+Tab leaves the terminal, Shift+Insert and Ctrl+Shift+V paste, and AltGr may show as Ctrl+Alt.
  if (metaKey || isComposing || (shiftKey && ["Tab", "Insert"].includes(key)) || (ctrlKey && altKey)) return undefined;
  const modifiers = 1 + Number(!!shiftKey) + 2 * Number(!!altKey) + 4 * Number(!!ctrlKey);
  if (key in CURSOR) return `\x1b${modifiers > 1 ? `[1;${modifiers}` : applicationCursor ? "O" : "["}${CURSOR[key]}`;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;
  if (key in PLAIN) return (altKey ? "\x1b" : "") + PLAIN[key];
  if (ctrlKey && !shiftKey && /^[a-z[\\\] ]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 0x1f);
  return altKey && /^[a-z.]$/i.test(key) ? `\x1b${key}` : undefined;
}
