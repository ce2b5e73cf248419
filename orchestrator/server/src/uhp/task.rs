//! What is kept of a task, in its colony's folder. Its prompt and its output are in the event log.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_model::Result;
use skep_store::Colony;

use super::storage;

/// One turn of a colony's agent that was asked for under `/v1`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    /// Its place among its colony's tasks, from 1.
    pub(super) number: u32,
    /// When it was asked for, in milliseconds since the Unix epoch.
    pub(super) created_ms: u64,
    /// The length of the event log at that time.
    pub(super) log_start: u64,
    pub(super) harness: String,
    /// The model that the agent is told to use.
    pub(super) model: String,
    /// The model that the task named, if the agent was not told that one. It may run all the same.
    pub(super) other_model: Option<String>,
    /// The id of the response that it continues.
    pub(super) previous: Option<String>,
    pub(super) budget: Budget,
    /// Redacted.
    pub(super) metadata: Map<String, Value>,
}

/// When to stop a task early. It lifts none of the colony's own limits.
#[derive(Clone, Copy, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub(super) struct Budget {
    /// The most calls of tools.
    #[serde(alias = "maxStep")]
    pub(super) max_step: Option<u32>,
    #[serde(alias = "timeoutSeconds")]
    pub(super) timeout_seconds: Option<u32>,
}

/// How a task ended. It is written once, as the colony's own status changes with its next run.
#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) verdict: Verdict,
    /// Where the task's events end in the log.
    pub(super) log_end: u64,
    /// The gateway's count, if any request passed it.
    pub(super) tokens: Option<skep_gateway::Tokens>,
    /// The model that wrote the most, as the gateway saw it.
    pub(super) model: Option<String>,
    /// The paths of the files that it wrote.
    pub(super) files: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    Completed,
    Cancelled,
    Incomplete { reason: String },
    Failed { code: String, message: String },
}

impl Task {
    pub(super) fn load(colony: &Colony, number: u32) -> Result<Option<Self>> {
        storage::load(&file(colony, number, "task"))
    }

    /// How many tasks the colony has.
    pub(super) fn count(colony: &Colony) -> u32 {
        let numbers = (1..).take_while(|number| file(colony, *number, "task").exists());
        numbers.last().unwrap_or(0)
    }

    pub(super) fn last(colony: &Colony) -> Result<Option<Self>> {
        Self::load(colony, Self::count(colony))
    }

    pub(super) fn save(&self, colony: &Colony) -> Result<()> {
        storage::save(&file(colony, self.number, "task"), self)
    }

    /// The id of its response.
    pub(super) fn id(&self, colony: &Colony) -> String {
        format!("resp_{}_{}", colony.id, self.number)
    }

    /// In seconds since the Unix epoch.
    pub(super) fn created(&self) -> i64 {
        (self.created_ms / 1000) as i64
    }

    pub(super) fn ending(&self, colony: &Colony) -> Result<Option<Ending>> {
        storage::load(&file(colony, self.number, "ending"))
    }

    /// Of several who have seen the task end, the first to call this decides how.
    pub(super) fn end(&self, colony: &Colony, ending: &Ending) -> Result<()> {
        storage::save_once(&file(colony, self.number, "ending"), ending)
    }
}

/// The colony's id and the task's number in the id of a response.
pub(super) fn split_id(id: &str) -> Option<(&str, u32)> {
    let (colony, number) = id.strip_prefix("resp_")?.split_once('_')?;
    Some((colony, number.parse().ok()?))
}

/// The protocol's word for where a task stands.
pub(super) fn status(ending: Option<&Ending>) -> &'static str {
    match ending.map(|ending| &ending.verdict) {
        None => "in_progress",
        Some(Verdict::Completed) => "completed",
        Some(Verdict::Cancelled) => "cancelled",
        Some(Verdict::Incomplete { .. }) => "incomplete",
        Some(Verdict::Failed { .. }) => "failed",
    }
}

fn file(colony: &Colony, number: u32, kind: &str) -> PathBuf {
    colony.folder.join(format!("uhp/{number}.{kind}.json"))
}
