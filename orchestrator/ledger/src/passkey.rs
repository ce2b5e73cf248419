//! A WebAuthn assertion as a signature: its challenge is the SHA-256 of the message.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::key_format::PublicKey;
use crate::{Error, Result, error};

/// Where the flags are in the authenticator's data: after the SHA-256 of the relying party's id.
const FLAGS_OFFSET: usize = 32;
/// The flags for a user who was present, and whom the authenticator has verified.
const PRESENT_AND_VERIFIED: u8 = 0b101;

/// A person's enrolled passkey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passkey {
    /// The person.
    pub name: String,
    /// The credential's id, in base64url.
    pub credential: String,
    /// Its SubjectPublicKeyInfo, in base64url: ES256, Ed25519 or RS256.
    pub public_key: String,
    /// The origin at which it was enrolled. Its host is the relying party's id.
    pub origin: String,
}

/// What `navigator.credentials.get` returns, each part in base64url.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Assertion {
    pub credential: String,
    pub authenticator_data: String,
    pub client_data: String,
    pub signature: String,
}

impl Passkey {
    /// Fails if its key could never verify anything.
    pub fn check_key(&self) -> Result<()> {
        self.verifying_key().map(drop)
    }

    /// The public key, with the algorithm that its SubjectPublicKeyInfo names.
    pub(crate) fn verifying_key(&self) -> Result<UnparsedPublicKey<Vec<u8>>> {
        let der = decode(&self.public_key)?;
        let (algorithm, key): (&dyn VerificationAlgorithm, _) = match PublicKey::from_der(&der) {
            Some(PublicKey::Ed25519(key)) => (&signature::ED25519, key),
            Some(PublicKey::P256(key)) => (&signature::ECDSA_P256_SHA256_ASN1, key),
            Some(PublicKey::Rsa(key)) => (&signature::RSA_PKCS1_2048_8192_SHA256, key),
            None => return Err(error("the passkey is none of ES256, Ed25519 and RS256")),
        };
        Ok(UnparsedPublicKey::new(algorithm, key.to_vec()))
    }

    /// Checks that `assertion` signs `message`. These are the steps of WebAuthn's "verifying an
    /// authentication assertion" that apply with no signature counter.
    pub fn verify(&self, assertion: &Assertion, message: &[u8]) -> Result<()> {
        let authenticator_data = decode(&assertion.authenticator_data)?;
        let client_data = decode(&assertion.client_data)?;
        let key = self.verifying_key()?;
        let signature = decode(&assertion.signature)?;
        let site = Site::of(&self.origin).ok_or_else(|| refused("is for another site"))?;

        // What the browser says of the request.
        let client: serde_json::Value = serde_json::from_slice(&client_data).unwrap_or_default();
        if client["type"] != "webauthn.get" {
            return Err(refused("is no assertion"));
        }
        if client["challenge"] != URL_SAFE_NO_PAD.encode(digest(&SHA256, message)) {
            return Err(refused("is for something else"));
        }
        let origin = client["origin"].as_str().unwrap_or_default();
        if Site::of(origin).as_ref() != Some(&site) || client["crossOrigin"] == true {
            return Err(refused("was made on another site"));
        }

        // What the authenticator says.
        if !authenticator_data.starts_with(digest(&SHA256, site.host.as_bytes()).as_ref()) {
            return Err(refused("is for another site"));
        }
        let flags = authenticator_data.get(FLAGS_OFFSET).unwrap_or(&0);
        if flags & PRESENT_AND_VERIFIED != PRESENT_AND_VERIFIED {
            return Err(refused("has no verified user"));
        }

        // The signature covers both.
        let signed = [&authenticator_data, digest(&SHA256, &client_data).as_ref()].concat();
        key.verify(&signed, &signature)
            .map_err(|_| refused("does not hold"))
    }
}

fn refused(why: &str) -> Error {
    error(format_args!("the passkey's signature {why}"))
}

/// An origin without its port. A passkey knows no port, and the server's may change.
#[derive(PartialEq)]
struct Site {
    scheme: String,
    host: String,
}

impl Site {
    /// `None` unless `origin` is written as a browser writes one.
    fn of(origin: &str) -> Option<Self> {
        let url = Url::parse(origin).ok()?;
        if url.origin().ascii_serialization() != origin {
            return None;
        }
        Some(Self {
            scheme: url.scheme().to_owned(),
            host: url.host_str()?.to_owned(),
        })
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    URL_SAFE_NO_PAD
        .decode(text.trim_end_matches('='))
        .map_err(|_| error("a part of the passkey is not base64url"))
}

#[cfg(test)]
mod tests {
    use super::Site;

    #[test]
    fn an_origin_that_no_browser_would_write_is_no_site() {
        for origin in [
            "",
            "null",
            "http://LOCALHOST",
            "http://localhost/",
            "http://a@localhost",
            "http://localhost:1@a.example",
        ] {
            assert!(Site::of(origin).is_none(), "{origin}");
        }
    }
}
