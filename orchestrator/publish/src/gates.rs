//! The gates that a candidate must pass before anything is committed, and the order in which they
//! run. Those that run something in a child colony are in `checks`.

use skep_config::Fixtures;
use skep_git::{Addition, Change, ErrorKind};
use skep_ledger::{Body, Decision, Outcome, Verdict};
use skep_model::{Denial, Fix, Message, Progress, Result, Stage};
use skep_redact::Redactor;

use crate::checks::ChildGates;
use crate::scan::Found;
use crate::{Options, Publisher, Work};

/// A verdict names this many places, and counts the rest.
const MAX_NOTES: usize = 20;
/// The gate for masked content in the base's commits, which the colony can neither see nor take
/// out.
const MASKED_FILES: &str = "masked-files";

/// Makes a gate's verdict. Its notes go into the ledger, so they are redacted and cut to
/// [`MAX_NOTES`].
pub(super) fn verdict(gate: &str, outcome: Outcome, mut notes: Vec<String>) -> Verdict {
    if notes.len() > MAX_NOTES {
        let more = notes.len() - MAX_NOTES;
        notes.truncate(MAX_NOTES);
        notes.push(format!("and {more} more"));
    }
    let notes = notes
        .iter()
        .map(|note| Redactor::new().redact_str(note))
        .collect();
    Verdict {
        gate: gate.to_owned(),
        outcome,
        notes,
        workflows: Vec::new(),
    }
}

/// A pass if the gate has found nothing, and else `outcome`.
fn pass_or(gate: &str, outcome: Outcome, notes: Vec<String>) -> Verdict {
    if notes.is_empty() {
        verdict(gate, Outcome::Pass, notes)
    } else {
        verdict(gate, outcome, notes)
    }
}

