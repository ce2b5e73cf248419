//! Ends an attempt, and then either the colony's run or else begins the next attempt.

use std::net::Shutdown;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use skep_model::agent::Event;
use skep_model::{Ending, Error, Fix, LogEvent, Message, Place, Result, Status, text};
use skep_node::Notice;
use skep_node::link::Request;
use skep_store::{gateway_log, side_work};

use super::placement::{Attempt, Placement};
use super::rewind::{LastTurn, rewind};
use super::tenant::{Line, State, Tenant};
use crate::lock;
use crate::nomad::{Node, job};
use crate::protocol::{Order, Outcome};

/// A colony that has lost this many members may be the cause of that.
const MAX_LOSSES: u32 = 3;
/// A node that keeps changing its name must not hold a colony for ever.
const MAX_REFUSALS: usize = 32;
/// How much of a member's own words a message repeats.
const MAX_WORDS: usize = 500;

/// Why an attempt is over.
pub(super) enum Departure {
    /// Its keeper has reported the end of the run.
    Ended(Outcome),
    /// Its member cannot run the colony.
    Unfit { member: String, error: Error },
    /// Its keeper is gone, for this reason.
    Lost(String),
}

/// What follows an attempt.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
enum Next {
    End(Outcome),
    /// Another attempt, for this reason.
    Move(String),
}

impl Tenant {
    /// Asks for the colony's stop, without waiting for it.
    pub(super) fn stop(self: &Arc<Self>, signal: i32) {
        let mut state = lock(&self.state);
        if state.placement.outcome.is_some() {
            return;
        }
        state.placement.stop = Some(signal);
        state.stopping_since.get_or_insert_with(Instant::now);
        // With a full disk, the stop must go on all the same.
        let _ = self.save(&state);
        if state.placement.attempt.has_run {
            state.line.order(&Order::Request(Request::Stop(signal)));
            return;
        }
        let attempt = state.placement.attempt.id.clone();
        let outcome = Outcome::of(Ending::stopped(signal), state.placement.was_synced);
        drop(state);
        self.depart(&attempt, Departure::Ended(outcome));
    }

    /// Ends a colony that Nomad has not taken, and returns once that is recorded.
    pub(super) fn fail_to_start(self: &Arc<Self>, error: Error) {
        let placement = lock(&self.state).placement.clone();
        let outcome = Outcome::never_ran(error, placement.was_synced);
        self.depart(&placement.attempt.id, Departure::Ended(outcome));
        self.await_release();
    }

    /// Fences `attempt`, unless it is over already. From here on its keeper can neither report nor
    /// spend. The rest is done on another thread.
    pub(super) fn depart(self: &Arc<Self>, attempt: &str, departure: Departure) {
        let Ok(mut state) = self.state_of(attempt) else {
            return;
        };
        state.line.is_fenced = true;
        state.line.cut();
        drop(state);

        let tenant = self.clone();
        let job = job::name(self.id(), attempt);
        std::thread::spawn(move || {
            tenant.follow(departure);
            // If this fails, the keeper still ends when the hub refuses it.
            let _ = tenant.hub.nomad.withdraw(&job);
        });
    }

    fn follow(self: &Arc<Self>, departure: Departure) {
        // An upload that was taken whole is applied first.
        let files = lock(&self.files);
        let gateway = lock(&self.state).line.gateway.take();
        let gateway_failure = gateway.and_then(|gateway| gateway.close());

        let nodes = match departure {
            Departure::Unfit { .. } => self.hub.nomad.nodes().unwrap_or_default(),
            _ => Vec::new(),
        };
        let mut state = lock(&self.state);
        let next = self.decide(&mut state, departure, &nodes);
        let moved = next.and_then(|next| match next {
            Next::Move(reason) => self.begin_next_attempt(&mut state, &reason).map(|()| None),
            Next::End(outcome) => Ok(Some(outcome)),
        });
        let failed = |error| Some(Outcome::of(Ending::new(Status::Error, error), false));
        let Some(mut outcome) = moved.unwrap_or_else(failed) else {
            drop(state);
            return self.submit_or_log();
        };

        if let Some((status, reason)) = gateway_failure
            && outcome.ending.status == Status::Failed
        {
            outcome.ending.status = status;
            outcome.ending.reason = Some(reason);
            outcome.messages.extend(outcome.ending.message());
        }
        let redactor = self.passwords.redactor();
        outcome.ending.reason = outcome
            .ending
            .reason
            .map(|reason| redactor.redact_str(&reason));
        state.placement.outcome = Some(outcome.clone());
        // If this fails and the hub dies too, the colony is lost, which is true.
        let _ = self.save(&state);
        drop(state);
        drop(files);
        self.finish(outcome);
    }

