//! `skep mode` and `skep freeze`, which limit what skep may publish without a person.

use serde_json::json;
use skep_config::Layers;
use skep_core::Skep;
use skep_model::{Folders, Mode, Result, text};
use skep_store::activity::Action;

use super::colonies::Format;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Make this the mode in config.toml: hardened, guarded or greenfield
    mode: Option<Mode>,
    #[command(flatten)]
    format: Format,
}

/// Sets the mode if one is given, and prints the mode that is in effect in the current folder.
pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    if let Some(mode) = args.mode {
        skep_config::set(&folders, &["mode"], &mode.to_string())?;
        Skep::at(folders.clone()).record(Action::Setting, format_args!("mode = {mode}"));
    }

    let layers = Layers::load(&folders, &Default::default())?;
    let subject = super::config::resolve_here(&folders, &layers)?.map(|(_, subject)| subject);
    let config = layers.for_repository(&subject.unwrap_or_default())?;
    let mode = config.mode;
    let from = config.mode_source();
    if let Some(set) = args.mode
        && set != mode
    {
        output::say(format_args!(
            "config.toml now says {set}, but here {from} overrides that"
        ));
    }

    if args.format.json {
        return output::print(text::json(&json!({ "mode": mode, "from": from })));
    }
    output::print(mode)
}

pub(super) fn freeze(lift: bool) -> Result<u8> {
    Skep::from_env()?.freeze(!lift)?;
    if lift {
        output::say("the freeze is lifted");
    } else {
        output::say(
            "frozen: no process of skep's pushes, posts or merges until `skep freeze --lift`",
        );
    }
    Ok(0)
}
