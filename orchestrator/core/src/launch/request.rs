//! What a user asks for when they launch a colony.

use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};
use skep_config::Overrides;
use skep_model::agent::prompt;
use skep_model::publishing::PullOptions;
use skep_model::reading::Reading;
use skep_model::{Result, Terminal};

use crate::copy::GivenFile;

/// Where there is no `sleep`, or it is not allowed, the shell suspends itself. That is the second
/// choice, as it then takes no signal and a stop has to wait out its grace.
const STAY_UP: &str = "sleep 2147483647 2>/dev/null; while :; do kill -STOP $$; done";

/// What a new colony is to do, and where. Start from [`LaunchRequest::new`].
#[derive(Serialize, Deserialize)]
pub struct LaunchRequest {
    /// What runs in the colony.
    pub work: Work,
    /// A path or a URL; `None` for an empty workspace.
    pub repository: Option<OsString>,
    /// The branch, tag or commit to start from, in place of `HEAD`.
    pub base: Option<String>,
    /// Whether uncommitted changes are taken along.
    pub dirty: bool,
    /// The URL or number of an issue for the agent to work on.
    pub issue: Option<String>,
    /// The colony on whose published work to start, in place of `repository` and `base`.
    pub after: Option<String>,
    /// Why it is only to read the repository, if it is.
    pub reading: Option<Reading>,
    /// The chat whose transcript is added to the task. It must be about `repository`.
    pub from_chat: Option<String>,
    /// Its branch, and what its pull request is given.
    pub options: PullOptions,
    /// Settings that win over the config.
    pub overrides: Overrides,
    /// The size of the command's terminal, if it gets one.
    pub terminal: Option<Terminal>,
    /// Whether the work is published once the command has succeeded.
    pub publish: bool,
    /// The text of the commit and the pull request.
    pub message: Option<String>,
    /// `token:NAME`, if an API token asks.
    pub launcher: Option<String>,
    /// Turns the controls inside the guest off, for `skep verify`.
    pub hostile_guest: bool,
    /// Files for it to find in `/harness/out`.
    pub files: Vec<GivenFile>,
}

impl LaunchRequest {
    /// A request to run `work` in an empty workspace, with the operator's config.
    pub fn new(work: Work) -> Self {
        Self {
            work,
            repository: None,
            base: None,
            dirty: false,
            issue: None,
            after: None,
            reading: None,
            from_chat: None,
            options: PullOptions::default(),
            overrides: Overrides::default(),
            terminal: None,
            publish: false,
            message: None,
            launcher: None,
            hostile_guest: false,
            files: Vec::new(),
        }
    }

    /// The passwords in the command line or the prompt.
    pub(crate) fn passwords(&self) -> Vec<String> {
        skep_model::passwords::in_words(&self.work.text())
    }
}

/// What a colony is to run.
#[derive(Serialize, Deserialize)]
pub enum Work {
    /// A program and its arguments.
    Command(Vec<OsString>),
    /// A coding agent.
    Agent {
        /// A built-in agent, such as `claude`, or one from the config.
        name: String,
        /// The user's own words. Without a task, the agent shows its own screen.
        task: Option<String>,
        /// The task together with any untrusted text.
        prompt: String,
    },
}

impl Work {
    /// The agent `name`, with a task. Fails if the task is empty or too long.
    pub fn agent(name: &str, task: &str) -> Result<Self> {
        Ok(Self::Agent {
            name: name.to_owned(),
            task: Some(task.to_owned()),
            prompt: prompt::compose(task)?,
        })
    }

    /// Nothing, until the colony is stopped or reaches its time limit. It needs `sh` in the image.
    pub fn stay_up() -> Self {
        Self::Command(["sh", "-c", STAY_UP].map(OsString::from).into())
    }

    /// The command line or the prompt, as one text.
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Command(command) => command.join(OsStr::new(" ")).to_string_lossy().into_owned(),
            Self::Agent { prompt, .. } => prompt.clone(),
        }
    }
}
