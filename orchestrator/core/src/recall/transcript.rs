//! A conversation as the index has it: one line for each message, after a sign for its speaker.
//! A sign is no word, so no search finds it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use skep_model::agent::Event;
use skep_model::{LogEvent, text};
use skep_redact::Redactor;
use skep_store::recall::{MATCH_END, MATCH_START};
use skep_store::{EventLog, StoredSpec, Summary};

/// How much of a conversation's start is kept, and how much of its end. A search reads all of each
/// result.
pub(super) const KEPT_BYTES: usize = 128 << 10;
/// How many characters of a tool's call or error are kept. The rest is mostly a file's content.
const TOOL_WIDTH: usize = 400;
/// How many passages a result has.
const PASSAGES: usize = 3;
/// A passage is cut to this many characters, of which `LEAD` come before its first match.
const PASSAGE_WIDTH: usize = 300;
const LEAD: usize = 80;
/// The same for the agent's last words, which often sum its work up.
const LAST_WORDS_WIDTH: usize = 600;
/// The sign of the summary's line. It is no speaker's, as a result has the summary whole.
const SUMMARY_SIGN: char = '=';

/// Whose words a passage has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Speaker {
    /// A task, a follow-up or an answer.
    User,
    /// The agent's text, or its question.
    Agent,
    /// A tool's call, or its error.
    Tool,
}

/// A part of one message.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Passage {
    /// Whose it is.
    pub speaker: Speaker,
    /// On one line.
    pub text: String,
    /// The words of the message that matched, as they are spelled there.
    pub matched: BTreeSet<String>,
}

impl Speaker {
    fn sign(self) -> char {
        match self {
            Self::User => '>',
            Self::Agent => '<',
            Self::Tool => '$',
        }
    }

    /// Splits a line into its speaker and its message.
    fn of(line: &str) -> Option<(Self, &str)> {
        [Self::User, Self::Agent, Self::Tool]
            .into_iter()
            .find_map(|speaker| Some((speaker, line.strip_prefix(speaker.sign())?)))
    }
}

impl fmt::Display for Speaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

#[derive(Default)]
pub(super) struct Transcript {
    start: String,
    /// The newest lines, once `start` is full.
    end: VecDeque<String>,
    end_bytes: usize,
    /// Whether the log says that the guest defeated a control.
    pub(super) has_defeat: bool,
}

impl Transcript {
    /// `task` stands in for a conversation that left no events.
    pub(super) fn of(
        task: &str,
        events: impl Iterator<Item = LogEvent>,
        redactor: &Redactor,
    ) -> Self {
        let mut transcript = Self::default();
        let mut previous = String::new();
        for event in events {
            transcript.has_defeat |= matches!(event, LogEvent::Defeated(_));
            let Some((speaker, message)) = message_of(event) else {
                continue;
            };
            // A turn's result repeats the agent's last text.
            if message != previous {
                transcript.add(speaker, &message, redactor);
                previous = message;
            }
        }
        if transcript.start.is_empty() {
            transcript.add(Speaker::User, task, redactor);
        }
        transcript
    }

    fn add(&mut self, speaker: Speaker, message: &str, redactor: &Redactor) {
        // The log is redacted, but a password may have become known only in a later turn.
        let message = redactor.redact_str(&text::visible(message));
        let width = match speaker {
            Speaker::Tool => TOOL_WIDTH,
            Speaker::User | Speaker::Agent => KEPT_BYTES,
        };
        let message = text::shortened(&message, width);
        if message.is_empty() {
            return;
        }

        let line = format!("{}{message}\n", speaker.sign());
        if self.start.len() < KEPT_BYTES {
            self.start += &line;
            return;
        }
        self.end_bytes += line.len();
        self.end.push_back(line);
        while self.end_bytes > KEPT_BYTES
            && let Some(oldest) = self.end.pop_front()
        {
            self.end_bytes -= oldest.len();
        }
    }

    pub(super) fn add_summary(&mut self, summary: &Summary) {
        let line = format!("{SUMMARY_SIGN}{} {}\n", summary.title, summary.text);
        self.start.insert_str(0, &line);
    }

    pub(super) fn into_text(mut self) -> String {
        self.start.extend(self.end);
        self.start
    }
}

/// The conversation of a colony that has an agent, redacted.
pub(crate) fn conversation(spec: &StoredSpec) -> String {
    let task = spec.agent.as_ref().and_then(|agent| agent.task.as_deref());
    let events = EventLog::read(&spec.colony(), 0).map(|line| line.event);
    Transcript::of(task.unwrap_or_default(), events, &spec.redactor()).into_text()
}

fn message_of(event: LogEvent) -> Option<(Speaker, String)> {
    let LogEvent::Agent(event) = event else {
        return None;
    };
    match event {
        Event::Prompt { text } | Event::Answer { text } => Some((Speaker::User, text)),
        Event::Text { text } | Event::Result { text, .. } => Some((Speaker::Agent, text)),
        Event::Question(question) => Some((Speaker::Agent, question.text)),
        Event::Tool { input, .. } => Some((Speaker::Tool, input)),
        Event::ToolResult { output, failed } if failed => Some((Speaker::Tool, output)),
        Event::ToolResult { .. } | Event::Usage { .. } | Event::Notice { .. } => None,
    }
}

/// The messages of a `marked` transcript that have the most of the query's words.
pub(super) fn best_passages(marked: &str) -> Vec<Passage> {
    let lines = marked
        .lines()
        .filter(|line| line.contains(MATCH_START) && !line.starts_with(SUMMARY_SIGN));
    let mut ranked: Vec<(usize, &str)> = lines.enumerate().collect();
    ranked.sort_by_cached_key(|(_, line)| Reverse(matched_in(line).len()));
    ranked.truncate(PASSAGES);
    ranked.sort();
    ranked
        .into_iter()
        .filter_map(|(_, line)| passage(line))
        .collect()
}

fn matched_in(line: &str) -> BTreeSet<&str> {
    let pieces = line.split(MATCH_START).skip(1);
    pieces
        .filter_map(|piece| piece.split(MATCH_END).next())
        .collect()
}

fn passage(line: &str) -> Option<Passage> {
    let (speaker, message) = Speaker::of(line)?;
    let (before, _) = message.split_once(MATCH_START)?;
    let shown = match before.char_indices().nth_back(LEAD) {
        Some((cut, _)) => {
            let word_start = before[cut..].find(' ').map_or(cut, |space| cut + space + 1);
            format!("…{}", &message[word_start..])
        }
        None => message.to_owned(),
    };
    Some(Passage {
        speaker,
        text: text::shortened(&unmarked(&shown), PASSAGE_WIDTH),
        matched: matched_in(line).into_iter().map(str::to_owned).collect(),
    })
}

/// The agent's last message in a `marked` transcript.
pub(super) fn last_words(marked: &str) -> Option<String> {
    let mut lines = marked.lines().rev();
    let message = lines.find_map(|line| line.strip_prefix(Speaker::Agent.sign()))?;
    Some(text::shortened(&unmarked(message), LAST_WORDS_WIDTH))
}

fn unmarked(marked: &str) -> String {
    marked.replace([MATCH_START, MATCH_END], "")
}
