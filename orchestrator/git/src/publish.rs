//! From a candidate to a proposal, and from there to a commit on the base. Each step is safe to run
//! twice.

use std::io::Write;
use std::time::Duration;

use crate::candidate::{Candidate, write_patch};
use crate::checkout::Checkout;
use crate::convert::{Attributes, LineEndings};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Found;
use crate::git::setting;
use crate::merge::{Merge, merge};
use crate::message::Message;
use crate::operator::Operator;
use crate::push::{COMMITS, Commit, PUSHED};
use crate::store::Store;
use crate::text::{escaped, indented_list};
use crate::tree::{Change, Entry, Files, Id, clashes, short_hash};

/// Time for a touch on a security key; a signer that waits for anything else is stopped.
const SIGN_TIMEOUT: Duration = Duration::from_secs(60);

/// The prefixes of the settings that decide a commit's author, committer and signature.
const IDENTITY_SETTINGS: [&str; 5] = ["user.", "author.", "committer.", "gpg.", "commit."];

/// The tree that would be committed on the base.
#[derive(Debug)]
pub struct Proposal {
    pub(crate) checkout: Checkout,
    pub(crate) store: Store,
    pub(crate) tree: Id,
    pub(crate) changes: Vec<Change>,
}

impl Checkout {
    /// Whether `change` touches a denied path.
    pub fn denies(&self, change: &Change) -> bool {
        change.paths().iter().any(|path| self.rules.denies(path))
    }

    /// Fails if one of `changes` touches a denied path. Each comes with the words that follow it in
    /// the message, to say where it was made.
    pub(crate) fn refuse_denied<'a>(
        &self,
        changes: impl Iterator<Item = (&'a str, &'a Change)>,
    ) -> Result<()> {
        let mut denied = Vec::new();
        for (place, change) in changes {
            if self.denies(change) {
                denied.push(format!("{change}{place}"));
            }
        }
        if !denied.is_empty() {
            return Err(Error::denying(denied));
        }
        Ok(())
    }
}

impl Candidate {
    /// The base with the colony's own changes, of which there may be none. Uncommitted changes that
    /// the colony started with are left out, and it is a conflict if its work cannot be told apart
    /// from them. From here on its objects are in the colony's store.
    pub fn propose(&self) -> Result<Proposal> {
        let checkout = self.checkout.clone();
        let tree = self.tree_on_base()?;
        let changes = if checkout.is_dirty() {
            self.store.changes(&checkout.base_tree(), &tree)?
        } else {
            self.changes.clone()
        };
        Ok(Proposal {
            checkout,
            store: self.overlay.keep()?,
            tree,
            changes,
        })
    }

    /// The tree that [`Self::propose`] gives. Unlike that, this adds nothing to the colony's store.
    pub(crate) fn tree_on_base(&self) -> Result<Id> {
        if !self.checkout.is_dirty() {
            return Ok(self.tree.clone());
        }

        // The colony's changes are merged into the clean base. So a file of the user's that is not
        // committed is no change if the colony deleted it, and a conflict if the colony moved it.
        let mut files = self.checkout.base_files()?;
        let mut reader = self.store.reader();
        let mut merged = merge(&self.store, &self.changes, |path, _| {
            match files.get(path) {
                Some(entry) => Ok(Found::Blob(reader.blob(entry)?)),
                None => Ok(Found::Nothing),
            }
        })?;
        self.store_edits(&merged, &mut files)?;

        for path in merged.edits.keys() {
            if files.contains_key(path) && clashes(&files, path) {
                let conflict = format!("{}: a file that you removed is in its way", escaped(path));
                merged.conflicts.push(conflict);
            }
        }
        if !merged.conflicts.is_empty() {
            return Err(builds_on_uncommitted(&merged.conflicts));
        }
        self.store.write_tree(&files)
    }

    /// Stores the merged files, and makes the same edits to `files`.
    fn store_edits(&self, merged: &Merge, files: &mut Files) -> Result<()> {
        let mut writer = self.store.writer();
        for (path, file) in &merged.edits {
            let Some(file) = file else {
                files.remove(path);
                continue;
            };
            let mode = file.mode;
            let id = writer.put(&file.data, self.files.get(path))?;
            files.insert(path.clone(), Entry { mode, id });
        }
        writer.finish()
    }
}

