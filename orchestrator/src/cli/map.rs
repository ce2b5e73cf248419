//! `skep map`: has a colony write the repository's architecture map, or shows the last one.

use skep_core::{MapNote, Skep, Work};
use skep_model::reading::Reading;
use skep_model::{Error, Fault, Result, text};

use super::chat::ReaderFlags;
use crate::foreground::{Foreground, Style};
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print the newest map, and whether it is stale; this starts no colony
    #[arg(long)]
    show: bool,
    /// Print it as JSON
    #[arg(long, requires = "show")]
    json: bool,
    #[command(flatten)]
    reader: ReaderFlags,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    let reader = &args.reader;
    if !args.show {
        return make(&skep, reader);
    }

    let source = reader.find_repository(&skep)?;
    let Some(map) = skep.map_of(&source)? else {
        return Err(Error::usage(format_args!(
            "{} has no map; `skep map` makes one",
            source.name()
        )));
    };
    if args.json {
        return output::print(text::json(&map));
    }
    output::print(render(&map))
}

fn make(skep: &Skep, reader: &ReaderFlags) -> Result<u8> {
    let request = reader.request(Reading::Map, Work::map(&reader.agent(skep)?))?;
    let (id, code) = Foreground::new(skep, Style::default())?.launch_and_name(request)?;
    if code != 0 {
        return Ok(code);
    }
    match skep.map_by(&id) {
        Ok(map) => output::print(format_args!("\n{}", render(&map))),
        // The colony's keeper has said what is wrong with the file.
        Err(_) if skep.check_map_by(&id).is_err() => Ok(Fault::Failed.exit_code()),
        Err(error) => Err(error),
    }
}

fn render(found: &MapNote) -> String {
    let mut lines = format!(
        "The map of {} at commit {} is note {}, and is {}.\n",
        found.origin, found.commit, found.note, found.review
    );
    if let Some(warning) = staleness(found) {
        lines += &format!("{warning}\n");
    }
    // The colony's words are indented, so that none of its lines passes for skep's.
    lines += &format!("\n  {}\n", found.map.summary);
    for part in &found.map.parts {
        lines += &format!("\n  {} ({})\n    {}", part.name, part.path, part.about);
        if !part.uses.is_empty() {
            lines += &format!("\n    uses {}", part.uses.join(", "));
        }
    }
    lines
}

/// The line that marks a map which is not of the commit that its repository is at.
pub(super) fn staleness(map: &MapNote) -> Option<String> {
    match (&map.head, map.stale) {
        (_, Some(false)) => None,
        (Some(head), _) => Some(format!(
            "STALE: the repository is at {head}; `skep map` makes a new map."
        )),
        (None, _) => Some("It may be stale: the repository was not found.".to_owned()),
    }
}
