//! A chat's transcript, as another colony's agent is given it.

use skep_model::agent::{Event, prompt};
use skep_model::{Error, LogEvent, Result};
use skep_redact::Redactor;

const INTRODUCTION: &str = "\n\nThis task follows from a chat about the repository, between the user and an agent \
that could only read it. The chat's messages follow, the oldest first.";
const CUT: &str = " The earliest are left out, for lack of room.";

enum Said {
    User(String),
    /// All that came from the guest between two of the user's messages.
    Agent(String),
}

/// The newest messages that fit in `room` bytes. Only the user's own words are outside a container.
pub(super) fn of(
    events: impl Iterator<Item = LogEvent>,
    redactor: &Redactor,
    room: usize,
) -> Result<String> {
    let messages = messages(events);
    let mut left = room.saturating_sub(INTRODUCTION.len() + CUT.len());
    let mut kept = Vec::new();
    for message in messages.iter().rev() {
        // The log is redacted, but a password may have become known only in a later turn.
        let rendered = match message {
            Said::User(words) => format!("\n\nThe user wrote:\n{}", redactor.redact_str(words)),
            Said::Agent(words) => prompt::contained(&redactor.redact_str(words))?,
        };
        if rendered.len() > left {
            break;
        }
        left -= rendered.len();
        kept.push(rendered);
    }
    if kept.is_empty() {
        return Err(Error::usage(
            "the chat has no last message that fits in a prompt with the task; ask it for a short plan first",
        ));
    }

    let cut = if kept.len() < messages.len() { CUT } else { "" };
    kept.reverse();
    Ok(format!("{INTRODUCTION}{cut}{}", kept.concat()))
}

fn messages(events: impl Iterator<Item = LogEvent>) -> Vec<Said> {
    let mut messages = Vec::new();
    for event in events {
        let LogEvent::Agent(event) = event else {
            continue;
        };
        let words = match event {
            Event::Prompt { text } if text == prompt::GO_ON => continue,
            Event::Prompt { text } => {
                // What the user passed on as someone else's must not become their own.
                messages.push(Said::User(prompt::own_words(&text)));
                continue;
            }
            Event::Text { text } | Event::Result { text, .. } => text,
            Event::Question(question) => question.to_string(),
            // An answer that picks an option is in the agent's words.
            Event::Answer { text } => format!("Answered with: {text}"),
            _ => continue,
        };
        match messages.last_mut() {
            // A turn's result repeats the agent's last text.
            Some(Said::Agent(earlier)) if earlier.ends_with(&words) => {}
            Some(Said::Agent(earlier)) => *earlier += &format!("\n{words}"),
            _ if words.is_empty() => {}
            _ => messages.push(Said::Agent(words)),
        }
    }
    messages
}
