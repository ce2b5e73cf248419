//! The remote that a colony publishes to, as it is now.

use crate::checkout::Checkout;
use crate::error::{ErrorKind, Result, garbled};
use crate::git::Git;
use crate::mirror::CONNECT_TIMEOUT;
use crate::operator::{Operator, REMOTE};
use crate::push::{PUSHED, check_branch};
use crate::remote::Remote;
use crate::store::Store;
use crate::text::exclusions;
use crate::tree::{Id, short_hash};

/// Where a colony's branch goes: the remote that git would push to, or the user's repository if it
/// has none.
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
            Some(_) => Remote::for_push(&operator, self.base_branch())
                .unwrap_or_else(|| Remote::parse(&self.source)),
            None => Remote::parse(&self.remote),
        };
        Ok(Destination {
            checkout: self.clone(),
            store: self.store(git),
            operator,
            remote,
        })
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

    /// The repository `other` on the same forge, such as a fork's parent. `own` is the end of this
    /// one's path, which `other` takes the place of.
    pub fn beside(self, own: &str, other: &str) -> Result<Self> {
        let remote = self.remote.beside(own, other).ok_or_else(|| {
            ErrorKind::Invalid.because(format!("{} does not end in {own}", self.url()))
        })?;
        Ok(Self { remote, ..self })
    }

    /// The commit that a branch points at there.
    pub fn tip(&self, branch: &str) -> Result<Option<String>> {
        let name = check_branch(branch)?;
        let listing = self.ls_remote(&[REMOTE, &name])?;
        Ok(listing
            .lines()
            .find_map(|line| line.strip_suffix(&name)?.strip_suffix('\t'))
            .map(str::to_owned))
    }

    /// Brings a branch into the colony's store, and returns its commit.
    pub fn fetch(&self, branch: &str) -> Result<String> {
        let name = check_branch(branch)?;
        let local = format!("refs/skep/fetched/{}", short_hash(&name));
        let mut fetch = self
            .operator
            .dial(&self.store, "fetch", &self.remote, &[])
            .args(["--quiet", "--no-tags", "--no-recurse-submodules"])
            .arg("--update-shallow");

        // The remote need not send the base's history, but git tells it only of commits that a ref
        // reaches.
        if let Some(base) = &self.checkout.base {
            self.store
                .git("update-ref")
                .args(["refs/skep/base", base])
                .run()?;
            fetch = fetch.arg(format!("--negotiation-tip={base}"));
        }
        fetch
            .args([REMOTE, &format!("+{name}:{local}")])
            .run()
            .map_err(|cause| self.unreachable(cause))?;
        self.store.resolve(&local)?.ok_or_else(|| garbled("fetch"))
    }

    /// The commits up to the base that the remote is not known to have, newest first. A push sends
    /// them too.
    pub fn unpushed(&self) -> Result<Vec<Id>> {
        let Some(base) = &self.checkout.base else {
            return Ok(Vec::new());
        };
        // The base came from this very repository.
        if self.url() == self.checkout.source {
            return Ok(Vec::new());
        }

        let listing = self.ls_remote(&["--heads", "--tags", REMOTE])?;
        let mut tips = exclusions(listing.lines().filter_map(|line| line.split('\t').next()));
        let found = self.commits_beyond(base, &tips)?;
        if found.is_empty() || listing.is_empty() {
            return Ok(found);
        }

        // A branch may have moved on since the user last fetched it, to a commit that is unknown
        // here. Their remote-tracking refs are no proof of what the remote has, so the likeliest
        // branches are fetched.
        let is_on_remote = |branch: &&str| {
            let ending = format!("\trefs/heads/{branch}");
            listing.lines().any(|line| line.ends_with(&ending))
        };
        let likely = self
            .checkout
            .base_branch()
            .into_iter()
            .chain(["main", "master"]);
        for branch in likely.filter(is_on_remote).take(2) {
            tips += &exclusions([self.fetch(branch)?]);
        }
        self.commits_beyond(base, &tips)
    }

    /// The commits up to `base` that none of `tips` reaches, which are lines of the form `^id`. A
    /// tip that is unknown on this host is passed over.
    fn commits_beyond(&self, base: &str, tips: &str) -> Result<Vec<Id>> {
        // The user's repository knows more of the remote's commits than the store does.
        let rev_list = match self.checkout.users_folder() {
            Some(folder) => {
                let quoted_objects = format!("{:?}", self.store.dir.join("objects"));
                self.operator
                    .git
                    .as_operator(folder, "rev-list", &[])
                    .env("GIT_DIR", &self.checkout.git_dir)
                    .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted_objects)
            }
            None => self.store.git("rev-list"),
        };
        let output = rev_list
            .args(["--ignore-missing", "--stdin", base])
            .stdin(tips)
            .run()?;
        Ok(output.text().lines().map(str::to_owned).collect())
    }

    /// Records that the remote has this colony's `commit`, so that the next commit goes on top of
    /// it.
    pub fn mark_pushed(&self, commit: &str) -> Result<()> {
        self.store.git("update-ref").args([PUSHED, commit]).run()?;
        Ok(())
    }

    /// Removes a branch if it still points at `commit`.
    pub fn delete(&self, branch: &str, commit: &str) -> Result<()> {
        let name = check_branch(branch)?;
        let push = self
            .operator
            .dial(&self.store, "push", &self.remote, &[])
            .timeout(CONNECT_TIMEOUT);
        let only_if_unmoved = format!("--force-with-lease={name}:{commit}");
        push.args(["--no-verify", &only_if_unmoved, REMOTE, &format!(":{name}")])
            .run()
            .map_err(|cause| self.unreachable(cause))?;
        Ok(())
    }

    /// The tree of a commit in the colony's store.
    pub fn tree_of(&self, commit: &str) -> Result<String> {
        self.store
            .resolve(&format!("{commit}^{{tree}}"))?
            .ok_or_else(|| garbled("rev-parse"))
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
        Ok(self
            .log("%ae%n%ce", &["-1", commit])?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    /// The addresses of the authors, committers and co-authors of what `head` adds to `base`, and
    /// those that `text` credits.
    pub fn attribution(&self, base: &str, head: &str, text: &str) -> Result<Vec<String>> {
        let range = [head, &format!("^{base}")];
        let mut addresses: Vec<_> = self
            .log("%ae%n%ce", &range)?
            .lines()
            .map(str::to_lowercase)
            .collect();
        // A forge credits a co-author wherever in the message the line stands.
        let messages = format!("{}\n{text}", self.log("%B", &range)?).to_lowercase();
        let credited = messages.lines().filter_map(|line| {
            line.trim_start()
                .strip_prefix("co-authored-by:")?
                .rsplit('<')
                .next()
        });
        addresses.extend(credited.map(|address| address.trim_matches(['>', ' ']).to_owned()));
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    fn log(&self, format: &str, revisions: &[&str]) -> Result<String> {
        let log = self.store.git("log").arg(format!("--format={format}"));
        Ok(log.args(revisions).run()?.text())
    }

    /// What `git ls-remote` prints. `arguments` must name the remote as [`REMOTE`].
    pub(crate) fn ls_remote(&self, arguments: &[&str]) -> Result<String> {
        let output = self
            .operator
            .dial(&self.store, "ls-remote", &self.remote, &[])
            .args(arguments)
            .timeout(CONNECT_TIMEOUT)
            .run()
            .map_err(|cause| self.unreachable(cause))?;
        Ok(output.text())
    }

    fn unreachable(&self, cause: skep_runner::Error) -> crate::Error {
        ErrorKind::Rejected.because(format!("git failed at {}:\n{cause}", self.url()))
    }
}
