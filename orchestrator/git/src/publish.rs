//! From a candidate to a commit on the base. Each step is safe to run twice.

use std::io::Write;
use std::time::Duration;

use crate::candidate::{Candidate, write_patch};
use crate::checkout::Checkout;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Found;
use crate::git::setting;
use crate::merge::merge;
use crate::message::Message;
use crate::operator::Operator;
use crate::push::{Commit, PUSHED};
use crate::store::Store;
use crate::text::{listed, shown};
use crate::tree::{Blob, Change, Entry, Id, clashes, key};

/// Time for a touch on a security key; a signer that waits for anything else is stopped.
const SIGN_TIMEOUT: Duration = Duration::from_secs(60);

/// The tree that would be committed on the base.
#[derive(Debug)]
pub struct Proposal {
    pub(crate) checkout: Checkout,
    pub(crate) store: Store,
    tree: Id,
    pub(crate) changes: Vec<Change>,
}

impl Checkout {
    /// Each change comes with the words that say where it was made.
    pub(crate) fn refuse_denied<'a>(&self, changes: impl Iterator<Item = (&'a str, &'a Change)>) -> Result<()> {
        let denied = changes.filter(|(_, change)| change.paths().iter().any(|path| self.rules.denies(path)));
        let denied: Vec<_> = denied.map(|(place, change)| format!("{change}{place}")).collect();
        if denied.is_empty() { Ok(()) } else { Err(Error::denying(denied)) }
    }
}

impl Candidate {
    /// The base with the colony's own changes, of which there may be none. Uncommitted changes that the colony
    /// started with are left out, and it is a conflict if its work cannot be told apart from them.
    pub fn propose(&self) -> Result<Proposal> {
        let (checkout, store) = (self.checkout.clone(), self.store.clone());
        let (tree, changes) = if checkout.is_dirty() {
            let tree = self.on_clean_base()?;
            (tree.clone(), store.changes(&checkout.base_tree(), &tree)?)
        } else {
            (self.tree.clone(), self.changes.clone())
        };
        Ok(Proposal { checkout, store, tree, changes })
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
        let clashing = merged.edits.keys().filter(|path| files.contains_key(*path) && clashes(&files, path));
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

    /// Where it would be pushed.
    pub fn destination(&self) -> Result<crate::Destination> {
        self.checkout.destination(&self.store.git)
    }

    /// Like [`Candidate::write_patch`], against the base.
    pub fn write_patch(&self, out: &mut impl Write) -> Result<()> {
        write_patch(&self.store, &self.checkout.base_tree(), &self.tree, out)
    }

    /// Fails with [`ErrorKind::Denied`] if it adds, changes, deletes or renames a denied path.
    pub fn check_paths(&self) -> Result<()> {
        self.checkout.refuse_denied(self.changes.iter().map(|change| ("", change)))
    }

    /// Commits the tree in skep's store, as the operator and signed if they sign, with `trailers` after the message. The
    /// same tree and message give the same commit again, whatever the trailers. Once a commit has been pushed, the next
    /// goes on top of it, as a merge if the base has moved.
    pub fn commit(&self, message: &Message, trailers: &str) -> Result<Commit> {
        self.check_paths()?;
        let (store, operator) = (&self.store, self.checkout.operator(&self.store.git)?);
        let mut parents = Vec::from_iter(store.resolve(PUSHED)?);
        if let Some(base) = &self.checkout.base
            && !parents.first().map_or(Ok(false), |pushed| store.reaches(pushed, base))?
        {
            parents.push(base.clone());
        }
        let id = match &parents[..] {
            [last] if store.resolve(&format!("{last}^{{tree}}"))?.as_ref() == Some(&self.tree) => last.clone(),
            _ => self.commit_once(&operator, &parents, message, trailers)?,
        };
        Ok(Commit { checkout: self.checkout.clone(), id, changes: self.changes.clone() })
    }

    fn commit_once(&self, operator: &Operator, parents: &[Id], message: &Message, trailers: &str) -> Result<Id> {
        // With these in the name, a commit that a remote refused for its author or signature is made anew once the
        // operator has corrected them.
        let about_author =
            |key: &str| ["user.", "author.", "committer.", "gpg.", "commit."].iter().any(|p| key.starts_with(p));
        let author: Vec<_> = operator.all().filter(|(key, _)| about_author(key)).collect();
        let name = format!("refs/skep/commits/{}", key(&(parents, &self.tree, message.text(), author)));
        if let Some(id) = self.store.resolve(&name)? {
            return Ok(id);
        }
        let text = format!("{}\n{trailers}", message.text()).trim_end().to_owned() + "\n";
        let id = commit_tree(operator, &self.store, &self.tree, parents, &text)?;
        // This only creates the ref, so of two publishers at once the first one's commit stands.
        match self.store.git("update-ref").args([&name, &id, ""]).run() {
            Ok(_) => Ok(id),
            Err(cause) => self.store.resolve(&name)?.ok_or(cause.into()),
        }
    }
}

pub(crate) fn commit_tree(operator: &Operator, store: &Store, tree: &str, parents: &[Id], message: &str) -> Result<Id> {
    let mut settings = vec![setting("i18n.commitEncoding", "UTF-8")];
    // git prefers `author.*`, `committer.*` and its variables to these.
    let email = operator.git.variable("EMAIL").map_or("skep@localhost".into(), |email| email.to_string_lossy());
    for (key, fallback) in [("user.name", "skep"), ("user.email", &email)] {
        settings.extend(operator.get(key).is_none_or(str::is_empty).then(|| setting(key, fallback)));
    }
    let signs = operator.is_on("commit.gpgsign");
    let command = operator.command(store, "commit-tree", &settings).args(signs.then_some("--gpg-sign"));
    let command = command.args(parents.iter().flat_map(|parent| ["-p", parent])).arg(tree).stdin(message);
    match command.timeout(SIGN_TIMEOUT).run() {
        Ok(output) => Ok(output.text()),
        Err(cause) if signs => Err(ErrorKind::Setup.because(format!(
            "cannot sign a commit, as `commit.gpgSign` asks. skep cannot answer a prompt: unlock the key in gpg-agent or \
             ssh-agent, and check `user.signingKey`.\n{cause}"
        ))),
        Err(cause) => Err(cause.into()),
    }
}
