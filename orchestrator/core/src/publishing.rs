//! Publishes, approves and merges a colony's work. Each of these starts a [`Job`].

use serde::{Deserialize, Serialize};
use skep_git::Git;
use skep_ledger::{Permit, Proof};
use skep_model::publishing::PullOptions;
use skep_model::{Error, Fault, Message, Progress, Result};
use skep_publish::Asker;
use skep_publish::approval::{self, Preview, Signing};
use skep_store::activity::{Action, Actor};
use skep_store::{Lock, Record, StoredSpec, check_write_switch};

use crate::job::Task;
use crate::{Job, Skep};

/// On what terms a colony's work is published.
#[derive(Default)]
pub struct PublishRequest {
    /// The text of the commit and the pull request, from now on.
    pub message: Option<String>,
    /// Publishes the work even though the colony did not stop cleanly.
    pub unclean: bool,
    /// The files and folders whose changes are left out, from now on and in place of any earlier ones.
    pub without: Option<Vec<String>>,
    /// More for its pull request. A branch can be named until it is pushed.
    pub options: PullOptions,
}

impl PublishRequest {
    fn changes_spec(&self) -> bool {
        self.message.is_some() || self.without.is_some() || self.options != PullOptions::default()
    }

    fn apply_to(self, spec: &mut StoredSpec) -> Result<()> {
        if let Some(text) = &self.message {
            spec.set_message(text);
        }
        if let Some(paths) = self.without {
            spec.publishing.without = paths;
        }
        let branch = spec.branch();
        spec.publishing.options.add(checked(self.options)?);
        let remote = spec.checkout()?.destination(&Git::from_env())?;
        if spec.branch() != branch && remote.last_pushed()?.is_some() {
            return Err(Error::usage(format_args!(
                "colony {} is pushed as {branch}, and keeps that name",
                spec.id
            )));
        }
        Ok(())
    }
}

/// `options` with the name of its branch checked, and without the prefix.
pub(crate) fn checked(mut options: PullOptions) -> Result<PullOptions> {
    if let Some(name) = &options.branch {
        options.branch = Some(skep_git::name_under_prefix(name)?.to_owned());
    }
    Ok(options)
}

/// On what terms a person wants a pull request merged.
#[derive(Clone, Copy, Default)]
pub struct MergeRequest {
    /// Try until it is merged, or needs a person.
    pub wait: bool,
    /// Do not wait for CI that has not begun or was skipped.
    pub without_ci: bool,
}

/// Who resumes a colony when a job finds work for its agent.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Resumer {
    /// The job's worker does, and leaves it running.
    Worker,
    /// The caller does, in order to watch it. The job ends with
    /// [`NeedsResume`](crate::JobOutcome::NeedsResume).
    Caller,
}

/// A person's signed answer to a request for approval.
pub struct Approval<'a> {
    /// The request's nonce.
    pub nonce: &'a str,
    /// Who signed.
    pub approver: &'a str,
    /// What they signed.
    pub signing: Signing,
    /// Their signature of [`Preview::message`].
    pub proof: Proof,
}

impl Skep {
    /// Takes the colony's work through the gates, pushes it, and on a forge opens a pull request.
    pub fn publish(&self, id: &str, request: PublishRequest) -> Result<Job> {
        let store = self.store()?;
        let record = store.find(id)?;
        let id = record.id.clone();
        let unclean = request.unclean;
        check_write_switch(&self.folders)?;
        let mut detail = "publish".to_owned();
        if let Some(paths) = request.without.as_ref().filter(|paths| !paths.is_empty()) {
            // A path that is misspelt would publish what was meant to stay behind.
            self.diff(&id, &mut drop)?.patch_of(paths)?;
            detail += &format!(" without {}", paths.join(", "));
        }

        if request.changes_spec() {
            // Under these locks, nothing resumes, updates or publishes the colony meanwhile.
            let _turn = self.colony(&id).lock(Lock::Publishing, &mut drop)?;
            store.transaction(|| {
                skep_publish::check_may_take(&store.find(&id)?, unclean)?;
                let mut spec = self.spec(&id)?;
                request.apply_to(&mut spec)?;
                spec.save()
            })?;
        }
        self.record_for(&record, Action::Publish, detail);
        self.submit(Task::Publish { id, unclean })
    }

    /// Asks for those of the approvals that the colony waits for that are `wanted`, and returns the
    /// request's nonce. If `approver` is given, nobody else may answer.
    pub fn request_approval(
        &self,
        id: &str,
        approver: Option<&str>,
        wanted: impl Fn(&Permit) -> bool,
    ) -> Result<String> {
        let store = self.store()?;
        let spec = self.spec(&store.find(id)?.id)?;
        approval::request(&spec, &store, approver, wanted)
    }

