//! From a candidate to a commit on the base. Each step is safe to run twice.

use std::io::Write;
use std::time::Duration;

use crate::candidate::{Candidate, write_patch};
use crate::checkout::Checkout;
use crate::error::{ErrorKind, Result};
use crate::folder::Found;
use crate::git::setting;
use crate::merge::merge;
use crate::message::Message;
use crate::operator::Operator;
use crate::push::{Commit, PUSHED, Pushed};
use crate::rules::folders;
use crate::store::Store;
use crate::text::{listed, shown};
use crate::tree::{Blob, Change, Entry, Id, below, key};

/// Time for a touch on a security key; a signer that waits for anything else is stopped.
const SIGN_TIMEOUT: Duration = Duration::from_secs(60);

/// The result of [`Candidate::publish`].
#[derive(Clone, Debug)]
pub enum Published {
    /// There was nothing to commit, and nothing was pushed.
    NoChanges,
    /// The branch is on the remote.
    Pushed(Pushed),
}

/// The tree that would be committed on the base. It changes no denied path.
#[derive(Debug)]
pub struct Proposal {
    checkout: Checkout,
    store: Store,
    tree: Id,
    changes: Vec<Change>,
}

impl Candidate {
    /// [Proposes](Self::propose), [commits](Proposal::commit) and [pushes](Commit::push) as `skep/<colony>`.
    pub fn publish(&self, colony: &str, message: &Message) -> Result<Published> {
        self.checkout.branch_for(colony)?;
        match self.propose()? {
            Some(proposal) => proposal.commit(message)?.push(colony).map(Published::Pushed),
            None => Ok(Published::NoChanges),
        }
    }

    /// The base with the colony's own changes, or `None` if that is just the base. Uncommitted changes that the colony
    /// started with are left out, and it is a conflict if its work cannot be told apart from them.
    pub fn propose(&self) -> Result<Option<Proposal>> {
        let (checkout, store) = (self.checkout.clone(), self.store.clone());
        let (tree, changes) = if checkout.is_dirty() {
            let tree = self.on_clean_base()?;
            (tree.clone(), store.changes(&checkout.base_tree(), &tree)?)
        } else {
            (self.tree.clone(), self.changes.clone())
        };
        let denied: Vec<_> =
            changes.iter().filter(|change| change.paths().iter().any(|path| checkout.rules.denies(path))).collect();
        if !denied.is_empty() {
            return Err(ErrorKind::Denied.because(format!(
                "nothing was published, because the colony changed a denied path:{}\nThe work is kept: read it with `skep \
                 diff`, and take it with `skep apply` if you want it",
                listed(&denied)
            )));
        }
        Ok((!changes.is_empty()).then_some(Proposal { checkout, store, tree, changes }))
    }

    fn on_clean_base(&self) -> Result<Id> {
        let (mut files, mut reader) = (self.checkout.base_files()?, self.store.reader());
        // An untracked file that the colony deleted is no change to the base; one that it moved is still the user's.
        let mut merged = merge(&self.store, &self.changes, |path, _| match files.get(path) {
            Some(entry) => Ok(Found::Blob(Blob { mode: entry.mode, data: reader.get(&entry.id)? })),
            None => Ok(Found::Nothing),
        })?;
        let mut writer = self.store.writer();
        for (path, file) in &merged.edits {
            match file {
                Some(file) => files
                    .insert(path.clone(), Entry { mode: file.mode, id: writer.put(&file.data, self.files.get(path))? }),
                None => files.remove(path),
            };
        }
        writer.finish()?;
        let clashes =
            |path: &[u8]| below(&files, path).next().is_some() || folders(path).any(|f| files.contains_key(f));
        let clashing = merged.edits.keys().filter(|path| files.contains_key(*path) && clashes(path));
        merged.conflicts.extend(clashing.map(|path| format!("{}: a file that you removed is in its way", shown(path))));
        if !merged.conflicts.is_empty() {
            let paths: Vec<_> =
                merged.conflicts.iter().map(|line| line.rsplit_once(": ").map_or(&**line, |(path, _)| path)).collect();
            return Err(ErrorKind::Conflict.because(format!(
                "nothing was published, because the colony's change builds on your uncommitted work in:{}\nTake it with \
                 `skep apply`, and commit the two together",
                listed(&paths)
            )));
        }
        self.store.write_tree(&files)
    }
}

