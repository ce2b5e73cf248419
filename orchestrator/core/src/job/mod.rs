//! Jobs: long work that a worker process runs, and whose progress and result the store keeps.
//!
//! A job outlives whoever asked for it, and any front end can show it. Each of its steps works out
//! what is left to do, so one whose worker was killed is simply asked for again.

mod launches;
mod outcome;
mod steps;
mod task;
pub(crate) mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, pidfd_send_signal};
use skep_model::{Error, Fix, Folders, JobId, Message, Progress, Result, Stage};
use skep_store::{Holder, JobKind, JobState, Jobs, Lease, Record};

pub use self::launches::{LaunchState, Launching};
pub use self::outcome::JobOutcome;
use self::outcome::StoredOutcome;
pub(crate) use self::task::Task;
use crate::{ApplyRequest, ForkRequest, ResumeRequest, Skep};

/// How often a job's progress is read. Its end is noticed at once.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A handle to a job. Dropping it leaves the job running.
#[derive(Clone)]
pub struct Job {
    folders: Folders,
    id: JobId,
}

/// A job that a person should know of: one that runs, or that has failed.
pub struct JobReport {
    /// What it does.
    pub kind: JobKind,
    /// When it was asked for, in seconds since the Unix epoch.
    pub created: i64,
    /// Why it failed. `None` while it runs.
    pub error: Option<Error>,
    /// The last thing that it reported.
    pub last_message: Option<Message>,
}

impl Skep {
    /// The job with this id.
    pub fn job(&self, id: JobId) -> Job {
        Job {
            folders: self.folders.clone(),
            id,
        }
    }

    /// Like [`Self::resume`], as a job. It ends once the colony runs or is queued.
    pub fn resume_as_job(&self, id: &str, request: ResumeRequest) -> Result<Job> {
        self.submit(Task::Resume {
            id: self.find(id)?.id,
            request,
        })
    }

    /// Like [`Self::fork`], as a job. It ends once the copy is made, and runs or is queued if it has
    /// a follow-up.
    pub fn fork_as_job(&self, id: &str, request: ForkRequest) -> Result<Job> {
        self.submit(Task::Fork {
            id: self.find(id)?.id,
            request,
        })
    }

    /// Like [`Self::apply`], as a job.
    pub fn apply_as_job(&self, id: &str, request: ApplyRequest) -> Result<Job> {
        self.submit(Task::Apply {
            id: self.find(id)?.id,
            request,
        })
    }

    /// The colony's newest job of each kind, if that still runs or has failed. A failure from
    /// before the colony's last run ended is left out.
    pub fn jobs(&self, id: &str) -> Result<Vec<JobReport>> {
        Ok(self.jobs_of_each(&[self.find(id)?])?.remove(0))
    }

    /// [`Self::jobs`] for each of `records`, in the same order.
    pub fn jobs_of_each(&self, records: &[Record]) -> Result<Vec<Vec<JobReport>>> {
        let jobs = Jobs::open_existing(&self.folders);
        let of_one = |record| match &jobs {
            Some(jobs) => Self::report_jobs(jobs, record),
            None => Ok(Vec::new()),
        };
        records.iter().map(of_one).collect()
    }

    fn report_jobs(jobs: &Jobs, record: &Record) -> Result<Vec<JobReport>> {
        let mut newest = BTreeMap::new();
        for job in jobs.of_colony(&record.id)? {
            newest.insert(job.kind, job);
        }

        let is_publishing = |kind| matches!(kind, JobKind::Publish | JobKind::Update);
        let last_published = newest
            .values()
            .filter(|job| is_publishing(job.kind) && matches!(job.state, JobState::Done(_)))
            .map(|job| job.id)
            .max();

        let mut reports = Vec::new();
        for job in newest.into_values() {
            let is_merged = record.stage == Some(Stage::Merged);
            let is_overtaken = (is_merged && matches!(job.kind, JobKind::Update | JobKind::Fix))
                || (is_publishing(job.kind) && last_published > Some(job.id));
            let is_current = !record.status.is_live()
                && record.ended.is_none_or(|ended| ended <= job.created)
                && !is_overtaken;
            let error = match job.state {
                JobState::Running => None,
                JobState::Failed(error) if is_current => Some(error),
                JobState::Failed(_) | JobState::Done(_) => continue,
            };
            let last_message = jobs.messages(job.id, 0)?.pop();
            reports.push(JobReport {
                kind: job.kind,
                created: job.created,
                error,
                last_message,
            });
        }
        Ok(reports)
    }