impl Publisher<'_> {
    /// Records each gate's verdict, and fails unless the candidate may go on.
    #[tracing::instrument(skip_all)]
    pub(super) fn pass_gates(
        &self,
        work: &Work,
        options: Options,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let history = self.history()?;
        let mut verdicts = self.read_gates(work)?;
        for verdict in &mut verdicts {
            if verdict.outcome == Outcome::Hold && history.is_released(verdict, &self.approvers) {
                verdict.outcome = Outcome::Released;
            }
        }

        // The other gates are slow. Each runs only if there is a change, and nothing stops it yet.
        let has_change = !work.proposal.changes_nothing();
        let child_gates = ChildGates {
            publisher: self,
            work,
            earlier: &history.all_verdicts(),
            options,
        };
        if has_change && !verdicts.iter().any(stops) {
            verdicts.extend(child_gates.checks(progress)?);
        }
        if has_change && !verdicts.iter().any(stops) {
            verdicts.extend(child_gates.review(progress)?);
        }
        // This one comes last: the checks can take hours, in which the remote's workflows may
        // change.
        if has_change && !verdicts.iter().any(stops) {
            verdicts.extend(self.workflows_gate(work)?);
        }

        if verdicts != history.gates() {
            let decision = Decision::Gates(verdicts.clone());
            self.record(&work.hash, Body::Decision(decision))?;
        }
        for verdict in &verdicts {
            // A warning about workflows is left to the push, which names those that it waits for.
            if verdict.outcome == Outcome::Warn && verdict.workflows.is_empty() {
                progress.say(describe(verdict));
            }
        }
        self.stop_for(&verdicts, work)
    }

    /// Fails if a verdict stops the candidate, with a message that says what to do next.
    fn stop_for(&self, verdicts: &[Verdict], work: &Work) -> Result<()> {
        let stopping: Vec<_> = verdicts.iter().filter(|verdict| stops(verdict)).collect();
        if stopping.is_empty() {
            return Ok(());
        }
        // A hold decides the stage only if nothing else does, as a release would not help then.
        let stage = stopping
            .iter()
            .filter_map(|verdict| stage(verdict.outcome))
            .find(|stage| *stage != Stage::Held)
            .unwrap_or(Stage::Held);

        let id = self.spec.id.clone();
        let fix = match stage {
            Stage::Denied => {
                let checkout = self.spec.checkout()?;
                let changes = work.change.changes().iter();
                let denied = changes.filter(|change| checkout.denies(change));
                let paths = denied.map(Change::path).collect();
                Fix::ApplyDenied(Denial { id, paths })
            }
            Stage::Held if stopping.iter().any(|verdict| verdict.gate == MASKED_FILES) => {
                Fix::PushBaseOrRelease(self.approving())
            }
            Stage::Held => Fix::RemoveOrRelease(self.approving()),
            _ => Fix::PassChecks(id),
        };
        let reasons: Vec<_> = stopping.into_iter().map(describe).collect();
        let text = format!("nothing was published.\n{}", reasons.join("\n"));
        Err(self.stop(stage, Message::with_fix(text, fix)))
    }

    /// Runs the gates that only read. Besides the colony's change, they cover each commit of the
    /// base that the remote lacks, because the push would publish those too.
    fn read_gates(&self, work: &Work) -> Result<Vec<Verdict>> {
        let mut found = Found::default();
        let mut scan = |addition: Addition| found.read(&work.redactor, &addition);

        // Both the change and the unpushed commits can touch a denied path.
        let masked_or_denied = match work.change.check_paths() {
            Ok(()) if work.proposal.changes_nothing() => Ok(Vec::new()),
            Ok(()) => work
                .change
                .additions_in(&self.target()?.unpushed()?, &mut scan),
            Err(error) => Err(error),
        };
        let masked = match masked_or_denied {
            Ok(masked) => masked,
            Err(error) if error.kind() == ErrorKind::Denied => {
                let changes = error.denied_changes().to_vec();
                return Ok(vec![verdict("denied-paths", Outcome::Deny, changes)]);
            }
            Err(error) => return Err(error.into()),
        };

        work.change.additions(&mut scan)?;
        let description = format!("{}\n\n{}", work.written.title(), work.written.body());
        scan(Addition::new("pr.md", description));
        for finding in &work.proposal.findings {
            let text = format!("{}\n\n{}", finding.title, finding.body);
            scan(Addition::new("a finding", text));
        }
        found.settle_secrets(&work.change, &Fixtures::of(&self.policy.config))?;

        let mut verdicts = vec![
            verdict("denied-paths", Outcome::Pass, Vec::new()),
            pass_or("secrets", Outcome::Hold, found.secrets),
        ];
        if !masked.is_empty() {
            verdicts.push(verdict(MASKED_FILES, Outcome::Hold, masked));
        }
        let unfiltered = work.change.unfiltered_files()?;
        if !unfiltered.is_empty() {
            verdicts.push(verdict("filters", Outcome::Hold, unfiltered));
        }
        if let Some(outcome) = self.policy.screening {
            verdicts.push(pass_or("screening", outcome, found.hidden));
        }
        if !found.conflicts.is_empty() {
            verdicts.push(verdict("conflicts", Outcome::Fail, found.conflicts));
        }
        Ok(verdicts)
    }
}

/// A verdict as the user sees it, with each note on a line of its own. None is left out, as
/// [`verdict`] has already limited them.
fn describe(verdict: &Verdict) -> String {
    let notes: String = verdict
        .notes
        .iter()
        .map(|note| format!("\n  {}", note.replace('\n', "\\n")))
        .collect();
    format!("{}: {}:{}", verdict.gate, verdict.outcome, notes)
}

/// Whether this verdict keeps the candidate from being published.
fn stops(verdict: &Verdict) -> bool {
    stage(verdict.outcome).is_some()
}

/// The stage at which this outcome stops a candidate, if it does.
fn stage(outcome: Outcome) -> Option<Stage> {
    match outcome {
        Outcome::Deny => Some(Stage::Denied),
        Outcome::Hold => Some(Stage::Held),
        Outcome::Fail => Some(Stage::CheckFailed),
        Outcome::Pass | Outcome::Warn | Outcome::Released => None,
    }
}
