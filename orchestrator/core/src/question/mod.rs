//! Finds the question that an agent waits on, and delivers an answer to that question and no other.
//!
//! The agent may have moved on between a person's reading and answering. So each answer has a
//! [`Target`], and is refused if another question is open by then.

use std::time::{Duration, Instant};

use skep_model::agent::{Event, Question};
use skep_model::{LogEvent, Result, Status};
use skep_node::call::Call;
use skep_store::{Colony, Cursor, Record, Store, Viewer, Window};

use crate::Skep;

/// A keeper sets the status `waiting` just before it logs the question. On a busy host, the gap
/// between the two can be this long.
const LOG_DELAY: Duration = Duration::from_secs(5);
/// How often the log is read during that gap.
const LOG_PAUSE: Duration = Duration::from_millis(20);

/// Which question an answer is for.
pub enum Target {
    /// The one with this id.
    Named(u64),
    /// The newest one that this viewer has been shown.
    LastShownTo(Viewer),
}

/// An answer, as a front end has taken it.
pub enum Answer {
    /// One line, in which numbers alone pick options.
    Typed(String),
    /// The numbers of options, from 1, and words that pick none.
    Chosen {
        /// The options.
        choices: Vec<usize>,
        /// The words.
        words: String,
    },
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self::Typed(text)
    }
}

impl Answer {
    /// The call that gives it to the question with this id. A keeper of release 0.1 gives no ids,
    /// and knows only the call without one.
    fn into_call(self, question: Option<u64>) -> Call {
        let text = match (self, question) {
            (Self::Typed(text), _) => text,
            (Self::Chosen { choices, words }, Some(question)) if !words.is_empty() => {
                return Call::Choose {
                    question,
                    choices,
                    words,
                };
            }
            (Self::Chosen { choices, words }, _) => {
                let numbers: Vec<_> = choices.iter().map(usize::to_string).collect();
                format!("{} {words}", numbers.join(","))
            }
        };
        match question {
            // The colony checks again, as it alone knows what is open at this instant.
            Some(question) => Call::AnswerTo { question, text },
            None => Call::Answer(text),
        }
    }
}

/// What became of an answer.
pub enum Delivery {
    /// The colony has accepted it.
    Taken,
    /// The colony waits for no answer, or has ended.
    NothingAsked,
    /// It was meant for another question than the one that is open.
    Stale {
        /// The question that waits for an answer.
        open: Question,
    },
}

/// What the event log says that the agent waits for.
enum Logged {
    Nothing,
    Question {
        question: Question,
        /// The offset in the log after it.
        cursor: u64,
    },
    /// The log is full, so the question is not in it.
    Unknown,
}

/// The question that the colony's agent waits on, if any. Its `id` is always set.
pub fn open(colony: &Colony, record: &Record) -> Result<Option<Question>> {
    match read_logged(colony, record)? {
        Logged::Question { question, cursor } => Ok(Some(question.identified(cursor))),
        Logged::Nothing | Logged::Unknown => Ok(None),
    }
}

/// Like [`open`], and notes that `viewer` has been shown the question.
pub fn show(colony: &Colony, record: &Record, viewer: &Viewer) -> Result<Option<Question>> {
    let question = open(colony, record)?;
    if let Some(id) = question.as_ref().and_then(|question| question.id) {
        viewer.saw(colony, id);
    }
    Ok(question)
}

impl Skep {
    /// Gives the agent its `answer`, if `target` is the question that it waits on.
    pub fn answer(&self, id: &str, target: &Target, answer: impl Into<Answer>) -> Result<Delivery> {
        let store = &self.store()?;
        let colony = &self.colony(&store.find(id)?.id);
        let meant = match target {
            Target::Named(id) => Some(*id),
            Target::LastShownTo(viewer) => viewer.last_seen(colony),
        };
        let (record, logged) = await_logged(colony, store)?;

        let call = match logged {
            Logged::Nothing => return Ok(Delivery::NothingAsked),
            // With the question missing from the log, there is no id to compare a named one with.
            Logged::Unknown if matches!(target, Target::Named(_)) => {
                return Ok(Delivery::NothingAsked);
            }
            Logged::Unknown => answer.into().into_call(None),
            Logged::Question { question, cursor } => {
                if meant.is_some_and(|meant| meant != question.id_or(cursor)) {
                    return Ok(Delivery::Stale {
                        open: question.identified(cursor),
                    });
                }
                answer.into().into_call(question.id)
            }
        };

        match self.call_now(&record, &call)? {
            Some(_) => Ok(Delivery::Taken),
            None => Ok(Delivery::NothingAsked),
        }
    }
}

/// Reads the colony's record and its open question. If the status is `waiting` and the question
/// is not logged yet, it waits for that for at most [`LOG_DELAY`].
fn await_logged(colony: &Colony, store: &Store) -> Result<(Record, Logged)> {
    let began = Instant::now();
    loop {
        let record = store.find(&colony.id)?;
        let logged = read_logged(colony, &record)?;
        let question_is_late =
            record.status == Status::Waiting && matches!(logged, Logged::Nothing);
        if !question_is_late || began.elapsed() > LOG_DELAY {
            return Ok((record, logged));
        }
        std::thread::sleep(LOG_PAUSE);
    }
}

/// Searches the log backwards for the last entry that opens or closes a question.
fn read_logged(colony: &Colony, record: &Record) -> Result<Logged> {
    if record.status != Status::Waiting {
        return Ok(Logged::Nothing);
    }

    // One window covers a bounded part of the log, so the entry may be several windows back.
    let mut before = u64::MAX;
    while before > 0 {
        let mut window = Window::events(colony, Cursor::Before(before), 1, is_decisive)?;
        let Some((cursor, line)) = window.content.pop() else {
            before = window.start;
            continue;
        };
        return Ok(match line.event {
            LogEvent::Agent(Event::Question(question)) => Logged::Question { question, cursor },
            LogEvent::Full => Logged::Unknown,
            _ => Logged::Nothing,
        });
    }
    Ok(Logged::Nothing)
}

/// Whether an entry, if it is the last of its sort, settles what the agent waits for.
fn is_decisive(entry: &LogEvent) -> bool {
    matches!(
        entry,
        LogEvent::Agent(Event::Question(_) | Event::Answer { .. } | Event::Prompt { .. })
            | LogEvent::Full
    )
}

#[cfg(test)]
mod tests;
