//! DSSE envelopes around in-toto statements.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Result, error};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Statement<P> {
    #[serde(rename = "_type")]
    kind: String,
    subject: [Subject; 1],
    pub predicate_type: String,
    pub predicate: P,
}

#[derive(Serialize, Deserialize)]
struct Subject {
    name: String,
    digest: Digest,
}

#[derive(Serialize, Deserialize)]
struct Digest {
    sha256: String,
}

/// The format's version is in the type.
pub(crate) fn predicate_type(kind: &str) -> String {
    format!("urn:skep:ledger:{kind}:v1")
}

impl<P: Serialize> Statement<P> {
    pub fn encode(kind: &str, colony: &str, candidate: &str, predicate: P) -> Vec<u8> {
        let subject = [Subject { name: colony.to_owned(), digest: Digest { sha256: candidate.to_owned() } }];
        let statement = Self { kind: STATEMENT_TYPE.into(), subject, predicate_type: predicate_type(kind), predicate };
        serde_json::to_vec(&statement).expect("a statement has only string keys")
    }
}

impl<P: DeserializeOwned> Statement<P> {
    pub fn decode(payload: &[u8]) -> Result<Self> {
        let unknown = |cause| error(format_args!("its statement cannot be read, and may be a newer skep's: {cause}"));
        serde_json::from_slice(payload).map_err(unknown)
    }

    /// The colony and its candidate.
    pub fn subject(&self) -> (&str, &str) {
        (&self.subject[0].name, &self.subject[0].digest.sha256)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope {
    payload_type: String,
    payload: String,
    signatures: [Signature; 1],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Signature {
    keyid: String,
    sig: String,
}

/// What is signed: DSSE's pre-authentication encoding.
pub(crate) fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

impl Envelope {
    pub fn new(payload: &[u8], keyid: String, signature: &[u8]) -> Self {
        let signatures = [Signature { keyid, sig: STANDARD.encode(signature) }];
        Self { payload_type: PAYLOAD_TYPE.into(), payload: STANDARD.encode(payload), signatures }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("an envelope has only strings")
    }

    /// The payload, the key's id and the signature.
    pub fn parts(&self) -> Result<(Vec<u8>, &str, Vec<u8>)> {
        let [Signature { keyid, sig }] = &self.signatures;
        let decoded = STANDARD.decode(&self.payload).ok().zip(STANDARD.decode(sig).ok());
        let decoded = decoded.filter(|_| self.payload_type == PAYLOAD_TYPE);
        decoded.map(|(payload, sig)| (payload, &**keyid, sig)).ok_or_else(|| error("its envelope is damaged"))
    }
}
