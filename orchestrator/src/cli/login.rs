//! `skep login`.

use skep_secrets::{Secret, Store};

use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::gateway::{key_names, read_login};
use crate::text::say;

#[derive(clap::Args)]
pub(super) struct Args {
    agent: Agent,
    /// Keep it in a file of mode 0600, even where a Secret Service answers
    #[arg(long)]
    plain_text: bool,
    // Taken here because clap would repeat it in its own error.
    #[arg(hide = true, allow_hyphen_values = true)]
    value: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Agent {
    /// An Anthropic API key, or the subscription token that `claude setup-token` prints
    Claude,
    /// An OpenAI API key, or for a ChatGPT subscription, ~/.codex/auth.json on stdin
    Codex,
}

impl Agent {
    pub(super) fn provider(self) -> &'static str {
        match self {
            Self::Claude => "anthropic",
            Self::Codex => "openai",
        }
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    if !args.value.is_empty() {
        return Err(Error::usage("other users can read a command line; give the key at the prompt or on stdin"));
    }
    let value = super::secret::ask("the key or token")?;
    let store = Store::open(&Folders::from_env()?.config);
    keep(args.agent, value, &if args.plain_text { store.file_only() } else { store }).map(|()| 0)
}

/// Stores a key or a token under the name that its agent looks for.
pub(super) fn keep(agent: Agent, value: Secret, store: &Store) -> Result<()> {
    let (name, value) = read_login(agent.provider(), value)?;
    store.set(name, || Ok(value))?;
    say(format_args!("stored {name} in {store}"));
    for other in key_names(agent.provider()).iter().filter(|other| **other != name) {
        if store.remove(other)? {
            say(format_args!("removed {other}, which it replaces"));
        }
    }
    Ok(())
}
