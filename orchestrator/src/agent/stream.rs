//! The kinds of output that an agent may have, and what each is told on stdin.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Event, Heard, claude, codex, event};

/// What an agent prints.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stream {
    Text,
    Claude,
    Codex,
}

impl FromStr for Stream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.to_ascii_lowercase().into())
            .map_err(|_| format!("{text:?} is not a kind of stream; they are text, claude and codex"))
    }
}

impl Stream {
    pub(crate) fn parse(self, line: &[u8]) -> Vec<Heard> {
        let object = || serde_json::from_slice(line).ok().filter(serde_json::Value::is_object);
        let parsed = match self {
            Self::Text => None,
            Self::Claude => object().map(|object| claude::parse(&object)),
            Self::Codex => object().map(|object| codex::parse(&object)),
        };
        parsed.unwrap_or_else(|| vec![Event::Text { text: event::clipped(&String::from_utf8_lossy(line)) }.into()])
    }

    /// What to write to the agent's stdin as its turn begins, and whether stdin must then stay open for answers.
    pub(crate) fn opening(self, prompt: &str) -> (String, bool) {
        match self {
            Self::Claude => (claude::message(prompt), true),
            Self::Text | Self::Codex => (format!("{prompt}\n"), false),
        }
    }
}
