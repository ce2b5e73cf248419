//! What the store knows of a colony.
//!
//! The doc comments on and in the types here are also the text of the API's OpenAPI description.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Error, Fix, Message, Publication, Result, Stage, Status};

use crate::{Holder, Lease, Summary};

/// One row of the store, and what `--json` prints for a colony.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Its whole id. Commands take any unambiguous start of it.
    pub id: String,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// When its last run ended, in seconds since the Unix epoch.
    pub ended: Option<i64>,
    /// The name of its agent. A colony that runs a plain command has none.
    pub agent: Option<String>,
    /// What its agent was first asked, or else its command.
    pub task: String,
    /// What a model wrote about its conversation, when its last run ended.
    #[serde(default)]
    pub summary: Option<Summary>,
    /// The folder or the URL that it was started on.
    pub repository: Option<String>,
    /// Where it stands. A stage that stops publishing shows here too.
    pub status: Status,
    /// What `skep run` exited with, publishing aside.
    pub exit_code: Option<u8>,
    /// Why it ended, if that was not the command's own doing.
    pub reason: Option<String>,
    /// Whether the guest acknowledged that it had written everything out before it was stopped.
    pub synced: bool,
    /// Where its work was last pushed.
    pub publication: Option<Publication>,
    /// Its repository's origin as `host/owner/name`, or else its folder.
    pub origin: Option<String>,
    /// `token:NAME`, if an API token launched it.
    pub launcher: Option<String>,
    /// The colony whose checks, review or set-up this one runs.
    pub parent: Option<String>,
    /// How far publishing has come.
    pub stage: Option<Stage>,
    /// What that stage waits for, or why it was reached.
    pub stage_note: Option<String>,
    /// Whether it has run again since its work was last put to the gates. The stage is then that
    /// of the earlier work.
    #[serde(default)]
    pub has_newer_work: bool,
    /// The member of the fleet that it runs on, while it does.
    #[serde(default)]
    pub member: Option<String>,
    /// Whether it ran on another install, and is here only to be read.
    #[serde(default)]
    pub imported: bool,
    /// What contains it.
    #[serde(default)]
    pub sandbox: skep_model::Sandbox,
    /// The process that is, or last was, responsible for it.
    #[serde(skip)]
    pub lease: Option<Lease>,
    /// The bytes of memory that it was promised.
    #[serde(skip)]
    pub memory: u64,
    /// Its place in the queue.
    #[serde(skip)]
    pub(super) ticket: i64,
}

impl Record {
    /// Whether a process is still responsible for the colony. That outlasts its run while its
    /// work is published.
    pub fn is_at_work(&self) -> bool {
        if self.status.is_live() {
            return true;
        }
        self.lease
            .as_ref()
            .is_some_and(|lease| lease.process.open().is_some())
    }

    /// The URL of its pull request, if it has one.
    pub fn pull_request(&self) -> Option<&str> {
        self.publication.as_ref()?.pull_request.as_deref()
    }

    /// Whether the last process to take the colony's lease was of this kind.
    pub fn is_held_by(&self, holder: Holder) -> bool {
        self.lease
            .as_ref()
            .is_some_and(|lease| lease.holder == holder)
    }

    /// Whether `later` is a reading of the same run. A resume gives the colony a new ticket.
    pub fn is_same_run(&self, later: &Self) -> bool {
        self.ticket == later.ticket
    }

    /// Its `reason`, with the fix set apart for a front end to word.
    pub fn reason_message(&self) -> Option<Message> {
        let fixes = [
            Fix::PickImage,
            Fix::RaiseBudget,
            Fix::RaiseMemory,
            Fix::RaiseTimeout,
            Fix::RepairAssets,
            Fix::ResumeWithMemory,
        ];
        Some(Message::from_stored(self.reason.as_ref()?, fixes))
    }

    /// Fails if the colony was imported, and so has no worktree and no conversation to go on with.
    pub fn check_not_imported(&self) -> Result<()> {
        if self.imported {
            return Err(Error::usage(format_args!(
                "colony {} was imported, and can only be read",
                self.id
            )));
        }
        Ok(())
    }

    /// Fails if the colony runs in a lab and this is the lab's host, which can neither signal nor
    /// call a process in there.
    pub fn check_not_in_lab(&self) -> Result<()> {
        if self.status.is_live() && self.lease.as_ref().is_some_and(Lease::is_in_running_lab) {
            return Err(
                Error::usage(format_args!("colony {} runs in a lab", self.id))
                    .with_fix(Fix::JoinLab(self.id.clone())),
            );
        }
        Ok(())
    }
}
