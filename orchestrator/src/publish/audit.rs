//! Holds the ledger against what stands outside the store: the anchors in commits, and the forge's branches and merges.

use std::collections::BTreeSet;

use skep_forge::PullState;
use skep_git::{Message, Mirror, branch_of};
use skep_ledger::{Anchor, Body, Done, Execution};

use super::{Job, Ledger, check_write_switch};
use crate::config::Effective;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::forges::Forges;

/// What the whole chain says, once it is verified.
pub(crate) struct Audit<'a> {
    folders: &'a Folders,
    forges: Forges,
    /// Other hosts' ledgers, which anchor in the same repositories.
    others: Vec<String>,
    id: String,
    hashes: Vec<String>,
    /// The commits that were pushed or merged under a grant.
    accounted: BTreeSet<String>,
    pub(crate) remotes: BTreeSet<String>,
}

impl<'a> Audit<'a> {
    pub(crate) fn of(ledger: &Ledger, folders: &'a Folders, config: &Effective) -> Result<Self> {
        let (mut hashes, mut accounted, mut remotes) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        ledger.each(|entry| {
            hashes.push(entry.hash);
            match entry.body {
                Body::Execution(Execution { grant: Some(_), done: Done::Pushed { remote, commit, .. } }) => {
                    remotes.insert(remote);
                    accounted.insert(commit);
                }
                Body::Execution(Execution { grant: Some(_), done: Done::Merged { commit } }) => {
                    accounted.insert(commit);
                }
                _ => {}
            }
        })?;
        let (forges, others, id) = (Forges::of(config)?, config.list("ledger.others")?, ledger.head()?.ledger);
        Ok(Self { folders, forges, others, id, hashes, accounted, remotes })
    }

    pub(crate) fn entries(&self) -> usize {
        self.hashes.len()
    }

    /// How many of this ledger's anchors `remote` holds, and what is wrong with any there.
    pub(crate) fn check_anchors(&self, remote: &str) -> Result<(usize, Vec<String>)> {
        let (mut count, mut problems) = (0, Vec::new());
        for (commit, message) in self.mirror(remote)?.messages_with(Anchor::TRAILER)? {
            let Some(Anchor { ledger, head }) = Anchor::in_message(&message) else { continue };
            let own = head.position.checked_sub(1).and_then(|at| self.hashes.get(at as usize));
            let problem = match own {
                _ if self.others.contains(&ledger) => continue,
                _ if ledger != self.id => {
                    format!(
                        "the ledger {ledger:.16}, and this is {}: it was replaced, or belongs in `ledger.others`",
                        self.id
                    )
                }
                None => format!("entry {}, and there are {}: the ledger was cut short", head.position, self.entries()),
                Some(hash) if *hash != head.hash => {
                    format!("another entry {}: the ledger was rewritten", head.position)
                }
                Some(_) => {
                    count += 1;
                    continue;
                }
            };
            problems.push(format!("commit {commit:.12} in {remote} anchors {problem}"));
        }
        Ok((count, problems))
    }

    /// The branches and merges under skep's prefix at `remote` that the ledger does not account for.
    pub(crate) fn reconcile(&self, remote: &str) -> Result<Vec<String>> {
        let (prefix, mut found) = (branch_of(""), Vec::new());
        for (branch, commit) in self.mirror(remote)?.branches()? {
            if branch.starts_with(&prefix) && !self.accounted.contains(&commit) {
                found.push(format!(
                    "the branch {branch} in {remote} is at {commit:.12}, which no proposal accounts for"
                ));
            }
        }
        let connection = skep_git::repository_name(remote).map(|name| self.forges.connect(&name, self.folders));
        if let Some(connection) = connection.transpose()?.flatten() {
            for pull in connection.forge.pulls(&prefix)?.into_iter().filter(|pull| pull.state == PullState::Merged) {
                if !pull.merge_commit.is_some_and(|commit| self.accounted.contains(&commit)) {
                    found.push(format!("{} was merged from {} with no grant of skep's", pull.url, pull.branch));
                }
            }
        }
        Ok(found)
    }

    fn mirror(&self, remote: &str) -> Result<Mirror> {
        Ok(Mirror::fetch(&self.forges.git_for(remote, self.folders)?, remote, &self.folders.cache)?)
    }
}

impl Job<'_> {
    /// Anchors the ledger's head on the witness, if there is one.
    pub(super) fn tell_witness(&self) -> Result<()> {
        let Some(witness) = self.policy.config.maybe::<String>("ledger.witness")? else { return Ok(()) };
        let (folders, head) = (&self.spec.folders, self.ledger.head()?);
        let tell = || {
            check_write_switch(folders)?;
            let mirror = Mirror::fetch(&self.policy.forges.git_for(&witness, folders)?, &witness, &folders.cache)?;
            if mirror.messages_with(&head.to_string())?.is_empty() {
                let message = Message::new(&format!("Entry {}\n\n{head}", head.head.position));
                mirror.append(&format!("skep-ledger/{}", head.ledger), &message)?;
            }
            Ok(())
        };
        // Another colony's publisher may push there at the same moment.
        tell().or_else(|_: Error| tell()).map_err(|error: Error| {
            Error::new(error.fault, format_args!("all is done, but the witness was not told: {error}"))
        })
    }
}
