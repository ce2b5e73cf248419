//! Reads a task from its colony's event log, records how it ends, and keeps it to its budget.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use skep_core::Skep;
use skep_gateway::Tokens;
use skep_model::agent::{Event, Stream};
use skep_model::{LogEvent, LogLine, Result, Status};
use skep_store::{Colony, Cursor, Record, Store, Window, gateway_log, now};

use super::artifacts;
use super::task::{Ending, Task, Verdict};
use crate::{Log, wording};

/// How often a watcher polls the log, whose writer is another process. Every unfinished task has
/// one, those in the queue too.
const PAUSE: Duration = Duration::from_millis(500);
/// The most events that are read at a time.
const BATCH: usize = 1000;
/// The most files that one response cites. Its session lists more.
const MAX_CITED: usize = 100;

/// A place in one task's events.
pub(super) struct Follower {
    skep: Skep,
    store: Store,
    pub(super) colony: Colony,
    pub(super) task: Task,
    offset: u64,
    /// As the log has it, once the turn has begun.
    pub(super) prompt: Option<String>,
    tool_calls: u32,
    /// What the agent's own last result says, if it has printed one.
    own_verdict: Option<Verdict>,
    /// Set once all of the task's events have been read.
    pub(super) ending: Option<Ending>,
}

impl Follower {
    pub(super) fn new(skep: &Skep, colony: Colony, task: Task) -> Result<Self> {
        Ok(Self {
            skep: skep.clone(),
            store: skep.store()?,
            colony,
            offset: task.log_start,
            task,
            prompt: None,
            tool_calls: 0,
            own_verdict: None,
            ending: None,
        })
    }

