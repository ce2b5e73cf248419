//! A tamper-evident chain of signed statements about what was proposed, decided, approved and done,
//! and the rule by which a grant in it allows an effect. The caller stores the envelopes.
//!
//! ```
//! use skep_ledger::{Body, Done, Entry, Execution, Keys, Link};
//!
//! # let config = tempfile::tempdir()?;
//! # let state = tempfile::tempdir()?;
//! let keys = Keys::open(config.path(), skep_secrets::Vault::at(state.path()), true)?;
//! let done = Done::Pushed {
//!     remote: "origin".into(),
//!     branch: "skep/amber".into(),
//!     commit: "c0ffee".into(),
//! };
//! let body = Body::Execution(Execution { grant: None, done });
//! let candidate = "0".repeat(64);
//! let time = 1_700_000_000;
//! let (entry, envelope) = Entry::seal(&keys, &Link::START, "amber", &candidate, time, body)?;
//!
//! assert_eq!(Entry::open(&keys, &envelope)?.hash, entry.hash);
//! assert!(entry.follows(&Link::START).is_ok());
//! assert!(entry.follows(&entry.link()).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod anchor;
mod approvers;
mod body;
mod entry;
mod envelope;
mod grant;
mod key_format;
mod keys;
mod passkey;
mod ssh;

pub use anchor::Anchor;
pub use approvers::{Approvers, Proof};
pub use body::{
    Acceptance, Approval, Body, Consent, Decision, Done, Execution, Finding, Grant, Outcome,
    Permit, Proposal, Verdict, Workflow,
};
pub use entry::{Draft, Entry, Link};
pub use grant::{Refusal, Wanted, check_grant};
pub use keys::{Keys, Role, SigningKey};
pub use passkey::{Assertion, Passkey};
pub use ssh::sign_with_ssh;

/// A key, a signature or an entry is missing or wrong. The text names the cause and, where there is
/// one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T, E = Error> = std::result::Result<T, E>;

fn error(message: impl std::fmt::Display) -> Error {
    Error(message.to_string())
}

/// SHA-256, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// The hash that names a candidate, and that a grant is bound to. It is the SHA-256 over the five
/// parts, each after its length in eight bytes, big-endian.
pub fn candidate_hash(repository: &str, base: &str, tree: &str, title: &str, body: &str) -> String {
    let mut bytes = Vec::new();
    for part in [repository, base, tree, title, body] {
        bytes.extend_from_slice(&(part.len() as u64).to_be_bytes());
        bytes.extend_from_slice(part.as_bytes());
    }
    sha256(&bytes)
}

#[cfg(test)]
mod tests;
