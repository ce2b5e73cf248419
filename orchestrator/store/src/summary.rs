//! `summary.json`: what a model wrote about a colony's conversation. It is no column of the store,
//! so that keepers of skep 0.1 can go on using that.

use std::fs;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Result, text};

use crate::Colony;

const VERSION: u32 = 1;

/// A model's words about a colony's conversation. Nobody has reviewed them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ColonySummary")]
pub struct Summary {
    /// One line.
    pub title: String,
    /// A few sentences, with no line break.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The length of the event log that it sums up, in bytes.
    events: u64,
    summary: Summary,
}

impl Summary {
    /// The colony's summary, if it has one that can be read.
    pub fn load(colony: &Colony) -> Option<Self> {
        Some(read(colony)?.summary)
    }

    /// Whether the colony has a summary, and nothing has been logged since.
    pub fn is_current(colony: &Colony) -> bool {
        read(colony).is_some_and(|stored| stored.events == logged_bytes(colony))
    }

    /// Replaces the colony's summary in one step.
    pub fn save(self, colony: &Colony) -> Result<()> {
        let stored = Stored {
            version: VERSION,
            events: logged_bytes(colony),
            summary: self,
        };
        let path = file(colony);
        let draft = path.with_extension("draft");
        fs::write(&draft, text::json(&stored))
            .and_then(|()| fs::rename(&draft, &path))
            .cannot(format_args!("write {}", path.display()))
    }

    /// Drops the colony's summary, if it has one.
    pub fn forget(colony: &Colony) {
        let _ = fs::remove_file(file(colony));
    }
}

fn file(colony: &Colony) -> PathBuf {
    colony.folder.join("summary.json")
}

fn read(colony: &Colony) -> Option<Stored> {
    let stored: Stored = serde_json::from_slice(&fs::read(file(colony)).ok()?).ok()?;
    if stored.version != VERSION {
        return None;
    }
    Some(stored)
}

fn logged_bytes(colony: &Colony) -> u64 {
    fs::metadata(colony.event_log()).map_or(0, |log| log.len())
}
