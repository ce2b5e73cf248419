//! `skep mode` and `skep freeze`.

use serde_json::json;

use super::colonies::Format;
use crate::config::{self, Config, Mode};
use crate::error::Result;
use crate::folders::Folders;
use crate::{publish, text};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Make this the mode in config.toml: hardened, guarded or greenfield
    mode: Option<Mode>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    if let Some(mode) = args.mode {
        config::set(&folders, &["mode"], &mode.to_string())?;
    }
    let config = Config::load(&folders, Vec::new())?;
    let subject = crate::run::resolve(".".as_ref(), None, &folders, &config).map(|(_, subject)| subject);
    let effective = config.for_subject(&subject.unwrap_or_default())?;
    let (mode, from) =
        (effective.mode()?, effective.values.iter().find(|value| value.key == "mode").map(|value| &*value.from));
    if let Some((set, from)) = args.mode.zip(from).filter(|(set, _)| *set != mode) {
        text::say(format_args!("config.toml now says {set}, but here {from} overrides that"));
    }
    text::print(if args.format.json { text::json(&json!({ "mode": mode, "from": from })) } else { mode.to_string() })
}

pub(super) fn freeze(lift: bool) -> Result<u8> {
    publish::freeze(&Folders::from_env()?, !lift)?;
    text::say(match lift {
        true => "the freeze is lifted",
        false => "frozen: no process of skep's pushes, posts or merges until `skep freeze --lift`",
    });
    Ok(0)
}
