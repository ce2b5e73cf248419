// What has been typed and not sent. It is in the tab's own storage, and so outlasts a reload and the end of a session.

const PREFIX = "draft ";

/** @param {string} key @returns {Record<string, string | boolean>} */
export function read(key) {
  return JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "{}");
}

/** @param {string} key @param {Record<string, string | boolean>} fields */
export function write(key, fields) {
  sessionStorage.setItem(PREFIX + key, JSON.stringify({ ...read(key), ...fields }));
}

/** @param {string} key */
export function discard(key) {
  sessionStorage.removeItem(PREFIX + key);
}

export function discardAll() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}

/**
 * Fills `form` from its draft, and adds to the draft each field that is changed.
 * @param {HTMLFormElement} form @param {string} key
 */
export function keep(form, key) {
  for (const [name, value] of Object.entries(read(key))) {
    const control = /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));
    if (!control || control.disabled) continue;
    if (typeof value === "boolean") control.checked = value;
    else control.value = value;
    // What will be sent must be in sight.
    if (value) control.closest("details")?.setAttribute("open", "");
  }
  form.addEventListener("input", ({ target }) => {
    const { name, type, checked, value } = /** @type {HTMLInputElement} */ (target);
    write(key, { [name]: type === "checkbox" ? checked : value });
  });
}