    /// Gives `visit` each new event, until the task or its log ends.
    pub(super) fn catch_up(&mut self, mut visit: impl FnMut(Event)) -> Result<()> {
        while self.ending.is_none() {
            // These are read before the log. If they show the task as over, the log is complete.
            let recorded = self.task.ending(&self.colony)?;
            let record = self.store.find(&self.colony.id)?;
            let log_end = recorded.as_ref().map_or(u64::MAX, |ending| ending.log_end);
            let cursor = Cursor::After(self.offset);
            let window = Window::events(&self.colony, cursor, BATCH, LogEvent::is_conversation)?;

            for (end, LogLine { event, time, .. }) in window.content {
                let LogEvent::Agent(event) = event else {
                    continue;
                };
                if end > log_end {
                    break;
                }
                if matches!(event, Event::Prompt { .. }) && self.prompt.is_some() {
                    let verdict = self.verdict_before_next_turn()?;
                    return self.end(verdict, time);
                }
                self.offset = end;
                self.note(&event);
                visit(event);
            }
            self.offset = window.end;

            if window.more && window.end < log_end {
                continue;
            }
            if recorded.is_some() {
                self.ending = recorded;
            } else if record.is_at_work() {
                break;
            } else {
                self.end(self.verdict_of(&record), u64::MAX)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, event: &Event) {
        match event {
            Event::Prompt { text } => self.prompt = Some(text.clone()),
            Event::Tool { .. } => self.tool_calls += 1,
            Event::Result { failed: false, .. } => self.own_verdict = Some(Verdict::Completed),
            Event::Result { text, .. } => self.own_verdict = Some(failure("harness_error", text)),
            _ => {}
        }
    }

    /// The part of the budget that is spent at `time`, in seconds since the Unix epoch.
    fn spent_budget(&self, time: i64) -> Option<&'static str> {
        let budget = self.task.budget;
        if budget.max_step.is_some_and(|most| self.tool_calls > most) {
            return Some("max_step");
        }
        let seconds = i64::from(budget.timeout_seconds?);
        (time - self.task.created() > seconds).then_some("timeout")
    }

    fn verdict_of(&self, record: &Record) -> Verdict {
        let incomplete = |reason: &str| Verdict::Incomplete {
            reason: reason.to_owned(),
        };
        let code = match record.status {
            Status::Done => return Verdict::Completed,
            // These are about publishing, which is no part of a task.
            Status::NeedsHuman | Status::Denied if record.exit_code == Some(0) => {
                return Verdict::Completed;
            }
            Status::Stopped => {
                let spent = self.spent_budget(record.ended.unwrap_or_else(now));
                return spent.map_or(Verdict::Cancelled, incomplete);
            }
            Status::TimedOut => return incomplete("timeout"),
            Status::BudgetSpent => return incomplete("budget"),
            Status::AuthFailed | Status::RateLimited | Status::ProviderDown => "provider_error",
            _ => "harness_error",
        };
        let message = match (record.reason_message(), &self.own_verdict) {
            (Some(reason), _) => wording::of(reason),
            (None, Some(Verdict::Failed { message, .. })) => message.clone(),
            (None, _) => format!(
                "the agent ended as {}; `skep logs {}` shows what it printed",
                record.status, record.id
            ),
        };
        failure(code, &message)
    }

    /// For a turn that another has followed, from `/api` or the command line. The colony's status is
    /// then that of the later one.
    fn verdict_before_next_turn(&mut self) -> Result<Verdict> {
        if let Some(verdict) = self.own_verdict.take() {
            return Ok(verdict);
        }
        // An agent that prints plain text has no result, but its run would end with a failure.
        let agent = self.skep.spec_to_read(&self.colony.id)?.agent;
        if agent.is_some_and(|agent| {
            agent.stream == Stream::Text && agent.events_before <= self.task.log_start
        }) {
            return Ok(Verdict::Completed);
        }
        let message = "the turn has no result, and the colony has begun another; read its log";
        Ok(failure("harness_error", message))
    }

    /// Records the ending, with the requests and the files from before `until_ms`.
    fn end(&mut self, verdict: Verdict, until_ms: u64) -> Result<()> {
        let during = self.task.created_ms..until_ms;
        let mut tokens: Option<Tokens> = None;
        let mut written_by = BTreeMap::<String, u64>::new();
        gateway_log::each_record(&self.colony, |request| {
            if during.contains(&request.time)
                && let Some(model) = request.sent_model
            {
                *tokens.get_or_insert_default() += request.tokens;
                *written_by.entry(model).or_default() += request.tokens.output;
            }
        })?;
        let busiest = written_by.into_iter().max_by_key(|(_, written)| *written);

        // Work that cannot be read must not keep the task open. The list of files reports why.
        let mut files = artifacts::find(&self.skep, &self.colony).unwrap_or_default();
        files.retain(|file| during.contains(&file.modified_ms));
        files.truncate(MAX_CITED);

        let ending = Ending {
            verdict,
            log_end: self.offset,
            tokens,
            model: busiest.map(|(model, _)| model),
            files: files.into_iter().map(|file| file.path).collect(),
        };
        self.task.end(&self.colony, &ending)?;
        self.ending = self.task.ending(&self.colony)?;
        Ok(())
    }

    /// Follows the task to its end, and stops its colony if it goes over its budget.
    fn watch(mut self) -> Result<()> {
        let mut has_stopped = false;
        loop {
            self.catch_up(drop)?;
            if self.ending.is_some() {
                return Ok(());
            }
            if !has_stopped && self.spent_budget(now()).is_some() {
                self.skep.stop(&self.colony.id)?;
                has_stopped = true;
            }
            thread::sleep(PAUSE);
        }
    }
}

fn failure(code: &str, message: &str) -> Verdict {
    Verdict::Failed {
        code: code.to_owned(),
        message: message.to_owned(),
    }
}

/// How the task has ended, if it has.
pub(super) fn ending_of(skep: &Skep, colony: &Colony, task: &Task) -> Result<Option<Ending>> {
    if let Some(ending) = task.ending(colony)? {
        return Ok(Some(ending));
    }
    let mut follower = Follower::new(skep, colony.clone(), task.clone())?;
    follower.catch_up(drop)?;
    Ok(follower.ending)
}

/// Watches a task on a thread of its own, whether or not its client stays.
pub(super) fn watch(skep: &Skep, colony: &Colony, task: &Task, log: Log) -> Result<()> {
    let follower = Follower::new(skep, colony.clone(), task.clone())?;
    let folder = colony.folder.clone();
    let id = task.id(colony);
    thread::spawn(move || {
        // A colony that has been removed needs no watching.
        if let Err(error) = follower.watch()
            && folder.exists()
        {
            log(error.map_cause(|cause| format!("{id}: {cause}")).into());
        }
    });
    Ok(())
}

/// Watches the tasks that an earlier server left running.
pub(crate) fn watch_unfinished(skep: &Skep, log: Log) {
    let watch_last = |colony: Colony| match Task::last(&colony)? {
        Some(task) => watch(skep, &colony, &task, log),
        None => Ok(()),
    };
    // A store that cannot be read is reported by each request that needs it.
    let live = skep.store().and_then(|store| store.live());
    for record in live.unwrap_or_default() {
        if let Err(error) = watch_last(skep.colony(&record.id)) {
            log(error.into());
        }
    }
}
