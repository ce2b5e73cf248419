//! The events that every agent's output is turned into, and how they are shown in a terminal.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::shortened;

/// The most bytes of a text that an event keeps. The output log has the agent's whole stream.
pub(super) const MAX_TEXT: usize = 16 << 10;
/// The most items that are read from a list in a line. Claude Code asks up to four questions at
/// once, with up to four options each, and makes a few tool calls in a message.
const MAX_ITEMS: usize = 16;
/// The fields of a tool's input that best show what the call does. The first that is present is
/// shown in place of the whole input.
const SUMMARY_FIELDS: [&str; 7] = [
    "command",
    "file_path",
    "filePath",
    "pattern",
    "url",
    "query",
    "description",
];
/// The live view shortens a tool's input, and each line of its output, to this width.
const SHOWN_WIDTH: usize = 160;
/// The live view shows this many lines of a tool's output.
const SHOWN_LINES: usize = 5;

/// One step of a conversation, as the colony's event log records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Event {
    /// A turn begins with this prompt from the user.
    Prompt {
        /// The task or the follow-up.
        text: String,
    },
    /// The agent says something.
    Text {
        /// What it says, often in Markdown.
        text: String,
    },
    /// The agent calls a tool.
    Tool {
        /// The agent's own name for the tool.
        name: String,
        /// The call's arguments, as text for a person.
        input: String,
    },
    /// A tool call has ended.
    ToolResult {
        /// What the tool gave back.
        output: String,
        /// Whether the tool reported an error.
        failed: bool,
    },
    /// The agent asks the user.
    Question(Question),
    /// The answer to the question before it.
    Answer {
        /// The user's own words, or the labels that they chose.
        text: String,
    },
    /// The tokens used, as the agent counts them. Budgets go by the gateway's count instead.
    Usage {
        /// Those that were sent to the model.
        input_tokens: u64,
        /// Those that the model wrote.
        output_tokens: u64,
    },
    /// A retry, a warning, or a line on stderr.
    Notice {
        /// The line to show.
        text: String,
    },
    /// A turn ends.
    Result {
        /// Whether the agent reports that it could not finish.
        failed: bool,
        /// Its last words, or the error.
        text: String,
    },
}

/// A question from the agent to the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Question {
    /// What an answer names it by. It is higher than that of any earlier question of the colony's.
    pub id: Option<u64>,
    /// What it asks.
    pub text: String,
    /// Each option's label and description.
    pub options: Vec<(String, String)>,
    /// Whether an answer may choose several options.
    pub multiple: bool,
}

/// One thing that a line of an agent's output says. Only some of these are events.
#[derive(Debug, PartialEq)]
pub enum Heard {
    /// A step of the conversation, for the event log.
    Event(Event),
    /// The agent waits for permission to use a tool, and with it for answers to any `questions`.
    Request {
        /// The request as the agent sent it, from which the reply is made.
        request: Value,
        /// Empty unless the tool is one that asks the user.
        questions: Vec<Question>,
    },
    /// The agent starts to work, which it may do again after a result.
    Working,
    /// This many subagents now run in the background. The agent takes up their answers after its
    /// result.
    Subagents(usize),
}

impl From<Event> for Heard {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl Question {
    /// Reads the input of Claude Code's tool for questions, or of skep's own.
    pub(super) fn read(asked: &Value) -> Self {
        let options = items(&asked["options"])
            .map(|option| (text_of(&option["label"]), text_of(&option["description"])));
        Self {
            id: None,
            text: text_of(&asked["question"]),
            options: options.collect(),
            multiple: asked["multiSelect"] == true,
        }
    }

    /// The question's id. A keeper of release 0.1 gave none, and then `cursor` stands in for it:
    /// the offset in the event log just after the question.
    pub fn id_or(&self, cursor: u64) -> u64 {
        self.id.unwrap_or(cursor)
    }

    /// The same question, with its id filled in as [`Self::id_or`] does.
    pub fn identified(self, cursor: u64) -> Self {
        Self {
            id: Some(self.id_or(cursor)),
            ..self
        }
    }

    /// Turns what the user typed into the answer for the agent. Numbers pick options, and any other
    /// text is passed on as it is. The error tells the user how to answer.
    pub fn interpret(&self, input: &str) -> Result<String, String> {
        if self.options.is_empty() {
            return Ok(input.trim().into());
        }
        let words = input.split([',', ' ']).filter(|word| !word.is_empty());
        let Ok(numbers) = words.map(str::parse).collect::<Result<Vec<usize>, _>>() else {
            return Ok(input.trim().into());
        };

        let is_count_allowed = if self.multiple {
            !numbers.is_empty()
        } else {
            numbers.len() == 1
        };
        let labels: Option<Vec<_>> = numbers.iter().map(|&number| self.label(number)).collect();
        if is_count_allowed && let Some(labels) = labels {
            return Ok(labels.join(", "));
        }

        let expected = if self.multiple {
            "numbers"
        } else {
            "one number"
        };
        Err(format!(
            "answer with {expected} from 1 to {}, or in words",
            self.options.len()
        ))
    }

    /// The answer for the agent from the numbers of the options that the user chose, and their own
    /// `words`, which never pick one.
    pub fn choose(&self, numbers: &[usize], words: &str) -> Result<String, String> {
        let mut parts = Vec::new();
        if !numbers.is_empty() {
            if self.options.is_empty() {
                return Err("this question has no options; answer in words".to_owned());
            }
            let numbers: Vec<_> = numbers.iter().map(usize::to_string).collect();
            parts.push(self.interpret(&numbers.join(","))?);
        }
        if !words.trim().is_empty() {
            parts.push(words.trim().to_owned());
        }
        if parts.is_empty() {
            return Err("pick an option, or answer in words".to_owned());
        }
        Ok(parts.join("; "))
    }

