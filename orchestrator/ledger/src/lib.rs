//! A tamper-evident chain of signed statements about what was proposed, decided, approved and done, and the rule by
//! which a grant in it allows an effect. The caller stores the envelopes.
//!
//! ```
//! use skep_ledger::{Body, Done, Entry, Execution, Keys, Link};
//!
//! # let config = tempfile::tempdir()?;
//! let keys = Keys::open(config.path(), true)?;
//! let done = Done::Pushed { remote: "origin".into(), branch: "skep/amber".into(), commit: "c0ffee".into() };
//! let body = Body::Execution(Execution { grant: None, done });
//! let (entry, envelope) = Entry::seal(&keys, &Link::START, "amber", &"0".repeat(64), 1_700_000_000, body)?;
//!
//! assert_eq!(Entry::open(&keys, &envelope)?.hash, entry.hash);
//! assert!(entry.follows(&Link::START).is_ok() && entry.follows(&entry.link()).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod anchor;
mod approvers;
mod body;
mod entry;
mod envelope;
mod grant;
mod keys;
mod passkey;

pub use anchor::Anchor;
pub use approvers::{Approvers, Proof, sign_with_ssh};
pub use body::{
    Approval, Body, Consent, Decision, Done, Execution, Finding, Grant, Outcome, Permit, Proposal, Verdict,
};
pub use entry::{Entry, Link};
pub use grant::{Refusal, Wanted, check_grant};
pub use keys::Keys;
pub use passkey::{Assertion, Passkey};

/// A key, a signature or an entry is missing or wrong. The text names the cause and, where there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T, E = Error> = std::result::Result<T, E>;

fn error(message: impl std::fmt::Display) -> Error {
    Error(message.to_string())
}

/// SHA-256, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a grant is bound to: SHA-256 over the five, each after its length in eight bytes, big-endian.
pub fn candidate_hash(repository: &str, base: &str, tree: &str, title: &str, body: &str) -> String {
    let prefixed = |part: &str| [&(part.len() as u64).to_be_bytes(), part.as_bytes()].concat();
    sha256(&[repository, base, tree, title, body].map(prefixed).concat())
}

#[cfg(test)]
mod tests;
