//! Pushes a colony's commit, and proves beforehand that it will be able to.

use std::time::Duration;

use skep_runner::Command;

use crate::checkout::Checkout;
use crate::convert::{Attributes, LineEndings, Pointer};
use crate::destination::Destination;
use crate::error::{ErrorKind, Result};
use crate::git::{Git, setting};
use crate::mirror::CONNECT_TIMEOUT;
use crate::operator::{Operator, REMOTE};
use crate::publish::commit_tree;
use crate::remote::Remote;
use crate::store::{Store, lock};
use crate::text::lines;
use crate::tree::{Change, Id};

/// The ref in skep's store for the last commit that the remote took.
pub(crate) const PUSHED: &str = "refs/skep/pushed";

/// Enough for a gigabyte on a slow uplink.
const PUSH_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Their ids, of 64 bytes each, must fit one command line.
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
    /// The commits up to the base that the remote is not known to have, newest first. A push sends them too.
    pub unpushed: Vec<String>,
    dirty: bool,
}

impl Readiness {
    /// What the user should know before the colony starts.
    pub fn warnings(&self) -> Vec<String> {
        let (remote, branch, count) = (&self.remote, &self.branch, self.unpushed.len());
        let commits = if count == 1 { "1 commit".to_owned() } else { format!("{count} commits") };
        let unpushed =
            format!("the base has {commits} that {remote} lacks; pushing {branch} will publish that work too");
        let dirty = format!(
            "{branch} will hold only the colony's own change, without your uncommitted work, unless the colony copies from it"
        );
        [(count > 0, unpushed), (self.dirty, dirty)]
            .into_iter()
            .filter_map(|(holds, text)| holds.then_some(text))
            .collect()
    }
}

impl Checkout {
    /// Shows that publishing as `skep/<colony>` can work with no one there to answer a prompt: makes and signs a commit
    /// that is thrown away, and has the remote accept a login for a push. It changes nothing on the remote, so it cannot
    /// tell what the remote's hooks will say.
    pub fn check_publish(&self, git: &Git, colony: &str) -> Result<Readiness> {
        let (branch, destination) = (self.branch_for(colony)?, self.destination(git)?);
        let Destination { store, operator, remote, .. } = &destination;
        let parents = Vec::from_iter(store.resolve(PUSHED)?.or(self.base.clone()));
        let trial = commit_tree(operator, store, &self.base_tree(), &parents, "Trial\n")?;
        let cannot_push = |why: String| ErrorKind::Setup.because(format!("cannot push to {}: {why}", remote.url()));
        let dry_run = push(operator, store, remote, &trial, &branch, false).arg("--dry-run").timeout(CONNECT_TIMEOUT);
        dry_run.run().map_err(|cause| {
            cannot_push(format!(
                "check that `git push` works there without a prompt, by an SSH agent or a credential helper.\n{cause}"
            ))
        })?;
        // A dry run does not notice a folder that cannot be written.
        let objects =
            remote.local().into_iter().flat_map(|folder| [folder.join("objects"), folder.join(".git/objects")]);
        if let Some(Err(cause)) = objects.filter(|dir| dir.is_dir()).map(tempfile::tempfile_in).next() {
            let why = format!("it cannot be written ({}). In the lab, share it with `skep lab --rw`", cause.kind());
            return Err(cannot_push(why));
        }
        let unpushed = destination.unpushed()?;
        Ok(Readiness { remote: remote.url().to_owned(), branch, unpushed, dirty: self.is_dirty() })
    }

    pub(crate) fn branch_for(&self, colony: &str) -> Result<String> {
        let branch = branch_of(colony);
        let plain = colony.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !plain || check_branch(&branch).is_err() {
            return Err(
                ErrorKind::Invalid.because(format!("{colony:?} cannot name a branch; use letters, digits, - and _"))
            );
        }
        if self.branch.as_ref().is_some_and(|base| base.eq_ignore_ascii_case(&branch)) {
            return Err(ErrorKind::Denied.because(format!("{branch} is the colony's base, which skep never pushes to")));
        }
        Ok(branch)
    }
}

/// The branch that a colony's work goes to.
pub fn branch_of(colony: &str) -> String {
    format!("skep/{colony}")
}

