//! The remote that a colony publishes to, as it is now.

use crate::checkout::Checkout;
use crate::error::{ErrorKind, Result};
use crate::git::Git;
use crate::mirror::CONNECT_TIMEOUT;
use crate::operator::{Operator, REMOTE};
use crate::push::{PUSHED, check_branch};
use crate::remote::Remote;
use crate::store::Store;
use crate::text::lines;
use crate::tree::Id;

/// Where a colony's branch goes: `origin`, or the user's repository if that has none.
pub struct Destination {
    checkout: Checkout,
    pub(crate) store: Store,
    pub(crate) operator: Operator,
    pub(crate) remote: Remote,
}

impl Checkout {
    /// Asks the user's repository where a push would go now. It does not reach the remote.
    pub fn destination(&self, git: &Git) -> Result<Destination> {
        let operator = self.operator(git)?;
        let remote = match self.users_folder() {
            Some(_) => Remote::for_push(&operator).unwrap_or_else(|| Remote::parse(&self.source)),
            None => Remote::parse(&self.remote),
        };
        Ok(Destination { checkout: self.clone(), store: self.store(git), operator, remote })
    }
}

/// `host/owner/name` for a URL or for ssh's `host:path`, the same for every way to spell it.
pub fn repository_name(url: &str) -> Option<String> {
    Remote::parse(url).host_and_path()
}

impl Destination {
    /// Its path or URL, without any login.
    pub fn url(&self) -> &str {
        self.remote.url()
    }

    /// The commit that a branch points at there.
    pub fn tip(&self, branch: &str) -> Result<Option<String>> {
        let name = check_branch(branch)?;
        let listing = self.list(&[REMOTE, &name])?;
        Ok(listing.lines().find_map(|line| line.strip_suffix(&name)?.strip_suffix('\t')).map(str::to_owned))
    }

    /// Brings a branch into the colony's store, and returns its commit.
    pub fn fetch(&self, branch: &str) -> Result<String> {
        let name = check_branch(branch)?;
        let local = format!("refs/skep/fetched/{}", crate::tree::key(&name));
        let fetch = self.operator.dial(&self.store, "fetch", &self.remote, &[]);
        let known = self.checkout.base.iter().map(|base| format!("--negotiation-tip={base}"));
        let fetch = fetch.args(["--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow"]).args(known);
        // git tells a remote only of commits that a ref reaches.
        if let Some(base) = &self.checkout.base {
            self.store.git("update-ref").args(["refs/skep/base", base]).run()?;
        }
        fetch.args([REMOTE, &format!("+{name}:{local}")]).run().map_err(|cause| self.unreachable(cause))?;
        self.store.resolve(&local)?.ok_or_else(|| crate::error::garbled("fetch"))
    }

    /// The commits up to the base that the remote is not known to have, newest first. A push sends them too.
    pub fn unpushed(&self) -> Result<Vec<Id>> {
        let Self { checkout, store, operator, .. } = self;
        let Some(base) = checkout.base.as_ref().filter(|_| self.url() != checkout.source) else {
            return Ok(Vec::new());
        };
        let listing = self.list(&["--heads", "--tags", REMOTE])?;
        let mut tips = lines("^", listing.lines().filter_map(|line| line.split('\t').next()));
        let lacking = |tips: &str| -> Result<Vec<Id>> {
            // The user's repository knows more of the remote's commits than the store does.
            let command = match checkout.users_folder() {
                Some(folder) => (operator.git.as_operator(folder, "rev-list", &[]).env("GIT_DIR", &checkout.git_dir))
                    .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("{:?}", store.dir.join("objects"))),
                None => store.git("rev-list"),
            };
            let output = command.args(["--ignore-missing", "--stdin", base]).stdin(tips).run()?;
            Ok(output.text().lines().map(str::to_owned).collect())
        };
        let found = lacking(&tips)?;
        if found.is_empty() || listing.is_empty() {
            return Ok(found);
        }
        // A branch may have moved on since the user last fetched it. Their remote-tracking refs are not proof.
        let has = |branch: &&str| listing.lines().any(|line| line.ends_with(&format!("\trefs/heads/{branch}")));
        for branch in checkout.branch.as_deref().into_iter().chain(["main", "master"]).filter(has).take(2) {
            tips += &lines("^", [self.fetch(branch)?]);
        }
        lacking(&tips)
    }

    /// Has the next commit go on top of `commit`, which is one of this colony's that the remote has.
    pub fn mark_pushed(&self, commit: &str) -> Result<()> {
        Ok(self.store.git("update-ref").args([PUSHED, commit]).run().map(drop)?)
    }

    /// Removes a branch if it still points at `commit`.
    pub fn delete(&self, branch: &str, commit: &str) -> Result<()> {
        let name = check_branch(branch)?;
        let push = self.operator.dial(&self.store, "push", &self.remote, &[]).timeout(CONNECT_TIMEOUT);
        let only_if_unmoved = format!("--force-with-lease={name}:{commit}");
        let deleted = push.args(["--no-verify", &only_if_unmoved, REMOTE, &format!(":{name}")]).run();
        deleted.map(drop).map_err(|cause| self.unreachable(cause))
    }

    /// The tree of a commit in the colony's store.
    pub fn tree_of(&self, commit: &str) -> Result<String> {
        self.store.resolve(&format!("{commit}^{{tree}}"))?.ok_or_else(|| crate::error::garbled("rev-parse"))
    }

    /// Whether the history of `commit` has `ancestor`.
    pub fn reaches(&self, commit: &str, ancestor: &str) -> Result<bool> {
        self.store.reaches(commit, ancestor)
    }

    /// The message of a commit in the colony's store.
    pub fn message_of(&self, commit: &str) -> Result<String> {
        self.log("%B", &["-1", "--end-of-options", commit])
    }

    /// The email addresses of a commit's author and committer.
    pub fn identity(&self, commit: &str) -> Result<Vec<String>> {
        Ok(self.log("%ae%n%ce", &["-1", commit])?.lines().map(str::to_owned).collect())
    }

    /// The addresses of the authors, committers and co-authors of what `head` adds to `base`, and those that `text` credits.
    pub fn attribution(&self, base: &str, head: &str, text: &str) -> Result<Vec<String>> {
        let range = [head, &format!("^{base}")];
        let mut addresses: Vec<_> = self.log("%ae%n%ce", &range)?.lines().map(str::to_lowercase).collect();
        // A forge credits a co-author wherever in the message the line stands.
        let messages = format!("{}\n{text}", self.log("%B", &range)?).to_lowercase();
        let credited =
            messages.lines().filter_map(|line| line.trim_start().strip_prefix("co-authored-by:")?.rsplit('<').next());
        addresses.extend(credited.map(|address| address.trim_matches(['>', ' ']).to_owned()));
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    fn log(&self, format: &str, revisions: &[&str]) -> Result<String> {
        Ok(self.store.git("log").arg(format!("--format={format}")).args(revisions).run()?.text())
    }

    fn list(&self, arguments: &[&str]) -> Result<String> {
        let list = self.operator.dial(&self.store, "ls-remote", &self.remote, &[]).args(arguments);
        Ok(list.timeout(CONNECT_TIMEOUT).run().map_err(|cause| self.unreachable(cause))?.text())
    }

    fn unreachable(&self, cause: skep_runner::Error) -> crate::Error {
        ErrorKind::Rejected.because(format!("git failed at {}:\n{cause}", self.url()))
    }
}
