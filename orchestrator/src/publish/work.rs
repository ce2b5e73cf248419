//! All that a colony would publish, read from its folder.

use skep_git::Message;
use skep_ledger::{Finding, Proposal};
use skep_redact::Redactor;

use super::{Job, Say};
use crate::colony::Spec;
use crate::error::Result;

/// A commit's title is cut to what git's tools show whole.
const TITLE_LENGTH: usize = 72;
/// More would bury an issue tracker.
const MAX_FINDINGS: usize = 10;

pub(super) struct Work {
    pub(super) change: skep_git::Proposal,
    /// As the colony wrote it, for the gates.
    pub(super) written: Message,
    /// As it is published.
    pub(super) message: Message,
    pub(super) proposal: Proposal,
    pub(super) hash: String,
    /// It knows the publishing credentials.
    pub(super) redactor: Redactor,
}

impl Work {
    pub(super) fn read(job: &Job, say: Say) -> Result<Self> {
        let (spec, out) = (&job.spec, job.spec.colony().out());
        let (checkout, change) = (spec.checkout()?, super::candidate(spec, say)?.propose()?);
        let credentials = job.policy.forges.credentials(&spec.folders, true)?;
        let redactor = Redactor::knowing(credentials.iter().map(|(_, value)| value.expose()));
        let redacted = |message: &Message, more: &str| {
            Message::new(&redactor.redact_str(&format!("# {}\n\n{}{more}", message.title(), message.body())))
        };

        let written = match &spec.message {
            Some(text) => Message::new(text),
            None => Message::read(&out, "pr.md")?.unwrap_or_else(|| fallback_message(spec)),
        };
        let closes = spec.issue.as_ref().map(|issue| format!("\n\nCloses {issue}"));
        let message = redacted(&written, &closes.unwrap_or_default());
        let mut findings = Vec::new();
        if job.connection.is_some() && job.policy.config.one("publish.findings")? {
            let names = Message::names_in(&out, "findings", MAX_FINDINGS + 1)?;
            if names.len() > MAX_FINDINGS {
                say(format!("only {MAX_FINDINGS} findings are filed; the others stay in {}", out.display()));
            }
            for name in names.iter().take(MAX_FINDINGS) {
                let finding = Message::read(&out, name)?.map(|finding| redacted(&finding, ""));
                findings.extend(finding.map(|it| Finding { title: it.title().into(), body: it.body().into() }));
            }
        }

        let mut patch = Vec::new();
        change.write_patch(&mut patch)?;
        let proposal = Proposal {
            proposers: [format!("colony:{}", spec.id)].into_iter().chain(spec.launcher.clone()).collect(),
            repository: job.repository.clone(),
            base: checkout.base().unwrap_or_default().to_owned(),
            tree: change.tree().to_owned(),
            title: message.title().to_owned(),
            body: message.body().to_owned(),
            patch: skep_ledger::sha256(&patch),
            findings,
        };
        let Proposal { repository, base, tree, title, body, .. } = &proposal;
        let hash = skep_ledger::candidate_hash(repository, base, tree, title, body);
        Ok(Self { change, written, message, proposal, hash, redactor })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.proposal.changes_nothing() && self.proposal.findings.is_empty()
    }
}

/// The task is the operator's own text, but only its start goes into a commit that others read.
fn fallback_message(spec: &Spec) -> Message {
    let title = if spec.agent.is_some() { spec.task() } else { format!("Run {}", spec.task()) };
    let title = crate::text::shortened(&Redactor::new().redact_str(&title), TITLE_LENGTH);
    Message::new(&format!("{title}\n\nMade by skep colony {}.", spec.id))
}
