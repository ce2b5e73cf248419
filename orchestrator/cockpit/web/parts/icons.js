// Line drawings on a grid of 20.

import { svg } from "../lib/dom.js";

const PATHS = {
  colonies: "M10 2.5l6.5 3.75v7.5L10 17.5l-6.5-3.75v-7.5z",
  chats: "M3.5 4h13v9.5H9L5.5 16.5v-3h-2z",
  recall: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11M13 13l4 4",
  activity: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M10 6v4l2.5 2",
  spend: "M4.5 16.5v-5M10 16.5v-13M15.5 16.5v-8",
  ledger: "M5 3h10v14H5zM8 7h4M8 10h4M8 13h2",
  memory: "M5.5 3h9v14L10 13.5 5.5 17z",
  architecture: "M7.5 3h5v4h-5zM3 13h5v4H3zM12 13h5v4h-5zM10 7v3M5.5 13v-3h9v3",
  map: "M3 5.5l4.5-2 5 2 4.5-2v11l-4.5 2-5-2-4.5 2zM7.5 3.5v11M12.5 5.5v11",
  access: "M9.5 10.5L16.5 3.5M14 6l2 2M10.5 13a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0",
  doctor: "M2.5 10.5h3.5l2-6 4 11 2-5h3.5",
  plus: "M10 4.5v11M4.5 10h11",
  theme: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14v14M10 7h6M10 10h7M10 13h6",
  leave: "M8 4H4v12h4M8.5 10H17M14 7l3 3-3 3",
  good: "M4.5 10.5l3.5 3.5 7.5-8",
  warn: "M10 5v6M10 14.5v.1",
  bad: "M5.5 5.5l9 9M14.5 5.5l-9 9",
  tool: "M4 6l4 4-4 4M10.5 14.5H16",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
