//! Finds the files of a colony that exist nowhere else.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use skep_git::{Checkout, Git, Reason};
use skep_model::{Context, Fix, Message, Result, text};
use skep_store::beneath::Beneath;
use skep_store::{Colony, Store, StoredSpec};

use crate::{Skep, memory, setup};

/// The files of a colony that its removal would lose.
#[derive(Serialize)]
pub struct Unsaved {
    #[serde(skip)]
    colony: String,
    files: Vec<File>,
    /// Why some part of the colony could not be read. That part may hold anything.
    unreadable: Option<String>,
}

/// One file that would be lost.
#[derive(Serialize)]
struct File {
    kind: Kind,
    /// The path as `skep cp` takes it. For the kinds that it does not copy, the path on the host.
    path: String,
}

/// Why a file exists only in the colony.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    /// A change that no push has taken.
    Unpushed,
    /// A file that git ignores.
    Ignored,
    /// A file that git ignores, in the worktree that the colony had before `skep update`.
    Superseded,
    /// A change that is never published, such as one in a submodule.
    Dropped,
    /// A masked file or a `.git` folder, which `skep cp` does not copy.
    Barred,
    /// A file in `/harness/out`, or in a workspace with no repository.
    Output,
    /// A stash or another branch. Its `path` is the guest's own description of it.
    SideWork,
}

impl Skep {
    /// The colony's files that its removal would lose. `None` if there are none.
    pub fn unsaved(&self, id: &str) -> Result<Option<Unsaved>> {
        let store = self.store()?;
        Ok(Unsaved::find(&self.colony(&store.find(id)?.id), &store))
    }
}

impl Unsaved {
    /// The files and folders that are in no diff and can be copied out, as `skep cp` takes them.
    pub fn beside_diff(&self) -> impl Iterator<Item = &str> {
        self.files
            .iter()
            .filter(|file| matches!(file.kind, Kind::Ignored | Kind::Dropped | Kind::Output))
            .map(|file| file.path.as_str())
    }

    /// Why some part of the colony could not be read, if one could not.
    pub fn unreadable(&self) -> Option<&str> {
        self.unreadable.as_deref()
    }

    /// Searches the colony. `None` if nothing would be lost.
    pub(super) fn find(colony: &Colony, store: &Store) -> Option<Self> {
        let mut unsaved = Self {
            colony: colony.id.clone(),
            files: Vec::new(),
            unreadable: None,
        };
        if let Err(error) = unsaved.search(colony, store) {
            unsaved.unreadable = Some(error.to_string());
        }
        if unsaved.files.is_empty() && unsaved.unreadable.is_none() {
            return None;
        }
        Some(unsaved)
    }

    fn search(&mut self, colony: &Colony, store: &Store) -> Result<()> {
        let spec = StoredSpec::load_to_read(&colony.spec_file())?;
        colony.check_files_are_here()?;
        self.search_out(colony, &spec, store)?;
        for line in skep_store::side_work::load(&spec).lines() {
            self.add(Kind::SideWork, line);
        }
        match &spec.checkout {
            Some(checkout) => self.search_worktree(colony, &spec, checkout),
            None => self.search_plain_workspace(colony),
        }
    }

    /// Adds all that is in a workspace without a repository.
    fn search_plain_workspace(&mut self, colony: &Colony) -> Result<()> {
        let folder = colony.plain_workspace();
        let reading = format!("read {}", folder.display());
        let entries = match fs::read_dir(&folder) {
            // The keeper makes the folder, so a colony that never started has none.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            listed => listed.cannot(&reading)?,
        };

        let mut names = Vec::new();
        for entry in entries {
            let name = entry.cannot(&reading)?.file_name();
            names.push(name.to_string_lossy().into_owned());
        }
        names.sort();
        for name in names {
            self.add(Kind::Output, name);
        }
        Ok(())
    }

