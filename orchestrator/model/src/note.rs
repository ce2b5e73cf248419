//! A note that an agent has proposed for later colonies.

use serde::{Deserialize, Serialize};

/// What was decided about a note.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Review {
    /// It waits for the operator, and no colony sees it yet.
    Pending,
    /// Later colonies in its scope are given it.
    Approved,
    /// No colony is given it.
    Rejected,
}

/// Something that an agent has learnt, and proposes for later colonies.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Note {
    /// The number by which a review names it.
    pub id: i64,
    /// `repo`, `org` or `all`.
    pub scope: String,
    /// The repository's or the organisation's name; empty for `all`.
    pub subject: String,
    /// The id of the colony that proposed it.
    pub colony: String,
    /// Whether later colonies are given it.
    pub review: Review,
    /// The agent's words, redacted.
    pub text: String,
}

impl std::fmt::Display for Review {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        crate::text::variant(self, f)
    }
}
