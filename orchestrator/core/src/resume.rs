//! Runs a colony that has ended again, on the same worktree and with the same conversation.

use std::ffi::OsString;
use std::fs;

use serde::{Deserialize, Serialize};
use skep_config::Config;
use skep_gateway::Budget;
use skep_model::agent::Agent;
use skep_model::agent::prompt::GO_ON;
use skep_model::network::{Amendment, SecretSetting};
use skep_model::units::{Size, TimeSpan};
use skep_model::{Error, Fault, LogEvent, Place, Progress, Result, Stage, Status, Terminal};
use skep_node::egress::Supply;
use skep_node::native::{collector, probe};
use skep_store::activity::Action;
use skep_store::{Colony, EventLog, Lock, Record, Store, StoredSpec};

use crate::run::Undo;
use crate::{Prepared, RuleChange, Run, Skep, agent, amend, fleet, image, mem0, recall, vault};

/// What is to be different in a colony's next run. All else stays as it was.
#[derive(Default, Serialize, Deserialize)]
pub struct ResumeRequest {
    /// The prompt for the agent's next turn.
    pub follow_up: Option<String>,
    /// If the model never got the last prompt, the follow-up takes its place and is not added to it.
    pub withdraws_prompt: bool,
    /// Another command, for this run and all later ones. Only a colony with no agent takes one.
    pub command: Option<Vec<OsString>>,
    /// Gives the agent the new comments on its pull request too, and publishes the result.
    pub review: bool,
    /// Publishes the work if the command succeeds, even if the launch did not ask for that.
    pub publish: bool,
    /// Another place to run, for this run and all later ones.
    pub on: Option<Place>,
    /// A new limit on the wall time.
    pub timeout: Option<TimeSpan>,
    /// A new size for the guest's memory.
    pub memory: Option<Size>,
    /// A new budget, for all of the colony's runs together.
    pub budget: Option<Budget>,
    /// A change to its network rules, which stays even if this run does not start.
    pub rules: RuleChange,
    /// More secrets to bind, for this run and all later ones.
    pub secrets: Vec<SecretSetting>,
    /// A new size for the command's terminal, if it has one.
    pub terminal: Option<Terminal>,
    /// The commit whose failed CI the follow-up is about. The run counts against `fix.attempts`.
    pub fixes: Option<String>,
}

impl ResumeRequest {
    /// What the activity log says of it.
    fn describe(&self) -> String {
        let mut parts = Vec::new();
        if self.command.is_some() {
            parts.push("another command".to_owned());
        }
        if self.review {
            parts.push("the review's comments".to_owned());
        }
        parts.extend(
            self.secrets
                .iter()
                .map(|secret| format!("the secret {}", secret.binding)),
        );
        parts.join("; ")
    }
}

impl Skep {
    /// Starts a colony that has ended again. It returns once the colony is in the queue.
    ///
    /// This is [`Self::reopen`] and [`Prepared::start`] in one call.
    pub fn resume(
        &self,
        id: &str,
        request: ResumeRequest,
        progress: &mut dyn Progress,
    ) -> Result<Run> {
        self.reopen(id, request, progress)?.start()
    }

