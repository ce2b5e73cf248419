//! An agent's turns: what it says, the question that it waits on, and the follow-ups that wait for it.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use serde_json::Value;
use skep_guest::Input;

use super::{Report, Reporter, lock};
use crate::agent::{self, Agent, Event, Heard, Question, Stream};
use crate::colony::{Ending, Status};
use crate::error::{Error, Result};
use crate::link;

/// A line with a screenshot in it takes a few MiB. A longer one is left out of the events.
const MAX_LINE: usize = 8 << 20;
/// How many follow-ups, and how many requests of the agent's, may wait.
const MAX_WAITING: usize = 16;

pub(super) struct Conversation {
    stream: Stream,
    can_go_on: bool,
    reporter: Reporter,
    state: Mutex<State>,
}

struct State {
    /// The unfinished line of stdout and of stderr.
    lines: [Vec<u8>; 2],
    last_heard: Instant,
    /// Dropping it closes the agent's stdin.
    stdin: Option<SyncSender<String>>,
    asking: VecDeque<Asking>,
    failed: bool,
    /// `None` once the last turn is over.
    follow_ups: Option<VecDeque<String>>,
}

/// The questions of one request are put one at a time.
struct Asking {
    request: Value,
    questions: VecDeque<Question>,
    answers: Vec<(String, String)>,
}

impl Conversation {
    pub(super) fn new(agent: &Agent, reporter: Reporter) -> Self {
        let (lines, stdin, asking, failed) = Default::default();
        let state = State { lines, last_heard: Instant::now(), stdin, asking, failed, follow_ups: Some([].into()) };
        Self { stream: agent.stream, can_go_on: agent.can_go_on(), reporter, state: Mutex::new(state) }
    }

    pub(super) fn begin(&self, prompt: &str, mut input: Input) {
        let ((opening, stays_open), (sender, replies)) = (self.stream.opening(prompt), sync_channel(MAX_WAITING));
        // Only this thread waits for an agent that does not read.
        std::thread::spawn(move || {
            let _ = [opening].into_iter().chain(replies).try_for_each(|line| input.write_all(line.as_bytes()));
            input.close_stdin()
        });
        let mut state = lock(&self.state);
        (state.stdin, state.last_heard, state.failed) = (stays_open.then_some(sender), Instant::now(), false);
        self.report(Event::prompt(prompt));
    }

    pub(super) fn hear(&self, tag: u8, bytes: &[u8]) {
        let mut state = lock(&self.state);
        state.last_heard = Instant::now();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut state.lines[usize::from(tag == link::STDERR)];
            line.extend(&piece[..piece.len().min(MAX_LINE - line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line(&mut state, tag);
            }
        }
    }

    /// An agent that says that it failed has, whatever its exit code.
    pub(super) fn finish(&self, ending: Ending) -> Ending {
        let mut state = lock(&self.state);
        [link::STDOUT, link::STDERR].into_iter().for_each(|tag| self.end_line(&mut state, tag));
        (state.stdin, state.asking) = Default::default();
        match ending.status {
            Status::Done if state.failed => Ending { status: Status::Failed, code: 1, reason: None },
            _ => ending,
        }
    }

    /// The follow-up to run next, if there is one and it may be.
    pub(super) fn next_turn(&self, may: bool) -> Option<String> {
        let mut state = lock(&self.state);
        let next = state.follow_ups.as_mut().filter(|_| may).and_then(VecDeque::pop_front);
        for dropped in state.follow_ups.take_if(|_| next.is_none()).into_iter().flatten() {
            self.report(Event::notice(&format!("this follow-up was not delivered: {dropped}")));
        }
        next
    }

    /// How long the agent has been silent. Waiting for a person does not count.
    pub(super) fn silence(&self) -> Duration {
        let state = lock(&self.state);
        if state.asking.is_empty() { state.last_heard.elapsed() } else { Duration::ZERO }
    }

    /// Returns false if it is too late.
    pub(super) fn ask(&self, text: String) -> Result<bool> {
        match &mut lock(&self.state).follow_ups {
            _ if !self.can_go_on => Err(Error::usage("this agent cannot go on with a conversation; set its `resume`")),
            Some(waiting) if waiting.len() == MAX_WAITING => {
                Err(Error::usage(format_args!("{MAX_WAITING} follow-ups are waiting; let the agent catch up")))
            }
            waiting => Ok(waiting.as_mut().map(|waiting| waiting.push_back(text)).is_some()),
        }
    }

    pub(super) fn answer(&self, said: &str) -> Result<()> {
        let mut state = lock(&self.state);
        let nothing = || Error::usage("the agent has asked nothing; `skep ask` gives it a follow-up");
        let Asking { questions, answers, .. } = state.asking.front_mut().ok_or_else(nothing)?;
        let text = questions.front().ok_or_else(nothing)?.interpret(said).map_err(Error::usage)?;
        answers.extend(questions.pop_front().map(|question| (question.text, text.clone())));
        self.report(Event::Answer { text });
        state.last_heard = Instant::now();
        if let Some(done) = state.asking.pop_front_if(|asking| asking.questions.is_empty()) {
            state.reply(&done.request, done.answers);
        }
        self.put_question(&state);
        Ok(())
    }

    fn end_line(&self, state: &mut State, tag: u8) {
        let line = std::mem::take(&mut state.lines[usize::from(tag == link::STDERR)]);
        let heard = match line.trim_ascii_end() {
            [] => Vec::new(),
            _ if line.len() == MAX_LINE => vec![Event::notice("a line of over 8 MiB is left out").into()],
            text if tag == link::STDERR => vec![Event::notice(&String::from_utf8_lossy(text)).into()],
            text => self.stream.parse(text),
        };
        for heard in heard {
            match heard {
                Heard::Event(event) => {
                    if let Event::Result { failed, .. } = event {
                        (state.stdin, state.failed) = (None, failed);
                    }
                    self.report(event);
                }
                Heard::Request { request, questions } if questions.is_empty() || state.asking.len() == MAX_WAITING => {
                    state.reply(&request, Vec::new());
                }
                Heard::Request { request, questions } => {
                    state.asking.push_back(Asking { request, questions: questions.into(), answers: Vec::new() });
                    if state.asking.len() == 1 {
                        self.put_question(state);
                    }
                }
            }
        }
    }

    fn put_question(&self, state: &State) {
        if let Some(question) = state.asking.front().and_then(|asking| asking.questions.front()) {
            self.report(Event::Question(question.clone()));
        }
    }

    fn report(&self, event: Event) {
        self.reporter.send(&Report::Agent(event));
    }
}

impl State {
    fn reply(&self, request: &Value, answers: Vec<(String, String)>) {
        // An agent that reads none of its replies ends as stalled.
        let _ = self.stdin.as_ref().map(|stdin| stdin.try_send(agent::permit(request, answers)));
    }
}
