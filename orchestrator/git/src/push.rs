//! Pushes a colony's commit, and checks beforehand that a push can work.

use std::io;
use std::time::Duration;

use skep_runner::Command;

use crate::checkout::Checkout;
use crate::convert::{Attributes, LineEndings};
use crate::destination::Destination;
use crate::disk::lock;
use crate::error::{ErrorKind, Result};
use crate::git::{Git, setting};
use crate::lfs::Pointer;
use crate::mirror::CONNECT_TIMEOUT;
use crate::operator::REMOTE;
use crate::publish::commit_tree;
use crate::remote::Remote;
use crate::text::lines;
use crate::tree::{Change, Files, Id};

/// The ref in skep's store for the last commit that the remote took.
pub(crate) const PUSHED: &str = "refs/skep/pushed";
/// Below this, the store has a ref for each commit that was made of the colony's work.
pub(crate) const COMMITS: &str = "refs/skep/commits";

/// What each of skep's branches starts with.
const PREFIX: &str = "skep/";
/// Gitea takes no longer name than 100 characters, and a follow-up adds to it.
const MAX_NAME: usize = 90;

/// Enough for a gigabyte on a slow uplink.
const PUSH_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// How many Git LFS files one command uploads. Their ids, of 64 bytes each, must fit its command
/// line.
const LARGE_FILES_AT_ONCE: usize = 1000;

/// A commit in skep's store, ready to be pushed.
#[derive(Debug)]
pub struct Commit {
    pub(crate) checkout: Checkout,
    pub(crate) id: Id,
    pub(crate) changes: Vec<Change>,
}

/// A branch that the remote has taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pushed {
    /// The remote's path or URL, without any login.
    pub remote: String,
    /// The branch's name.
    pub branch: String,
    /// The commit that it points at.
    pub commit: String,
    /// What the remote printed, such as a link to open a pull request; without control codes.
    pub remote_said: String,
}

/// The result of [`Checkout::check_publish`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Readiness {
    /// The remote's path or URL, without any login.
    pub remote: String,
    /// The branch that will be pushed.
    pub branch: String,
    /// The commits up to the base that the remote is not known to have, newest first. A push sends
    /// them too.
    pub unpushed: Vec<String>,
    dirty: bool,
}

impl Readiness {
    /// What the user should know before the colony starts.
    pub fn warnings(&self) -> Vec<String> {
        let Self { remote, branch, .. } = self;
        let mut warnings = Vec::new();
        if !self.unpushed.is_empty() {
            let commits = match self.unpushed.len() {
                1 => "1 commit".to_owned(),
                count => format!("{count} commits"),
            };
            warnings.push(format!(
                "the base has {commits} that {remote} lacks; pushing {branch} will publish that \
                 work too"
            ));
        }
        if self.dirty {
            warnings.push(format!(
                "{branch} will hold only the colony's own change, without your uncommitted work, \
                 unless the colony copies from it"
            ));
        }
        warnings
    }
}

impl Checkout {
    /// Shows that publishing as `skep/<name>` can work with no one there to answer a prompt:
    /// makes and signs a commit that is thrown away, and has the remote accept a login for a push.
    /// It changes nothing on the remote, so it cannot tell what the remote's hooks will say.
    pub fn check_publish(&self, git: &Git, name: &str) -> Result<Readiness> {
        let branch = self.branch_for(name)?;
        let destination = self.destination(git)?;
        let Destination {
            store,
            operator,
            remote,
            ..
        } = &destination;
        let cannot_push = |why: String| {
            let url = remote.url();
            let advice = advice_on_ssh(&why);
            ErrorKind::Setup.because(format!("cannot push to {url}: {why}{advice}"))
        };

        let parent = store.resolve(PUSHED)?.or(self.base.clone());
        let trial = commit_tree(
            operator,
            store,
            &self.base_tree(),
            parent.as_slice(),
            "Trial\n",
        )?;
        let dry_run = destination.push_command(&trial, &branch, PushKind::DryRun);
        if let Err(cause) = dry_run.run() {
            return Err(cannot_push(format!(
                "check that `git push` works there without a prompt, by an SSH agent or a \
                 credential helper.\n{cause}"
            )));
        }
        if let Err(cause) = check_writable(remote) {
            return Err(cannot_push(format!(
                "it cannot be written ({}). In the lab, share it with `skep lab --rw`",
                cause.kind()
            )));
        }

        let unpushed = destination.unpushed()?;
        Ok(Readiness {
            remote: remote.url().to_owned(),
            branch,
            unpushed,
            dirty: self.is_dirty(),
        })
    }