    /// Adds the files in `/harness/out`, except those that were collected as notes or published.
    fn search_out(&mut self, colony: &Colony, spec: &StoredSpec, store: &Store) -> Result<()> {
        if !colony.out().exists() {
            return Ok(());
        }
        let reading = format!("read {}", colony.out().display());
        let files = Beneath::open(&colony.out())
            .and_then(|out| out.all_files())
            .cannot(reading)?;
        if files.is_empty() {
            return Ok(());
        }
        let mut saved = memory::collected(spec, store)?;
        // If the ledger cannot confirm that a file was published, the file counts as unsaved.
        saved.extend(skep_publish::delivered(spec, store, &files).unwrap_or_default());
        for path in files.iter().filter(|path| !saved.contains(path)) {
            self.add(Kind::Output, format!("/harness/out/{path}"));
        }
        Ok(())
    }

    /// Adds the changes that were not pushed or cannot be, and the files that git ignores.
    fn search_worktree(
        &mut self,
        colony: &Colony,
        spec: &StoredSpec,
        checkout: &Checkout,
    ) -> Result<()> {
        let worktree = checkout.worktree();
        let candidate = checkout.read(&Git::from_env())?;
        for change in candidate.unpushed()? {
            self.add(Kind::Unpushed, change.path());
        }
        for dropped in candidate.dropped() {
            match dropped.reason {
                // A pipe or a socket has no content to lose.
                Reason::Special => {}
                Reason::Masked | Reason::GitName => {
                    self.add(Kind::Barred, on_host(&worktree, &dropped.path))
                }
                _ => self.add(Kind::Dropped, dropped.path.clone()),
            }
        }

        // An ignored file is not lost if one of the `known` folders has it too.
        let installed = setup::installed_files(spec);
        let mut known = Vec::from_iter(installed.as_deref());
        for path in checkout.ignored_results(&known)? {
            match spec.settings.rules.covering(path.as_bytes()) {
                Some(Reason::Masked) => self.add(Kind::Barred, on_host(&worktree, &path)),
                _ => self.add(Kind::Ignored, path),
            }
        }
        if let Some(earlier) = checkout.earlier_in(&colony.repository()) {
            known.push(&worktree);
            for path in earlier.ignored_results(&known)? {
                self.add(Kind::Superseded, on_host(&earlier.worktree(), &path));
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, path: String) {
        self.files.push(File { kind, path });
    }

    fn paths_of(&self, kind: Kind) -> Vec<&String> {
        self.files
            .iter()
            .filter(|file| file.kind == kind)
            .map(|file| &file.path)
            .collect()
    }
}

fn on_host(worktree: &Path, path: &str) -> String {
    worktree.join(path).display().to_string()
}

impl Unsaved {
    /// Lists the files by kind, and says with `word_fix` how to save each kind. The message's own
    /// fix discards them all.
    pub fn message(&self, word_fix: impl Fn(&Fix) -> String) -> Message {
        let id = &self.colony;
        let take = word_fix(&Fix::TakeChanges(id.clone()));
        let copy = word_fix(&Fix::CopyOut(id.clone()));
        let check_out = word_fix(&Fix::CheckOutSideWork(id.clone()));
        let headings = [
            (
                Kind::Unpushed,
                format!("changes that were not pushed ({take})"),
            ),
            (
                Kind::SideWork,
                format!("work only in git, by its own account ({check_out})"),
            ),
            (Kind::Ignored, format!("files that git ignores ({copy})")),
            (
                Kind::Dropped,
                format!("changes that publishing leaves out ({copy})"),
            ),
            (Kind::Output, format!("files that it made ({copy})")),
            (
                Kind::Barred,
                "masked files and `.git` folders, which skep copies nowhere".to_owned(),
            ),
            (
                Kind::Superseded,
                "ignored files from before it was updated from its base".to_owned(),
            ),
        ];

        let mut lines = vec![format!("colony {id} holds unpublished work")];
        for (kind, heading) in headings {
            let paths = self.paths_of(kind);
            if !paths.is_empty() {
                lines.push(text::listed(&heading, &paths));
            }
        }
        if let Some(cause) = &self.unreadable {
            lines.push(format!("not all of it could be read: {cause}"));
        }
        Message::with_fix(lines.join("\n"), Fix::Discard(id.clone()))
    }
}
