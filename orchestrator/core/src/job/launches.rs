//! Launches that run as jobs. Until one has made its colony, only its job shows it.

use skep_model::passwords::Passwords;
use skep_model::{Error, JobId, Message, Result, text};
use skep_store::{JobRecord, JobState, Jobs};

use super::outcome::StoredOutcome;
use super::{Job, JobOutcome, Task};
use crate::{LaunchRequest, Skep, Work};

/// How much of its task a launch keeps.
const ABOUT_WIDTH: usize = 200;

/// A launch that was asked for as a job.
pub struct Launching {
    /// Its job.
    pub job: JobId,
    /// When it was asked for, in seconds since the Unix epoch.
    pub created: i64,
    /// The start of its task, issue or command, redacted.
    pub about: String,
    /// How far it has come.
    pub state: LaunchState,
    /// All that it has reported.
    pub messages: Vec<Message>,
}

/// How far a launch has come.
pub enum LaunchState {
    /// It fetches, sets up, or waits for the colony that it builds on.
    UnderWay,
    /// It made no colony.
    Failed(Error),
    /// The colony with this id runs, or waits in the queue.
    Started(String),
}

impl Skep {
    /// Like [`Self::launch`], as a job. It ends once the colony runs or is queued.
    pub fn launch_as_job(&self, request: LaunchRequest) -> Result<Job> {
        let about = about(&request);
        let job = self.submit(Task::Launch(request.into()))?;
        Jobs::open(&self.folders)?.describe(job.id, &self.asker(), &about)?;
        Ok(job)
    }

    /// Those launches of whoever is asking that are under way or have failed, the oldest first.
    pub fn launches(&self) -> Result<Vec<Launching>> {
        let Some(jobs) = Jobs::open_existing(&self.folders) else {
            return Ok(Vec::new());
        };
        let records = jobs.launches_of(&self.asker())?;
        records
            .into_iter()
            .map(|job| self.report_launch(&jobs, job))
            .collect()
    }

    /// The launch with this job, if it is one of whoever is asking.
    pub fn launching(&self, job: JobId) -> Result<Option<Launching>> {
        let jobs = Jobs::open(&self.folders)?;
        match jobs.get(job) {
            Ok(job) if job.asker == Some(self.asker()) => self.report_launch(&jobs, job).map(Some),
            _ => Ok(None),
        }
    }

    /// Cancels a launch that is under way, and forgets it. A colony that it has made stays.
    pub fn give_up(&self, launch: &Launching) -> Result<()> {
        if matches!(launch.state, LaunchState::UnderWay) {
            self.job(launch.job).cancel()?;
        }
        Jobs::open(&self.folders)?.remove(launch.job)
    }

    /// A token has its own launches, as it may see less than its owner.
    fn asker(&self) -> String {
        let actor = self.actor();
        format!("{} {}", actor.via, actor.person.unwrap_or_default())
    }

    fn report_launch(&self, jobs: &Jobs, job: JobRecord) -> Result<Launching> {
        let state = match job.state {
            JobState::Running => LaunchState::UnderWay,
            JobState::Failed(error) => LaunchState::Failed(error),
            JobState::Done(outcome) => match StoredOutcome::read(outcome, &self.folders)? {
                JobOutcome::Started(id) => LaunchState::Started(id),
                _ => LaunchState::Failed(Error::failed("the launch ended without a colony")),
            },
        };
        Ok(Launching {
            job: job.id,
            created: job.created,
            about: job.about.unwrap_or_default(),
            state,
            messages: jobs.messages(job.id, 0)?,
        })
    }
}

fn about(request: &LaunchRequest) -> String {
    let words = match &request.work {
        Work::Agent { name, task, .. } => task
            .as_ref()
            .or(request.issue.as_ref())
            .unwrap_or(name)
            .clone(),
        command => command.text(),
    };
    let passwords = Passwords::default();
    passwords.add(request.passwords());
    let redacted = passwords.redactor().redact_str(&text::visible(&words));
    text::shortened(&redacted, ABOUT_WIDTH)
}