    /// The branch `skep/<name>`. Fails if that is no valid name, or is the base's own branch.
    pub(crate) fn branch_for(&self, name: &str) -> Result<String> {
        let branch = branch_of(name_under_prefix(name)?);
        if self
            .branch
            .as_ref()
            .is_some_and(|base| base.eq_ignore_ascii_case(&branch))
        {
            return Err(ErrorKind::Denied.because(format!(
                "{branch} is the colony's base, which skep never pushes to"
            )));
        }
        Ok(branch)
    }
}

/// What to add to git's error if SSH had no key that the server takes, and no agent to ask. That is
/// so in a systemd unit, even though the same push works in the operator's shell.
fn advice_on_ssh(error: &str) -> &'static str {
    if error.contains("Permission denied (publickey") && std::env::var_os("SSH_AUTH_SOCK").is_none()
    {
        "\nThis process has no SSH agent. Name a key with no passphrase in git's `core.sshCommand`, \
         set SSH_AUTH_SOCK, or push over HTTPS"
    } else {
        ""
    }
}

/// Tries to create a file among the objects of a remote on this host. A dry run does not notice
/// that it cannot.
fn check_writable(remote: &Remote) -> io::Result<()> {
    let Some(folder) = remote.local() else {
        return Ok(());
    };
    for objects in [folder.join("objects"), folder.join(".git/objects")] {
        if objects.is_dir() {
            tempfile::tempfile_in(objects)?;
            break;
        }
    }
    Ok(())
}

/// The branch that a colony's work goes to. `name` is its id, unless a person has given another.
pub fn branch_of(name: &str) -> String {
    format!("{PREFIX}{name}")
}

/// Checks a name for a colony's branch, and returns it without the prefix that it may have.
pub fn name_under_prefix(name: &str) -> Result<&str> {
    let bare = name.strip_prefix(PREFIX).unwrap_or(name);
    let is_plain = bare
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    if !is_plain || bare.len() > MAX_NAME || check_branch(&branch_of(bare)).is_err() {
        return Err(ErrorKind::Invalid.because(format!(
            "{name:?} cannot name a branch; use up to {MAX_NAME} letters, digits, -, _ and /"
        )));
    }
    Ok(bare)
}

/// Returns the full name of the branch's ref. Fails if git would not take it.
pub(crate) fn check_branch(branch: &str) -> Result<String> {
    let name = format!("refs/heads/{branch}");
    match gix_validate::reference::name(name.as_str().into()) {
        Ok(_) => Ok(name),
        Err(_) => {
            Err(ErrorKind::Invalid.because(format!("{branch:?} is not the name of a branch")))
        }
    }
}

