//! The orchestrator's errors.
//!
//! An [`Error`] has a cause, which reads the same everywhere, and may have a [`Fix`], which each
//! front end words for its own user. Its [`Fault`] decides the exit code or the HTTP status.

mod convert;
mod fix;

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub use self::fix::{Allowing, Approving, Choosing, Denial, Fix};
use crate::{Message, Stage, Status};

/// A result whose error is [`Error`] by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why skep itself, rather than the colony's command, ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A flag, a setting or a file that the user named is wrong.
    Usage,
    /// Policy held or denied something.
    Policy,
    /// The wall-time limit passed.
    Timeout,
    /// skep or the host failed.
    Failed,
    /// The command exists but may not run.
    Refused,
    /// The command does not exist.
    NotFound,
}

impl Fault {
    /// The code that a run which ends so is recorded with, and that `skep` exits with. Those from
    /// 124 to 127 mean what they do for `timeout`.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Usage => 2,
            Self::Policy => 3,
            Self::Timeout => 124,
            Self::Failed => 125,
            Self::Refused => 126,
            Self::NotFound => 127,
        }
    }
}

/// Why something was not done. A cause that a caller may want to act on has a variant of its own.
///
/// It can be serialised, to pass between skep's processes and to be kept with a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Error {
    /// No colony's id starts with this text.
    NoSuchColony(String),
    /// The colony must have ended for this, and is queued or running.
    StillLive {
        /// The colony's id.
        id: String,
        /// Its status.
        status: Status,
    },
    /// The colony with this id must be running for this, and has ended.
    HasEnded(String),
    /// The host has only an old copy of the files of the external colony with this id.
    OnPlatform(String),
    /// The colony is in the queue, and the caller did not want to wait for it.
    StillQueued,
    /// The colony with this id has no agent that takes follow-ups.
    NoAgent(String),
    /// The colony with this id defeated a control, so its work is never taken.
    Flagged(String),
    /// The colony with this id did not stop cleanly, and no person has allowed for that.
    UncleanStop(String),
    /// Another process holds one of the colony's locks. A later try may succeed.
    Busy {
        /// The colony's id.
        id: String,
        /// What that process does, as in "publishing".
        with: String,
    },
    /// The operator has blocked every external effect.
    Frozen,
    /// Publishing goes no further for now, as when it waits for an approval.
    PublishingStopped {
        /// The stage that the colony is left at.
        stage: Stage,
        /// Why, and what would let it go on.
        message: Message,
    },
    /// Any other cause, in words.
    Other {
        /// The kind of failure.
        fault: Fault,
        /// What went wrong. It may end with a fix that is the same for every front end, such as a
        /// change to the config.
        cause: String,
        /// What to do about it, where that depends on the front end.
        fix: Option<Fix>,
    },
}

impl Error {
    /// An error of any kind.
    pub fn new(fault: Fault, cause: impl Display) -> Self {
        Self::Other {
            fault,
            cause: cause.to_string(),
            fix: None,
        }
    }

    /// An error with the cause and the fix of `message`.
    pub fn from_message(fault: Fault, message: Message) -> Self {
        Self::Other {
            fault,
            cause: message.text,
            fix: message.fix,
        }
    }

    /// An error in what the user asked for: [`Fault::Usage`].
    pub fn usage(cause: impl Display) -> Self {
        Self::new(Fault::Usage, cause)
    }

    /// A failure of skep or the host: [`Fault::Failed`].
    pub fn failed(cause: impl Display) -> Self {
        Self::new(Fault::Failed, cause)
    }

    /// The same error, with `fix` as what to do about it.
    pub fn with_fix(self, fix: Fix) -> Self {
        Self::Other {
            fault: self.fault(),
            cause: self.cause(),
            fix: Some(fix),
        }
    }

    /// The same error, with its cause reworded. One whose words do not change keeps its variant.
    pub fn map_cause(self, reword: impl FnOnce(&str) -> String) -> Self {
        let before = self.cause();
        let cause = reword(&before);
        if cause == before {
            return self;
        }
        Self::Other {
            fault: self.fault(),
            cause,
            fix: self.fix(),
        }
    }

    /// The kind of failure.
    pub fn fault(&self) -> Fault {
        match self {
            Self::NoSuchColony(_)
            | Self::StillLive { .. }
            | Self::HasEnded(_)
            | Self::OnPlatform(_)
            | Self::StillQueued
            | Self::NoAgent(_)
            | Self::Busy { .. } => Fault::Usage,
            Self::Flagged(_)
            | Self::UncleanStop(_)
            | Self::Frozen
            | Self::PublishingStopped { .. } => Fault::Policy,
            Self::Other { fault, .. } => *fault,
        }
    }

    /// What went wrong, without the fix.
    pub fn cause(&self) -> String {
        match self {
            Self::NoSuchColony(prefix) => format!("there is no colony {prefix:?}"),
            Self::StillLive { id, status } => format!("colony {id} is still {status}"),
            Self::HasEnded(id) => format!("colony {id} has ended"),
            Self::OnPlatform(id) => format!(
                "the files of colony {id} are on the platform until it stops; if it has ended, a resume takes them back"
            ),
            Self::StillQueued => "the colony is in the queue; wait for it to start".to_owned(),
            Self::NoAgent(id) => format!("colony {id} has no agent with a task"),
            Self::Flagged(id) => {
                format!("colony {id} defeated a control, so its work is never taken")
            }
            Self::UncleanStop(id) => {
                format!("colony {id} did not stop cleanly, so its files may be incomplete")
            }
            Self::Busy { id, with } => format!("colony {id} is busy with {with}; try again later"),
            Self::Frozen => "skep is frozen, so nothing is published".to_owned(),
            Self::PublishingStopped { message, .. } => message.text.clone(),
            Self::Other { cause, .. } => cause.clone(),
        }
    }

    /// What to do about it, if that is known and depends on the front end.
    pub fn fix(&self) -> Option<Fix> {
        match self {
            Self::NoSuchColony(_) => Some(Fix::ListColonies),
            Self::StillLive { id, .. } | Self::NoAgent(id) => Some(Fix::Attach(id.clone())),
            Self::HasEnded(id) => Some(Fix::Resume(id.clone())),
            Self::OnPlatform(id) => Some(Fix::ShowStatus(id.clone())),
            Self::Flagged(id) => Some(Fix::ShowDefeat(id.clone())),
            Self::UncleanStop(id) => Some(Fix::TakeUnclean(id.clone())),
            Self::Frozen => Some(Fix::Unfreeze),
            Self::PublishingStopped { message, .. } => message.fix.clone(),
            Self::StillQueued | Self::Busy { .. } => None,
            Self::Other { fix, .. } => fix.clone(),
        }
    }
}

impl From<Error> for Message {
    fn from(error: Error) -> Self {
        Self {
            text: error.cause(),
            fix: error.fix(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Message::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Error {}

/// Turns a host failure into an [`Error`] that says what skep was doing.
pub trait Context<T> {
    /// `doing` completes "cannot …", as in `"write the log"`.
    fn cannot(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format_args!("cannot {doing}: {cause}")))
    }
}
