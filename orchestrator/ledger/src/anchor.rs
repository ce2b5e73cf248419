//! A ledger's head, written where the store's owner cannot take it back.

use std::fmt;

use crate::Link;

/// It prints as the value of a commit's trailer.
#[derive(Clone, Debug, PartialEq)]
pub struct Anchor {
    /// The [id](crate::Keys::ledger_id) of the ledger.
    pub ledger: String,
    /// Its head at the time.
    pub head: Link,
}

impl Anchor {
    /// The trailer's name.
    pub const TRAILER: &str = "Skep-Ledger";

    /// The anchor in the last line of a commit's message. Any earlier line may be a colony's.
    pub fn in_message(message: &str) -> Option<Self> {
        let value = message.trim_end().lines().last()?.strip_prefix(Self::TRAILER)?.strip_prefix(": ")?;
        let [ledger, position, hash] = value.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { ledger: ledger.to_owned(), head: Link { position: position.parse().ok()?, hash: hash.to_owned() } })
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {} {}", Self::TRAILER, self.ledger, self.head.position, self.head.hash)
    }
}