impl Commit {
    /// The commit's id.
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Destination {
    /// Pushes `commit` as `skep/<name>`. It is never forced.
    pub fn push(&self, commit: &Commit, name: &str) -> Result<Pushed> {
        let branch = commit.checkout.branch_for(name)?;
        let remote = &self.remote;
        let rejected = |why: String| {
            let url = remote.url();
            let why = why.trim();
            let advice = advice_on_ssh(why);
            ErrorKind::Rejected.because(format!("cannot push {branch} to {url}:\n{why}{advice}"))
        };

        // Of two pushes that create one branch at once, the remote would refuse the second.
        let _lock = lock(&self.store.dir.join("skep-pushing"))?;
        self.upload_large_files(commit)
            .map_err(|cause| rejected(cause.to_string()))?;
        let output = self
            .push_command(&commit.id, &branch, PushKind::Real)
            .output()
            .map_err(|cause| rejected(cause.to_string()))?;

        // These lines would mislead: git's advice to pull does not apply, and a negotiation that
        // fails only makes the push larger.
        let said = output
            .stderr
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.starts_with("hint:") && !line.contains("negotiat"));
        if !output.status.success() {
            return Err(rejected(lines(said)));
        }
        let remote_said = lines(said.filter_map(|line| line.strip_prefix("remote: ")))
            .trim()
            .to_owned();
        self.mark_pushed(&commit.id)?;
        Ok(Pushed {
            remote: remote.url().to_owned(),
            branch,
            commit: commit.id.clone(),
            remote_said,
        })
    }

    /// A `git push` of `commit` to `branch`, which is never forced.
    fn push_command(&self, commit: &str, branch: &str, kind: PushKind) -> Command {
        // The store knows none of the remote's branches. Unless the two negotiate, a remote that
        // has moved on would be sent the whole history. A dry run sends nothing.
        let negotiate = kind == PushKind::Real;
        let settings = [setting("push.negotiate", negotiate.to_string())];
        let push = self
            .operator
            .dial(&self.store, "push", &self.remote, &settings)
            .args(["--no-verify", "--no-follow-tags", "--recurse-submodules=no"])
            .args(["--no-progress", REMOTE])
            .arg(format!("{commit}:refs/heads/{branch}"));
        match kind {
            PushKind::DryRun => push.arg("--dry-run").timeout(CONNECT_TIMEOUT),
            PushKind::Real => push.timeout(PUSH_TIMEOUT),
        }
    }

    /// Uploads the colony's Git LFS files, as the `pre-push` hook would if hooks ran.
    fn upload_large_files(&self, commit: &Commit) -> Result<()> {
        if !self.store.lfs_dir().exists() {
            return Ok(());
        }
        let base = commit.checkout.base_files()?;
        let oids = self.large_files(commit, &base)?;
        if oids.is_empty() {
            return Ok(());
        }
        if base.contains_key(&b".lfsconfig"[..]) && self.operator.get("lfs.url").is_none() {
            return Err(ErrorKind::Setup.because(
                "skep does not let a repository's .lfsconfig say where files go; set `lfs.url` \
                 with `git config`",
            ));
        }

        let mut settings = vec![setting("lfs.storage", "lfs")];
        if let Some(folder) = self.remote.local() {
            settings.push(setting("lfs.url", format!("file://{}", folder.display())));
        }
        for oids in oids.chunks(LARGE_FILES_AT_ONCE) {
            // Git LFS looks for an .lfsconfig in the current folder's checkout, so it runs in the
            // store.
            self.operator
                .dial(&self.store, "lfs", &self.remote, &settings)
                .current_dir(&self.store.dir)
                .args(["push", "--object-id", REMOTE])
                .args(oids)
                .timeout(PUSH_TIMEOUT)
                .run()?;
        }
        Ok(())
    }

    /// The ids of the Git LFS files that `commit` changes and whose content is in the store.
    fn large_files(&self, commit: &Commit, base: &Files) -> Result<Vec<String>> {
        let paths = commit.changes.iter().map(|change| &change.new_path[..]);
        let attributes = Attributes::of(&self.store, base, paths, LineEndings::default())?;
        let lfs_dir = self.store.lfs_dir();

        let mut reader = self.store.reader();
        let mut oids = Vec::new();
        for change in &commit.changes {
            if attributes.is_lfs(&change.new_path)
                && let Some(entry) = &change.new
                && let Some(pointer) = Pointer::parse(&reader.get(&entry.id)?)
                && pointer.open(&lfs_dir).is_some()
            {
                oids.push(pointer.oid);
            }
        }
        Ok(oids)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PushKind {
    DryRun,
    Real,
}
