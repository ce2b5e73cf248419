//! What a candidate must pass before anything is committed.

use skep_git::{Addition, ErrorKind};
use skep_ledger::{Body, Decision, Outcome, Permit, Verdict};
use skep_redact::Redactor;

use super::checks::Examination;
use super::scan::Found;
use super::{Job, Options, Say, Work};
use crate::colony::Stage;
use crate::error::Result;

/// A verdict names this many places, and counts the rest.
const MAX_NOTES: usize = 20;

pub(super) fn verdict(gate: &str, outcome: Outcome, mut notes: Vec<String>) -> Verdict {
    let more = notes.len().saturating_sub(MAX_NOTES);
    notes.truncate(MAX_NOTES);
    notes.extend((more > 0).then(|| format!("and {more} more")));
    let notes = notes.iter().map(|note| Redactor::new().redact_str(note)).collect();
    Verdict { gate: gate.to_owned(), outcome, notes }
}

impl Job<'_> {
    /// Records each gate's verdict, and fails unless the candidate may go on.
    pub(super) fn pass_gates(&self, work: &Work, options: Options, say: Say) -> Result<()> {
        let (history, mut verdicts) = (self.history()?, self.read_gates(work)?);
        if history.approval(Permit::Release, &self.approvers).is_some() {
            let holds = verdicts.iter_mut().filter(|verdict| verdict.outcome == Outcome::Hold);
            holds.for_each(|verdict| verdict.outcome = Outcome::Released);
        }
        let is_open = |verdicts: &[Verdict]| !verdicts.iter().any(|verdict| stage(verdict.outcome).is_some());
        let examination = Examination { job: self, work, earlier: history.gates(), options };
        for gate in [Examination::checks, Examination::review] {
            if is_open(&verdicts) && !work.proposal.changes_nothing() {
                verdicts.extend(gate(&examination, say)?);
            }
        }
        if verdicts != history.gates() {
            self.record(&work.hash, Body::Decision(Decision::Gates(verdicts.clone())))?;
        }

        verdicts.iter().filter(|verdict| verdict.outcome == Outcome::Warn).map(shown).for_each(say);
        self.stop_for(&verdicts)
    }

    /// Fails if a verdict stops the candidate. A hold counts last, as releasing it would not help beside another.
    fn stop_for(&self, verdicts: &[Verdict]) -> Result<()> {
        let stopping: Vec<_> = verdicts.iter().filter(|verdict| stage(verdict.outcome).is_some()).collect();
        let stages = || stopping.iter().filter_map(|verdict| stage(verdict.outcome));
        let Some(stage) = stages().find(|stage| *stage != Stage::Held).or(stages().next()) else { return Ok(()) };
        let id = &self.spec.id;
        let fix = match stage {
            Stage::Denied => format!("read the work with `skep diff {id}`, and take it with `skep apply {id}`"),
            Stage::Held => format!("have the colony take that out, or release it with `skep approve --release {id}`"),
            _ => format!("have the colony mend that, or try again with `skep publish {id}`"),
        };
        let found: Vec<_> = stopping.into_iter().map(shown).collect();
        Err(self.stop(stage, &format!("nothing was published.\n{}\nThe work is kept: {fix}", found.join("\n"))))
    }

    /// The gates that only read. They cover every commit that the remote lacks.
    fn read_gates(&self, work: &Work) -> Result<Vec<Verdict>> {
        let mut found = Found::default();
        let mut read = |addition: Addition| found.read(&work.redactor, &addition);
        let allowed = match work.change.check_paths() {
            Ok(()) if work.proposal.changes_nothing() => Ok(()),
            Ok(()) => work.change.additions_in(&self.destination()?.unpushed()?, &mut read),
            denied => denied,
        };
        match allowed {
            Err(denied) if denied.kind() == ErrorKind::Denied => {
                return Ok(vec![verdict("denied-paths", Outcome::Deny, denied.denied_changes().to_vec())]);
            }
            allowed => allowed?,
        }
        work.change.additions(&mut read)?;
        read(Addition::new("pr.md", format!("{}\n\n{}", work.written.title(), work.written.body())));
        let findings = work.proposal.findings.iter();
        findings.for_each(|finding| read(Addition::new("a finding", format!("{}\n\n{}", finding.title, finding.body))));

        let judge = |gate, otherwise, notes: Vec<_>| {
            verdict(gate, if notes.is_empty() { Outcome::Pass } else { otherwise }, notes)
        };
        let mut verdicts =
            vec![judge("denied-paths", Outcome::Deny, Vec::new()), judge("secrets", Outcome::Hold, found.secrets)];
        verdicts.extend(self.policy.screening.map(|outcome| judge("screening", outcome, found.hidden)));
        verdicts.extend((!found.conflicts.is_empty()).then(|| verdict("conflicts", Outcome::Fail, found.conflicts)));
        Ok(verdicts)
    }
}

/// Each note on a line of its own. They are few, and the last may count the rest.
fn shown(verdict: &Verdict) -> String {
    let notes = verdict.notes.iter().map(|note| format!("\n  {}", note.replace('\n', "\\n")));
    format!("{}: {}:{}", verdict.gate, verdict.outcome, notes.collect::<String>())
}

/// Where this outcome stops a candidate, if it does.
fn stage(outcome: Outcome) -> Option<Stage> {
    match outcome {
        Outcome::Deny => Some(Stage::Denied),
        Outcome::Hold => Some(Stage::Held),
        Outcome::Fail => Some(Stage::CheckFailed),
        Outcome::Pass | Outcome::Warn | Outcome::Released => None,
    }
}
