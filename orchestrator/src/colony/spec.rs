//! The spec file: all that a keeper needs to run a colony. It holds no secret.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skep_git::Checkout;

use super::Colony;
use crate::agent::Agent;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::settings::Settings;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spec {
    version: u32,
    pub(crate) id: String,
    pub(crate) folders: Folders,
    pub(crate) settings: Settings,
    /// The program and its arguments. They need not be UTF-8.
    pub(crate) command: Vec<OsString>,
    pub(crate) agent: Option<Agent>,
    pub(crate) checkout: Option<Checkout>,
    /// Its origin as `host/owner/name`, or else its folder.
    pub(crate) repository: Option<String>,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) publish: bool,
    /// The operator's own text for the commit and the pull request, redacted. It never enters the colony.
    pub(crate) message: Option<String>,
    /// Runs the command as the guest's true root, with no in-guest control. Only `skep verify` sets it.
    pub(crate) hostile_guest: bool,
    /// `token:NAME`, if an API token launched it.
    pub(crate) launcher: Option<String>,
    /// The colony that this one runs an errand for, and which.
    pub(crate) parent: Option<String>,
    pub(crate) purpose: Option<String>,
    /// The issue that its pull request closes, as `#12` or `owner/name#12`.
    pub(crate) issue: Option<String>,
    /// The ids of the review comments that its agent has been given.
    #[serde(default)]
    pub(crate) heard: Vec<String>,
    /// The heads whose red CI its agent was told to fix.
    #[serde(default)]
    pub(crate) fixed: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
}

impl Terminal {
    pub(crate) const USUAL: Self = Self { rows: 24, columns: 80 };
}

impl Spec {
    pub(crate) fn new(colony: &Colony, folders: Folders, settings: Settings, command: Vec<OsString>) -> Self {
        Self {
            version: VERSION,
            id: colony.id.clone(),
            folders,
            settings,
            command,
            agent: None,
            checkout: None,
            repository: None,
            terminal: None,
            publish: false,
            message: None,
            hostile_guest: false,
            launcher: None,
            parent: None,
            purpose: None,
            issue: None,
            heard: Vec::new(),
            fixed: Vec::new(),
        }
    }

    pub(crate) fn colony(&self) -> Colony {
        Colony::at(&self.folders, &self.id)
    }

    pub(crate) fn checkout(&self) -> Result<&Checkout> {
        self.checkout.as_ref().ok_or_else(|| {
            let workspace = self.colony().plain_workspace();
            Error::usage(format_args!("colony {} has no repository; its files are in {}", self.id, workspace.display()))
        })
    }

    pub(crate) fn set_message(&mut self, text: &str) {
        self.message = Some(skep_redact::Redactor::new().redact_str(text));
    }

    /// The agent, if it has a task and so speaks in events rather than on a screen.
    pub(crate) fn headless_agent(&self) -> Option<&Agent> {
        self.agent.as_ref().filter(|agent| agent.task.is_some())
    }

    pub(crate) fn save(&self) -> Result<()> {
        let path = self.colony().spec_file();
        let bytes = serde_json::to_vec(self).cannot("encode the colony's spec")?;
        let draft = path.with_extension("draft");
        fs::write(&draft, bytes)
            .and_then(|()| fs::rename(&draft, &path))
            .cannot(format_args!("write {}", path.display()))
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let reading = format!("read {}", path.display());
        let bytes = fs::read(path).cannot(&reading)?;
        if serde_json::from_slice::<Versioned>(&bytes).cannot(&reading)?.version > VERSION {
            return Err(Error::usage(format_args!("{} is from a newer skep; upgrade this one", path.display())));
        }
        serde_json::from_slice(&bytes).cannot(&reading)
    }

    /// The agent's task, or the command as one line that a shell would read back the same.
    pub(crate) fn task(&self) -> String {
        if let Some(purpose) = &self.purpose {
            return purpose.clone();
        }
        if let Some(agent) = &self.agent {
            return agent.task.clone().unwrap_or_else(|| format!("a session with {}", agent.name));
        }
        let quoted = self.command.iter().map(|word| {
            let word = word.to_string_lossy();
            let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./=:,+@%".contains(c));
            if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}
