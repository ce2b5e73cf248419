//! The steps that a client can offer as a button, where a message offers them in words.

use schemars::JsonSchema;
use serde::Serialize;
use skep_model::{Choosing, Fix, Message};

use crate::wording;

/// What would get past an error or a stage.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(super) enum Step {
    /// Say where this fork's pull requests go, at `/api/target`.
    ChooseTarget { fork: String, parent: String },
    /// Publish with another `options.branch`.
    RenameBranch,
    /// Update the colony.
    Update,
    /// Have its agent fix the failed CI.
    FixCi,
    /// Merge with `without_ci`.
    MergeWithoutCi,
    /// Remove with `force`.
    Discard,
    /// Do not approve again: the approval is recorded, and what failed came after it.
    Approved,
}

impl Step {
    pub(super) fn of(fix: Option<&Fix>) -> Option<Self> {
        Some(match fix? {
            Fix::ChooseTarget(Choosing { fork, parent }) => Self::ChooseTarget {
                fork: fork.clone(),
                parent: parent.clone(),
            },
            Fix::RenameBranch(_) => Self::RenameBranch,
            Fix::Update(_) | Fix::LeaveStack(_) => Self::Update,
            Fix::FixCi(_) => Self::FixCi,
            Fix::MergeWithoutCi(_) => Self::MergeWithoutCi,
            Fix::Discard(_) => Self::Discard,
            _ => return None,
        })
    }
}

/// A message, with its fix both in words and as a step.
#[derive(Serialize, JsonSchema)]
pub(super) struct Advice {
    text: String,
    step: Option<Step>,
}

impl From<Message> for Advice {
    fn from(message: Message) -> Self {
        Self {
            step: Step::of(message.fix.as_ref()),
            text: wording::of(message),
        }
    }
}
