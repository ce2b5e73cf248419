// The ways to sign in: a passkey, an OpenID provider, and the link that `skep open` makes.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sign } from "../lib/passkey.js";
import * as session from "../lib/session.js";
import { button } from "../parts/controls.js";
import { explain, loading, notice, porch } from "../parts/layout.js";

/** Where the provider sends the browser back to. */
export const RETURN_PATH = "/signed-in";
/** What this tab keeps while it is at the provider. */
const AWAY = "sign-in";

async function byPasskey() {
  const { attempt, challenge } = await send("POST", "/sign-in/challenge");
  const assertion = await sign({ challenge, credentials: [] });
  session.remember((await send("POST", "/sign-in/passkey", { attempt, assertion })).secret);
}

async function byProvider() {
  const { attempt, url } = await send("POST", "/sign-in/redirect");
  sessionStorage.setItem(AWAY, JSON.stringify({ attempt, hash: location.hash }));
  location.assign(url);
}

/**
 * The address stays, so that a link to an approval goes on after the sign-in.
 * @param {AbortSignal} signal @param {() => unknown} goOn @param {unknown} [error] Why the last try failed.
 */
export async function signedOut(signal, goOn, error) {
  session.watch(signal, goOn);
  /** @type {{ passkey: boolean, provider?: string }} */
  const { passkey, provider } = await get("/sign-in");
  const ways = [
    passkey && button("Sign in with a passkey", () => byPasskey().then(goOn), "button primary"),
    provider && button(`Sign in with ${new URL(provider).hostname}`, byProvider, "button primary"),
  ];
  const forPeople = (passkey || provider) && [
    h("div", "actions", ways),
    h("p", "muted", "If you have no way in yet, ask an operator for a link."),
  ];
  return porch(
    "Sign in",
    error !== undefined && notice("bad", explain(error)),
    forPeople,
    h("p", "muted", "Where skep runs, this opens a link that signs in the host's operator:"),
    h("pre", "command", "skep open"),
    button("I have signed in", goOn),
  );
}

/** @param {AbortSignal} signal @param {string} code */
export async function signIn(signal, code) {
  const goOn = () => location.replace("#/colonies");
  try {
    session.remember((await send("POST", "/session", { code })).secret);
  } catch (error) {
    return signedOut(signal, goOn, error);
  }
  goOn();
  return loading();
}

/** @param {AbortSignal} signal @param {() => unknown} goOn */
export async function backFromProvider(signal, goOn) {
  const query = new URLSearchParams(location.search);
  const { attempt = "", hash = "" } = JSON.parse(sessionStorage.getItem(AWAY) ?? "{}");
  sessionStorage.removeItem(AWAY);
  history.replaceState(null, "", `/${hash.startsWith("#/sign-in") ? "" : hash}`);
  try {
    const refusal = query.get("error_description") ?? query.get("error");
    if (refusal) throw new Error(`the provider did not sign you in: ${refusal}`);
    const returned = { attempt, state: query.get("state") ?? "", code: query.get("code") ?? "" };
    session.remember((await send("POST", "/sign-in/provider", returned)).secret);
  } catch (error) {
    return signedOut(signal, goOn, error);
  }
  goOn();
  return loading();
}