/// The error for `conflicts` with the clean base. It names their paths without the merge's reasons.
fn builds_on_uncommitted(conflicts: &[String]) -> Error {
    let paths: Vec<_> = conflicts
        .iter()
        .map(|conflict| match conflict.rsplit_once(": ") {
            Some((path, _)) => path,
            None => conflict,
        })
        .collect();
    ErrorKind::Conflict.because(format!(
        "nothing was published, because the colony's change builds on your uncommitted work in:{}\n\
         Take it with `skep apply`, and commit the two together",
        indented_list(&paths)
    ))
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
        self.checkout
            .refuse_denied(self.changes.iter().map(|change| ("", change)))
    }

    /// Names each new or changed file that the base's attributes send through a filter, such as
    /// git-crypt's. skep runs none, so the commit would hold what the filter is there to encrypt or
    /// strip.
    pub fn unfiltered_files(&self) -> Result<Vec<String>> {
        let written = || {
            self.changes
                .iter()
                .filter(|change| change.new.is_some())
                .map(|change| &*change.new_path)
        };
        let attributes = Attributes::of(
            &self.store,
            &self.checkout.base_files()?,
            written(),
            LineEndings::default(),
        )?;
        let notes = written().filter_map(|path| {
            let filter = attributes.other_filter(path)?.escape_debug();
            Some(format!(
                "{} would be committed as it is, without its filter `{filter}`",
                escaped(path)
            ))
        });
        Ok(notes.collect())
    }

    /// Commits the tree in skep's store, as the operator and signed if they sign, with `trailers`
    /// after the message. The same tree and message give the same commit again, whatever the
    /// trailers. Once a commit has been pushed, the next goes on top of it, as a merge if the base
    /// has moved.
    pub fn commit(&self, message: &Message, trailers: &str) -> Result<Commit> {
        self.check_paths()?;
        let operator = self.checkout.operator(&self.store.git)?;
        let parents = self.parents()?;
        // If the only parent has this tree already, there is nothing to commit.
        let id = match &parents[..] {
            [parent] if self.is_tree_of(parent)? => parent.clone(),
            _ => self.commit_once(&operator, &parents, message, trailers)?,
        };
        Ok(Commit {
            checkout: self.checkout.clone(),
            id,
            changes: self.changes.clone(),
        })
    }

    /// The last pushed commit, if any, and the base unless that commit already has it.
    fn parents(&self) -> Result<Vec<Id>> {
        let pushed = self.store.resolve(PUSHED)?;
        let base = self.checkout.base.clone();
        if let (Some(pushed), Some(base)) = (&pushed, &base)
            && self.store.reaches(pushed, base)?
        {
            return Ok(vec![pushed.clone()]);
        }
        Ok(pushed.into_iter().chain(base).collect())
    }

    fn is_tree_of(&self, commit: &str) -> Result<bool> {
        let tree = self.store.resolve(&format!("{commit}^{{tree}}"))?;
        Ok(tree.as_ref() == Some(&self.tree))
    }

    /// Makes the commit, or finds the one that an earlier call made. Each is kept under a ref whose
    /// name is a hash of what went into it.
    fn commit_once(
        &self,
        operator: &Operator,
        parents: &[Id],
        message: &Message,
        trailers: &str,
    ) -> Result<Id> {
        // With the identity in the hash, a commit that a remote refused for its author or signature
        // is made anew once the operator has corrected them.
        let identity: Vec<_> = operator
            .all()
            .filter(|(key, _)| {
                IDENTITY_SETTINGS
                    .iter()
                    .any(|prefix| key.starts_with(prefix))
            })
            .collect();
        let inputs = (parents, &self.tree, message.text(), identity);
        let name = format!("{COMMITS}/{}", short_hash(&inputs));
        if let Some(id) = self.store.resolve(&name)? {
            return Ok(id);
        }

        let text = format!("{}\n{trailers}", message.text());
        let text = format!("{}\n", text.trim_end());
        let id = commit_tree(operator, &self.store, &self.tree, parents, &text)?;

        // With an empty old value git only creates the ref, so of two publishers at once the first
        // one's commit stands.
        match self.store.git("update-ref").args([&name, &id, ""]).run() {
            Ok(_) => Ok(id),
            Err(cause) => self.store.resolve(&name)?.ok_or(cause.into()),
        }
    }
}

/// Commits `tree` in `store` as the operator, signed if they sign. No ref is changed.
pub(crate) fn commit_tree(
    operator: &Operator,
    store: &Store,
    tree: &str,
    parents: &[Id],
    message: &str,
) -> Result<Id> {
    let mut settings = vec![setting("i18n.commitEncoding", "UTF-8")];

    // An identity for an operator who has none. git prefers `author.*`, `committer.*` and its own
    // variables to these two settings.
    let email = match operator.git.variable("EMAIL") {
        Some(email) => email.to_string_lossy(),
        None => "skep@localhost".into(),
    };
    for (key, fallback) in [("user.name", "skep"), ("user.email", &email)] {
        if operator.get(key).is_none_or(str::is_empty) {
            settings.push(setting(key, fallback));
        }
    }

    let mut command = operator.command(store, "commit-tree", &settings);
    let signs = operator.is_on("commit.gpgsign");
    if signs {
        command = command.arg("--gpg-sign");
    }
    for parent in parents {
        command = command.args(["-p", parent]);
    }
    match command.arg(tree).stdin(message).timeout(SIGN_TIMEOUT).run() {
        Ok(output) => Ok(output.text()),
        Err(cause) if signs => Err(ErrorKind::Setup.because(format!(
            "cannot sign a commit, as `commit.gpgSign` asks. skep cannot answer a prompt: unlock \
             the key in gpg-agent or ssh-agent, and check `user.signingKey`.\n{cause}"
        ))),
        Err(cause) => Err(cause.into()),
    }
}
