//! A WebAuthn assertion as a signature: its challenge is the SHA-256 of the message.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Result, error};

/// What comes before a P-256 point in a SubjectPublicKeyInfo, and the algorithm of an RSA key there.
const P256_START: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const RSA: &[u8] = b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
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
    pub(crate) fn key(&self) -> Result<UnparsedPublicKey<Vec<u8>>> {
        let der = decode(&self.public_key)?;
        let found: (&dyn VerificationAlgorithm, _) = if der.starts_with(P256_START) {
            (&signature::ECDSA_P256_SHA256_ASN1, der.get(P256_START.len()..))
        } else if der.get(4..19) == Some(RSA) {
            // Five more bytes open the bit string, for any key that is long enough to count.
            (&signature::RSA_PKCS1_2048_8192_SHA256, der.get(24..))
        } else {
            (&signature::ED25519, der.strip_prefix(crate::keys::PUBLIC_START))
        };
        let key = found.1.ok_or_else(|| error("the passkey is none of ES256, Ed25519 and RS256"))?;
        Ok(UnparsedPublicKey::new(found.0, key.to_vec()))
    }

    /// The steps of WebAuthn's "verifying an authentication assertion" that apply with no signature counter.
    pub(crate) fn verify(&self, assertion: &Assertion, message: &[u8]) -> Result<()> {
        let (data, client) = (decode(&assertion.authenticator_data)?, decode(&assertion.client_data)?);
        let said: serde_json::Value = serde_json::from_slice(&client).unwrap_or_default();
        let (party, origin) = (site(&self.origin), said["origin"].as_str().unwrap_or_default());
        let signed = [&data, digest(&SHA256, &client).as_ref()].concat();
        let checks = [
            (said["type"] == "webauthn.get", "is no assertion"),
            (said["challenge"] == URL_SAFE_NO_PAD.encode(digest(&SHA256, message)), "is for something else"),
            (site(origin) == party && said["crossOrigin"] != true, "was made on another site"),
            (data.starts_with(digest(&SHA256, party.1.as_bytes()).as_ref()), "is for another site"),
            (
                data.get(32).is_some_and(|flags| flags & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED),
                "has no verified user",
            ),
            (self.key()?.verify(&signed, &decode(&assertion.signature)?).is_ok(), "does not hold"),
        ];
        checks
            .iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, why)| Err(error(format_args!("the passkey's signature {why}"))))
    }
}

/// An origin's scheme and host. A passkey knows no port, and the server's may change.
fn site(origin: &str) -> (&str, &str) {
    let (scheme, rest) = origin.split_once("://").unwrap_or_default();
    (scheme, rest.split(':').next().unwrap_or(rest))
}

fn decode(text: &str) -> Result<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).map_err(|_| error("a part of the passkey is not base64url"))
}
