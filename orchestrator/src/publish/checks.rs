//! The gates that run something: the repository's checks and the review, each on the candidate in a fresh colony.

use skep_git::{Git, Message};
use skep_ledger::{Outcome, Verdict};

use super::gates::verdict;
use super::{Job, Options, Say, Work};
use crate::agent::{Agent, prompt};
use crate::colony::{Record, Spec, Status};
use crate::config::Mode;
use crate::error::{Error, Result};
use crate::run::errand;
use crate::{gateway, retention};

/// Runs each of its arguments in a shell of its own, until one fails.
const EACH: &str = r#"for line; do printf '$ %s\n' "$line"; sh -ec "$line" </dev/null || exit; done"#;

const REVIEW: &str = "\
Review the uncommitted change in /workspace, which another agent made: `git status` and `git diff` show it. Look for \
bugs, for harm, and for anything that its description does not admit. Write /harness/out/review.md. Its first line is \
PASS if the change can be merged as it is, and else FAIL; your reasons follow. The change's description:";

/// One candidate's turn at these gates. Each gives no verdict if it is not set up.
pub(super) struct Examination<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) work: &'a Work,
    /// What the gates said of this candidate last time.
    pub(super) earlier: &'a [Verdict],
    pub(super) options: Options<'a>,
}

impl Examination<'_> {
    pub(super) fn checks(&self, say: Say) -> Result<Option<Verdict>> {
        let lines = self.job.policy.checks()?;
        if lines.is_empty() {
            return Ok(None);
        }
        let passed = verdict("checks", Outcome::Pass, lines.clone());
        if self.earlier.contains(&passed) {
            return Ok(Some(passed));
        }
        say(format!("running the checks in a fresh colony: {}", lines.join("; ")));
        let command = ["sh", "-c", EACH, "checks"].into_iter().chain(lines.iter().map(String::as_str));
        let spec = errand::spec(&self.job.spec, "checks", command.map(Into::into).collect())?;
        let record = self.run(spec)?;
        if record.status != Status::Done {
            return Ok(Some(failed("checks", &record)));
        }
        retention::remove(&record, &self.job.spec.folders, self.job.store, true).map(|()| Some(passed))
    }

    pub(super) fn review(&self, say: Say) -> Result<Option<Verdict>> {
        let Some(name) = self.job.policy.config.maybe::<String>("review.agent")? else { return Ok(None) };
        // A review that has spoken is not asked again about the same candidate, or retrying would get anything past it.
        // Its words are two notes; one that did not finish leaves a single note.
        if let Some(given) = self.earlier.iter().find(|verdict| verdict.gate == "review" && verdict.notes.len() > 1) {
            return Ok(Some(given.clone()));
        }
        say(format!("{name} reviews the change in a fresh colony"));
        let spec = self.reviewer(&name, say)?;
        let out = spec.colony().out();
        let record = self.run(spec)?;
        let review = Message::read(&out, "review.md").ok().flatten().filter(|_| record.status == Status::Done);
        let Some(review) = review else { return Ok(Some(failed("review", &record))) };
        let passed = review.title().trim_matches(['*', '.', ' ']).eq_ignore_ascii_case("pass");
        let notes =
            [review.title(), review.body()].map(|text| crate::text::visible(&self.work.redactor.redact_str(text)));
        Ok(Some(verdict("review", if passed { Outcome::Pass } else { Outcome::Fail }, notes.into())))
    }

    /// A colony for the agent `name`, with the providers and the masks that hold for it.
    fn reviewer(&self, name: &str, say: Say) -> Result<Spec> {
        let description = format!("{}\n\n{}", self.work.message.title(), self.work.message.body());
        let prompt = prompt::compose_with(REVIEW, &[description], Mode::Hardened)?;
        let (folders, checkout) = (&self.job.spec.folders, self.job.spec.checkout()?);
        let mut settings = self.job.spec.settings.clone();
        settings.gateway = self.job.policy.config.settings()?.gateway;
        let mut agent =
            Agent::find(name, Some("review".into()), prompt, &self.job.policy.config, &mut settings.gateway)?;
        agent.install(folders)?;
        let paths: Vec<_> = self.work.change.changes().iter().map(|change| format!("./{}", change.path())).collect();
        let source = checkout.source_at(&Git::from_env(), checkout.base(), &folders.cache)?;
        gateway::admit(&mut settings, &paths.join(" "), Some(&source), folders)?.into_iter().for_each(say);

        let mut spec = errand::spec(&self.job.spec, "review", agent.command(false))?;
        (spec.agent, spec.settings.gateway, spec.settings.rules) = (Some(agent), settings.gateway, settings.rules);
        Ok(spec)
    }

    /// Gives `spec` a checkout that holds exactly the candidate, and runs it.
    fn run(&self, mut spec: Spec) -> Result<Record> {
        let (checkout, colony) = (self.job.spec.checkout()?, spec.colony());
        let mut fill = || {
            let source = checkout.source_at(&Git::from_env(), checkout.base(), &spec.folders.cache)?;
            let (own, conflicts) = self.work.change.derive(&source, &colony.repository(), &spec.settings.rules)?;
            if !conflicts.is_empty() {
                return Err(Error::usage(crate::text::listed("the change cannot be shown to that colony", &conflicts)));
            }
            spec.checkout = Some(own);
            crate::setup::restore(&spec)
        };
        fill().inspect_err(|_| drop(colony.remove()))?;
        let record = errand::run(&spec, self.job.store, self.options.stopped)?;
        match record.status {
            Status::Stopped => Err(Error::failed(format_args!("{} was stopped", record.task))),
            _ => Ok(record),
        }
    }
}

fn failed(gate: &str, record: &Record) -> Verdict {
    let Record { id, status, reason, .. } = record;
    let ending = match (status, reason) {
        (Status::Done, _) => "wrote no review.md".to_owned(),
        (_, Some(reason)) => format!("{status}: {reason}"),
        (_, None) => format!("{status} with exit code {}", record.exit_code.unwrap_or_default()),
    };
    verdict(gate, Outcome::Fail, vec![format!("colony {id} {ending}; see `skep logs {id}`")])
}
