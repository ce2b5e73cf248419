//! Issues, pull requests, checks and merges on GitHub, GitLab, Gitea and Forgejo.
//!
//! ```no_run
//! use skep_forge::{Credential, Kind, Settings};
//! # let token = skep_proxy::Secret::new(String::new());
//! let forge = skep_forge::connect(Kind::GitHub, "https://github.com", "owner/name", Credential::Token(token), Settings::default())?;
//! let base = forge.repository()?.default_branch;
//! if forge.pull_from("skep/fix", &base)?.is_none() {
//!     forge.open_pull("skep/fix", &base, "Fix the parser", "It dropped the last line.", true)?;
//! }
//! # Ok::<(), skep_forge::Error>(())
//! ```
//!
//! Reads are retried. A write whose outcome is unknown is never repeated, so look before you write.

#![forbid(unsafe_code)]

mod api;
mod app;
mod error;
mod gitea;
mod github;
mod gitlab;
mod log;
mod remote;
mod retry;
mod skip_ci;
mod types;
mod wire;
pub mod workflows;

use std::path::PathBuf;

pub use error::{Error, ErrorKind, Result};
pub use gitlab::{PIPELINE_FILE, local_includes, without_quick_actions};
use skep_http::{Client, Url};
use skep_proxy::Secret;
pub use skip_ci::without_skip_marks;
pub use types::{
    Actions, Check, CheckState, Comment, Issue, Labelling, Merge, Mergeable, Pull, PullState,
    PushRight, Repository, Requests,
};
use wire::Dialect;

/// Which API a forge speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// github.com, GitHub Enterprise Cloud and GitHub Enterprise Server.
    GitHub,
    /// Gitea and Forgejo.
    Gitea,
    /// gitlab.com, and a GitLab of one's own.
    GitLab,
}

/// What skep acts as.
#[derive(Clone, Debug)]
pub enum Credential {
    /// An access token.
    Token(Secret),
    /// A GitHub App, which makes itself short-lived tokens for the one repository.
    App {
        /// Its App ID or client ID.
        id: String,
        /// Its RSA key, as PKCS#1 or PKCS#8.
        key_pem: Secret,
    },
}

/// What [`connect`] may be told besides.
#[derive(Default)]
pub struct Settings {
    /// More root certificates.
    pub ca_pem: Option<Vec<u8>>,
    /// The fork that pull requests come from, as `owner/name`. Without one they come from the
    /// repository's own branches.
    pub fork: Option<String>,
    /// A folder in which to keep replies, so that a read is conditional when it is repeated.
    pub cache: Option<PathBuf>,
}

/// One repository on a forge.
pub trait Forge: Send + Sync {
    /// The user name and password for git over HTTPS.
    fn git_login(&self, right: PushRight) -> Result<(String, Secret)>;
    /// The repository itself. This also proves that the credential works.
    fn repository(&self) -> Result<Repository>;

    /// One issue.
    fn issue(&self, number: u64) -> Result<Issue>;
    /// The conversation under an issue, oldest first.
    fn issue_comments(&self, number: u64) -> Result<Vec<Comment>>;
    /// The issues, in any state, that were opened or changed at or after `unix_time`. No pull requests.
    fn issues_since(&self, unix_time: i64) -> Result<Vec<Issue>>;
    /// The open issues that have this label.
    fn issues_labelled(&self, label: &str) -> Result<Vec<Issue>>;
    /// The last time that an issue was given this label.
    fn labelling(&self, number: u64, label: &str) -> Result<Option<Labelling>>;
    /// Opens an issue.
    fn file_issue(&self, title: &str, body: &str) -> Result<Issue>;

