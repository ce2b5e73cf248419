// Numbers, times and names as a person reads them.

/** @param {number} amount */
export function dollars(amount) {
  return `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
}

/**
 * A request with no price is never shown as free.
 * @param {Cost} spent
 */
export function cost({ cost_usd, unpriced }) {
  if (!unpriced) return dollars(cost_usd);
  return cost_usd ? `at least ${dollars(cost_usd)}` : "cost unknown";
}

/**
 * The items of a list that was typed with commas.
 * @param {string} [text]
 */
export function items(text = "") {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}

/** @param {number} number */
export function compact(number) {
  return number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
}

/** @param {number} number @param {string} one @param {string} many */
export function counted(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} seconds Since the epoch. */
export function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${counted(Math.floor(minutes / 1440), "day")} ago`;
}

/** @param {number} seconds Since the epoch. */
export function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} ms Since the epoch. */
export function clock(ms) {
  return CLOCK.format(ms);
}

/**
 * `timed-out` as `Timed out`.
 * @param {string} name
 */
export function words(name) {
  if (["kvm", "ok"].includes(name)) return name.toUpperCase();
  return name.charAt(0).toUpperCase() + name.slice(1).replace(/[-_]/g, " ");
}

/** @param {string} text */
export function firstLine(text) {
  return text.trim().split("\n", 1)[0].slice(0, 200);
}

/**
 * `owner/name`, or a folder's last name.
 * @param {Pick<Colony, "origin" | "repository">} colony
 */
export function repositoryName({ origin, repository }) {
  const whole = origin ?? repository ?? "";
  return whole
    .replace(/(\.git)?\/?$/, "")
    .split("/")
    .slice(whole.startsWith("/") ? -1 : -2)
    .join("/");
}
