//! `skep login`.

use skep_secrets::Store;

use crate::error::{Error, Result};
use crate::folders::Folders;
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
enum Agent {
    /// An Anthropic API key, or the subscription token that `claude setup-token` prints
    Claude,
    /// An OpenAI API key
    Codex,
}

pub(super) fn run(args: Args) -> Result<u8> {
    const CLAUDE: [&str; 2] = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
    if !args.value.is_empty() {
        return Err(Error::usage("other users can read a command line; give the key at the prompt or on stdin"));
    }
    let value = super::secret::ask("the key or token")?;
    let (name, replaced) = match args.agent {
        Agent::Claude if value.expose().starts_with("sk-ant-oat") => (CLAUDE[1], Some(CLAUDE[0])),
        Agent::Claude => (CLAUDE[0], Some(CLAUDE[1])),
        Agent::Codex => ("OPENAI_API_KEY", None),
    };
    let store = Store::open(&Folders::from_env()?.config);
    let store = if args.plain_text { store.file_only() } else { store };
    store.set(name, || Ok(value))?;
    say(format_args!("stored {name} in {store}"));
    if let Some(replaced) = replaced
        && store.remove(replaced)?
    {
        say(format_args!("removed {replaced}, which it replaces"));
    }
    Ok(0)
}
