//! Follows an agent through its turns: parses its output into events, and holds its open questions
//! and the follow-ups that wait for it.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use serde_json::Value;
use skep_guest::Input;
use skep_model::agent::{Agent, Event, Heard, Question, Reader, Stream};
use skep_model::passwords::Passwords;
use skep_model::{Ending, Error, Fix, Result, Status, passwords};

use super::idle::{AgentState, Demand};
use super::turn::{Step, Turn};
use super::{Report, Reporter, lock};
use crate::link;

/// The longest line of output that is parsed; a longer one is left out of the events. A line with a
/// screenshot in it takes a few MiB.
const MAX_LINE: usize = 8 << 20;
/// How many follow-ups, and how many requests of the agent's, may wait.
const MAX_WAITING: usize = 16;

/// Shared by the session, the thread that relays the agent's output, and those that serve calls.
pub(super) struct Conversation {
    /// The format of the agent's input and output.
    stream: Stream,
    /// Whether the agent can resume its conversation, which a follow-up needs.
    can_go_on: bool,
    reporter: Reporter,
    passwords: Passwords,
    demand: Demand,
    state: Mutex<State>,
}

struct State {
    /// The unfinished line of stdout and of stderr.
    lines: [Vec<u8>; 2],
    reader: Reader,
    /// Where the agent's present silence began.
    last_heard: Instant,
    /// Takes lines for the agent's stdin. Dropping it closes that.
    stdin: Option<SyncSender<String>>,
    /// The agent's requests that wait for a person. Only the first has a question open.
    requests: VecDeque<OpenRequest>,
    /// The id of the question that was put last.
    question: u64,
    turn: Turn,
    /// `None` once the last turn is over.
    follow_ups: Option<VecDeque<String>>,
}

/// A request of the agent's, whose questions are put to the user one at a time.
struct OpenRequest {
    request: Value,
    /// Those that are not answered yet.
    questions: VecDeque<Question>,
    /// The text of each answered question, with its answer.
    answers: Vec<(String, String)>,
}

impl Conversation {
    pub(super) fn new(
        agent: &Agent,
        reporter: Reporter,
        passwords: Passwords,
        demand: Demand,
    ) -> Self {
        let state = State {
            lines: Default::default(),
            reader: Reader::new(agent.stream),
            last_heard: Instant::now(),
            stdin: None,
            requests: VecDeque::new(),
            // Each question takes more than a byte of the event log, so ids that count on from its
            // length are all new.
            question: agent.events_before,
            turn: Turn::default(),
            follow_ups: Some(VecDeque::new()),
        };
        Self {
            stream: agent.stream,
            can_go_on: agent.can_go_on(),
            reporter,
            passwords,
            demand,
            state: Mutex::new(state),
        }
    }

    /// Begins a turn: gives `prompt` to the agent's new process, whose input is `input`.
    pub(super) fn begin(&self, prompt: &str, input: Input) {
        let (opening, stays_open) = self.stream.opening(prompt);
        let (sender, replies) = sync_channel(MAX_WAITING);
        // Writing has a thread of its own, so that nothing else waits for an agent that does not
        // read.
        std::thread::spawn(move || write_stdin(input, opening, replies));

        let mut state = lock(&self.state);
        if stays_open {
            state.stdin = Some(sender);
        } else {
            drop(sender);
            state.stdin = None;
        }
        state.last_heard = Instant::now();
        state.turn = Turn::default();
        self.report(Event::prompt(prompt));
    }

