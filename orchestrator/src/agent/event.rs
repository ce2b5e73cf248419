//! What any agent's stream becomes.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::shortened;

/// An event keeps this much of a text. The agent's own stream, in the output log, has it whole.
const MAX_TEXT: usize = 16 << 10;
/// How much of a tool's input, and how many lines of its output, the live view shows.
const SHOWN_WIDTH: usize = 160;
const SHOWN_LINES: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(crate) enum Event {
    /// A turn begins with these words of the user's.
    Prompt {
        text: String,
    },
    Text {
        text: String,
    },
    Tool {
        name: String,
        input: String,
    },
    ToolResult {
        output: String,
        failed: bool,
    },
    Question(Question),
    Answer {
        text: String,
    },
    /// As the agent counts; the gateway has the figures that budgets go by.
    Usage {
        input_tokens: u64,
        output_tokens: u64,
    },
    /// A retry, a warning, or a line on stderr.
    Notice {
        text: String,
    },
    /// A turn ends.
    Result {
        failed: bool,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Question {
    pub(crate) text: String,
    /// Each option's label and description.
    pub(crate) options: Vec<(String, String)>,
    pub(crate) multiple: bool,
}

/// One thing that a line of a stream says.
#[derive(Debug, PartialEq)]
pub(crate) enum Heard {
    Event(Event),
    /// The agent waits for leave to use a tool, and for the answers to these questions with it.
    Request {
        request: Value,
        questions: Vec<Question>,
    },
}

impl From<Event> for Heard {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl Question {
    /// What `said` means: numbers pick options, and any other words stand as they are.
    pub(crate) fn interpret(&self, said: &str) -> Result<String, String> {
        let numbers: Result<Vec<usize>, _> =
            said.split([',', ' ']).filter(|word| !word.is_empty()).map(str::parse).collect();
        let Some(numbers) = numbers.ok().filter(|_| !self.options.is_empty()) else { return Ok(said.trim().into()) };
        let label = |number: &usize| Some(self.options.get(number.checked_sub(1)?)?.0.as_str());
        match numbers.iter().map(label).collect::<Option<Vec<_>>>() {
            Some(labels) if labels.len() == 1 || self.multiple && !labels.is_empty() => Ok(labels.join(", ")),
            _ => Err(format!(
                "answer with {} from 1 to {}, or in words",
                if self.multiple { "numbers" } else { "one number" },
                self.options.len()
            )),
        }
    }
}

impl Event {
    /// Whether it shows that the model has had the prompt.
    pub(crate) fn is_reply(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Tool { .. })
    }

    pub(crate) fn notice(text: &str) -> Self {
        Self::Notice { text: clipped(text) }
    }

    pub(crate) fn prompt(text: &str) -> Self {
        Self::Prompt { text: clipped(text) }
    }
}

/// Every line of an agent's is marked or indented, so that none can pass for one of skep's.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut marked = |mark: &str, text: &str| write!(f, "{mark} {}", text.trim_end().replace('\n', "\n  "));
        match self {
            Self::Prompt { text } | Self::Answer { text } => marked(">", text),
            Self::Text { text } => marked(" ", text),
            Self::Tool { name, input } => marked("*", &shortened(&format!("{name}: {input}"), SHOWN_WIDTH)),
            Self::ToolResult { output, failed } => {
                let mut lines: Vec<_> =
                    output.lines().take(SHOWN_LINES).map(|line| shortened(line, SHOWN_WIDTH)).collect();
                let more = output.lines().count() - lines.len();
                lines.extend((more > 0).then(|| format!("… {more} more lines")));
                lines.extend((*failed || lines.is_empty()).then(|| if *failed { "(failed)" } else { "(done)" }.into()));
                marked(" ", &format!("| {}", lines.join("\n| ")))
            }
            Self::Question(question) => marked("?", &question.to_string()),
            Self::Usage { input_tokens, output_tokens } => {
                marked("=", &format!("{input_tokens} tokens in, {output_tokens} out"))
            }
            Self::Notice { text } => marked("!", text),
            Self::Result { failed: true, text } => marked("=", &format!("failed: {text}")),
            Self::Result { .. } => marked("=", "finished"),
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.multiple { " (one or more)" } else { "" })?;
        (1..).zip(&self.options).try_for_each(|(number, (label, about))| write!(f, "\n{number}. {label}: {about}"))
    }
}

/// The start of `text`, up to a blank: a secret that was cut in two would get past the redactor.
pub(super) fn clipped(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(MAX_TEXT)];
    format!("{} …", start.rsplit_once(char::is_whitespace).unwrap_or_default().0)
}

/// A string as it is, a list of content blocks as their texts, and anything else as JSON.
pub(super) fn text(value: &Value) -> String {
    clipped(&match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => Vec::from_iter(blocks.iter().filter_map(|block| block["text"].as_str())).join("\n"),
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_picks_an_option_and_words_stand_as_they_are() {
        let options = ["Red", "Blue"].map(|label| (label.to_owned(), String::new())).into();
        let mut question = Question { text: "Which?".into(), options, multiple: false };
        assert_eq!(question.interpret(" 2 "), Ok("Blue".into()));
        assert_eq!(question.interpret("2 shades of green"), Ok("2 shades of green".into()));
        for said in ["0", "3", "1,2", ""] {
            assert!(question.interpret(said).unwrap_err().contains("from 1 to 2"), "{said}");
        }
        question.multiple = true;
        assert_eq!(question.interpret("2, 1"), Ok("Blue, Red".into()));
    }

    #[test]
    fn a_long_text_is_cut_between_words_and_no_line_passes_for_skeps() {
        let long = format!("{} {}", "é".repeat(MAX_TEXT / 2 - 4), "word".repeat(10));
        assert!(clipped(&long).ends_with("é …"));
        assert_eq!(Event::Text { text: "a\nskep: pushed".into() }.to_string(), "  a\n  skep: pushed");
    }
}
