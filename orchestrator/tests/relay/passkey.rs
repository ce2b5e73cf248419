//! An authenticator for a name at the relay, in WebAuthn's formats.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::Https;
use crate::user::User;

/// What comes before an Ed25519 key in a SubjectPublicKeyInfo.
const KEY_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
/// The flags for a user who is present and verified, and a signature count of 1.
const FLAGS_AND_COUNT: &[u8] = &[0b101, 0, 0, 0, 1];
const CREDENTIAL: &str = "BAUG";

pub struct Passkey {
    browser: Https,
    key: Ed25519KeyPair,
}

impl Passkey {
    /// Enrols a passkey in `browser`, by the link that `skep ARGS` prints.
    pub fn enrol(browser: &Https, user: &User, args: &[&str]) -> Self {
        let passkey = Self {
            browser: browser.clone(),
            key: Ed25519KeyPair::from_seed_unchecked(&[9; 32]).unwrap(),
        };
        let code = browser.code_of_link(user, args);
        let options = browser.post("/api/enrolment/options", json!({ "code": code }));
        let challenge = &options.is(200, "").json()["challenge"];
        let created = json!({
            "code": code,
            "credential": CREDENTIAL,
            "public_key": encode(&[KEY_START, passkey.key.public_key().as_ref()].concat()),
            "client_data": encode(passkey.client_data("webauthn.create", challenge).as_bytes()),
        });
        browser.post("/api/enrolment", created).is(200, "");
        passkey
    }

    /// Its browser, signed in with it. It must be a person's.
    pub fn sign_in(&self) -> Https {
        let begun = self.browser.post("/api/sign-in/challenge", json!({}));
        let begun = begun.is(200, "").json();
        let answer = json!({
            "attempt": begun["attempt"],
            "assertion": self.assertion(&begun["challenge"]),
        });
        let reply = self.browser.post("/api/sign-in/passkey", answer);
        self.browser.with_session(&reply.is(200, "").json())
    }

    /// Its answer to `challenge`, as a sign-in or an approval takes it.
    pub fn assertion(&self, challenge: &Value) -> Value {
        let client_data = self.client_data("webauthn.get", challenge);
        let site = digest(&SHA256, self.browser.name.as_bytes());
        let authenticator_data = [site.as_ref(), FLAGS_AND_COUNT].concat();
        let client_digest = digest(&SHA256, client_data.as_bytes());
        let signed = [&authenticator_data, client_digest.as_ref()].concat();
        json!({
            "credential": CREDENTIAL,
            "authenticator_data": encode(&authenticator_data),
            "client_data": encode(client_data.as_bytes()),
            "signature": encode(self.key.sign(&signed).as_ref()),
        })
    }

    fn client_data(&self, kind: &str, challenge: &Value) -> String {
        json!({ "type": kind, "challenge": challenge, "origin": self.browser.origin() }).to_string()
    }
}

fn encode(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}
