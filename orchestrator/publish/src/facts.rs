//! Gathers, from the forge, the remote and the ledger, the [`Facts`] by which `conditions` judges a
//! merge.

use skep_forge::{Forge, Pull};
use skep_ledger::candidate_hash;
use skep_model::{Context, Result};
use skep_store::now;

use crate::Publisher;
use crate::conditions::{Facts, START_SECONDS};
use crate::history::History;

/// The email addresses with which the agents that skep installs credit themselves.
const AGENT_ADDRESSES: [&str; 2] = ["noreply@anthropic.com", "noreply@openai.com"];

impl Publisher<'_> {
    /// Reads the facts about `pull`. `is_approved` says whether a person has approved its merge.
    pub(super) fn facts(
        &self,
        forge: &dyn Forge,
        pull: Pull,
        history: &History,
        is_approved: bool,
    ) -> Result<Facts> {
        let (proposed, proposal) = history
            .proposal()
            .ok_or("it has no proposal")
            .cannot("merge the colony")?;
        let (push, pushed) = history
            .pushed()
            .ok_or("it was not pushed")
            .cannot("merge the colony")?;
        let base = history
            .pull_request()
            .map(|opened| opened.base.to_owned())
            .unwrap_or_default();

        let remote = &self.destination()?;
        let base_tip = self.target()?.fetch(&base)?;
        let tip = remote.fetch(&self.spec.branch())?;
        // Work in a stack is not on its final base yet.
        let is_up_to_date =
            self.spec.publishing.below().is_none() && remote.reaches(&tip, &base_tip)?;
        // A branch that is behind is compared on its old base. It is updated before any merge, and
        // is then another candidate.
        let onto = if is_up_to_date {
            &base_tip
        } else {
            &proposal.base
        };
        let live_hash = candidate_hash(
            &self.repository,
            onto,
            &remote.tree_of(&tip)?,
            &pull.title,
            &normalised(&pull.body),
        );

        let mut own_addresses = remote.identity(pushed)?;
        own_addresses.extend(AGENT_ADDRESSES.map(str::to_owned));
        let own_account = Vec::from_iter(history.own_account().map(str::to_owned));
        let train = &self.policy.config.train;
        let list_or = |list: &[String], default| {
            if list.is_empty() {
                default
            } else {
                list.to_vec()
            }
        };
        let quiet_seconds = train.quiet.0.as_secs() as i64;
        let mut facts = Facts {
            granted_title: proposal.title.clone(),
            granted_hash: proposed.candidate.clone(),
            head_checks: if pull.head == pushed {
                forge.checks(&pull)?
            } else {
                Vec::new()
            },
            base_checks: forge.base_checks(&base, &base_tip)?,
            is_vouched_for: is_approved || history.verdict_of("checks").is_some(),
            attribution: remote.attribution(&base_tip, &tip, &pull.body)?,
            allowed_attribution: list_or(&train.attribution, own_addresses),
            allowed_authors: list_or(&train.authors, own_account),
            quiet_seconds_left: push.time + quiet_seconds - now(),
            seconds_since_push: now() - push.time,
            pull,
            pushed: pushed.to_owned(),
            tip,
            base,
            is_up_to_date,
            live_hash,
            ..Facts::default()
        };

        facts.former_draft = self.follow_draft(&facts)?;
        if let Some(draft) = &facts.former_draft {
            // Becoming ready may start CI, so a shorter quiet time runs from then as well.
            let left_since_ready = quiet_seconds.min(START_SECONDS) - draft.seconds_ready;
            facts.quiet_seconds_left = facts.quiet_seconds_left.max(left_since_ready);
        }
        if facts.is_up_to_date && facts.tip == facts.pushed {
            facts.expected = self.expected_runs(forge, remote, &facts, &base_tip)?;
        }
        Ok(facts)
    }
}

/// A pull request's text without the CRLF that a forge's editor saves, or white space at its end.
pub(super) fn normalised(body: &str) -> String {
    body.replace("\r\n", "\n").trim_end().to_owned()
}
