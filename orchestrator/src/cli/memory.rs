//! `skep memory`.

use super::colonies::Format;
use crate::colony::Store;
use crate::error::Result;
use crate::folders::Folders;
use crate::memory::{Note, Review};
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Show the notes that wait for review
    List {
        /// Show approved and rejected notes too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Share notes with later colonies
    Approve(Verdict),
    /// Keep notes from later colonies, also ones that were approved
    Reject(Verdict),
}

#[derive(clap::Args)]
pub(super) struct Verdict {
    /// Their numbers
    #[arg(required = true)]
    notes: Vec<i64>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let store = Store::open(&Folders::from_env()?)?;
    let (Verdict { notes: numbers, format }, review) = match args {
        Args::List { all, format } => return show(&store.notes((!all).then_some(Review::Pending))?, format),
        Args::Approve(verdict) => (verdict, Review::Approved),
        Args::Reject(verdict) => (verdict, Review::Rejected),
    };
    numbers.iter().try_for_each(|&number| store.review(number, review))?;
    let mut notes = store.notes(Some(review))?;
    notes.retain(|note| numbers.contains(&note.id));
    show(&notes, format)
}

fn show(notes: &[Note], format: Format) -> Result<u8> {
    if format.json {
        return text::print(text::json(&notes));
    }
    if notes.is_empty() {
        text::say("there are no such notes");
    }
    for Note { id, scope, subject, colony, review, text } in notes {
        let (review, scope) = (format!("{review:?}").to_lowercase(), format!("{scope} {subject}"));
        let text = text.trim_end().replace('\n', "\n    ");
        text::print(format_args!("{id}  {review}, for {}, from colony {colony}\n    {text}", scope.trim_end()))?;
    }
    Ok(0)
}
