//! A colony's status, which status may follow which, and the stages of its publishing.
//!
//! The doc comments on and in the types here are also the text of the API's OpenAPI description.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// See [`Status::may_become`] for the ways between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It waits for the host to have room for it.
    Queued,
    /// Its VM is being prepared or booted.
    Starting,
    /// Its command or its agent is at work.
    Running,
    /// The agent waits for the answer to a question.
    Waiting,
    /// The command exited with 0.
    Done,
    /// The command exited with another code, or a signal killed it.
    Failed,
    /// The guest has no such command.
    NotFound,
    /// The command is not executable, or not on the list of programs.
    Refused,
    /// A person stopped it.
    Stopped,
    /// It ran for longer than `limits.timeout`.
    TimedOut,
    /// The agent was silent for too long.
    Stalled,
    /// The guest ran out of memory.
    OutOfMemory,
    /// It reached `limits.processes`.
    ProcessLimit,
    /// It printed more than its limit allows.
    OutputLimit,
    /// It reached `limits.disk` or `limits.files`.
    DiskLimit,
    /// The host's disk is full.
    DiskFull,
    /// The command failed after a provider refused its key.
    AuthFailed,
    /// The command failed at a provider's rate or usage limit.
    RateLimited,
    /// The command failed after a provider hung, broke off or could not be reached.
    ProviderDown,
    /// The command failed after the gateway refused a request that a budget did not cover.
    BudgetSpent,
    /// The command failed after the gateway refused a provider, a model or a tool.
    GatewayRefused,
    /// It changed a denied path, so its work is not published.
    Denied,
    /// Its publishing waits for a person; the stage says for what.
    NeedsHuman,
    /// The guest defeated a control. Its work is never published.
    Flagged,
    /// skep, the host or the guest's kernel failed.
    Error,
    /// The keeper is gone without a last word: it was killed, or the host went down.
    Lost,
}

impl Status {
    /// Whether the colony is in the queue or running, as opposed to having ended.
    pub fn is_live(self) -> bool {
        matches!(
            self,
            Self::Queued | Self::Starting | Self::Running | Self::Waiting
        )
    }

    /// Whether a colony may go from this status to `next`. This is the whole state machine: the
    /// store makes no other change, except that a fleet's hub queues a colony whose member is gone.
    pub fn may_become(self, next: Self) -> bool {
        use Status::*;
        match (self, next) {
            (Queued, Starting) | (Starting | Waiting, Running) | (Running, Waiting) => true,
            (Flagged, _) => false,
            // Any other colony that has ended can be resumed.
            (_, Queued) => !self.is_live(),
            // A live colony can end in any way.
            _ => self.is_live() && !next.is_live(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::variant(self, f)
    }
}

/// How far the publishing of a colony's work has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The work changes a denied path, which no approval lets through.
    Denied,
    /// A gate found a secret or hidden text.
    Held,
    /// A check or the review did not pass.
    CheckFailed,
    /// The commit, the push or the pull request waits for an approval.
    NeedsApproval,
    /// Its branch is on the remote, with no pull request.
    Pushed,
    /// Its pull request is open, and the merge waits for no approval.
    Open,
    /// The pull request is open, and its merge waits for an approval.
    OpenForApproval,
    /// The forge does not hold what was granted.
    Escalated,
    /// Its pull request was merged, by skep or on the forge.
    Merged,
    /// Its pull request was closed without a merge.
    Closed,
}

impl Stage {
    /// Whether publishing cannot go on from this stage without a person.
    pub fn needs_person(self) -> bool {
        self.status().is_some() || self == Self::OpenForApproval
    }

    /// The status that a colony at this stage shows, in place of how its command ended.
    pub fn status(self) -> Option<Status> {
        match self {
            Self::Denied => Some(Status::Denied),
            Self::Held | Self::CheckFailed | Self::NeedsApproval | Self::Escalated => {
                Some(Status::NeedsHuman)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::variant(self, f)
    }
}

/// Where a colony's work was pushed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Publication {
    /// The repository that it went to.
    pub remote: String,
    /// The colony's own branch there.
    pub branch: String,
    /// The full id of the commit that was pushed.
    pub commit: String,
    /// Its URL.
    pub pull_request: Option<String>,
}
