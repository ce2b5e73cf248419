//! `skep login`: stores the key or token with which an agent reaches its provider.

use skep_core::Skep;
use skep_model::gateway::key_names;
use skep_model::{Error, Folders, Result};
use skep_node::gateway::read_login;
use skep_secrets::{Secret, Store};
use skep_store::activity::Action;

use crate::output::say;

#[derive(clap::Args)]
pub(super) struct Args {
    agent: Agent,
    /// Keep it in skep's encrypted file, even where a Secret Service answers
    #[arg(long, visible_alias = "plain-text")]
    file: bool,
    // A key on the command line is always refused. It is declared so that skep does the refusing,
    // because clap's own error would print the key.
    #[arg(hide = true, allow_hyphen_values = true)]
    value: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Agent {
    /// An Anthropic API key, or the subscription token that `claude setup-token` prints
    Claude,
    /// An OpenAI API key, or for a ChatGPT subscription, ~/.codex/auth.json on stdin
    Codex,
    /// A Gemini API key
    Gemini,
    /// An Anthropic API key. With another --provider, opencode uses that provider's key
    Opencode,
}

impl Agent {
    /// The gateway's name for the provider that this agent uses.
    pub(super) fn provider(self) -> &'static str {
        match self {
            Self::Claude | Self::Opencode => "anthropic",
            Self::Codex => "openai",
            Self::Gemini => "google",
        }
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    if !args.value.is_empty() {
        return Err(Error::usage(
            "other users can read a command line; give the key at the prompt or on stdin",
        ));
    }
    let value = super::secret::ask("the key or token")?;

    let mut store = skep_store::vault::secrets(&Folders::from_env()?);
    if args.file {
        store = store.file_only();
    }
    store_key(args.agent, value, &store)?;
    Skep::from_env()?.record(Action::Setting, "stored an agent's key");
    Ok(0)
}

/// Stores a key or a token under the name that its agent looks for, and removes any that was stored
/// under the provider's other names.
pub(super) fn store_key(agent: Agent, value: Secret, store: &Store) -> Result<()> {
    let (name, value) = read_login(agent.provider(), value)?;
    let place = store.set(name, || Ok(value))?;
    say(format_args!("stored {name} in {place}"));

    for other in key_names(agent.provider()) {
        if *other != name && store.remove(other)? {
            say(format_args!("removed {other}, which it replaces"));
        }
    }
    Ok(())
}
