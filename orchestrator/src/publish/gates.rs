//! What a candidate must pass before anything is committed.

use std::collections::HashSet;

use skep_git::{Addition, CONFLICT_MARKER, ErrorKind};
use skep_ledger::{Body, Decision, Outcome, Permit, Verdict};
use skep_redact::Redactor;

use super::{Job, Options, Say, Work, hidden};
use crate::colony::Stage;
use crate::error::Result;

/// A verdict names this many places, and counts the rest.
const MAX_NOTES: usize = 20;

/// The lines of `addition` that were not there before, each with its number. They end as the scanner's do.
fn added_lines(addition: &Addition) -> Vec<(u64, &str)> {
    fn lines(text: &str) -> impl Iterator<Item = &str> {
        text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
    }
    let old: HashSet<_> = lines(&addition.before).collect();
    (1..).zip(lines(&addition.text)).filter(|(_, line)| !old.contains(line)).collect()
}

/// The whole text is scanned, as a line of a private key is known only by those before it.
fn secrets(redactor: &Redactor, text: &str, added: &[(u64, &str)]) -> Vec<(u64, String)> {
    let mut found = Vec::new();
    // A slice is always read to its end.
    let _ = redactor.scan(text.as_bytes(), |finding| {
        let from = added.partition_point(|(number, _)| *number < finding.line);
        let next = added.get(from).filter(|(number, line)| {
            let is_in_key = finding.kind.name() == "private-key" && *number <= finding.line + KEY_LINES;
            *number == finding.line || is_in_key && is_base64(line)
        });
        found.extend(next.map(|(number, _)| (*number, finding.kind.to_string())));
    });
    found.dedup();
    found
}

/// An RSA key of 8,192 bits has about 100 lines.
const KEY_LINES: u64 = 120;

fn is_base64(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/').any(|run| run.len() >= 60)
}

/// What the gates that read text have found.
#[derive(Default)]
struct Found {
    secrets: Vec<String>,
    hidden: Vec<String>,
    conflicts: Vec<String>,
}

impl Found {
    fn read(&mut self, redactor: &Redactor, addition: &Addition) {
        let (added, place) = (added_lines(addition), &addition.place);
        let note = |line: u64, what: &str| format!("{what} in {place}, line {line}");
        self.secrets.extend(secrets(redactor, &addition.text, &added).iter().map(|(line, kind)| note(*line, kind)));
        // Random bytes hold such code points by chance.
        let is_text =
            !addition.text.contains('\0') || addition.text.matches('\u{fffd}').count() < addition.text.len() / 100;
        for &(number, line) in added.iter().filter(|_| is_text) {
            let found = hidden::find(line).map(|(character, kind)| format!("{kind} (U+{:04X})", u32::from(character)));
            self.hidden.extend(found.map(|what| note(number, &what)));
            self.conflicts.extend((line == CONFLICT_MARKER).then(|| note(number, "a conflict")));
        }
    }
}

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
        for gate in [Self::run_checks, Self::run_review] {
            if is_open(&verdicts) && !work.proposal.changes_nothing() {
                verdicts.extend(gate(self, work, history.gates(), options, say)?);
            }
        }
        if verdicts != history.gates() {
            self.record(&work.hash, Body::Decision(Decision::Gates(verdicts.clone())))?;
        }

        let shown =
            |verdict: &Verdict| crate::text::listed(&format!("{}: {}", verdict.gate, verdict.outcome), &verdict.notes);
        verdicts.iter().filter(|verdict| verdict.outcome == Outcome::Warn).map(shown).for_each(say);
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
                let paths = denied.to_string().lines().skip(1).map(|line| line.trim().to_owned()).collect();
                return Ok(vec![verdict("denied-paths", Outcome::Deny, paths)]);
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

/// Where this outcome stops a candidate, if it does.
fn stage(outcome: Outcome) -> Option<Stage> {
    match outcome {
        Outcome::Deny => Some(Stage::Denied),
        Outcome::Hold => Some(Stage::Held),
        Outcome::Fail => Some(Stage::CheckFailed),
        Outcome::Pass | Outcome::Warn | Outcome::Released => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(before: &str, text: &str) -> Found {
        let (mut found, mut addition) = (Found::default(), Addition::new("f", text.to_owned()));
        before.clone_into(&mut addition.before);
        found.read(&Redactor::new(), &addition);
        found
    }

    #[test]
    fn only_an_added_secret_counts_however_lines_end() {
        let token = format!("ghp_{}", "a1B2c3D4e".repeat(4));
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("new{end}{token}{end}");
            assert_eq!(found("", &text).secrets, ["github-token in f, line 2"]);
            assert_eq!(found(&format!("{token}\n"), &text).secrets, [""; 0]);
        }
    }

    #[test]
    fn a_new_key_in_an_old_frame_is_a_secret() {
        use base64::Engine;
        use ring::digest::{SHA384, digest};

        let body = |seed: u8| base64::prelude::BASE64_STANDARD.encode(digest(&SHA384, &[seed]));
        let key =
            |last| format!("-----BEGIN {0}-----\n{1}\n{2}\n-----END {0}-----\n", "PRIVATE KEY", body(1), body(last));
        assert_eq!(found(&key(2), &key(3)).secrets, ["private-key in f, line 3"]);
        assert_eq!(found(&key(2), &(key(2) + "# a comment\n")).secrets, [""; 0]);
    }

    #[test]
    fn a_nul_does_not_hide_source_from_the_screening() {
        assert_eq!(found("", &format!("// \0 {}\nif \u{202e}", "x".repeat(100))).hidden.len(), 1);
        assert_eq!(found("", "\0\u{fffd}\u{fffd}\u{202e}").hidden.len(), 0);
    }
}
