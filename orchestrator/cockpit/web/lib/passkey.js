// WebAuthn, with the API's base64url in place of buffers.

/** ES256, Ed25519 and RS256: what the ledger verifies. */
const ALGORITHMS = [-7, -8, -257];

/** @param {string} text */
function decode(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));
}

/** @param {ArrayBuffer} buffer */
function encode(buffer) {
  return btoa(String.fromCharCode(...new Uint8Array(buffer)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}

/** @param {string} id @returns {PublicKeyCredentialDescriptor} */
function descriptor(id) {
  return { type: "public-key", id: decode(id) };
}

/** @type {Record<string, string>} */
const FAILURES = {
  NotAllowedError: "the passkey was not used: it was cancelled, timed out, or is not on this device",
  InvalidStateError: "this device holds a passkey for that name already",
  SecurityError: "passkeys need a host name; open this page on localhost or on an HTTPS name in `serve.hosts`",
};

/** @param {() => Promise<Credential | null>} ceremony */
async function perform(ceremony) {
  if (!window.PublicKeyCredential) throw new Error(FAILURES.SecurityError);
  const credential = await ceremony().catch((error) =>
    Promise.reject(new Error(FAILURES[error.name] ?? error.message)),
  );
  return /** @type {PublicKeyCredential} */ (credential);
}

/** @param {Enrolment} enrolment */
export async function create({ name, challenge, user_id, exclude, role }) {
  /** @type {PublicKeyCredentialCreationOptions} */
  const publicKey = {
    rp: { name: "skep" },
    user: { id: decode(user_id), name, displayName: name },
    challenge: decode(challenge),
    pubKeyCredParams: ALGORITHMS.map((alg) => ({ type: "public-key", alg })),
    excludeCredentials: exclude.map(descriptor),
    // To sign in, the browser has to find the passkey with no name to go by.
    authenticatorSelection: { userVerification: "required", residentKey: role ? "required" : "preferred" },
  };
  const credential = await perform(() => navigator.credentials.create({ publicKey }));
  const response = /** @type {AuthenticatorAttestationResponse} */ (credential.response);
  const key = response.getPublicKey();
  if (!key) throw new Error("this browser cannot read that passkey's kind of key; use another authenticator");
  return { credential: credential.id, public_key: encode(key), client_data: encode(response.clientDataJSON) };
}

/** @param {Pick<Approver, "challenge" | "credentials">} asked With no credentials, any passkey of this host may sign. */
export async function sign({ challenge, credentials }) {
  /** @type {PublicKeyCredentialRequestOptions} */
  const publicKey = {
    challenge: decode(challenge),
    allowCredentials: credentials.map(descriptor),
    userVerification: "required",
  };
  const credential = await perform(() => navigator.credentials.get({ publicKey }));
  const response = /** @type {AuthenticatorAssertionResponse} */ (credential.response);
  return {
    credential: credential.id,
    authenticator_data: encode(response.authenticatorData),
    client_data: encode(response.clientDataJSON),
    signature: encode(response.signature),
  };
}