/// Returns the branch's ref.
pub(crate) fn check_branch(branch: &str) -> Result<String> {
    let name = format!("refs/heads/{branch}");
    match gix_validate::reference::name(name.as_str().into()) {
        Ok(_) => Ok(name),
        Err(_) => Err(ErrorKind::Invalid.because(format!("{branch:?} is not the name of a branch"))),
    }
}

impl Commit {
    /// The commit's id.
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Destination {
    /// Pushes `commit` as `skep/<colony>`. It is never forced.
    pub fn push(&self, commit: &Commit, colony: &str) -> Result<Pushed> {
        let (branch, remote) = (commit.checkout.branch_for(colony)?, &self.remote);
        let rejected = |why: String| {
            let url = remote.url();
            ErrorKind::Rejected.because(format!("cannot push {branch} to {url}:\n{}", why.trim()))
        };
        // Of two pushes that create one branch at once, the remote would refuse the second.
        let _lock = lock(&self.store.dir.join("skep-pushing"))?;
        self.upload_large_files(commit).map_err(|cause| rejected(cause.to_string()))?;
        let output = push(&self.operator, &self.store, remote, &commit.id, &branch, true).output();
        let output = output.map_err(|cause| rejected(cause.to_string()))?;
        // Advice to pull does not apply, and a negotiation that fails only makes the push larger.
        let said = output
            .stderr
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.starts_with("hint:") && !line.contains("negotiat"));
        if !output.status.success() {
            return Err(rejected(lines("", said)));
        }
        let remote_said = lines("", said.filter_map(|line| line.strip_prefix("remote: "))).trim().to_owned();
        self.mark_pushed(&commit.id)?;
        Ok(Pushed { remote: remote.url().to_owned(), branch, commit: commit.id.clone(), remote_said })
    }

    /// Does for the colony's Git LFS files what the `pre-push` hook would.
    fn upload_large_files(&self, commit: &Commit) -> Result<()> {
        let (lfs_dir, remote) = (self.store.dir.join("lfs"), &self.remote);
        if !lfs_dir.exists() {
            return Ok(());
        }
        let base = commit.checkout.base_files()?;
        let attributes =
            Attributes::of(&self.store, &base, commit.changes.iter().map(|c| &c.new_path[..]), LineEndings::default())?;
        let (mut reader, mut oids) = (self.store.reader(), Vec::new());
        for entry in commit.changes.iter().filter(|c| attributes.is_lfs(&c.new_path)).filter_map(|c| c.new.as_ref()) {
            oids.extend(Pointer::parse(&reader.get(&entry.id)?).filter(|p| p.open(&lfs_dir).is_some()).map(|p| p.oid));
        }
        if !oids.is_empty() && base.contains_key(&b".lfsconfig"[..]) && self.operator.get("lfs.url").is_none() {
            let why = "skep does not let a repository's .lfsconfig say where files go; set `lfs.url` with `git config`";
            return Err(ErrorKind::Setup.because(why));
        }
        let mut settings = vec![setting("lfs.storage", "lfs")];
        settings.extend(remote.local().map(|folder| setting("lfs.url", format!("file://{}", folder.display()))));
        for oids in oids.chunks(LARGE_FILES_AT_ONCE) {
            // Git LFS looks for an .lfsconfig in the current folder's checkout, so it runs in the store.
            let upload = self.operator.dial(&self.store, "lfs", remote, &settings).current_dir(&self.store.dir);
            upload.args(["push", "--object-id", REMOTE]).args(oids).timeout(PUSH_TIMEOUT).run()?;
        }
        Ok(())
    }
}

/// The store knows none of the remote's branches. Unless the two `negotiate`, a remote that has moved on would be sent
/// the whole history.
fn push(operator: &Operator, store: &Store, remote: &Remote, commit: &str, branch: &str, negotiate: bool) -> Command {
    (operator.dial(store, "push", remote, &[setting("push.negotiate", negotiate.to_string())]))
        .args(["--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--no-progress", REMOTE])
        .arg(format!("{commit}:refs/heads/{branch}"))
        .timeout(PUSH_TIMEOUT)
}
