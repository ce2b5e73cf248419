//! A remote as a whole: what its branches say, and a branch there that only ever gains a line.

use std::path::Path;

use crate::error::{ErrorKind, Result};
use crate::git::Git;
use crate::message::Message;
use crate::mirror::{self, CONNECT_TIMEOUT};
use crate::operator::{Operator, REMOTE};
use crate::publish::commit_tree;
use crate::push::check_branch;
use crate::remote::Remote;
use crate::store::Store;

/// A fresh copy of a remote's branches, in skep's cache.
pub struct Mirror {
    store: Store,
    remote: Remote,
}

impl Mirror {
    /// `remote` is a URL or an absolute path.
    pub fn fetch(git: &Git, remote: &str, cache: &Path) -> Result<Self> {
        let remote = Remote::parse(remote);
        Ok(Self { store: mirror::update(git, &remote, &crate::cache::root(cache)?)?, remote })
    }

    /// Each branch's name and commit.
    pub fn branches(&self) -> Result<Vec<(String, String)>> {
        let list = self.store.git("for-each-ref").args(["--format=%(refname:lstrip=2) %(objectname)", "refs/heads"]);
        let listing = list.run()?.text();
        Ok(listing.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.into(), id.into())).collect())
    }

    /// The id and the message of each commit, on any branch, whose message has `text`.
    pub fn messages_with(&self, text: &str) -> Result<Vec<(String, String)>> {
        let log = self.store.git("log").args(["--branches", "-z", "--format=%H %B", "--fixed-strings", "--grep", text]);
        let commits = if self.branches()?.is_empty() { String::new() } else { log.run()?.text() };
        let commits = commits.split('\0').filter_map(|commit| commit.split_once(' '));
        Ok(commits.map(|(id, message)| (id.into(), message.into())).collect())
    }

    /// Pushes a commit with no file on top of `branch`. It is never forced.
    pub fn append(&self, branch: &str, message: &Message) -> Result<()> {
        let (store, name) = (&self.store, check_branch(branch)?);
        let operator = Operator::read(&store.git, &store.dir, &store.dir)?;
        let parents = Vec::from_iter(store.resolve(&name)?);
        let commit = commit_tree(&operator, store, &store.format.empty_tree(), &parents, &message.text())?;
        let push = operator.dial(store, "push", &self.remote, &[]).timeout(CONNECT_TIMEOUT);
        let pushed = push.args(["--no-verify", REMOTE, &format!("{commit}:{name}")]).run();
        pushed
            .map(drop)
            .map_err(|cause| ErrorKind::Rejected.because(format!("cannot push to {}: {cause}", self.remote.url())))
    }
}
