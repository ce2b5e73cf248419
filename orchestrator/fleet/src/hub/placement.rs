//! `fleet/placements/ID`: all that a hub must know after a restart about one run of a colony. It is
//! sealed, since a follow-up may hold a password.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Place, Result, text};
use skep_secrets::Sealed;
use skep_store::{Colony, create_private, vault};

use crate::Fleet;
use crate::fleet::{load, save};
use crate::protocol::{Log, Outcome};
use crate::tree::Usage;

const PURPOSE: &str = "a colony's place in the fleet";

#[derive(Serialize, Deserialize)]
struct File {
    sealed: Sealed,
}

/// One run of a colony.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Placement {
    pub(super) place: Place,
    /// The guest's memory.
    pub(super) memory: u64,
    /// The most that the colony's writable folders may hold.
    pub(super) room: Usage,
    /// Whether the guest that last wrote the scratch disk, as the hub has it, stopped cleanly.
    pub(super) was_synced: bool,
    /// How many of its attempts were lost.
    pub(super) losses: u32,
    /// The members that have turned it down.
    pub(super) avoid: Vec<String>,
    /// The signal with which a person has asked for its stop.
    pub(super) stop: Option<i32>,
    pub(super) attempt: Attempt,
    /// How it has ended. What follows from that is then still under way.
    pub(super) outcome: Option<Outcome>,
}

/// One try at running it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// Random, so that none is ever used twice.
    pub(super) id: String,
    /// The keeper that has proved to be this attempt's.
    pub(super) keeper: Option<Keeper>,
    /// The gateway's token, which the guest holds.
    pub(super) token: Option<String>,
    /// Whether the command has started.
    pub(super) has_run: bool,
    /// The length of each [`Log`] before this attempt.
    pub(super) logs_from: [u64; 3],
    /// That of the event log.
    pub(super) events_from: u64,
    /// Each follow-up that the agent has been given, or that waits for it.
    pub(super) follow_ups: Vec<String>,
    /// How many whole turns the hub has the work and the conversation of.
    pub(super) turns: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Keeper {
    pub(super) member: String,
    /// The SHA-256 of its key.
    pub(super) key: String,
}

impl Attempt {
    pub(super) fn new(colony: &Colony) -> Result<Self> {
        let length = |path: PathBuf| fs::metadata(path).map_or(0, |file| file.len());
        Ok(Self {
            id: text::random_word()?[..12].to_owned(),
            keeper: None,
            token: None,
            has_run: false,
            logs_from: Log::ALL.map(|log| length(log.path(colony))),
            events_from: length(colony.event_log()),
            follow_ups: Vec::new(),
            turns: 0,
        })
    }

    pub(super) fn member(&self) -> Option<&str> {
        Some(&self.keeper.as_ref()?.member)
    }
}

fn folder(fleet: &Fleet) -> PathBuf {
    fleet.folder().join("placements")
}

impl Placement {
    /// The colonies that have one.
    pub(super) fn ids(fleet: &Fleet) -> Vec<String> {
        let entries = fs::read_dir(folder(fleet)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        // Any other name is that of a draft.
        names
            .filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .collect()
    }

    pub(super) fn load(fleet: &Fleet, id: &str) -> Result<Self> {
        let file: Option<File> = load(&folder(fleet).join(id))?;
        let file = file.ok_or_else(|| Error::failed("its placement is gone"))?;
        let json = vault::at(&fleet.folders.state).open(PURPOSE, &file.sealed)?;
        serde_json::from_slice(&json).cannot("read its placement")
    }

    pub(super) fn save(&self, fleet: &Fleet, id: &str) -> Result<()> {
        create_private(&folder(fleet))?;
        let sealed = vault::of(&fleet.folders).seal(PURPOSE, text::json(self).as_bytes())?;
        save(&folder(fleet).join(id), &File { sealed })
    }

    pub(super) fn remove(fleet: &Fleet, id: &str) {
        // If it stays, the next hub finds that the colony has ended, and tries again.
        let _ = fs::remove_file(folder(fleet).join(id));
    }
}
