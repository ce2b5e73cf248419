//! The two gates that run something: the repository's checks, and the review by an agent. Each runs
//! in a fresh child colony that holds exactly the candidate.

use skep_git::{Checkout, Git, Message};
use skep_ledger::{Outcome, Verdict};
use skep_model::agent::prompt;
use skep_model::{Error, Mode, Progress, Result, Status};
use skep_store::{Record, StoredSpec};

use crate::gates::verdict;
use crate::{Options, Publisher, Review, Work};

/// A script that runs each of its arguments in a shell of its own, until one fails.
const RUN_EACH: &str =
    r#"for line; do printf '$ %s\n' "$line"; sh -ec "$line" </dev/null || exit; done"#;

const REVIEW_PROMPT: &str = "\
Review the uncommitted change in /workspace, which another agent made: `git status` and `git diff` show it. Look for \
bugs, for harm, and for anything that its description does not admit. Write /harness/out/review.md. Its first line is \
PASS if the change can be merged as it is, and else FAIL; your reasons follow. The change's description:";

/// Runs these gates for one candidate. A gate that is not configured gives no verdict.
pub(super) struct ChildGates<'a> {
    pub(super) publisher: &'a Publisher<'a>,
    pub(super) work: &'a Work,
    /// What the gates have said of this candidate before, the newest first.
    pub(super) earlier: &'a [Verdict],
    pub(super) options: Options<'a>,
}

impl ChildGates<'_> {
    /// Runs `checks.run`, unless the same commands have already passed for this candidate.
    #[tracing::instrument(skip_all)]
    pub(super) fn checks(&self, progress: &mut dyn Progress) -> Result<Option<Verdict>> {
        let lines = self.publisher.policy.checks()?;
        if lines.is_empty() {
            return Ok(None);
        }
        let passed = verdict("checks", Outcome::Pass, lines.clone());
        if self.earlier.contains(&passed) {
            return Ok(Some(passed));
        }
        progress.say(format_args!(
            "running the checks in a fresh colony: {}",
            lines.join("; ")
        ));
        let command = ["sh", "-c", RUN_EACH, "checks"]
            .into_iter()
            .chain(lines.iter().map(String::as_str));
        let spec = self
            .publisher
            .spec
            .child("checks", command.map(Into::into).collect())?;
        let record = self.run(spec)?;
        if record.status != Status::Done {
            // The child colony is kept, for `skep logs`.
            let mut failed = failed("checks", &record);
            failed.notes.push(format!("it ran: {}", lines.join("; ")));
            return Ok(Some(failed));
        }
        self.options.children.discard(&record)?;
        Ok(Some(passed))
    }

    /// Has the agent in `review.agent` review the change.
    #[tracing::instrument(skip_all)]
    pub(super) fn review(&self, progress: &mut dyn Progress) -> Result<Option<Verdict>> {
        let Some(name) = self.publisher.policy.config.review.agent.clone() else {
            return Ok(None);
        };
        // A reviewer that has answered is not asked again about the same candidate, or enough
        // retries would get anything past it. An answer has two notes, its title and its text. A
        // review that did not finish has one.
        if let Some(given) = self
            .earlier
            .iter()
            .find(|verdict| verdict.gate == "review" && verdict.notes.len() > 1)
        {
            return Ok(Some(given.clone()));
        }
        progress.say(format_args!("{name} reviews the change in a fresh colony"));
        let spec = self.reviewer_spec(&name, progress)?;
        let out = spec.colony().out();
        let record = self.run(spec)?;
        if record.status != Status::Done {
            return Ok(Some(failed("review", &record)));
        }
        let Ok(Some(review)) = Message::read(&out, "review.md") else {
            return Ok(Some(failed("review", &record)));
        };

        // A model may write `**PASS**` or `Pass.`.
        let answer = review.title().trim_matches(['*', '.', ' ']);
        let outcome = if answer.eq_ignore_ascii_case("pass") {
            Outcome::Pass
        } else {
            Outcome::Fail
        };
        let notes = [review.title(), review.body()]
            .map(|text| skep_model::text::visible(&self.work.redactor.redact_str(text)));
        Ok(Some(verdict("review", outcome, notes.into())))
    }

    /// Describes a child colony in which the agent `name` reviews the change.
    fn reviewer_spec(&self, name: &str, progress: &mut dyn Progress) -> Result<StoredSpec> {
        let message = &self.work.message;
        let description = format!("{}\n\n{}", message.title(), message.body());
        let changes = self.work.change.changes();
        let review = Review {
            config: &self.publisher.policy.config,
            agent: name,
            prompt: prompt::compose_with(REVIEW_PROMPT, &[description], Mode::Hardened)?,
            paths: changes.iter().map(|change| change.path()).collect(),
        };
        self.options
            .children
            .reviewer(&self.publisher.spec, review, progress)
    }

    /// Runs the child colony `spec` on the candidate, and returns its record once it has ended.
    fn run(&self, mut spec: StoredSpec) -> Result<Record> {
        let checkout = self.publisher.spec.checkout()?;
        let colony = spec.colony();
        if let Err(error) = self.prepare(&mut spec, checkout) {
            let _ = colony.remove();
            return Err(error);
        }

        let record = self.options.children.run(&spec)?;
        if record.status == Status::Stopped {
            return Err(Error::failed(format_args!("{} was stopped", record.task)));
        }
        Ok(record)
    }

    /// Gives `spec` a checkout that holds the base of `parent` plus exactly the change, and
    /// restores the repository's set-up there.
    fn prepare(&self, spec: &mut StoredSpec, parent: &Checkout) -> Result<()> {
        let source = parent.source_at(&Git::from_env(), parent.base(), &spec.folders.cache)?;
        let folder = spec.colony().repository();
        let (checkout, conflicts) =
            self.work
                .change
                .derive(&source, &folder, &spec.settings.rules)?;
        if !conflicts.is_empty() {
            let message =
                skep_model::text::listed("the change cannot be shown to that colony", &conflicts);
            return Err(Error::usage(message));
        }
        spec.checkout = Some(checkout);
        self.options.children.restore_setup(spec)
    }
}

/// The verdict for a child colony that failed, or that ended without writing its review.
fn failed(gate: &str, record: &Record) -> Verdict {
    let Record {
        id, status, reason, ..
    } = record;
    let ending = match (status, reason) {
        (Status::Done, _) => "wrote no review.md".to_owned(),
        (_, Some(reason)) => format!("{status}: {reason}"),
        (_, None) => format!(
            "{status} with exit code {}",
            record.exit_code.unwrap_or_default()
        ),
    };
    verdict(
        gate,
        Outcome::Fail,
        vec![format!("colony {id} {ending}; see its logs")],
    )
}
