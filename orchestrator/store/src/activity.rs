//! `activity.jsonl`: who did what, one line for each. A line is added with one write and no sync, so
//! that a launch does not wait for it.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Folders, Result, text};

use crate::create_private;

/// Who asks for something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    /// The person. There is none for what skep does by itself, or for a token that has no owner.
    pub person: Option<String>,
    /// `command-line`, `cockpit`, `token:NAME`, `install-token`, `issue:LOGIN`, or `skep` itself.
    pub via: String,
}

impl Actor {
    /// skep itself, as when the merge train updates a branch.
    pub fn skep() -> Self {
        Self {
            person: None,
            via: "skep".to_owned(),
        }
    }
}

/// The kinds of thing that are logged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Started a colony
    Launch,
    /// Started one again
    Resume,
    /// Copied one
    Fork,
    /// Gave an agent a follow-up
    Ask,
    /// Answered an agent's question
    Answer,
    /// Ran a command in a colony, or opened its terminal
    Exec,
    /// Changed what a colony may reach
    Grant,
    /// Stopped a colony
    Stop,
    /// Removed one
    Remove,
    /// Brought work into a checkout
    Apply,
    /// Asked for work to be published, updated or fixed
    Publish,
    /// Signed an approval
    Approve,
    /// Asked for a merge
    Merge,
    /// Changed a setting, a secret or a note
    Setting,
    /// Changed a person, an approver or a token
    Access,
    /// Signed in to the cockpit
    SignIn,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// One thing that was done.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    /// Seconds since the Unix epoch.
    pub time: i64,
    /// Who did it.
    #[serde(flatten)]
    pub actor: Actor,
    /// What kind of thing it was.
    pub action: Action,
    /// The colony that it was done to.
    pub colony: Option<String>,
    /// That colony's repository, as `host/owner/name` or else its folder.
    pub repository: Option<String>,
    /// The folder or the URL that the colony was started on.
    pub source: Option<String>,
    /// What exactly, redacted.
    pub detail: String,
}

/// Which acts to read. The command line and the API both take it.
#[derive(Default, Deserialize, JsonSchema, clap::Args)]
pub struct ActFilter {
    /// Only what this person did
    #[arg(long, value_name = "NAME")]
    pub person: Option<String>,
    /// Only this kind of thing
    #[arg(long)]
    pub action: Option<Action>,
    /// Only for the colony whose id starts so
    #[arg(long, value_name = "ID")]
    pub colony: Option<String>,
    /// Only for repositories with this in their name
    #[arg(long = "repo", value_name = "TEXT")]
    pub repository: Option<String>,
}

impl ActFilter {
    /// Whether `act` meets every condition that is set.
    pub fn admits(&self, act: &Act) -> bool {
        let lower = |text: &Option<String>| text.as_deref().unwrap_or_default().to_lowercase();
        let repositories = format!("{} {}", lower(&act.repository), lower(&act.source));
        self.action.is_none_or(|action| action == act.action)
            && (self.person.is_none() || lower(&self.person) == lower(&act.actor.person))
            && lower(&act.colony).starts_with(&lower(&self.colony))
            && repositories.contains(&lower(&self.repository))
    }
}

fn path(folders: &Folders) -> PathBuf {
    folders.state.join("activity.jsonl")
}

/// Adds `act` to the log.
pub fn add(folders: &Folders, act: &Act) -> Result<()> {
    const WRITING: &str = "write the activity log";
    create_private(&folders.state)?;
    // A full disk may have cut the last line short, so each line starts with its own break.
    let line = format!("\n{}", serde_json::to_string(act).cannot(WRITING)?);
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path(folders))
        .cannot(WRITING)?;
    file.write_all(line.as_bytes()).cannot(WRITING)
}

/// The newest acts that are `wanted`, up to `most` and the newest first, each with its number. With
/// `before`, only those with a lower number count.
pub fn newest(
    folders: &Folders,
    wanted: impl Fn(&Act) -> bool,
    before: Option<u64>,
    most: usize,
) -> Result<Vec<(u64, Act)>> {
    const READING: &str = "read the activity log";
    let file = match File::open(path(folders)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.cannot(READING)?,
    };
    let mut found = VecDeque::new();
    for (number, line) in (0..before.unwrap_or(u64::MAX)).zip(BufReader::new(file).split(b'\n')) {
        if let Ok(act) = serde_json::from_slice(&line.cannot(READING)?)
            && wanted(&act)
        {
            found.push_front((number, act));
            found.truncate(most);
        }
    }
    Ok(found.into())
}
