//! What the store knows of a colony.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Keeper;

/// A colony goes from `Starting` to `Running` to one of the others, and stays there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Starting,
    Running,
    /// The command exited with 0.
    Done,
    /// The command exited with another code, or a signal killed it.
    Failed,
    NotFound,
    /// The command is not executable, or not on the list of programs.
    Refused,
    /// A person stopped it.
    Stopped,
    TimedOut,
    OutOfMemory,
    ProcessLimit,
    OutputLimit,
    DiskLimit,
    /// The command failed after a provider refused its key.
    AuthFailed,
    /// The command failed at a provider's rate or usage limit.
    RateLimited,
    /// The command failed after a provider hung, broke off or could not be reached.
    ProviderDown,
    BudgetSpent,
    /// The command failed after the gateway refused a provider, a model or a tool.
    GatewayRefused,
    /// The guest defeated a control. Its work is never published.
    Flagged,
    /// skep, the host or the guest's kernel failed.
    Error,
    /// The keeper is gone without a last word: it was killed, or the host went down.
    Lost,
}

impl Status {
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().ok_or(fmt::Error)?)
    }
}

/// One row of the store, and what `--json` prints for a colony.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) id: String,
    /// Seconds since the Unix epoch.
    pub(crate) created: i64,
    pub(crate) task: String,
    pub(crate) repository: Option<String>,
    pub(crate) status: Status,
    /// What `skep run` exited with, publishing aside.
    pub(crate) exit_code: Option<u8>,
    /// Why it ended, if that was not the command's own doing.
    pub(crate) reason: Option<String>,
    /// Whether the guest acknowledged that it had written everything out before it was stopped.
    pub(crate) synced: bool,
    pub(crate) publication: Option<Publication>,
    #[serde(skip)]
    pub(crate) keeper: Option<Keeper>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Publication {
    pub(crate) remote: String,
    pub(crate) branch: String,
    pub(crate) commit: String,
}
