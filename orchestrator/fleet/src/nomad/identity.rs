//! Checks a workload identity: the JSON Web Token in which Nomad says which allocation a task is.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use serde::Deserialize;
use skep_model::Result;

use super::job::AUDIENCE;
use super::{Allocation, Nomad};

/// The keys that Nomad signs with.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Key>,
}

/// Nomad has signed with RSA since 1.7.
#[derive(Deserialize)]
struct Key {
    #[serde(default)]
    n: String,
    #[serde(default)]
    e: String,
}

#[derive(Deserialize)]
struct Claims {
    aud: Audience,
    nomad_allocation_id: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

impl Nomad {
    /// The allocation that `token` proves its holder to be. `None` if it proves nothing.
    pub(crate) fn identify(&self, token: &str) -> Result<Option<Allocation>> {
        let keys: KeySet = self.call("GET", "/.well-known/jwks.json", None)?;
        match verify(token, &keys) {
            Some(id) => self.allocation(&id).map(Some),
            None => Ok(None),
        }
    }
}

/// The id of the token's allocation, if one of `keys` has signed it for skep. The token's own header
/// has no say in how it is checked.
fn verify(token: &str, keys: &KeySet) -> Option<String> {
    let (signed, signature) = token.rsplit_once('.')?;
    let signature = decode(signature)?;
    keys.keys
        .iter()
        .find(|key| key.has_made(&signature, signed))?;

    let (_, payload) = signed.split_once('.')?;
    let claims: Claims = serde_json::from_slice(&decode(payload)?).ok()?;
    let is_for_skep = match claims.aud {
        Audience::One(name) => name == AUDIENCE,
        Audience::Several(names) => names.iter().any(|name| name == AUDIENCE),
    };
    if !is_for_skep {
        return None;
    }
    Some(claims.nomad_allocation_id)
}

impl Key {
    fn has_made(&self, signature: &[u8], signed: &str) -> bool {
        let key = RsaPublicKeyComponents {
            n: decode(&self.n).unwrap_or_default(),
            e: decode(&self.e).unwrap_or_default(),
        };
        key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), signature)
            .is_ok()
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}

/// Panics if a key that has signed nothing is found to have signed `token`.
#[cfg(fuzzing)]
pub fn fuzz_identity(token: &str) {
    let key = Key {
        n: URL_SAFE_NO_PAD.encode([0xc5; 256]),
        e: "AQAB".to_owned(),
    };
    assert!(verify(token, &KeySet { keys: vec![key] }).is_none());
}