impl Proposal {
    /// The id of the tree.
    pub fn tree(&self) -> &str {
        &self.tree
    }

    /// How it differs from the base.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Like [`Candidate::write_patch`], against the base.
    pub fn write_patch(&self, out: &mut impl Write) -> Result<()> {
        write_patch(&self.store, &self.checkout.base_tree(), &self.tree, out)
    }

    /// Commits the tree in skep's store, as the operator and signed if they sign. The same tree and message give the
    /// same commit again. Once a commit has been pushed, a different tree is committed on top of that one.
    pub fn commit(&self, message: &Message) -> Result<Commit> {
        let (store, operator) = (&self.store, self.checkout.operator(&self.store.git)?);
        let pushed = store.resolve(PUSHED)?;
        let id = match pushed {
            Some(pushed) if store.resolve(&format!("{pushed}^{{tree}}"))?.as_ref() == Some(&self.tree) => pushed,
            _ => self.commit_once(&operator, pushed.as_deref().or(self.checkout.base()), message)?,
        };
        Ok(Commit {
            checkout: self.checkout.clone(),
            store: store.clone(),
            operator,
            id,
            changes: self.changes.clone(),
        })
    }

    fn commit_once(&self, operator: &Operator, parent: Option<&str>, message: &Message) -> Result<Id> {
        // With these in the name, a commit that a remote refused for its author or signature is made anew once the
        // operator has corrected them.
        let about_author =
            |key: &str| ["user.", "author.", "committer.", "gpg.", "commit."].iter().any(|p| key.starts_with(p));
        let author: Vec<_> = operator.all().filter(|(key, _)| about_author(key)).collect();
        let name = format!("refs/skep/commits/{}", key(&(parent, &self.tree, message.text(), author)));
        if let Some(id) = self.store.resolve(&name)? {
            return Ok(id);
        }
        let id = commit_tree(operator, &self.store, &self.tree, parent, message)?;
        // This only creates the ref, so of two publishers at once the first one's commit stands.
        match self.store.git("update-ref").args([&name, &id, ""]).run() {
            Ok(_) => Ok(id),
            Err(cause) => self.store.resolve(&name)?.ok_or(cause.into()),
        }
    }
}

pub(crate) fn commit_tree(
    operator: &Operator,
    store: &Store,
    tree: &str,
    parent: Option<&str>,
    message: &Message,
) -> Result<Id> {
    let mut settings = vec![setting("i18n.commitEncoding", "UTF-8")];
    // git prefers `author.*`, `committer.*` and its variables to these.
    let email = operator.git.variable("EMAIL").map_or("skep@localhost".into(), |email| email.to_string_lossy());
    for (key, fallback) in [("user.name", "skep"), ("user.email", &email)] {
        settings.extend(operator.get(key).is_none_or(str::is_empty).then(|| setting(key, fallback)));
    }
    let signs = operator.is_on("commit.gpgsign");
    let command = operator.command(store, "commit-tree", &settings).args(signs.then_some("--gpg-sign"));
    let command = command.args(parent.into_iter().flat_map(|parent| ["-p", parent])).arg(tree).stdin(message.text());
    match command.timeout(SIGN_TIMEOUT).run() {
        Ok(output) => Ok(output.text()),
        Err(cause) if signs => Err(ErrorKind::Setup.because(format!(
            "cannot sign a commit, as `commit.gpgSign` asks. skep cannot answer a prompt: unlock the key in gpg-agent or \
             ssh-agent, and check `user.signingKey`.\n{cause}"
        ))),
        Err(cause) => Err(cause.into()),
    }
}
