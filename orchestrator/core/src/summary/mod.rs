//! Gives a colony whose run has ended a title and a few lines, from one call to a model.

use std::time::Duration;

use serde::Deserialize;
use skep_config::Config;
use skep_model::agent::prompt;
use skep_model::gateway::NamedModel;
use skep_model::{Ending, Error, LogEvent, Progress, Result, Status};
use skep_redact::Redactor;
use skep_store::{EventLog, StoredSpec, Summary};

use crate::model_call::{self, ModelCall, plain_line};
use crate::recall;

/// `skep run` and publishing wait for the summary, so a provider that hangs gets no longer.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How much of a conversation's start the model reads, which has the task, and how much of its end.
const START_BYTES: usize = 4 << 10;
const END_BYTES: usize = 12 << 10;
/// The answer is cut to these many characters, which suit a row of a list and a message in a chat.
const TITLE_WIDTH: usize = 80;
const TEXT_WIDTH: usize = 500;

const INSTRUCTIONS: &str = r#"Sum up the conversation with a coding agent that follows. A line starts with > for the user, < for the agent, and $ for a tool.
Answer with one JSON object and nothing else:
{"title": "what the work is, in up to 60 characters", "summary": "what was done and what is left, in up to three short sentences"}"#;

#[derive(Deserialize)]
struct Answer {
    title: String,
    summary: String,
}

/// Replaces the colony's summary, if `summary.model` is set. A failure is only reported.
pub(crate) fn write(spec: &StoredSpec, ending: &Ending, progress: &mut dyn Progress) {
    let colony = spec.colony();
    // Each message of a chat is a run, which would wait and pay for a summary.
    let has_task = spec.headless_agent().is_some() && spec.reading.is_none();
    if !has_task || Summary::is_current(&colony) {
        return;
    }
    // That of an earlier run must not pass for this one's.
    Summary::forget(&colony);
    // Whoever stops a colony wants neither a wait nor a further charge.
    if matches!(ending.status, Status::Flagged | Status::Stopped) {
        return;
    }
    if let Err(error) = try_write(spec, ending) {
        let cause = model_call::plain_cause(&error, &spec.redactor());
        progress.say(format_args!("the colony gets no summary: {cause}"));
    }
}

fn try_write(spec: &StoredSpec, ending: &Ending) -> Result<()> {
    let config = Config::for_names(&spec.folders, spec.repository_names())?;
    match &config.summary.model {
        Some(model) if has_reply(spec) => ask(spec, ending, &config, model)?.save(&spec.colony()),
        _ => Ok(()),
    }
}

fn has_reply(spec: &StoredSpec) -> bool {
    EventLog::read(&spec.colony(), 0)
        .any(|line| matches!(line.event, LogEvent::Agent(event) if event.is_reply()))
}

fn ask(spec: &StoredSpec, ending: &Ending, config: &Config, model: &NamedModel) -> Result<Summary> {
    let policy = model_call::policy_for(&config.settings()?.gateway, model)?;
    model_call::check_may_read(&policy, &spec.settings.gateway)?;

    let conversation = prompt::contained(&start_and_end(&recall::conversation(spec)))?;
    let status = ending.status;
    let prompt = format!("{INSTRUCTIONS}\nThe run ended with the status `{status}`.{conversation}");
    let answer = ModelCall::new(spec, policy, model, TIME_LIMIT)?.ask(&prompt)?;
    checked(&answer, &spec.redactor())
        .ok_or_else(|| Error::failed(format_args!("the answer of {model} is no summary")))
}

fn start_and_end(conversation: &str) -> String {
    if conversation.len() <= START_BYTES + END_BYTES {
        return conversation.to_owned();
    }
    let start = &conversation[..conversation.floor_char_boundary(START_BYTES)];
    let end = &conversation[conversation.ceil_char_boundary(conversation.len() - END_BYTES)..];
    format!("{start}\n[…]\n{end}")
}

fn checked(answer: &str, redactor: &Redactor) -> Option<Summary> {
    // Small models put words of their own around the object.
    let object = answer.get(answer.find('{')?..=answer.rfind('}')?)?;
    let answer: Answer = serde_json::from_str(object).ok()?;
    let summary = Summary {
        title: plain_line(&answer.title, redactor, TITLE_WIDTH),
        text: plain_line(&answer.summary, redactor, TEXT_WIDTH),
    };
    if summary.title.is_empty() {
        return None;
    }
    Some(summary)
}

#[cfg(test)]
mod tests;