    /// What the request with this nonce asks for. The nonce is not used up.
    pub fn preview_approval(&self, nonce: &str) -> Result<Preview> {
        approval::preview(&self.folders, &self.store()?, nonce)
    }

    /// Records an approval of what `preview` showed. The job then publishes and merges that work,
    /// as far as is now allowed.
    pub fn approve(&self, preview: &Preview, approval: Approval) -> Result<Job> {
        let Approval {
            nonce,
            approver,
            signing,
            proof,
        } = approval;
        approval::grant(
            &self.folders,
            &self.store()?,
            nonce,
            approver,
            self.actor().person.as_deref(),
            signing,
            proof,
        )?;
        let permits: Vec<_> = preview.permits.iter().map(Permit::to_string).collect();
        let signed = match signing {
            Signing::Candidate => permits.join(", "),
            Signing::Workflows => "the repository's workflows".to_owned(),
        };
        let signer = Actor {
            person: Some(approver.to_owned()),
            ..self.actor()
        };
        self.acting_as(signer).record_for(
            &self.find(&preview.colony)?,
            Action::Approve,
            format_args!("{signed}: {}", preview.title),
        );
        self.submit(Task::Proceed {
            id: preview.colony.clone(),
            candidate: preview.candidate.clone(),
        })
    }

    /// Merges the colony's pull request, if it meets every condition.
    pub fn merge(&self, id: &str, request: MergeRequest) -> Result<Job> {
        let asker = if request.without_ci {
            Asker::PersonWithoutCi
        } else {
            Asker::Person
        };
        self.submit_writing(id, Action::Merge, "merge", |id| Task::Merge {
            id,
            asker,
            wait: request.wait,
        })
    }

    /// Brings the colony's branch up to date with its base. Its agent resolves any conflicts.
    pub fn update(&self, id: &str, resumer: Resumer) -> Result<Job> {
        self.submit_writing(id, Action::Publish, "update", |id| Task::Update {
            id,
            resumer,
        })
    }

    /// Has the colony's agent fix the failed CI of its pull request.
    pub fn fix(&self, id: &str, resumer: Resumer) -> Result<Job> {
        self.submit_writing(id, Action::Publish, "fix its CI", |id| Task::Fix {
            id,
            resumer,
        })
    }

    /// One round of the merge train: tries once to merge each open pull request. `on_job` is given
    /// each try as it starts, so that it can be cancelled.
    ///
    /// One colony's failure is reported to `progress`, and does not hold up the others. Returns the
    /// fault of the last such failure. A merge that policy holds back does not count as one.
    pub fn train(
        &self,
        progress: &mut dyn Progress,
        mut on_job: impl FnMut(&Job),
    ) -> Result<Option<Fault>> {
        let mut last_fault = None;
        for record in self.store()?.with_pull_requests_to_follow()? {
            if record.is_at_work() {
                continue;
            }
            check_write_switch(&self.folders)?;

            let id = record.id;
            let mut report = |message: Message| {
                progress(Message {
                    text: format!("colony {id}: {}", message.text),
                    ..message
                })
            };
            let task = Task::Merge {
                id: id.clone(),
                asker: Asker::Train,
                wait: false,
            };
            let tried = self.acting_as(Actor::skep()).submit(task).and_then(|job| {
                on_job(&job);
                job.wait(&mut report)
            });
            if let Err(error) = tried {
                if error.fault() != Fault::Policy {
                    last_fault = Some(error.fault());
                }
                report(error.into());
            }
        }
        Ok(last_fault)
    }

    /// Blocks every external effect, or lifts that block. It also holds for running processes.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        skep_store::freeze(&self.folders, frozen)?;
        self.record(
            Action::Setting,
            if frozen {
                "froze skep"
            } else {
                "lifted the freeze"
            },
        );
        // If this fails, the end of the next run tries again.
        let _ = self.send_waiting_telemetry();
        Ok(())
    }

    /// What the colony's stage waits for, with the fix set apart for a front end to word.
    pub fn stage_note(&self, record: &Record) -> Option<Message> {
        skep_publish::stage_note(record, &self.folders)
    }

    /// Submits a job that writes to a remote. Its worker checks the switch again at each effect.
    fn submit_writing(
        &self,
        id: &str,
        action: Action,
        detail: &str,
        task: impl FnOnce(String) -> Task,
    ) -> Result<Job> {
        let record = self.find(id)?;
        check_write_switch(&self.folders)?;
        self.record_for(&record, action, detail);
        self.submit(task(record.id))
    }
}