    /// Takes a piece of the agent's output, from the stream that `tag` names.
    pub(super) fn hear(&self, tag: u8, bytes: &[u8]) {
        let mut state = lock(&self.state);
        state.last_heard = Instant::now();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut state.lines[usize::from(tag == link::STDERR)];
            let room = MAX_LINE - line.len();
            line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line(&mut state, tag);
            }
        }
        self.demand.set_agent(state.agent_state());
    }

    pub(super) fn is_turn_over(&self) -> bool {
        lock(&self.state).turn.is_over()
    }

    /// What to do about an agent whose process stays after its turn is over.
    pub(super) fn next_step(&self) -> Option<Step> {
        lock(&self.state).turn.next_step(Instant::now())
    }

    /// Closes the turn of an agent whose process ended as `ending`, and returns how the turn ended.
    ///
    /// An agent that says that it failed has failed, even if it exits with 0. If skep had to end
    /// the process, its exit code says nothing, and only the agent's result counts.
    pub(super) fn finish(&self, ending: Ending) -> Ending {
        let mut state = lock(&self.state);
        self.end_line(&mut state, link::STDOUT);
        self.end_line(&mut state, link::STDERR);
        let has_exited = matches!(ending.status, Status::Done | Status::Failed);
        for event in state.reader.finish(has_exited.then_some(ending.code)) {
            self.on_event(&mut state, event);
        }
        state.stdin = None;
        state.requests.clear();
        self.demand.set_agent(state.agent_state());

        let goes_by_result = match ending.status {
            Status::Done => true,
            Status::Failed | Status::OutOfMemory | Status::ProcessLimit => {
                state.turn.was_cut_short()
            }
            _ => false,
        };
        if !goes_by_result {
            ending
        } else if state.turn.has_failed() {
            Ending {
                status: Status::Failed,
                code: 1,
                reason: None,
                fix: None,
            }
        } else {
            Ending {
                status: Status::Done,
                code: 0,
                reason: None,
                fix: None,
            }
        }
    }

    /// Returns the follow-up to run next, if one waits and `may_go_on`. Otherwise the conversation
    /// is over: it takes no more follow-ups, and reports those that were waiting as not delivered.
    pub(super) fn next_turn(&self, may_go_on: bool) -> Option<String> {
        let mut state = lock(&self.state);
        let waiting = state.follow_ups.as_mut()?;
        if may_go_on && let Some(next) = waiting.pop_front() {
            return Some(next);
        }

        for dropped in state.follow_ups.take().unwrap_or_default() {
            let dropped = self.passwords.hide(&dropped);
            self.report(Event::notice(&format!(
                "this follow-up was not delivered: {dropped}"
            )));
        }
        None
    }

    /// Ends the conversation, though [`Self::next_turn`] has just returned `follow_up`.
    pub(super) fn give_up(&self, follow_up: String) {
        if let Some(waiting) = &mut lock(&self.state).follow_ups {
            waiting.push_front(follow_up);
        }
        self.next_turn(false);
    }

    /// Counts the agent's silence from now on, as it has had no CPU so far.
    pub(super) fn excuse_silence(&self) {
        lock(&self.state).last_heard = Instant::now();
    }

    /// How long the agent has been silent. Waiting for a person does not count.
    pub(super) fn silence(&self) -> Duration {
        let state = lock(&self.state);
        if state.requests.is_empty() {
            state.last_heard.elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Queues a follow-up. Returns false if it is too late, as the last turn is over.
    pub(super) fn ask(&self, text: String) -> Result<bool> {
        self.passwords.add(passwords::in_words(&text));
        let mut state = lock(&self.state);
        if !self.can_go_on {
            return Err(Error::usage(
                "this agent cannot go on with a conversation; set its `resume`",
            ));
        }
        let Some(waiting) = &mut state.follow_ups else {
            return Ok(false);
        };
        if waiting.len() == MAX_WAITING {
            return Err(Error::usage(format_args!(
                "{MAX_WAITING} follow-ups are waiting; let the agent catch up"
            )));
        }
        waiting.push_back(text);
        Ok(true)
    }

    /// Answers the open question with what `respond` makes of it. Returns false if `question` names
    /// one that is no longer open.
    pub(super) fn answer(
        &self,
        question: Option<u64>,
        respond: impl FnOnce(&Question) -> Result<String, String>,
    ) -> Result<bool> {
        let mut state = lock(&self.state);
        let is_stale = question.is_some_and(|id| id != state.question || state.requests.is_empty());
        if is_stale {
            return Ok(false);
        }

        let nothing_asked = || Error::usage("the agent has asked nothing").with_fix(Fix::FollowUp);
        let request = state.requests.front_mut().ok_or_else(nothing_asked)?;
        let open = request.questions.front().ok_or_else(nothing_asked)?;
        let text = respond(open).map_err(Error::usage)?;
        if let Some(answered) = request.questions.pop_front() {
            request.answers.push((answered.text, text.clone()));
        }
        self.report(Event::Answer { text });
        state.last_heard = Instant::now();

        // The agent gets its reply once all the questions of the request are answered.
        if let Some(done) = state
            .requests
            .pop_front_if(|request| request.questions.is_empty())
        {
            state.reply(&done.request, done.answers);
        }
        self.put_question(&mut state);
        self.demand.set_agent(state.agent_state());
        Ok(true)
    }

    /// Parses the line that has gathered on the stream that `tag` names, and acts on it.
    fn end_line(&self, state: &mut State, tag: u8) {
        let line = std::mem::take(&mut state.lines[usize::from(tag == link::STDERR)]);
        let text = line.trim_ascii_end();
        if text.is_empty() {
            return;
        }
        let parsed = if line.len() == MAX_LINE {
            vec![Event::notice("a line of over 8 MiB is left out").into()]
        } else if tag == link::STDERR {
            state.reader.stderr(text)
        } else {
            state.reader.stdout(text)
        };

        for heard in parsed {
            match heard {
                Heard::Event(event) => self.on_event(state, event),
                Heard::Working => state.turn.hear_work(),
                Heard::Subagents(count) => state.turn.hear_subagents(count, Instant::now()),
                Heard::Request { request, questions } => self.on_request(state, request, questions),
            }
        }
    }

    fn on_event(&self, state: &mut State, event: Event) {
        if let Event::Result { failed, .. } = event {
            state.turn.hear_result(failed, Instant::now());
            // Stdin stays open until the turn is over. Claude Code may still ask something, and
            // with no stdin it would hold later results back.
            if state.turn.is_over() {
                state.stdin = None;
            }
        }
        self.report(event);
    }

    /// Queues a request for the user. One that has no question, or finds the queue full, gets its
    /// reply at once, with no answers.
    fn on_request(&self, state: &mut State, request: Value, questions: Vec<Question>) {
        if questions.is_empty() || state.requests.len() == MAX_WAITING {
            state.reply(&request, Vec::new());
            return;
        }
        state.requests.push_back(OpenRequest {
            request,
            questions: questions.into(),
            answers: Vec::new(),
        });
        if state.requests.len() == 1 {
            self.put_question(state);
        }
    }

    /// Reports the next question, if there is one, under a new id.
    fn put_question(&self, state: &mut State) {
        if let Some(question) = state
            .requests
            .front()
            .and_then(|request| request.questions.front())
        {
            state.question += 1;
            self.report(Event::Question(Question {
                id: Some(state.question),
                ..question.clone()
            }));
        }
    }

    fn report(&self, event: Event) {
        self.passwords.overhear(&event);
        self.reporter.send(&Report::Agent(event));
    }
}

impl State {
    /// An agent whose turn is over waits for nothing, even if it has left a question open.
    fn agent_state(&self) -> AgentState {
        if self.requests.is_empty() || self.turn.is_over() {
            AgentState::Working
        } else {
            AgentState::AwaitingAnswer
        }
    }

    /// Sends the agent the reply to one of its requests, without waiting.
    fn reply(&self, request: &Value, answers: Vec<(String, String)>) {
        if let Some(stdin) = &self.stdin {
            // If the channel is full, the agent reads none of its replies, and will end as stalled.
            let _ = stdin.try_send(self.reader.reply(request, answers));
        }
    }
}

/// Writes `opening` and then each reply to the agent's stdin, and closes that when the replies end
/// or a write fails.
fn write_stdin(mut input: Input, opening: String, replies: Receiver<String>) {
    for line in [opening].into_iter().chain(replies) {
        if input.write_all(line.as_bytes()).is_err() {
            break;
        }
    }
    // This fails if the agent has ended.
    let _ = input.close_stdin();
}