    /// One pull request, in full.
    fn pull(&self, number: u64) -> Result<Pull>;
    /// The pull requests, in any state and newest first, from those of one's own branches that start with
    /// `branch_prefix`. GitHub lists them without `mergeable` and `merged_by`.
    fn pulls(&self, branch_prefix: &str) -> Result<Vec<Pull>>;
    /// The open pull request from `branch` into `base`, or else the newest, in full.
    fn pull_from(&self, branch: &str, base: &str) -> Result<Option<Pull>>;
    /// Whether anyone's open pull request goes into `branch`. To delete the branch would close it.
    fn has_pulls_into(&self, branch: &str) -> Result<bool>;
    /// Opens a pull request.
    fn open_pull(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
        draft: bool,
    ) -> Result<Pull>;
    /// Changes the text. A draft stays one.
    fn edit_pull(&self, pull: &Pull, title: &str, body: &str) -> Result<()>;
    /// Changes the branch that it goes into.
    fn retarget(&self, pull: &Pull, base: &str) -> Result<()>;
    /// Adds reviewers, labels and assignees. Returns a line for each that the forge did not take,
    /// which starts with the account's name if it is about one.
    fn request(&self, pull: &Pull, requests: &Requests) -> Result<Vec<String>>;
    /// Turns a draft into a pull request that is ready for review.
    fn mark_ready(&self, pull: &Pull) -> Result<()>;
    /// The conversation under a pull request, oldest first.
    fn comments(&self, number: u64) -> Result<Vec<Comment>>;
    /// The bodies of a pull request's submitted reviews, each followed by its comments on lines.
    fn reviews(&self, number: u64) -> Result<Vec<Comment>>;
    /// Adds a comment to a pull request.
    fn comment(&self, number: u64, body: &str) -> Result<()>;

    /// How the forge runs this repository's workflows. `None` if it runs none.
    fn actions(&self) -> Result<Option<Actions>>;
    /// The latest statuses and check runs of a pull request's head.
    fn checks(&self, pull: &Pull) -> Result<Vec<Check>>;
    /// Those of `commit`, the tip of `branch`, that bear on a merge into it: the required ones if
    /// there are any, which leaves out scheduled jobs and deployments.
    fn base_checks(&self, branch: &str, commit: &str) -> Result<Vec<Check>>;
    /// The last 64 KiB of the log of a check's job, or its description if the forge has no log.
    fn log(&self, check: &Check) -> Result<String>;

    /// Merges, if the head is still `pull.head`: through the base's merge queue if it has one, and else
    /// by the first that is allowed of a squash, a merge commit and a rebase. It forces nothing and does
    /// not ask to delete the branch.
    fn merge(&self, pull: &Pull, title: &str, body: &str) -> Result<Merge>;
    /// Whether it waits in a merge queue.
    fn is_queued(&self, pull: &Pull) -> Result<bool>;
}

/// The repository `owner/name` on the forge whose front page is `web_url`. On GitLab, the owner may
/// be a subgroup. Nothing is sent yet.
pub fn connect(
    kind: Kind,
    web_url: &str,
    repository: &str,
    credential: Credential,
    settings: Settings,
) -> Result<Box<dyn Forge>> {
    let web = Url::parse(web_url)?;
    if !web.is_confidential() {
        return Err(Error::setup(format!(
            "{} would get the token unencrypted; use its https:// URL",
            web.origin()
        )));
    }
    check_name(kind, repository)?;
    if let Some(fork) = &settings.fork {
        check_name(kind, fork)?;
    }
    let login = match credential {
        Credential::Token(token) => api::Login::token(&token)?,
        Credential::App { id, key_pem } if kind == Kind::GitHub => {
            api::Login::App(app::App::new(&id, &key_pem)?.into())
        }
        Credential::App { .. } => {
            return Err(Error::setup(
                "only GitHub has Apps; give any other forge a token",
            ));
        }
    };
    let client = Client::new(settings.ca_pem.as_deref())?;
    let api = api::Api::new(kind, &web, repository, login, client, settings);
    Ok(match kind {
        Kind::GitHub => Box::new(remote::Remote::new(api, Dialect::GitHub)),
        Kind::Gitea => Box::new(remote::Remote::new(api, Dialect::Gitea)),
        Kind::GitLab => Box::new(gitlab::GitLab::new(api)),
    })
}

fn check_name(kind: Kind, repository: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let sound = |part: &str| !matches!(part, "" | "." | "..") && part.chars().all(plain);
    let parts = repository.split('/').count();
    let has_owner = parts == 2 || (parts > 2 && kind == Kind::GitLab);
    if !has_owner || !repository.split('/').all(sound) {
        return Err(Error::setup(format!(
            "{repository:?} is no repository on a forge: write OWNER/NAME"
        )));
    }
    Ok(())
}
