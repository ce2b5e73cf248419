//! `skep memory`: lists, approves and rejects the notes that agents propose for later colonies.

use skep_core::Skep;
use skep_model::{Note, Result, Review, text};

use super::colonies::Format;
use crate::output;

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
    match args {
        Args::List { all, format } => {
            let only = if all { None } else { Some(Review::Pending) };
            show(&Skep::from_env()?.store()?.notes(only)?, format)
        }
        Args::Approve(verdict) => record_review(verdict, Review::Approved),
        Args::Reject(verdict) => record_review(verdict, Review::Rejected),
    }
}

/// Marks the notes that the user named with `review`, and then shows them.
fn record_review(verdict: Verdict, review: Review) -> Result<u8> {
    let skep = Skep::from_env()?;
    let mut notes = Vec::new();
    for number in verdict.notes {
        notes.push(skep.review_note(number, review, &mut output::tell)?);
    }
    show(&notes, verdict.format)
}

fn show(notes: &[Note], format: Format) -> Result<u8> {
    if format.json {
        return output::print(text::json(&notes));
    }
    if notes.is_empty() {
        output::say("there are no such notes");
    }
    let skep = Skep::from_env()?;
    for note in notes {
        output::print(render(note))?;
        if let Some(warning) = skep.map_in(note).as_ref().and_then(super::map::staleness) {
            output::print(format_args!("  {warning}"))?;
        }
    }
    Ok(0)
}

fn render(note: &Note) -> String {
    let review = format!("{:?}", note.review).to_lowercase();
    let scope = format!("{} {}", note.scope, note.subject);
    let text = note.text.trim_end().replace('\n', "\n    ");
    format!(
        "{}  {review}, for {}, from colony {}\n    {text}",
        note.id,
        scope.trim_end(),
        note.colony
    )
}