    fn decide(&self, state: &mut State, departure: Departure, nodes: &[Node]) -> Result<Next> {
        let member = state
            .placement
            .attempt
            .member()
            .unwrap_or("its member")
            .to_owned();
        if let Some(control) = &state.line.defeat {
            let reason = format_args!(
                "colony {} was stopped and flagged, and will not be published: {control}",
                self.id()
            );
            return Ok(Next::End(Outcome::of(Ending::defeat(reason), false)));
        }
        match departure {
            // Nobody on the hub has asked for this stop, so it came from the member's side.
            Departure::Ended(outcome)
                if outcome.ending.status == Status::Stopped && state.placement.stop.is_none() =>
            {
                state.placement.was_synced = outcome.synced;
                self.rewind(state, LastTurn::Kept)?;
                let reason = format!("{member} was drained or shut down");
                Ok(match obstacle_to_moving(state) {
                    Some(obstacle) => Next::End(self.left_behind(outcome, &reason, obstacle)),
                    None => Next::Move(reason),
                })
            }
            Departure::Ended(outcome) => Ok(Next::End(outcome)),
            Departure::Unfit { member, error } if !state.placement.attempt.has_run => {
                Ok(self.after_refusal(state, &member, &error, nodes))
            }
            Departure::Unfit { error, .. } => {
                self.after_loss(state, format!("{member} was lost: {error}"))
            }
            Departure::Lost(reason) => {
                self.after_loss(state, format!("{member} was lost: {reason}"))
            }
        }
    }

    fn after_refusal(
        &self,
        state: &mut State,
        member: &str,
        error: &Error,
        nodes: &[Node],
    ) -> Next {
        let words = text::shortened(
            &self.passwords.redactor().redact_str(&error.cause()),
            MAX_WORDS,
        );
        // A node that has never shown a certificate may go by any name.
        if self
            .hub
            .fleet
            .member_names()
            .iter()
            .any(|name| name == member)
        {
            let _ = std::fs::write(self.hub.fleet.trouble_file(member), &words);
        }
        let reason = format!(
            "{} cannot run the colony: {words}",
            text::shortened(member, MAX_WORDS)
        );

        let placement = &mut state.placement;
        placement.avoid.push(member.to_owned());
        let fleet = &self.hub.fleet;
        let elsewhere =
            fleet.check_could_run(nodes, &placement.place, &placement.avoid, placement.memory);
        if elsewhere.is_ok() && placement.stop.is_none() && placement.avoid.len() < MAX_REFUSALS {
            return Next::Move(reason);
        }
        Next::End(Outcome::never_ran(
            Error::failed(reason),
            placement.was_synced,
        ))
    }

    fn after_loss(&self, state: &mut State, reason: String) -> Result<Next> {
        state.placement.losses += 1;
        self.rewind(state, LastTurn::Lost)?;
        let synced = state.placement.was_synced && !state.placement.attempt.has_run;
        if let Some(signal) = state.placement.stop {
            return Ok(Next::End(Outcome::of(Ending::stopped(signal), synced)));
        }
        let Some(obstacle) = obstacle_to_moving(state) else {
            return Ok(Next::Move(reason));
        };
        let lost = Outcome::of(Ending::new(Status::Lost, Error::failed(&reason)), synced);
        Ok(Next::End(self.left_behind(lost, &reason, obstacle)))
    }

    fn left_behind(&self, mut outcome: Outcome, reason: &str, obstacle: &str) -> Outcome {
        outcome.ending.reason = Some(format!(
            "{reason}, and the colony was not moved, as {obstacle}"
        ));
        outcome.ending.fix = Some(Fix::Resume(self.id().to_owned()));
        outcome.messages = Vec::from_iter(outcome.ending.message());
        outcome
    }