    /// Readies a colony for another run, and puts it back in the queue.
    #[tracing::instrument(skip_all, fields(colony = id))]
    pub fn reopen(
        &self,
        id: &str,
        mut request: ResumeRequest,
        progress: &mut dyn Progress,
    ) -> Result<Prepared> {
        let store = self.store()?;
        let record = store.find(id)?;
        check_may_run_again(&record)?;
        if record.sandbox == skep_model::Sandbox::External {
            self.collect_from_platform(&record.id, progress)?;
        }
        let is_follow_up = request.follow_up.is_some();
        let detail = request.describe();
        self.renew_for(&record, &mut request, progress)?;
        let before = self.spec(&record.id)?;
        let mut spec = self.spec(&record.id)?;
        let colony = spec.colony();

        let has_failed_checks = request.fixes.is_some()
            || (record.stage == Some(Stage::CheckFailed) && !record.has_newer_work);
        let rules = request.rules.clone();
        let secrets = request.secrets.clone();
        let withdraws_prompt = request.withdraws_prompt;
        let follow_up = apply_request(&mut spec, request, &store)?;
        if let Some(agent) = &mut spec.agent {
            if withdraws_prompt && let Some(follow_up) = &follow_up {
                agent.prompt = follow_up.clone();
            }
            next_prompt(agent, &colony, follow_up)?;
            spec.command = agent.command(agent.begun);
        }
        let config = Config::for_names(&self.folders, spec.repository_names())?;
        spec.settings.gateway.renew(&config.settings()?.gateway);
        if has_failed_checks {
            crate::routing::climb(&mut spec, &config, progress);
        }

        // A secret that is misspelt must not be recorded as added.
        if !secrets.is_empty()
            && let Some(error) = Supply::missing(&spec.settings.egress, &self.folders)?.pop()
        {
            return Err(error);
        }
        fleet::make_portable(&mut spec.settings, spec.terminal)?;
        self.check_ready_for(spec.settings.sandbox, &spec.settings.on)?;
        probe::check_ahead(&spec.settings, spec.publish, &self.folders)?;
        image::keep(&spec.settings, &self.folders, progress)?;
        if let Some(agent) = &spec.agent {
            agent::install(agent, &self.folders, progress)?;
        }

        let notes = vault::select(&spec, &config, progress)?;
        let memories = mem0::select(&spec, &config, progress)?;
        recall::allow(&mut spec, config.recall.colonies);

        self.amend(&spec.id, &rules, progress)?;
        // The last run may still be being published.
        store.await_idle(&spec.id)?;
        let copying = colony.lock(Lock::Copying, progress)?;
        store.requeue(&spec)?;
        drop(copying);
        let saved = self
            .save_with_current_checkout(&mut spec)
            .and_then(|()| notes.stage(&colony))
            .and_then(|()| memories.stage(&colony))
            .and_then(|()| log_secrets(&spec, &secrets));
        if let Err(error) = saved {
            store.pass_lease(&spec.id, None)?;
            return Err(error);
        }
        let action = if is_follow_up {
            Action::Ask
        } else {
            Action::Resume
        };
        self.record_for(&record, action, detail);
        Ok(Prepared::new(
            self.clone(),
            store,
            spec,
            Undo::Restore(before.into()),
        ))
    }

