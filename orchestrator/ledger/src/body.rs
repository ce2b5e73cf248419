//! What an entry says. These types are the ledger's stored format.
//!
//! A *candidate* is one exact version of a colony's work, named by [`crate::candidate_hash`]. It is
//! proposed, decided on by gates and grants, perhaps approved by a person, and then published.
#![allow(missing_docs, reason = "docs/ledger.md describes each field")]

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::envelope::{Envelope, Statement, signed_bytes};
use crate::keys::Role;

/// The four kinds of entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Body {
    Proposal(Proposal),
    Decision(Decision),
    Approval(Approval),
    Execution(Execution),
}

/// A colony's work, as it would be published.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// The colony, and the API token that launched it, if one did. Neither can grant anything for
    /// it.
    pub proposers: Vec<String>,
    pub repository: String,
    /// The fork of that repository which has the branch, if it is in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<String>,
    /// The back end that contained the colony. An entry that names none is of a VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    pub base: String,
    pub tree: String,
    pub title: String,
    pub body: String,
    /// The SHA-256 of the patch from the base to the tree.
    pub patch: String,
    pub findings: Vec<Finding>,
}

impl Proposal {
    /// Whether the patch is empty, as it is for a proposal that has only findings.
    pub fn changes_nothing(&self) -> bool {
        self.patch == crate::sha256(b"")
    }
}

/// Something that an agent noticed, to be filed as an issue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub title: String,
    pub body: String,
}

/// What skep's policy has decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Gates(Vec<Verdict>),
    Grant(Grant),
    /// The approval in the entry with this hash holds for this candidate too, as the two have the
    /// same patch.
    CarriedOver(String),
    /// The forge's state is not what was granted, so a person must look.
    Escalated(String),
    /// No earlier acceptance of this repository's workflows holds any longer.
    Withdrawn(String),
}

/// What one gate found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub gate: String,
    pub outcome: Outcome,
    pub notes: Vec<String>,
    /// The workflows that make the push wait. Only the gate of that name has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workflows: Vec<Workflow>,
}

/// One version of a workflow that would run a colony's scripts with secrets or with the right to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workflow {
    pub path: String,
    /// The ids of the git blobs of its file, and of the workflows that it calls.
    pub blobs: Vec<String>,
    /// What it holds, in words that follow its path.
    pub reasons: Vec<String>,
}

/// A person's word that these workflows may run on any colony's work for this repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub repository: String,
    pub workflows: Vec<Workflow>,
}

impl Acceptance {
    /// The name that entries about a repository's workflows have where others have a colony's.
    pub fn subject(repository: &str) -> String {
        format!("workflows-{:.16}", crate::sha256(repository.as_bytes()))
    }

    /// The hash that such entries have where others have a candidate's. The person's signature
    /// covers the acceptance through it.
    pub fn digest(&self) -> String {
        crate::sha256(&serde_json::to_vec(self).expect("an acceptance has only strings"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Warn,
    /// It stops the candidate until a person releases it.
    Hold,
    Released,
    Fail,
    /// It stops the candidate for good.
    Deny,
}

/// What a grant or an approval allows. The first four come in this order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Permit {
    Commit,
    Push,
    PullRequest,
    Merge,
    /// The lifting of a hold.
    Release,
}

/// Permission for one effect, for one process and a short time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub permit: Permit,
    /// `policy`, `train`, or the person whose approval it rests on.
    pub issuer: String,
    /// The hash of that approval's entry.
    pub approval: Option<String>,
    /// A random word that only the process which asked for it has.
    pub run: String,
    /// In seconds since the Unix epoch.
    pub expires: i64,
}

/// What a person signs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consent {
    pub approver: String,
    pub permits: Vec<Permit>,
    /// The hash of the proposal's entry.
    pub parent: String,
    /// The SHA-256 of the nonce that was spent on it.
    pub request: String,
}

impl Consent {
    /// The bytes to sign.
    pub fn message(&self, colony: &str, candidate: &str) -> Vec<u8> {
        signed_bytes(&self.payload(colony, candidate))
    }

    pub(crate) fn payload(&self, colony: &str, candidate: &str) -> Vec<u8> {
        Statement::encode("consent", colony, candidate, self)
    }
}

/// A consent with the person's signature. [`Approvers::accept`](crate::Approvers::accept) makes
/// one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub consent: Consent,
    pub(crate) envelope: Envelope,
    pub expires: i64,
    /// Set if the consent is to a repository's workflows, and not to a candidate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepts: Option<Acceptance>,
}

/// An effect that has happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    /// The hash of the grant's entry. Without one, this was found done and is not skep's doing.
    pub grant: Option<String>,
    pub done: Done,
}

/// What an [`Execution`] did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Done {
    Committed {
        commit: String,
    },
    Pushed {
        remote: String,
        branch: String,
        commit: String,
    },
    PullRequest {
        number: u64,
        url: String,
        author: String,
        base: String,
    },
    Retargeted {
        base: String,
    },
    Requested {
        reviewers: Vec<String>,
        labels: Vec<String>,
        assignees: Vec<String>,
        /// A line for each that the forge did not take.
        unmet: Vec<String>,
    },
    MarkedReady,
    /// The pull request was put in the forge's merge queue.
    Queued,
    Commented,
    Filed {
        title: String,
        url: String,
    },
    Merged {
        commit: String,
    },
}

