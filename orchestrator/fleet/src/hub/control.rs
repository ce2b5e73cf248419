//! A keeper's control connection: its reports go into the colony's record and logs.
//!
//! A member is not trusted. It can say only what its guest could have caused on one machine.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skep_model::{Context, Ending, Error, LogEvent, LogLine, Result, Status, agent};
use skep_node::Notice;
use skep_node::link::{self, Request};
use skep_store::{PhaseFile, Timeline};

use super::ending::Departure;
use super::tenant::{State, Tenant};
use crate::lock;
use crate::protocol::{Log, News, Order, Outcome, Report};

/// The most that a keeper's own log, or its guest's console, adds in one attempt.
const MAX_SMALL_LOG: u64 = 16 << 20;
/// A marker may be longer than the secret that it stands for.
const REDACTION_GROWTH: u64 = 4;

impl Tenant {
    pub(super) fn serve_control(self: &Arc<Self>, attempt: &str, socket: UnixStream) -> Result<()> {
        let socket = Arc::new(socket);
        self.welcome(attempt, &socket)?;

        let mut reports = BufReader::new(&*socket);
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Ok(report) = link::receive(&mut reports)
        {
            outcome = self.take_report(attempt, &socket, report);
        }

        // The keeper connects again, and repeats what could not be recorded.
        let mut state = self.state_of(attempt)?;
        if is_current(&state, &socket) {
            state.line.cut();
            if let Err(error) = &outcome {
                self.hub.log(self.id(), error);
            }
        }
        outcome
    }

    /// Tells the keeper where to go on, and repeats the orders that it may have missed.
    fn welcome(self: &Arc<Self>, attempt: &str, socket: &Arc<UnixStream>) -> Result<()> {
        let grace = self.hub.host.grace();
        let mut state = self.state_of(attempt)?;
        state.line.control = Some(socket.clone());
        state.line.heard = Instant::now();
        let received = state.line.received.clone();
        state.line.order(&Order::Welcome { received, grace });

        if let Some(signal) = state.placement.stop {
            state.line.order(&Order::Request(Request::Stop(signal)));
        }
        if !state.starter.is_attached {
            state.line.order(&Order::HangUp);
        }
        if state.placement.attempt.has_run {
            let tenant = self.clone();
            std::thread::spawn(move || tenant.repeat_amendments());
        }
        Ok(())
    }

    fn take_report(
        self: &Arc<Self>,
        attempt: &str,
        socket: &Arc<UnixStream>,
        report: Report,
    ) -> Result<()> {
        let mut state = self.state_of(attempt)?;
        if !is_current(&state, socket) {
            return Err(Error::failed("the keeper has a newer connection"));
        }
        state.line.heard = Instant::now();
        match report {
            Report::Beat => {
                state.line.order(&Order::Beat);
            }
            Report::Phase(phase) => {
                let file = state
                    .line
                    .phases
                    .get_or_insert_with(|| PhaseFile::create(&self.colony));
                file.note(phase);
            }
            Report::Log(log @ Log::Output, text) => {
                self.append(&mut state, log, &text, self.max_output * REDACTION_GROWTH)?
            }
            Report::Log(log, text) => self.append(&mut state, log, &text, MAX_SMALL_LOG)?,
            Report::Event(line) => self.take_event(&mut state, line)?,
            Report::News(News::Unfit(error)) => {
                let member = state
                    .placement
                    .attempt
                    .member()
                    .unwrap_or_default()
                    .to_owned();
                drop(state);
                self.depart(attempt, Departure::Unfit { member, error });
            }
            Report::News(News::Ended(outcome)) => {
                drop(state);
                self.depart(attempt, Departure::Ended(checked(*outcome)));
            }
            Report::News(news) => {
                self.take_news(&mut state, news)?;
                state.line.received.news += 1;
            }
        }
        Ok(())
    }

    fn take_news(&self, state: &mut State, news: News) -> Result<()> {
        match news {
            News::Say(message) => self.tell(state, message),
            News::Booted(booted) => {
                if let Some(warning) = self.records()?.set_booted(booted)? {
                    self.tell(state, skep_model::Message::plain(warning));
                }
            }
            News::Running(phases) => self.on_running(state, phases)?,
            News::Unfit(_) | News::Ended(_) => {}
        }
        Ok(())
    }

    fn on_running(&self, state: &mut State, phases: Vec<(String, Duration)>) -> Result<()> {
        if state.placement.attempt.has_run {
            return Ok(());
        }
        // A colony that has this file has had a guest, and is never taken back.
        self.open_log(Log::Output)?;
        Timeline::save(&self.colony, &phases);
        lock(&self.hub.store).set_status(self.id(), Status::Running)?;
        state.placement.attempt.has_run = true;
        self.save(state)?;
        state.starter.notify(&Notice::Running(phases));
        if let Some(member) = state.placement.attempt.member() {
            let _ = fs::remove_file(self.hub.fleet.trouble_file(member));
        }
        Ok(())
    }

    fn open_log(&self, log: Log) -> Result<File> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(log.path(&self.colony));
        file.cannot("write the colony's log")
    }

    fn append(&self, state: &mut State, log: Log, base64: &str, limit: u64) -> Result<()> {
        let bytes = STANDARD.decode(base64).cannot("read a keeper's report")?;
        let received = &mut state.line.received.logs[log as usize];
        if *received + bytes.len() as u64 <= limit {
            self.open_log(log)?
                .write_all(&bytes)
                .cannot("write the colony's log")?;
        }
        *received += bytes.len() as u64;
        Ok(())
    }

    /// Keeps the colony's status in step with its agent's questions, and logs the event.
    fn take_event(&self, state: &mut State, line: LogLine) -> Result<()> {
        let sequence = line.sequence.unwrap_or(0);
        // Only the operator changes what a colony may reach.
        if sequence <= state.line.received.events || matches!(line.event, LogEvent::Amended(_)) {
            return Ok(());
        }
        let status = match &line.event {
            LogEvent::Agent(question @ agent::Event::Question(_)) => {
                self.passwords.overhear(question);
                Some(Status::Waiting)
            }
            LogEvent::Agent(agent::Event::Answer { .. } | agent::Event::Prompt { .. }) => {
                Some(Status::Running)
            }
            LogEvent::Defeated(control) => {
                state.line.defeat = Some(control.clone());
                None
            }
            _ => None,
        };

        // The status is set before the event is logged, so that whoever sees a question can answer
        // it.
        if let Some(status) = status {
            lock(&self.hub.store).set_status(self.id(), status)?;
        }
        self.event_log(&mut state.line)?.add_line(line)?;
        state.line.received.events = sequence;
        if status == Some(Status::Waiting) {
            self.records()?.on_question()?;
        }
        Ok(())
    }
}

fn is_current(state: &State, socket: &Arc<UnixStream>) -> bool {
    let control = state.line.control.as_ref();
    control.is_some_and(|control| Arc::ptr_eq(control, socket))
}

/// Replaces an ending that no keeper gives.
fn checked(mut outcome: Outcome) -> Outcome {
    let Ending { status, code, .. } = outcome.ending;
    let is_the_hubs = matches!(status, Status::Denied | Status::NeedsHuman | Status::Lost);
    if status.is_live() || is_the_hubs || (code == 0) != (status == Status::Done) {
        let error = Error::failed(format_args!(
            "its member said that it ended as {status}, with code {code}"
        ));
        return Outcome::of(Ending::new(Status::Error, error), false);
    }
    outcome.side_work = outcome.side_work.map(|listed| listed.checked());
    outcome
}
