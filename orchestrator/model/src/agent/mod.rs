//! Coding agents: how each is started, what it is told, and how its output becomes [`Event`]s.
//!
//! Every agent runs as one process for each turn. It keeps its conversation in `/harness/home`,
//! which is a share, so a later turn can continue it, even in a later VM.

mod claude;
mod codex;
mod compressor;
mod event;
mod gemini;
mod mcp;
pub mod off_limits;
mod opencode;
pub mod prompt;
mod stream;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use skep_gateway::{Provider, Wire};

pub use self::compressor::Compressor;
pub use self::event::{Event, Heard, Question};
pub use self::mcp::Server;
pub use self::stream::{Reader, Stream};
use crate::Result;
use crate::gateway::GatewayPolicy;

/// An agent as one colony runs it. It is stored in the colony's spec.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    /// That of a built-in agent, or of one in the config.
    pub name: String,
    /// How its output is read.
    pub stream: Stream,
    /// Whether its program is one of skep's assets, which a node finds by the agent's name.
    pub fetched: bool,
    /// What shortens its requests on their way to the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compressor: Option<Compressor>,
    /// Two shell scripts: one that begins a conversation, and one that continues it.
    pub scripts: [Option<String>; 2],
    /// Environment variables for those scripts.
    pub variables: Vec<(String, String)>,
    /// What the user first asked for. Without a task, the agent shows its interactive screen.
    pub task: Option<String>,
    /// What the next turn is told.
    pub prompt: String,
    /// Whether there is a conversation to continue.
    pub begun: bool,
    /// The length of the event log, in bytes, when `prompt` was set.
    pub events_before: u64,
}

/// An agent that skep installs itself.
pub struct Builtin {
    /// What a user calls it, such as `claude`.
    pub name: &'static str,
    /// How its output is read.
    pub stream: Stream,
    /// The shell script that starts a turn. Its arguments are `headless` or `screen`, and then
    /// `first` or `again`.
    launcher: &'static str,
    /// The variables from which the launcher writes the agent's own config.
    variables: fn(&Setup) -> Result<Variables>,
    /// The provider that a colony is given if it has none that speaks one of `wires`.
    provider: &'static str,
    /// The APIs in which it can speak to a model.
    wires: &'static [Wire],
    /// Its default model, followed by those to fall back on under a budget in money while the
    /// default has no known price.
    ///
    /// It is empty for an agent that has its own names for models, since only the gateway sees
    /// which model such a name stands for.
    models: &'static [&'static str],
}

/// Environment variables, by name.
type Variables = Vec<(&'static str, String)>;

/// What a built-in agent's config is made from.
struct Setup<'a> {
    provider: &'a Provider,
    model: Option<&'a str>,
    /// The operator's MCP servers.
    servers: &'a [Server],
    /// Whether it has a task, and so no screen of its own on which to ask the user.
    is_headless: bool,
}

impl Setup<'_> {
    fn servers_with_questions(&self) -> Vec<Server> {
        let own = self.is_headless.then(Server::for_questions);
        own.into_iter().chain(self.servers.to_vec()).collect()
    }
}

/// Claude Code, Codex, Gemini CLI and opencode.
pub const BUILTINS: [Builtin; 4] = [
    claude::BUILTIN,
    codex::BUILTIN,
    gemini::BUILTIN,
    opencode::BUILTIN,
];

impl Builtin {
    /// The one of [`BUILTINS`] that has this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        BUILTINS
            .iter()
            .find(|builtin| builtin.name.eq_ignore_ascii_case(name))
    }

    /// The value of [`Agent::variables`] for this agent. Its own provider is added to `gateway` if
    /// that has none which it can use.
    pub fn configure(
        &self,
        model: Option<String>,
        servers: &[Server],
        task: Option<&str>,
        gateway: &mut GatewayPolicy,
    ) -> Result<Vec<(String, String)>> {
        if self.provider_in(gateway).is_none() {
            gateway.give(self.provider)?;
        }
        let model = self.choose_model(model, gateway)?;
        let setup = Setup {
            provider: self
                .provider_in(gateway)
                .expect("a built-in provider speaks its agent's wire"),
            model: model.as_deref(),
            servers,
            is_headless: task.is_some(),
        };
        let mut variables = (self.variables)(&setup)?;
        variables.extend(model.map(|model| ("SKEP_MODEL", model)));
        Ok(variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect())
    }

    /// The first of the colony's providers that this agent can speak to.
    fn provider_in<'a>(&self, gateway: &'a GatewayPolicy) -> Option<&'a Provider> {
        gateway
            .given_offers()
            .map(|offer| &offer.provider)
            .find(|provider| self.speaks_to(provider))
    }

    /// Whether this agent and `provider` have a wire in common.
    pub fn speaks_to(&self, provider: &Provider) -> bool {
        provider.wires.iter().any(|wire| self.wires.contains(wire))
    }

    /// The model to ask for. That is the `configured` one, if any, except that a budget in money
    /// requires a model with a price.
    fn choose_model(
        &self,
        configured: Option<String>,
        gateway: &GatewayPolicy,
    ) -> Result<Option<String>> {
        if self.models.is_empty() {
            return Ok(configured);
        }
        let priced = match configured.as_deref() {
            Some(model) => gateway.priced(self.wires[0], &[model])?,
            None => gateway.priced(self.wires[0], self.models)?,
        };
        Ok(priced.map(str::to_owned).or(configured))
    }

    /// The value of [`Agent::scripts`] for this agent.
    pub fn scripts(&self, task: Option<&str>) -> [Option<String>; 2] {
        let mode = if task.is_some() { "headless" } else { "screen" };
        let relay = if self.stream.asks_by_mcp() {
            mcp::RELAY
        } else {
            ""
        };
        ["first", "again"]
            .map(|turn| Some(format!("set -- {mode} {turn}\n{relay}{}", self.launcher)))
    }
}

impl Agent {
    /// Whether the agent has a way to continue a conversation.
    pub fn can_go_on(&self) -> bool {
        let [_, again] = &self.scripts;
        again.is_some()
    }

    /// The command line of a turn. An agent that cannot continue a conversation begins another.
    pub fn command(&self, begun: bool) -> Vec<OsString> {
        let [first, again] = &self.scripts;
        let script = if begun && again.is_some() {
            again
        } else {
            first
        };
        let prelude = self.compressor.map(Compressor::prelude).unwrap_or_default();
        let script = format!("{prelude}{}", script.as_deref().unwrap_or_default());
        ["sh", "-c", &script, &self.name].map(OsString::from).into()
    }
}

#[cfg(test)]
mod tests;
