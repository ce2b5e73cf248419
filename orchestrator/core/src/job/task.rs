//! What each kind of job does, in its worker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use skep_model::passwords::{Passwords, in_words};
use skep_model::{Context, Progress, Result};
use skep_publish::Asker;
use skep_store::JobKind;

use super::steps::{fix, merge, proceed, publish, resume, update};
use crate::webhook::Run;
use crate::{
    ApplyRequest, ForkRequest, Forked, JobOutcome, LaunchRequest, ResumeRequest, Resumer, Skep,
};

/// The work of one job. Each `id` is a colony's whole id.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Launch(Box<LaunchRequest>),
    Resume {
        id: String,
        request: ResumeRequest,
    },
    Fork {
        id: String,
        request: ForkRequest,
    },
    Apply {
        id: String,
        request: ApplyRequest,
    },
    Publish {
        id: String,
        unclean: bool,
    },
    /// Publishes a colony whose keeper is just exiting, and finishes its run in the keeper's place.
    PublishAfterRun {
        id: String,
    },
    /// Publishes and merges this candidate, as far as an approval now allows.
    Proceed {
        id: String,
        candidate: String,
    },
    Update {
        id: String,
        resumer: Resumer,
    },
    Fix {
        id: String,
        resumer: Resumer,
    },
    Merge {
        id: String,
        asker: Asker,
        wait: bool,
    },
}

impl Task {
    pub(crate) fn kind(&self) -> JobKind {
        match self {
            Self::Launch(_) => JobKind::Launch,
            Self::Resume { .. } => JobKind::Resume,
            Self::Fork { .. } => JobKind::Fork,
            Self::Apply { .. } => JobKind::Apply,
            Self::Publish { .. } | Self::PublishAfterRun { .. } | Self::Proceed { .. } => {
                JobKind::Publish
            }
            Self::Update { .. } => JobKind::Update,
            Self::Fix { .. } => JobKind::Fix,
            Self::Merge { .. } => JobKind::Merge,
        }
    }

    /// The colony that it works on. A launch has none yet.
    pub(crate) fn colony(&self) -> Option<&str> {
        match self {
            Self::Launch(_) => None,
            Self::Resume { id, .. }
            | Self::Fork { id, .. }
            | Self::Apply { id, .. }
            | Self::Publish { id, .. }
            | Self::PublishAfterRun { id }
            | Self::Proceed { id, .. }
            | Self::Update { id, .. }
            | Self::Fix { id, .. }
            | Self::Merge { id, .. } => Some(id),
        }
    }

    /// The passwords to keep out of the job's record.
    pub(super) fn passwords(&self, skep: &Skep) -> Passwords {
        let passwords = Passwords::default();
        if let Some(id) = self.colony()
            && let Ok(spec) = skep.spec_to_read(id)
        {
            passwords.add(Vec::from(spec.passwords().clone()));
        }
        match self {
            Self::Launch(request) => passwords.add(request.passwords()),
            Self::Resume { request, .. } => {
                passwords.add(request.follow_up.iter().flat_map(|text| in_words(text)))
            }
            Self::Fork { request, .. } => {
                passwords.add(request.follow_up().into_iter().flat_map(in_words))
            }
            _ => Vec::new(),
        };
        passwords
    }

    pub(super) fn run(self, skep: &Skep, progress: &mut dyn Progress) -> Result<JobOutcome> {
        match self {
            Self::Launch(request) => {
                let id = skep.launch(*request, progress)?.detach(progress)?;
                Ok(JobOutcome::Started(id))
            }
            Self::Resume { id, request } => resume(skep, &id, request, Resumer::Worker, progress),
            Self::Fork { id, request } => match skep.fork(&id, request, progress)? {
                Forked::Stopped(id) => Ok(JobOutcome::Forked(id)),
                Forked::Queued(run) => Ok(JobOutcome::Forked(run.start()?.detach(progress)?)),
            },
            Self::Apply { id, request } => {
                let applied = skep.apply_with(&id, &request, progress, ignore_signals)?;
                progress.say(applied);
                Ok(JobOutcome::Done)
            }
            Self::Publish { id, unclean } => publish(skep, &id, unclean, Run::GoesOn, progress),
            Self::PublishAfterRun { id } => publish(skep, &id, false, Run::IsOver, progress),
            Self::Proceed { id, candidate } => proceed(skep, &id, &candidate, progress),
            Self::Update { id, resumer } => update(skep, &id, resumer, progress),
            Self::Fix { id, resumer } => fix(skep, &id, resumer, progress),
            Self::Merge { id, asker, wait } => merge(skep, &id, asker, wait, progress),
        }
    }
}

/// Lets this worker finish whatever asks it to end, as a service manager does when it stops.
fn ignore_signals() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))
            .cannot("handle signals")?;
    }
    Ok(())
}
