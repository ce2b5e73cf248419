//! Starts a colony on another's published work.

use std::time::Duration;

use skep_config::{REPOSITORY_FILE, Subject};
use skep_git::{Git, Source};
use skep_model::publishing::Below;
use skep_model::{Error, Fix, Progress, Result, Stage, Status};
use skep_store::{JobState, Jobs, Record};

use crate::Skep;

/// How often the colony below is looked at, while it is not published.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Where a colony in a stack starts.
pub(super) struct Start {
    pub(super) source: Source,
    pub(super) subject: Subject,
    /// `None` if the work below is merged already, so that the colony starts from the base.
    pub(super) below: Option<Below>,
}

impl Skep {
    /// Waits until the colony `id` is published, and returns its work as a base.
    pub(super) fn start_after(&self, id: &str, progress: &mut dyn Progress) -> Result<Start> {
        let record = self.await_published(id, progress)?;
        let spec = self.spec(&record.id)?;
        let (commit, below) = match &record.publication {
            Some(published) if record.stage != Some(Stage::Merged) => {
                let below = Below {
                    colony: record.id.clone(),
                    branch: published.branch.clone(),
                    commit: published.commit.clone(),
                    pull_request: published.pull_request.clone(),
                };
                (published.commit.clone(), Some(below))
            }
            _ => {
                progress.say(format_args!(
                    "colony {} is merged, so this one starts from its base as that is now",
                    record.id
                ));
                (skep_publish::present_base(&spec, &self.store()?)?, None)
            }
        };

        let source =
            spec.checkout()?
                .source_at(&Git::from_env(), Some(&commit), &self.folders.cache)?;
        let subject = Subject {
            names: spec.repository_names(),
            own_file: source.base_file(REPOSITORY_FILE)?,
        };
        Ok(Start {
            source,
            subject,
            below,
        })
    }

    fn await_published(&self, id: &str, progress: &mut dyn Progress) -> Result<Record> {
        let mut record = self.find(id)?;
        self.spec_to_read(&record.id)?.checkout()?;
        let mut last_said = String::new();
        while let Some(why) = self.waits_for(&record)? {
            if why != last_said {
                // The wait may be long, and should not end in an error that was there all along.
                let ready = self.check_ready_for(record.sandbox, &skep_model::Place::Local);
                ready.or_else(|_| self.check_ready())?;
                progress.say(format_args!(
                    "waiting for colony {} to be published; {why}",
                    record.id
                ));
                last_said = why;
            }
            std::thread::sleep(POLL_INTERVAL);
            record = self.find(&record.id)?;
        }
        Ok(record)
    }

    /// Why the colony is not published yet. Fails if nothing that is under way would publish it.
    fn waits_for(&self, record: &Record) -> Result<Option<String>> {
        let id = &record.id;
        if record.status == Status::Flagged {
            return Err(Error::Flagged(id.clone()));
        }
        if record.is_at_work() || self.has_running_job(id)? {
            return Ok(Some("it is still at work".to_owned()));
        }
        let is_pushed = record.publication.is_some();
        match record.stage {
            Some(Stage::Closed) => Err(Error::usage(format_args!(
                "the pull request of colony {id} is closed"
            ))
            .with_fix(Fix::Reopen(id.clone()))),
            Some(Stage::Pushed | Stage::Open | Stage::OpenForApproval | Stage::Merged) => Ok(None),
            Some(Stage::Escalated) if is_pushed => Ok(None),
            Some(stage) => Ok(Some(format!("it waits for a person ({stage})"))),
            // It may have been finished since the record was read.
            None if self.find(id)?.stage.is_some() => Ok(Some("it is still at work".to_owned())),
            None => Err(Error::usage(format_args!("colony {id} is not published"))
                .with_fix(Fix::Publish(id.clone()))),
        }
    }

    /// A merge that waits for CI does not count, as it changes nothing that a colony builds on.
    fn has_running_job(&self, id: &str) -> Result<bool> {
        let Some(jobs) = Jobs::open_existing(&self.folders) else {
            return Ok(false);
        };
        Ok(jobs.of_colony(id)?.iter().any(|job| {
            matches!(job.state, JobState::Running) && job.kind != skep_store::JobKind::Merge
        }))
    }
}
