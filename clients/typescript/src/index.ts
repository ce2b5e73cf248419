/** Drive skep's colonies. `Skep.client` has every route of the API, typed by its OpenAPI description. */

export { Colony, Skep } from "./colony.js";
export type { Command, ExecEvent, Executed, RunOptions } from "./colony.js";
export { SkepError } from "./connection.js";
export type { components, paths } from "./generated.js";
