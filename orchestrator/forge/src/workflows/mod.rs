//! Which workflows of GitHub, Gitea and Forgejo Actions a push and its pull request start, and what those hold.
//!
//! Nothing here does I/O, and no `if:` is evaluated: a workflow counts as a whole.

mod expression;
mod filter;
mod privilege;
mod trigger;
mod workflow;

use std::collections::{BTreeMap, BTreeSet};

pub use self::privilege::Privilege;
use self::workflow::Workflow;
pub(crate) use self::workflow::yaml_options;

/// Where any of the three forges looks for workflows, in Forgejo's order.
pub const FOLDERS: [&str; 3] = [
    ".forgejo/workflows",
    ".gitea/workflows",
    ".github/workflows",
];

/// What happens to a pull request that skep opens and keeps up to date, without a person's doing.
const ACTIVITIES: [&str; 5] = [
    "opened",
    "synchronize",
    "edited",
    "ready_for_review",
    "review_requested",
];

/// The workflows of one commit, by path.
#[derive(Default)]
pub struct Workflows(BTreeMap<String, File>);

struct File {
    /// The id of its git blob.
    blob: String,
    /// The error says why it cannot be read.
    parsed: Result<Workflow, String>,
}

/// A push to a branch, and the pull request from that branch.
#[derive(Clone, Copy)]
pub struct Push<'a> {
    /// The branch that is pushed.
    pub branch: &'a str,
    /// The branch that the pull request goes into.
    pub target: &'a str,
    /// The paths that it changes. If they are not known, every path filter passes.
    pub paths: Option<&'a [String]>,
}

/// The commits from which a forge reads workflows for a [`Push`].
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// What is pushed.
    pub head: &'a Workflows,
    /// The tip of the branch that the pull request goes into.
    pub target: &'a Workflows,
    /// The tip of the default branch.
    pub default: &'a Workflows,
}

/// A workflow that would run with more than the right to read.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Privileged {
    /// Its file.
    pub path: String,
    /// The ids of the blobs of that file, and of each workflow of the repository that it calls.
    pub blobs: BTreeSet<String>,
    /// What it holds.
    pub privileges: BTreeSet<Privilege>,
}

impl Workflows {
    /// Adds a file from one of the [`FOLDERS`], unless no forge would take it for a workflow. It has no `text` if it is
    /// a link or too large.
    pub fn add(&mut self, path: &str, blob: &str, text: Option<&str>) {
        let lower = path.to_ascii_lowercase();
        if !lower.ends_with(".yml") && !lower.ends_with(".yaml") {
            return;
        }
        let parsed = match text {
            Some(text) => Workflow::parse(path, text),
            None => Err("it is a link, or too large".to_owned()),
        };
        self.0.insert(
            path.to_owned(),
            File {
                blob: blob.to_owned(),
                parsed,
            },
        );
    }

    /// The workflows that the push itself starts.
    pub fn started_by_push(&self, push: Push) -> Vec<String> {
        self.paths_where(|workflow| workflow.triggers.push(push))
    }

    /// The workflows that each new head of an open pull request starts, the first included.
    pub fn started_by_pull_request(&self, push: Push) -> Vec<String> {
        let starts_on =
            |workflow: &Workflow, activity| workflow.triggers.pull_request(push, &[activity]);
        self.paths_where(|workflow| {
            starts_on(workflow, "opened") && starts_on(workflow, "synchronize")
        })
    }

    /// The workflows that owe a run once a draft is ready: those that the forge's `ready_activity` starts, and those
    /// that ask whether the pull request is a draft, and so may have done less for one.
    pub fn owed_when_ready(&self, push: Push, ready_activity: &str) -> Vec<String> {
        self.paths_where(|workflow| {
            let ran_on_draft = workflow
                .triggers
                .pull_request(push, &["opened", "synchronize"]);
            workflow.triggers.pull_request(push, &[ready_activity])
                || ran_on_draft && workflow.asks_for_draft
        })
    }

    fn readable(&self) -> impl Iterator<Item = (&str, &Workflow)> {
        self.0
            .iter()
            .filter_map(|(path, file)| Some((path.as_str(), file.parsed.as_ref().ok()?)))
    }

    fn paths_where(&self, wanted: impl Fn(&Workflow) -> bool) -> Vec<String> {
        self.readable()
            .filter(|(_, workflow)| wanted(workflow))
            .map(|(path, _)| path.to_owned())
            .collect()
    }

    /// What the workflow at `path` holds, with all that it calls.
    fn examine(&self, path: &str) -> Privileged {
        let mut found = Privileged {
            path: path.to_owned(),
            blobs: BTreeSet::new(),
            privileges: BTreeSet::new(),
        };
        let mut seen = BTreeSet::new();
        let mut waiting = vec![path];
        while let Some(next) = waiting.pop() {
            if !seen.insert(next) {
                continue;
            }
            let Some(file) = self.0.get(next) else {
                found.privileges.insert(Privilege::Unknown(format!(
                    "it calls {next}, which is not there"
                )));
                continue;
            };
            found.blobs.insert(file.blob.clone());
            match &file.parsed {
                Ok(workflow) => {
                    found.privileges.extend(workflow.privileges.iter().cloned());
                    waiting.extend(workflow.calls.iter().map(String::as_str));
                }
                Err(cause) if next == path => {
                    found.privileges.extend([Privilege::Unknown(cause.clone())])
                }
                Err(cause) => found
                    .privileges
                    .extend([Privilege::Unknown(format!("it calls {next}: {cause}"))]),
            }
        }
        found
    }
}

impl Sources<'_> {
    /// The privileged workflows that `push` may start, and those that cannot be read. Where forges differ in the commit
    /// from which they read an event's workflows, each of those commits counts.
    pub fn privileged(&self, push: Push) -> Vec<Privileged> {
        let on_pull_request =
            |workflow: &Workflow| workflow.triggers.pull_request(push, &ACTIVITIES);
        let on_target =
            |workflow: &Workflow| workflow.triggers.pull_request_target(push, &ACTIVITIES);
        let mut started = Started::default();
        started.add(self.head, |it| {
            it.triggers.push(push) || it.triggers.create() || on_pull_request(it)
        });
        // GitHub runs `pull_request` on a merge with the target, which has the target's newer workflows.
        started.add(self.target, |it| on_pull_request(it) || on_target(it));
        started.add(self.default, |it| it.triggers.create() || on_target(it));
        // One run can start another, and that one a third.
        loop {
            let names = started.names.clone();
            started.add(self.default, |it| it.triggers.workflow_run(&names, push));
            if started.names == names {
                break;
            }
        }
        for source in [self.head, self.target, self.default] {
            let unreadable = source.0.iter().filter(|(_, file)| file.parsed.is_err());
            started
                .workflows
                .extend(unreadable.map(|(path, _)| source.examine(path)));
        }
        started
            .workflows
            .into_iter()
            .filter(|workflow| !workflow.privileges.is_empty())
            .collect()
    }
}

#[derive(Default)]
struct Started {
    workflows: BTreeSet<Privileged>,
    /// The names by which `workflow_run` may know them.
    names: BTreeSet<String>,
}

impl Started {
    fn add(&mut self, source: &Workflows, starts: impl Fn(&Workflow) -> bool) {
        for (path, workflow) in source.readable().filter(|(_, workflow)| starts(workflow)) {
            self.workflows.insert(source.examine(path));
            self.names.extend(workflow.names.iter().cloned());
        }
    }
}

#[cfg(test)]
mod tests;