impl Done {
    /// Which of the four steps of publishing this completes, if any.
    pub fn step(&self) -> Option<Permit> {
        match self {
            Self::Committed { .. } => Some(Permit::Commit),
            Self::Pushed { .. } => Some(Permit::Push),
            Self::PullRequest { .. } => Some(Permit::PullRequest),
            Self::Merged { .. } => Some(Permit::Merge),
            Self::Retargeted { .. }
            | Self::Requested { .. }
            | Self::MarkedReady
            | Self::Queued
            | Self::Commented
            | Self::Filed { .. } => None,
        }
    }
}

impl Body {
    /// The name of its kind, as the entry's predicate type has it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Proposal(_) => "proposal",
            Self::Decision(_) => "decision",
            Self::Approval(_) => "approval",
            Self::Execution(_) => "execution",
        }
    }

    /// The role whose key signs entries of its kind.
    pub(crate) fn role(&self) -> Role {
        match self {
            Self::Proposal(_) => Role::Proposer,
            Self::Decision(_) => Role::Policy,
            Self::Approval(_) => Role::Clerk,
            Self::Execution(_) => Role::Executor,
        }
    }
}

impl fmt::Display for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.reasons.join("; "))
    }
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stored_name(self, f)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stored_name(self, f)
    }
}

/// Writes the name that serde gives to a variant, such as `pull-request`.
fn write_stored_name(variant: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::json!(variant).as_str().ok_or(fmt::Error)?)
}

/// The entry's summary, in one line.
impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proposal(proposal) => {
                write!(f, "proposed for {}", proposal.repository)?;
                if let Some(sandbox) = &proposal.sandbox {
                    write!(f, " from the sandbox {sandbox}")?;
                }
                write!(f, ": {}", proposal.title)
            }
            Self::Decision(decision) => summarise_decision(decision, f),
            Self::Approval(approval) => summarise_approval(approval, f),
            Self::Execution(execution) => summarise_execution(execution, f),
        }
    }
}

fn summarise_decision(decision: &Decision, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match decision {
        Decision::Gates(verdicts) => {
            let verdicts: Vec<_> = verdicts
                .iter()
                .map(|verdict| format!("{} {}", verdict.gate, verdict.outcome))
                .collect();
            write!(f, "gates: {}", verdicts.join(", "))
        }
        Decision::Grant(grant) => write!(f, "{} granted {}", grant.issuer, grant.permit),
        Decision::CarriedOver(hash) => write!(f, "the approval {hash:.12} carries over"),
        Decision::Escalated(why) => write!(f, "escalated: {why}"),
        Decision::Withdrawn(repository) => {
            write!(f, "withdrew the acceptance of workflows for {repository}")
        }
    }
}

fn summarise_approval(approval: &Approval, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Consent {
        approver, permits, ..
    } = &approval.consent;
    match &approval.accepts {
        Some(acceptance) => {
            let paths: Vec<_> = acceptance
                .workflows
                .iter()
                .map(|workflow| workflow.path.as_str())
                .collect();
            let repository = &acceptance.repository;
            write!(
                f,
                "{approver} accepted {} for {repository}",
                paths.join(", ")
            )
        }
        None => {
            let permits: Vec<_> = permits.iter().map(Permit::to_string).collect();
            write!(f, "{approver} approved {}", permits.join(", "))
        }
    }
}

fn summarise_execution(execution: &Execution, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match &execution.done {
        Done::Committed { commit } => write!(f, "committed {commit:.12}")?,
        Done::Pushed {
            remote,
            branch,
            commit,
        } => write!(f, "pushed {branch} ({commit:.12}) to {remote}")?,
        Done::PullRequest { url, .. } => write!(f, "pull request {url}")?,
        Done::Retargeted { base } => write!(f, "retargeted the pull request to {base}")?,
        Done::Requested {
            reviewers,
            labels,
            assignees,
            unmet,
        } => {
            let asked = [
                ("reviewers", reviewers),
                ("labels", labels),
                ("assignees", assignees),
            ];
            let parts = asked
                .iter()
                .filter(|(_, names)| !names.is_empty())
                .map(|(kind, names)| format!("{kind} {}", names.join(", ")))
                .chain(unmet.iter().map(|line| format!("but {line}")));
            write!(f, "asked for {}", Vec::from_iter(parts).join("; "))?
        }
        Done::Queued => f.write_str("put the pull request in the merge queue")?,
        Done::MarkedReady => f.write_str("marked the pull request as ready")?,
        Done::Commented => f.write_str("posted the review")?,
        Done::Filed { title, url } => write!(f, "filed {url}: {title}")?,
        Done::Merged { commit } => write!(f, "merged as {commit:.12}")?,
    }
    if execution.grant.is_none() {
        f.write_str(", not by skep")?;
    }
    Ok(())
}