    /// If the colony's pull request has ended, moves it to the present base before anything is spent,
    /// and adds that to what its agent is told.
    fn renew_for(
        &self,
        record: &Record,
        request: &mut ResumeRequest,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        // A review and a fix have just found the pull request.
        if record.pull_request().is_none() || request.review || request.fixes.is_some() {
            return Ok(());
        }
        let store = self.store()?;
        store.await_idle(&record.id)?;
        let has_ended = matches!(record.stage, Some(Stage::Merged | Stage::Closed));
        let spec = self.spec(&record.id)?;
        match skep_publish::renew(&spec, &store, progress) {
            Ok(Some(renewed)) if spec.headless_agent().is_some() => {
                let parts = [
                    request.follow_up.take(),
                    Some(renewed.notice.into()),
                    renewed.conflicts,
                ];
                request.follow_up = Some(Vec::from_iter(parts.into_iter().flatten()).join("\n\n"));
            }
            Ok(_) => {}
            // Publishing looks again, so a forge that is down need not hold the run up.
            Err(error) if !has_ended => progress.say(format_args!(
                "cannot tell whether its pull request is still open: {}",
                error.cause()
            )),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Until the colony was queued, an update could move its work to another worktree.
    fn save_with_current_checkout(&self, spec: &mut StoredSpec) -> Result<()> {
        let current = self.spec(&spec.id)?;
        spec.checkout = current.checkout;
        spec.publishing = current.publishing;
        spec.save()
    }

    /// Takes back the files of an external colony's last run, if they are still on their way.
    fn collect_from_platform(&self, id: &str, progress: &mut dyn Progress) -> Result<()> {
        let local = skep_node::LocalSpec {
            spec: self.spec(id)?.for_node()?,
            folders: self.folders.clone(),
        };
        collector::collect(&local, progress).map(drop)
    }
}

/// Changes `spec` as `request` says, and returns the follow-up for its agent, if there is one.
fn apply_request(
    spec: &mut StoredSpec,
    request: ResumeRequest,
    store: &Store,
) -> Result<Option<String>> {
    if request.publish || request.review {
        spec.check_may_have_work()?;
    }
    if let Some(command) = request.command {
        if spec.agent.is_some() {
            return Err(Error::usage(format_args!(
                "colony {} runs an agent, and takes no command; ask the agent to run it",
                spec.id
            )));
        }
        spec.command = command;
    }
    if let Some(place) = request.on {
        spec.settings.on = place;
    }
    if let Some(timeout) = request.timeout {
        spec.settings.timeout = timeout;
    }
    if let Some(memory) = request.memory {
        spec.settings.memory = memory;
    }
    if let Some(budget) = request.budget {
        spec.settings.gateway.budget = budget;
    }
    if spec.terminal.is_some() && request.terminal.is_some() {
        spec.terminal = request.terminal;
    }
    spec.settings.egress.secrets.extend(request.secrets);
    spec.fixed.extend(request.fixes);
    spec.publish |= request.publish || request.review;

    if !request.review {
        return Ok(request.follow_up);
    }
    let comments = skep_publish::follow::review(spec, store)?;
    match request.follow_up {
        Some(words) => Ok(Some(format!("{words}\n\n{comments}"))),
        None => Ok(Some(comments)),
    }
}

fn log_secrets(spec: &StoredSpec, secrets: &[SecretSetting]) -> Result<()> {
    let changes = secrets.iter().map(|secret| Amendment::Secret {
        binding: secret.binding.to_string(),
    });
    amend::log(spec, changes)
}

fn check_may_run_again(record: &Record) -> Result<()> {
    let id = &record.id;
    let status = record.status;
    record.check_not_imported()?;
    if status == Status::Flagged {
        return Err(Error::new(
            Fault::Policy,
            format_args!("colony {id} defeated a control, so it never runs again"),
        ));
    }
    if status.is_live() {
        return Err(Error::StillLive {
            id: id.clone(),
            status,
        });
    }
    Ok(())
}

/// Sets the prompt for the agent's next turn. If the model never got the last one, that is sent
/// again, before any follow-up.
fn next_prompt(agent: &mut Agent, colony: &Colony, follow_up: Option<String>) -> Result<()> {
    let delivered = was_prompt_delivered(agent, colony);
    match follow_up {
        Some(follow_up) if delivered => {
            if !agent.can_go_on() {
                return Err(Error::usage(format_args!(
                    "to take a follow-up, the agent needs agent.{}.resume",
                    agent.name
                )));
            }
            agent.prompt = follow_up;
        }
        // Whoever saw the last prompt fail may well send it again themselves.
        Some(follow_up) if is_repeat(&agent.prompt, &follow_up) => {}
        Some(follow_up) => {
            let both = format!("{}\n\n{follow_up}", agent.prompt);
            agent.prompt = skep_model::agent::prompt::compose(&both)?;
        }
        None if delivered && agent.can_go_on() => agent.prompt = GO_ON.to_owned(),
        // The last prompt is sent again.
        None => {}
    }
    agent.begun |= delivered;
    agent.events_before = fs::metadata(colony.event_log()).map_or(0, |journal| journal.len());
    Ok(())
}

/// Whether `follow_up` is the whole of `prompt`, or of the paragraphs at its start or its end.
fn is_repeat(prompt: &str, follow_up: &str) -> bool {
    let prompt = prompt.trim();
    let follow_up = follow_up.trim();
    prompt == follow_up
        || prompt.starts_with(&format!("{follow_up}\n\n"))
        || prompt.ends_with(&format!("\n\n{follow_up}"))
}

/// Whether the event log shows a reply to the last prompt. An agent without a task has no prompt to
/// miss.
fn was_prompt_delivered(agent: &Agent, colony: &Colony) -> bool {
    if agent.task.is_none() {
        return true;
    }
    EventLog::read(colony, agent.events_before)
        .any(|line| matches!(line.event, LogEvent::Agent(event) if event.is_reply()))
}

#[cfg(test)]
mod tests {
    use super::is_repeat;

    #[test]
    fn only_a_whole_prompt_that_was_not_delivered_counts_as_sent_again() {
        assert!(is_repeat("Fix it\n", " Fix it"));
        assert!(is_repeat("Fix it\n\nAnd test it", "And test it"));
        assert!(!is_repeat("Fix it", "it"));
    }
}
