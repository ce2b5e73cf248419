//! The gate that keeps a colony's scripts from running unreviewed in a privileged workflow: one
//! that has secrets or write permission.

use std::collections::BTreeSet;
use std::path::Path;

use skep_forge::workflows::{FOLDERS, Privileged, Push, Sources, Workflows};
use skep_git::{Destination, TreeFile};
use skep_ledger::{Approvers, Outcome, Verdict, Workflow};
use skep_model::{Mode, Result};

use crate::gates::verdict;
use crate::{Publisher, Work, acceptance};

/// This gate's name in a verdict.
pub(super) const GATE: &str = "workflows";

/// A branch of the remote.
#[derive(Clone)]
struct Branch {
    name: String,
    tip: String,
}

impl Publisher<'_> {
    /// Gives no verdict unless the mode is `hardened` and the push would start a privileged
    /// workflow. The verdict lists those that nobody has accepted, for which the push then waits.
    pub(super) fn workflows_gate(&self, work: &Work) -> Result<Option<Verdict>> {
        if self.policy.mode != Mode::Hardened {
            return Ok(None);
        }
        let started = self.privileged_workflows(work)?;
        if started.is_empty() {
            return Ok(None);
        }
        let accepted = acceptance::in_force(
            &self.ledger,
            &self.repository,
            &Approvers::at(&self.spec.folders.config),
        )?;
        let waiting: Vec<_> = started
            .iter()
            .filter(|workflow| {
                !accepted
                    .iter()
                    .any(|acceptance| acceptance.covers(workflow))
            })
            .cloned()
            .collect();
        if waiting.is_empty() {
            return Ok(Some(verdict(GATE, Outcome::Released, notes(&started))));
        }
        let notes = notes(&waiting);
        Ok(Some(Verdict {
            workflows: waiting,
            ..verdict(GATE, Outcome::Warn, notes)
        }))
    }

    /// The privileged workflows that the push or its pull request would start. A plain remote
    /// counts like a forge, because skep cannot know which CI it runs, nor who opens a pull request
    /// there.
    fn privileged_workflows(&self, work: &Work) -> Result<Vec<Workflow>> {
        let checkout = self.spec.checkout()?;
        let remote = self.target()?;
        let is_users_own_checkout =
            remote.url() == checkout.source() && Path::new(remote.url()).join(".git").exists();
        if is_users_own_checkout {
            return Ok(Vec::new());
        }

        let fetch_branch = |name: &str| -> Result<Option<Branch>> {
            let tip = remote.fetch_tip(name, checkout.base())?;
            Ok(tip.map(|tip| Branch {
                name: name.to_owned(),
                tip,
            }))
        };
        let default = match remote.default_branch()? {
            Some(name) => fetch_branch(&name)?,
            None => None,
        };
        let history = self.history()?;
        let below = self.spec.publishing.below().filter(|_| self.fork.is_none());
        let target_name = (self.spec.publishing.base.as_deref())
            .or(history.pull_request().map(|opened| opened.base))
            .or(below.map(|below| below.branch.as_str()))
            .or(checkout.base_branch());
        let target = match target_name {
            Some(name) if default.as_ref().is_none_or(|default| default.name != name) => {
                fetch_branch(name)?.or_else(|| default.clone())
            }
            _ => default.clone(),
        };

        let tree = work.change.tree();
        let paths = match (checkout.base(), &target) {
            (Some(base), Some(target)) => Some(changed_paths(&remote, base, tree, &target.tip)?),
            _ => None,
        };
        // If the remote lacks a branch, it will get one from this history, so the colony's tree
        // stands in for it.
        let read = |branch: Option<&Branch>| -> Result<Workflows> {
            let revision = match branch {
                Some(branch) => branch.tip.as_str(),
                None => tree,
            };
            Ok(parse(&remote.files_in(revision, &FOLDERS)?))
        };
        let sources = Sources {
            head: &read(None)?,
            target: &read(target.as_ref())?,
            default: &read(default.as_ref())?,
        };
        let target = target
            .as_ref()
            .map(|target| target.name.as_str())
            .or(checkout.base_branch())
            .unwrap_or("main");
        let push = Push {
            branch: &self.spec.branch(),
            target,
            paths: paths.as_deref(),
        };
        Ok(sources
            .privileged(push)
            .into_iter()
            .map(for_the_ledger)
            .collect())
    }
}

/// Reads workflow files.
pub(super) fn parse(files: &[TreeFile]) -> Workflows {
    let mut workflows = Workflows::default();
    for file in files {
        workflows.add(&file.path, &file.blob, file.text.as_deref());
    }
    workflows
}

/// Each path that a forge may count as changed when it applies a workflow's path filters. For a
/// pull request it compares with the target branch, and for a push with the previous push.
fn changed_paths(
    remote: &Destination,
    base: &str,
    tree: &str,
    target: &str,
) -> Result<Vec<String>> {
    let mut paths = BTreeSet::from_iter(remote.paths_between(base, tree)?);
    paths.extend(remote.paths_beyond(base, target)?);
    if let Some(pushed) = remote.last_pushed()? {
        paths.extend(remote.paths_between(&pushed, tree)?);
    }
    Ok(paths.into_iter().collect())
}

fn for_the_ledger(workflow: Privileged) -> Workflow {
    Workflow {
        path: workflow.path,
        blobs: workflow.blobs.into_iter().collect(),
        reasons: workflow
            .privileges
            .iter()
            .map(ToString::to_string)
            .collect(),
    }
}

/// A line for each workflow, without repeats: two versions of one file often give the same line.
fn notes(workflows: &[Workflow]) -> Vec<String> {
    let lines: BTreeSet<_> = workflows.iter().map(ToString::to_string).collect();
    lines.into_iter().collect()
}