    /// The label of an option, counting from 1.
    fn label(&self, number: usize) -> Option<&str> {
        let (label, _) = self.options.get(number.checked_sub(1)?)?;
        Some(label)
    }
}

impl Event {
    /// Whether it shows that the model has received the prompt.
    pub fn is_reply(&self) -> bool {
        matches!(
            self,
            Self::Text { .. }
                | Self::Tool { .. }
                | Self::Question(_)
                | Self::Result { failed: false, .. }
        )
    }

    /// A [`Self::Notice`], with a long text cut short.
    pub fn notice(text: &str) -> Self {
        Self::Notice {
            text: clipped(text),
        }
    }

    /// A [`Self::Prompt`], with a long text cut short.
    pub fn prompt(text: &str) -> Self {
        Self::Prompt {
            text: clipped(text),
        }
    }
}

/// Every line is marked or indented, so that an agent cannot print one that passes for skep's own.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut marked =
            |mark: &str, text: &str| write!(f, "{mark} {}", text.trim_end().replace('\n', "\n  "));
        match self {
            Self::Prompt { text } | Self::Answer { text } => marked(">", text),
            Self::Text { text } => marked(" ", text),
            Self::Tool { name, input } => {
                marked("*", &shortened(&format!("{name}: {input}"), SHOWN_WIDTH))
            }
            Self::ToolResult { output, failed } => {
                let mut lines = first_lines(output);
                if *failed {
                    lines.push("(failed)".into());
                } else if lines.is_empty() {
                    lines.push("(done)".into());
                }
                marked(" ", &format!("| {}", lines.join("\n| ")))
            }
            Self::Question(question) => marked("?", &question.to_string()),
            Self::Usage {
                input_tokens,
                output_tokens,
            } => marked(
                "=",
                &format!("{input_tokens} tokens in, {output_tokens} out"),
            ),
            Self::Notice { text } => marked("!", text),
            Self::Result { failed: true, text } => marked("=", &format!("failed: {text}")),
            Self::Result { .. } => marked("=", "finished"),
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        if self.multiple {
            f.write_str(" (one or more)")?;
        }
        for (number, (label, description)) in (1..).zip(&self.options) {
            write!(f, "\n{number}. {label}: {description}")?;
        }
        Ok(())
    }
}

/// The lines of a tool's `output` that the live view shows, and then a count of the rest.
fn first_lines(output: &str) -> Vec<String> {
    let mut lines: Vec<_> = output
        .lines()
        .take(SHOWN_LINES)
        .map(|line| shortened(line, SHOWN_WIDTH))
        .collect();
    let more = output.lines().count() - lines.len();
    if more > 0 {
        lines.push(format!("… {more} more lines"));
    }
    lines
}

/// Cuts `text` to [`MAX_TEXT`]. It cuts at white space, because the redactor would not recognise
/// half of a secret.
pub(super) fn clipped(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(MAX_TEXT)];
    let (whole_words, _) = start.rsplit_once(char::is_whitespace).unwrap_or_default();
    format!("{whole_words} …")
}

/// A field of an agent's stream as [`clipped`] text: a string as it is, a list of content blocks as
/// their texts, null as nothing, and anything else as JSON.
pub(super) fn text_of(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => {
            let texts: Vec<_> = blocks
                .iter()
                .filter_map(|block| block["text"].as_str())
                .collect();
            texts.join("\n")
        }
        other => other.to_string(),
    };
    clipped(&text)
}

/// What to show of a tool's `input`.
pub(super) fn summary_of(input: &Value) -> String {
    let summary = SUMMARY_FIELDS.iter().find_map(|name| input.get(name));
    text_of(summary.unwrap_or(input))
}

/// The first [`MAX_ITEMS`] items of `list`, or none if it is not a list.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().take(MAX_ITEMS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn red_or_blue() -> Question {
        let options = ["Red", "Blue"].map(|label| (label.to_owned(), String::new()));
        Question {
            id: None,
            text: "Which?".into(),
            options: options.into(),
            multiple: false,
        }
    }

    #[test]
    fn a_number_picks_an_option() {
        assert_eq!(red_or_blue().interpret(" 2 "), Ok("Blue".into()));
    }

    #[test]
    fn words_are_passed_on_as_they_are() {
        let answer = red_or_blue().interpret("2 shades of green");
        assert_eq!(answer, Ok("2 shades of green".into()));
    }

    #[test]
    fn numbers_that_do_not_pick_one_option_are_refused() {
        for input in ["0", "3", "1,2", ""] {
            let message = red_or_blue().interpret(input).unwrap_err();
            assert!(message.contains("from 1 to 2"), "{input}");
        }
    }

    #[test]
    fn several_numbers_pick_several_options_where_that_is_allowed() {
        let mut question = red_or_blue();
        question.multiple = true;
        assert_eq!(question.interpret("2, 1"), Ok("Blue, Red".into()));
    }

    #[test]
    fn a_number_given_as_words_picks_no_option() {
        assert_eq!(red_or_blue().choose(&[], "2"), Ok("2".into()));
    }

    #[test]
    fn an_answer_may_have_both_options_and_words() {
        assert_eq!(red_or_blue().choose(&[2], "8080"), Ok("Blue; 8080".into()));
    }

    #[test]
    fn a_long_text_is_cut_between_words() {
        let long = format!("{} {}", "é".repeat(MAX_TEXT / 2 - 4), "word".repeat(10));
        assert!(clipped(&long).ends_with("é …"));
    }

    #[test]
    fn no_line_of_an_agent_passes_for_skeps() {
        let event = Event::Text {
            text: "a\nskep: pushed".into(),
        };
        assert_eq!(event.to_string(), "  a\n  skep: pushed");
    }
}
