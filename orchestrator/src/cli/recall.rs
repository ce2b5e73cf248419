//! `skep recall`: searches earlier conversations.

use skep_core::{RecallRequest, Recalled, Skep};
use skep_model::{Result, text};
use skep_store::now;

use super::colonies::{Format, rough_duration};
use crate::output;

/// A task is cut to this many characters.
const TASK_WIDTH: usize = 100;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A conversation must have them all
    #[arg(required = true)]
    words: Vec<String>,
    /// Only repositories with this text in their origin or path
    #[arg(long, value_name = "TEXT")]
    repository: Option<String>,
    /// The most conversations to show, up to 50
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let request = RecallRequest {
        words: &args.words.join(" "),
        repository: args.repository.as_deref(),
        limit: args.limit,
        sees: &|_| true,
    };
    let found = Skep::from_env()?.recall(&request, &mut output::tell)?;
    if args.format.json {
        return output::print(text::json(&found));
    }
    if found.is_empty() {
        output::say("no conversation that has ended has all of these words");
        return Ok(0);
    }
    let results: Vec<String> = found.iter().map(render).collect();
    output::print(results.join("\n\n"))
}

fn render(found: &Recalled) -> String {
    let mut lines = format!(
        "{}  {}, {} ago, in {}\n  task   {}",
        found.colony,
        found.status,
        rough_duration(now() - found.created),
        found.origin.as_deref().unwrap_or("no repository"),
        text::shortened(&found.task, TASK_WIDTH)
    );
    if let Some(summary) = &found.summary {
        lines += &format!("\n  about  {}\n         {}", summary.title, summary.text);
    }
    for passage in &found.passages {
        lines += &format!("\n  {:5}  {}", passage.speaker, passage.text);
    }
    lines
}
