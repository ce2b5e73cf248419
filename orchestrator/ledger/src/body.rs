//! What an entry says.
#![allow(missing_docs, reason = "docs/ledger.md describes each field")]

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::envelope::{Envelope, Statement, signed_bytes};
use crate::keys::Role;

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
    /// The colony, and the API token that launched it, if one did. Neither can grant anything for it.
    pub proposers: Vec<String>,
    pub repository: String,
    pub base: String,
    pub tree: String,
    pub title: String,
    pub body: String,
    /// The SHA-256 of the patch from the base to the tree.
    pub patch: String,
    pub findings: Vec<Finding>,
}

impl Proposal {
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Gates(Vec<Verdict>),
    Grant(Grant),
    /// The approval in the entry with this hash holds for this candidate too, as the two have the same patch.
    CarriedOver(String),
    /// The forge's state is not what was granted, so a person must look.
    Escalated(String),
}

/// What one gate found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub gate: String,
    pub outcome: Outcome,
    pub notes: Vec<String>,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Permit {
    Commit,
    Push,
    PullRequest,
    Merge,
    /// The lifting of a hold.
    Release,
}

/// Leave for one effect, for one process and a short time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub permit: Permit,
    /// `policy`, `train`, or the person whose approval it rests on.
    pub issuer: String,
    /// The hash of that approval's entry.
    pub approval: Option<String>,
    /// A random word that only the process which asked for it has.
    pub run: String,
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

/// A consent with the person's signature. [`Approvers::accept`](crate::Approvers::accept) makes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub consent: Consent,
    pub(crate) envelope: Envelope,
    pub expires: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    /// The hash of the grant's entry. Without one, this was found done and is not skep's doing.
    pub grant: Option<String>,
    pub done: Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Done {
    Committed { commit: String },
    Pushed { remote: String, branch: String, commit: String },
    PullRequest { number: u64, url: String, author: String, base: String },
    MarkedReady,
    Commented,
    Filed { title: String, url: String },
    Merged { commit: String },
}

impl Done {
    /// The step of the four that this completes.
    pub fn step(&self) -> Option<Permit> {
        match self {
            Self::Committed { .. } => Some(Permit::Commit),
            Self::Pushed { .. } => Some(Permit::Push),
            Self::PullRequest { .. } => Some(Permit::PullRequest),
            Self::Merged { .. } => Some(Permit::Merge),
            Self::MarkedReady | Self::Commented | Self::Filed { .. } => None,
        }
    }
}

impl Body {
    /// Its kind, and the role whose key signs it.
    pub(crate) fn kind(&self) -> (&'static str, Role) {
        match self {
            Self::Proposal(_) => ("proposal", Role::Proposer),
            Self::Decision(_) => ("decision", Role::Policy),
            Self::Approval(_) => ("approval", Role::Clerk),
            Self::Execution(_) => ("execution", Role::Executor),
        }
    }
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().ok_or(fmt::Error)?)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().ok_or(fmt::Error)?)
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proposal(Proposal { title, repository, .. }) => write!(f, "proposed for {repository}: {title}"),
            Self::Decision(Decision::Gates(verdicts)) => {
                let verdicts = verdicts.iter().map(|verdict| format!("{} {}", verdict.gate, verdict.outcome));
                write!(f, "gates: {}", verdicts.collect::<Vec<_>>().join(", "))
            }
            Self::Decision(Decision::Grant(grant)) => write!(f, "{} granted {}", grant.issuer, grant.permit),
            Self::Decision(Decision::CarriedOver(hash)) => write!(f, "the approval {hash:.12} carries over"),
            Self::Decision(Decision::Escalated(why)) => write!(f, "escalated: {why}"),
            Self::Approval(Approval { consent, .. }) => {
                let permits: Vec<_> = consent.permits.iter().map(Permit::to_string).collect();
                write!(f, "{} approved {}", consent.approver, permits.join(", "))
            }
            Self::Execution(Execution { grant, done }) => {
                match done {
                    Done::Committed { commit } => write!(f, "committed {commit:.12}"),
                    Done::Pushed { remote, branch, commit } => write!(f, "pushed {branch} ({commit:.12}) to {remote}"),
                    Done::PullRequest { url, .. } => write!(f, "pull request {url}"),
                    Done::MarkedReady => f.write_str("marked the pull request as ready"),
                    Done::Commented => f.write_str("posted the review"),
                    Done::Filed { title, url } => write!(f, "filed {url}: {title}"),
                    Done::Merged { commit } => write!(f, "merged as {commit:.12}"),
                }?;
                f.write_str(if grant.is_some() { "" } else { ", not by skep" })
            }
        }
    }
}
