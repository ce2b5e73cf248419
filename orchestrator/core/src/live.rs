//! Reaches a colony while it runs: calls, follow-ups, answers, and the stop.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use skep_model::gateway::check_follow_up;
use skep_model::{Error, Progress, Result, Status};
use skep_node::call::Call;
use skep_node::egress::{Role, Withheld};
use skep_publish::forge;
use skep_store::activity::Action;
use skep_store::{Holder, Record};

use crate::{ResumeRequest, Skep};

/// How often a stop looks again at a colony whose lease is with a caller or a worker.
const HANDOVER_POLL: Duration = Duration::from_millis(20);

/// What to do about a colony that is still in the queue.
#[derive(Clone, Copy, PartialEq)]
pub enum IfQueued {
    /// Wait until it runs.
    Wait,
    /// Fail with [`Error::StillQueued`].
    Refuse,
}

/// What became of a follow-up.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Asked {
    /// The agent gets it when its present turn ends.
    Delivered,
    /// The colony has ended. Resuming it with this request gives the agent the follow-up.
    NeedsResume(ResumeRequest),
}

impl Skep {
    /// Gives the colony's agent a follow-up.
    pub fn ask(
        &self,
        id: &str,
        prompt: String,
        if_queued: IfQueued,
        progress: &mut dyn Progress,
    ) -> Result<Asked> {
        let id = self.find(id)?.id;
        let spec = self.spec(&id)?;
        if spec.headless_agent().is_none() {
            return Err(Error::NoAgent(id));
        }
        if self
            .call(&id, &Call::Ask(prompt.clone()), if_queued, progress)?
            .is_some()
        {
            return Ok(Asked::Delivered);
        }

        check_follow_up(&spec.settings.gateway, &spec.settings.rules, &prompt)?;
        // The call may have come too late for a colony that is still stopping.
        self.await_end(&id)?;
        Ok(Asked::NeedsResume(ResumeRequest {
            follow_up: Some(prompt),
            ..ResumeRequest::default()
        }))
    }

    /// Calls the colony once it has booted, and returns the connection. `None` if it has ended.
    pub fn call(
        &self,
        id: &str,
        call: &Call,
        if_queued: IfQueued,
        progress: &mut dyn Progress,
    ) -> Result<Option<UnixStream>> {
        let store = self.store()?;
        if store.find(id)?.status == Status::Queued {
            if if_queued == IfQueued::Refuse {
                return Err(Error::StillQueued);
            }
            progress.say("the colony is in the queue; waiting for it to start");
        }
        let record = store.await_change(id, |status| {
            matches!(status, Status::Queued | Status::Starting)
        })?;
        self.call_now(&record, call)
    }

    /// Calls the colony as `record` shows it. `None` if it has ended, or the call came too late.
    pub(crate) fn call_now(&self, record: &Record, call: &Call) -> Result<Option<UnixStream>> {
        record.check_not_in_lab()?;
        let Some(lease) = &record.lease else {
            return Ok(None);
        };
        if !record.status.is_live() {
            return Ok(None);
        }
        if let Some((place, text)) = call.text() {
            self.check_for_publishing_token(record, place, &text)?;
        }
        let connection = self.node_of(lease).call(&record.id, lease, call)?;
        if connection.is_some() {
            self.record_call(record, call);
        }
        Ok(connection)
    }

    fn record_call(&self, record: &Record, call: &Call) {
        let action = match call {
            Call::Exec { .. } => Action::Exec,
            Call::Ask(_) => Action::Ask,
            Call::Answer(_) | Call::AnswerTo { .. } | Call::Choose { .. } => Action::Answer,
            Call::Amend(_) | Call::Attach | Call::Files | Call::Dial(_) => return,
        };
        self.record_for(record, action, "");
    }

    /// Refuses `text` if it holds a token that skep publishes with. A colony's broker must never
    /// have those tokens, so the sender of the text makes this check.
    fn check_for_publishing_token(&self, record: &Record, place: &str, text: &[u8]) -> Result<()> {
        let forges = self.spec_to_read(&record.id)?.settings.forges;
        let quick = !Withheld::may_hold_token(text);
        let tokens = forge::credentials(&forges, &self.folders, quick)?;
        let named = tokens.iter().map(|(name, value)| (name.as_str(), value));
        Withheld::default()
            .and(Role::Publishing, named)
            .check(place, text)
    }

    /// Stops a colony and its jobs, and keeps its work. Returns its record once it has ended.
    ///
    /// The publishing that follows a run is stopped only in its checks or its review. Past those,
    /// this waits for it.
    #[tracing::instrument(skip_all, fields(colony = id))]
    pub fn stop(&self, id: &str) -> Result<Record> {
        let store = self.store()?;
        let mut record = store.find(id)?;
        record.check_not_in_lab()?;
        self.record_for(&record, Action::Stop, "");
        while record.status.is_live() && record.is_held_by(Holder::Caller) {
            std::thread::sleep(HANDOVER_POLL);
            record = store.find(id)?;
        }
        if let Some(lease) = &record.lease
            && matches!(lease.holder, Holder::Keeper | Holder::Fleet)
        {
            self.node_of(lease).stop(&record.id, lease)?;
        }

        // The keeper may have passed the colony to a worker on its way out. That one fails once its
        // checks are stopped, and is not cut off if it is past them.
        loop {
            let record = store.find(id)?;
            let is_being_published = record.is_held_by(Holder::Worker) && record.is_at_work();
            if !is_being_published {
                break;
            }
            self.stop_children(&record.id)?;
            std::thread::sleep(HANDOVER_POLL);
        }

        self.cancel_jobs(&record.id)?;
        self.stop_children(&record.id)?;
        store.find(id)
    }

    fn stop_children(&self, id: &str) -> Result<()> {
        for child in self.store()?.children_of(id)? {
            if child.status.is_live() {
                self.stop(&child.id)?;
            }
        }
        Ok(())
    }
}
