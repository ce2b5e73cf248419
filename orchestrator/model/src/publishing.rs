//! How a colony's work is to be published, beyond what the config says.
//!
//! The doc comments on and in the types here are also the text of the API's OpenAPI description.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Stage;

/// What a person may ask of a colony's branch and pull request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullOptions {
    /// The name of its branch under `skep/`, in place of the colony's id.
    pub branch: Option<String>,
    /// Who is asked to review it: logins, or teams as `organisation/team`.
    pub reviewers: Vec<String>,
    /// Its labels.
    pub labels: Vec<String>,
    /// Who it is assigned to.
    pub assignees: Vec<String>,
}

/// The part of a colony's spec that says where its work goes, and where it has gone before.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Publishing {
    /// What was asked for.
    pub options: PullOptions,
    /// The files and folders whose changes are not published.
    pub without: Vec<String>,
    /// The colony whose published work it started on.
    pub after: Option<Below>,
    /// The branch that its pull request goes into, once it has moved off the colony below it.
    pub base: Option<String>,
    /// Its pull requests that have ended, the oldest first. A follow-up then starts another.
    pub earlier: Vec<EndedPull>,
    /// The ledger's entries up to this position are about those.
    pub since: u64,
}

/// The colony below another in a stack.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Below {
    /// Its id.
    pub colony: String,
    /// Its branch.
    pub branch: String,
    /// The commit of that branch that the colony above builds on.
    pub commit: String,
    /// The URL of its pull request, if it has one.
    pub pull_request: Option<String>,
}

/// A pull request that was merged or closed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EndedPull {
    /// Its web page.
    pub url: String,
    /// `merged` or `closed`.
    pub stage: Stage,
}

impl Publishing {
    /// The colony below, for as long as the work still builds on that one's branch.
    pub fn below(&self) -> Option<&Below> {
        if self.base.is_some() {
            return None;
        }
        self.after.as_ref()
    }
}

impl PullOptions {
    /// Adds what `more` asks for. Its branch, if it names one, takes the place of this one's.
    pub fn add(&mut self, more: Self) {
        if more.branch.is_some() {
            self.branch = more.branch;
        }
        for (list, names) in [
            (&mut self.reviewers, more.reviewers),
            (&mut self.labels, more.labels),
            (&mut self.assignees, more.assignees),
        ] {
            for name in names {
                let name = name.trim().trim_start_matches('@');
                if !name.is_empty() && !list.iter().any(|known| known == name) {
                    list.push(name.to_owned());
                }
            }
        }
    }
}
