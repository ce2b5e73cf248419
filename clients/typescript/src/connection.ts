/** Makes the typed client, and turns each refusal into an exception. */

import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./generated.js";

export type Api = Client<paths>;
type Problem = components["schemas"]["Problem"];

/** The names of loopback, in the form that `URL` gives them. */
const LOOPBACK = /^(localhost|\[::1\]|127(\.\d+){3})$/;

/** What the server refused or could not do. `code` is the API's, such as `conflict`. */
export class SkepError extends Error {
  override name = "SkepError";

  constructor(
    readonly code: Problem["error"]["code"],
    message: string,
  ) {
    super(message);
  }
}

/** A client whose every call throws `SkepError` unless it succeeds. */
export function connect(url: string, token: string): Api {
  const { protocol, hostname, origin } = new URL(url);
  if (protocol !== "https:" && !(protocol === "http:" && LOOPBACK.test(hostname))) {
    throw new TypeError("the token would travel in the clear; give a URL that is HTTPS or on loopback");
  }
  // Through a relay, every write needs the `Origin`.
  const headers = { Authorization: `Bearer ${token}`, Origin: origin };
  const client = createClient<paths>({ baseUrl: origin, headers, redirect: "error" });
  client.use({ onResponse: ({ response }) => throwRefusal(response) });
  return client;
}

/** The data of a call, whose type allows for the errors that are thrown instead. */
export async function dataOf<T>(call: Promise<{ data?: T }>): Promise<NonNullable<T>> {
  const { data } = await call;
  if (data === undefined || data === null) {
    throw new SkepError("failed", "the server sent an empty reply");
  }
  return data;
}

async function throwRefusal(response: Response): Promise<undefined> {
  if (response.ok) {
    return;
  }
  const problem = (await response.json().catch(() => null)) as Partial<Problem> | null;
  if (problem?.error?.message === undefined) {
    throw new SkepError("failed", `status ${response.status} did not come from skep; check the URL`);
  }
  throw new SkepError(problem.error.code, problem.error.message);
}