    /// Makes the stored spec say what the agent is to be told next, whoever starts it.
    fn rewind(&self, state: &State, last_turn: LastTurn) -> Result<()> {
        let mut spec = self.hub.host.spec(self.id())?;
        let attempt = &state.placement.attempt;
        if let Some(agent) = &mut spec.agent
            && attempt.has_run
        {
            rewind(agent, attempt, last_turn, &self.colony)?;
            spec.command = agent.command(agent.begun);
            spec.save()?;
        }
        Ok(())
    }

    fn begin_next_attempt(&self, state: &mut State, reason: &str) -> Result<()> {
        let text = format!("{reason}; the colony goes on with another member");
        self.event_log(&mut state.line)?
            .add(LogEvent::Agent(Event::notice(&text)))?;
        // A starter that shows the conversation has it there.
        if self.hub.host.spec(self.id())?.headless_agent().is_none()
            || !state.placement.attempt.has_run
        {
            self.tell(state, Message::plain(&text));
        }
        self.hub.log(self.id(), &Error::failed(text));

        state.placement.attempt = Attempt::new(&self.colony)?;
        self.save(state)?;
        self.take_lease(state, Some(Status::Queued))?;
        state.line = Line::new();
        Ok(())
    }

    /// Records the end of the run, does what follows, and lets the colony go. A hub that is killed
    /// meanwhile does it again.
    pub(super) fn finish(&self, outcome: Outcome) {
        let notify = |notice| lock(&self.state).starter.notify(&notice);
        for port in lock(&self.state).ports.drain(..) {
            port.abort();
        }

        let records = self.records();
        let finished = records.as_ref().map_err(Error::clone).and_then(|records| {
            self.record(&outcome)?;
            if let Some(error) = outcome.error {
                return Err(error);
            }
            notify(Notice::Ended);
            let mut tell = |message| self.tell(&mut lock(&self.state), message);
            gateway_log::summary(&self.colony)
                .map(Message::plain)
                .into_iter()
                .for_each(&mut tell);
            outcome.messages.into_iter().for_each(&mut tell);
            if let Some(job) = records.wrap_up(&outcome.ending, &mut tell)? {
                notify(Notice::HandedTo(job));
            }
            Ok(outcome.ending.code)
        });
        notify(Notice::Finished(
            finished.map_err(|error| self.passwords.hide_in_error(error)),
        ));
        if let Ok(records) = records {
            records.close();
        }
        self.release();
    }

    fn record(&self, outcome: &Outcome) -> Result<()> {
        if lock(&self.state).placement.attempt.has_run {
            side_work::forget(&self.colony)?;
        }
        if let Some(listed) = &outcome.side_work {
            side_work::save(&self.colony, listed.clone());
        }
        if let Some(origins) = &outcome.reached {
            skep_node::reached::save(&self.colony, origins);
        }
        lock(&self.hub.store).set_ended(self.id(), &outcome.ending, outcome.synced)
    }

    fn release(&self) {
        Placement::remove(&self.hub.fleet, self.id());
        lock(&self.hub.tenants).remove(self.id());
        // A live colony with no lease shows as lost, as it should if its end could not be recorded.
        if let Err(error) = lock(&self.hub.store).pass_lease(self.id(), None) {
            self.hub.log(self.id(), &error);
        }
        let mut state = lock(&self.state);
        if let Some(starter) = state.starter.link.take() {
            let _ = starter.shutdown(Shutdown::Both);
        }
        state.is_released = true;
        self.released.notify_all();
    }

    pub(super) fn await_release(&self) {
        let state = self
            .released
            .wait_while(lock(&self.state), |state| !state.is_released);
        drop(state.unwrap_or_else(PoisonError::into_inner));
    }
}

/// Why the colony must not go on elsewhere by itself.
fn obstacle_to_moving(state: &State) -> Option<&'static str> {
    let placement = &state.placement;
    if matches!(placement.place, Place::Member(_)) {
        Some("it was started on that member")
    } else if state.starter.is_attached && placement.attempt.has_run {
        Some("its command would print its output again, and miss its input")
    } else if placement.losses >= MAX_LOSSES {
        Some("it has lost three members")
    } else {
        None
    }
}
