//! Coding agents: how each is started, what it is told, and how its stream becomes [`Event`]s.
//!
//! Every agent runs one process for each turn. Its conversation is in `/harness/home`, a share, so that a later turn or
//! a later VM goes on with it.

mod claude;
mod codex;
mod event;
mod mcp;
pub(crate) mod prompt;
mod stream;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_assets::{Assets, Recipe};

pub(crate) use self::claude::permit;
pub(crate) use self::event::{Event, Heard, Question};
use self::mcp::Server;
pub(crate) use self::stream::Stream;
use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::gateway;

/// An agent as one colony runs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Agent {
    pub(crate) name: String,
    pub(crate) stream: Stream,
    /// It is shared as `/harness/agent`.
    pub(crate) folder: Option<PathBuf>,
    /// Whether that folder is one of skep's assets.
    pub(crate) fetched: bool,
    /// It is shared as `/harness/plugins`.
    pub(crate) plugins: Option<PathBuf>,
    /// Shell scripts: to begin a conversation, and to go on with one.
    scripts: [Option<String>; 2],
    pub(crate) variables: Vec<(String, String)>,
    /// What the user asked for first. Without it the agent shows its own screen.
    pub(crate) task: Option<String>,
    /// What the next turn is told.
    pub(crate) prompt: String,
    /// Whether there is a conversation to go on with.
    pub(crate) begun: bool,
    /// The length of the event log when `prompt` was set.
    pub(crate) events_before: u64,
}

/// An agent that skep installs itself.
struct Builtin {
    name: &'static str,
    stream: Stream,
    launcher: &'static str,
    servers: fn(&[Server]) -> String,
    provider: &'static str,
    wire: skep_gateway::Wire,
    /// Its default model, then what takes that one's place under a budget in money while it has no known price. Empty
    /// for an agent that has its own names for models, which only the gateway sees resolved.
    models: &'static [&'static str],
}

const BUILTINS: [Builtin; 2] = [claude::BUILTIN, codex::BUILTIN];

fn builtin(name: &str) -> Option<&'static Builtin> {
    BUILTINS.iter().find(|builtin| builtin.name.eq_ignore_ascii_case(name))
}

/// The agents on offer: skep's own, and those in the config.
pub(crate) fn names(config: &Effective) -> Vec<String> {
    let configured = config.names("agent.*").into_iter().filter(|name| builtin(name).is_none());
    BUILTINS.iter().map(|builtin| builtin.name.to_owned()).chain(configured).collect()
}

impl Agent {
    /// The agent called `name`, with what it is to do. Its provider is added to `gateway`.
    pub(crate) fn find(
        name: &str,
        task: Option<String>,
        prompt: String,
        config: &Effective,
        gateway: &mut gateway::Settings,
    ) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        let setting = |key: &str| config.maybe::<String>(&format!("agent.{name}.{key}"));
        let known = names(config);
        if !known.contains(&name) {
            return Err(Error::usage(format_args!(
                "there is no agent {name:?}; use one of {}, or add [agent.NAME] to config.toml",
                known.join(", ")
            )));
        }
        config.list::<String>(&format!("agent.{name}.providers"))?.iter().try_for_each(|name| gateway.give(name))?;
        let fetched = builtin(&name).is_some() && setting("command")?.is_none() && setting("folder")?.is_none();
        let folder = |key| config.shared_folder(&format!("agent.{name}.{key}"));
        let (mut model, mut variables) = (config.maybe("colony.model")?.or(setting("model")?), Vec::new());
        let (stream, scripts) = match (builtin(&name), setting("command")?) {
            (Some(builtin), None) => {
                if gateway.speaks(builtin.wire).is_none() {
                    gateway.give(builtin.provider)?;
                }
                let named = model.as_deref().filter(|_| !builtin.models.is_empty()).map(|model| [model]);
                let models = named.as_ref().map_or(builtin.models, |named| named);
                model = gateway.priced(builtin.wire, models)?.map(str::to_owned).or(model);
                variables.push(("SKEP_MCP".to_owned(), (builtin.servers)(&mcp::servers(config)?)));
                let mode = if task.is_some() { "headless" } else { "screen" };
                let script = |turn| Some(format!("set -- {mode} {turn}\n{}", builtin.launcher));
                (builtin.stream, [script("first"), script("again")])
            }
            (_, command) => {
                let scripts = match task {
                    Some(_) => [command, setting("resume")?],
                    None => [setting("screen")?, setting("screen")?],
                };
                (config.one(&format!("agent.{name}.stream"))?, scripts)
            }
        };
        if scripts[0].is_none() {
            let (key, or) = if task.is_some() { ("command", "") } else { ("screen", ", or give it a task") };
            return Err(Error::usage(format_args!("the agent {name} has no `{key}`; set agent.{name}.{key}{or}")));
        }
        variables.extend(model.map(|model| ("SKEP_MODEL".to_owned(), model)));
        let (folder, plugins) = (folder("folder")?, folder("plugins")?);
        Ok(Self {
            name,
            stream,
            folder,
            fetched,
            plugins,
            scripts,
            variables,
            task,
            prompt,
            begun: false,
            events_before: 0,
        })
    }

    /// Finds the files of one of skep's own agents, and fetches them if they are missing.
    pub(crate) fn install(&mut self, folders: &Folders) -> Result<()> {
        if self.fetched {
            let assets = Assets::new(&folders.cache);
            // A lab seldom has a network, so there the error names the command to run outside it.
            if assets.agent(&self.name).is_err() && !skep_lab::inside() {
                crate::assets::ensure(folders, &[Recipe::agent(&self.name)?])?;
            }
            self.folder = Some(assets.agent(&self.name)?);
        }
        Ok(())
    }

    pub(crate) fn can_go_on(&self) -> bool {
        self.scripts[1].is_some()
    }

    /// The command line of a turn. An agent that cannot go on with a conversation begins another.
    pub(crate) fn command(&self, begun: bool) -> Vec<OsString> {
        let script = self.scripts[usize::from(begun)].as_ref().or(self.scripts[0].as_ref());
        ["sh", "-c", script.map_or("", String::as_str), &self.name].map(OsString::from).into()
    }
}

#[cfg(test)]
mod tests;