    /// Records a job, and starts its worker.
    pub(crate) fn submit(&self, task: Task) -> Result<Job> {
        let jobs = Jobs::open(&self.folders)?;
        let id = jobs.add(task.kind(), task.colony())?;
        match worker::spawn(self, id, task) {
            // The worker runs either way, and records its lease again as it claims the job.
            Ok(lease) => {
                let _ = jobs.assign(id, &lease);
            }
            Err(error) => jobs.finish(id, &Err::<(), _>(error))?,
        }
        Ok(self.job(id))
    }

    /// Cancels each job of the colony that still runs.
    pub(crate) fn cancel_jobs(&self, colony: &str) -> Result<()> {
        let Some(jobs) = Jobs::open_existing(&self.folders) else {
            return Ok(());
        };
        for job in jobs.of_colony(colony)? {
            // A launch or a resume ends by itself once its colony is stopped, and an apply must not
            // be cut off while it writes.
            let is_left_to_end =
                matches!(job.kind, JobKind::Launch | JobKind::Resume | JobKind::Apply);
            if is_left_to_end || !matches!(job.state, JobState::Running) {
                continue;
            }
            if job.lease.is_in_running_lab() {
                let cause = format_args!("the {} job of colony {colony} runs in a lab", job.kind);
                return Err(Error::usage(cause).with_fix(Fix::JoinLab(colony.to_owned())));
            }
            self.job(job.id).cancel()?;
        }
        Ok(())
    }
}

impl Job {
    /// The number by which [`Skep::job`] finds it again.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Reports the job's messages, from its first on, until it has ended. Returns its result.
    pub fn wait(&self, progress: &mut dyn Progress) -> Result<JobOutcome> {
        let outcome = self.wait_until(None, progress)?;
        Ok(outcome.expect("only a deadline ends the wait before the job"))
    }

    /// Like [`Self::wait`], but returns `None` if the job still runs after `time`.
    pub fn wait_for(
        &self,
        time: Duration,
        progress: &mut dyn Progress,
    ) -> Result<Option<JobOutcome>> {
        self.wait_until(Instant::now().checked_add(time), progress)
    }

    /// Ends the job at once, and returns when its worker is gone. A child colony that it started
    /// then stops by itself.
    pub fn cancel(&self) -> Result<()> {
        let jobs = Jobs::open(&self.folders)?;
        let kind = jobs.get(self.id)?.kind;
        let stopped = Error::failed(format_args!("the {kind} job was stopped"));
        // If the disk is full, the job must end all the same. It then shows as killed.
        let _ = jobs.finish(self.id, &Err::<(), _>(stopped));

        // A worker may have claimed the job meanwhile, so the lease is read only now.
        let lease = jobs.get(self.id)?.lease;
        if lease.holder == Holder::Worker
            && let Some(pidfd) = lease.process.open()
        {
            // This fails only if the worker has just ended by itself.
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
            lease.process.wait()?;
        }
        Ok(())
    }

    /// The lease of the process that is responsible for the job.
    pub(crate) fn lease(&self) -> Result<Lease> {
        Ok(Jobs::open(&self.folders)?.get(self.id)?.lease)
    }

    fn wait_until(
        &self,
        deadline: Option<Instant>,
        progress: &mut dyn Progress,
    ) -> Result<Option<JobOutcome>> {
        let jobs = Jobs::open(&self.folders)?;
        let mut reported = 0;
        loop {
            // The state is read first, so that the last round reports every message.
            let job = jobs.get(self.id)?;
            for message in jobs.messages(self.id, reported)? {
                reported += 1;
                progress(message);
            }

            let result = match job.state {
                JobState::Running
                    if deadline.is_some_and(|deadline| deadline <= Instant::now()) =>
                {
                    return Ok(None);
                }
                JobState::Running => {
                    pause_unless_exited(&job.lease);
                    continue;
                }
                JobState::Done(outcome) => StoredOutcome::read(outcome, &self.folders),
                JobState::Failed(error) => Err(error),
            };
            // The worker may hold the colony's lease until it exits.
            if job.lease.holder == Holder::Worker {
                job.lease.process.wait()?;
            }
            return result.map(Some);
        }
    }
}

/// Waits for [`POLL_INTERVAL`], or until the holder of `lease` exits.
fn pause_unless_exited(lease: &Lease) {
    let Some(pidfd) = lease.process.open() else {
        // A worker in a lab cannot be watched from its host.
        if lease.is_in_running_lab() {
            std::thread::sleep(POLL_INTERVAL);
        }
        return;
    };
    let timeout = POLL_INTERVAL.try_into().ok();
    // An interrupted wait only makes the next look come early.
    let _ = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], timeout.as_ref());
}
