//! A colony's folder, and the names of the files in it.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::rand::{GetRandomFlags, getrandom};
use skep_model::{Context, Folders, Result};

use crate::create_private;

/// A colony's folder. It holds all of the colony's work, and only the colony's row in the store
/// refers to it.
#[derive(Clone, Debug)]
pub struct Colony {
    /// Eight hex digits, which are also the folder's name.
    pub id: String,
    /// `colonies/ID` in the state folder.
    pub folder: PathBuf,
}

impl Colony {
    /// The name of the [scratch disk](Self::scratch_disk).
    pub const SCRATCH_DISK: &str = "scratch.ext4";

    /// The colony with this id. Its folder need not exist.
    pub fn at(folders: &Folders, id: &str) -> Self {
        Self {
            id: id.to_owned(),
            folder: folders.state.join("colonies").join(id),
        }
    }

    /// Every colony that has a folder, whether or not it has a row in the store.
    pub fn all(folders: &Folders) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(folders.state.join("colonies"))
            .into_iter()
            .flatten()
            .flatten();
        entries.map(|entry| Self::at(folders, &entry.file_name().to_string_lossy()))
    }

    /// Makes the folder of a colony with a new id.
    pub fn create(folders: &Folders) -> Result<Self> {
        create_private(&folders.state.join("colonies"))?;
        loop {
            let mut random = [0; 4];
            getrandom(&mut random, GetRandomFlags::empty()).cannot("draw a colony id")?;
            let colony = Self::at(folders, &format!("{:08x}", u32::from_le_bytes(random)));
            match fs::create_dir(&colony.folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                created => created.cannot(format_args!("create {}", colony.folder.display()))?,
            }
            create_private(&colony.out())?;
            return Ok(colony);
        }
    }

    /// Removes the folder, if it exists. The row in the store stays.
    pub fn remove(&self) -> Result<()> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", self.folder.display())),
        }
    }

    /// The file that holds the colony's [`StoredSpec`].
    pub fn spec_file(&self) -> PathBuf {
        self.folder.join("spec.json")
    }

    /// The worktree and the git objects; `skep-git` lays this folder out.
    pub fn repository(&self) -> PathBuf {
        self.folder.join("repo")
    }

    /// What the guest sees as `/workspace` when there is no repository.
    pub fn plain_workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }

    /// What the guest sees as `/harness/out`.
    pub fn out(&self) -> PathBuf {
        self.folder.join("out")
    }

    /// What an agent sees as `/harness/home`: its settings and its conversation.
    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// What the guest sees as `/harness/memory`.
    pub fn memory(&self) -> PathBuf {
        self.folder.join("memory")
    }

    /// The disk that keeps all that the guest writes outside its shares.
    pub fn scratch_disk(&self) -> PathBuf {
        self.folder.join(Self::SCRATCH_DISK)
    }

    /// The command's standard output and error, in the order in which they arrived.
    pub fn output_log(&self) -> PathBuf {
        self.folder.join("output.log")
    }

    /// The [`Digests`](crate::Digests) of what it last booted.
    pub fn digests(&self) -> PathBuf {
        self.folder.join("digests.json")
    }

    /// A file that exists while the colony has [newer work](crate::Record::has_newer_work). It is no
    /// column of the store, so that keepers of skep 0.1 can go on using that.
    pub(crate) fn newer_work_marker(&self) -> PathBuf {
        self.folder.join("newer-work")
    }

    /// The work of a colony that was imported, as a patch. Every such colony has this file, and no
    /// other does.
    pub fn imported_patch(&self) -> PathBuf {
        self.folder.join("work.patch")
    }

    /// The forge's replies, with which a poll is made conditional.
    pub fn forge_cache(&self) -> PathBuf {
        self.folder.join("forge-cache")
    }

    /// The guest kernel's messages.
    pub fn console_log(&self) -> PathBuf {
        self.folder.join("console.log")
    }

    /// The standard error of the keeper, the broker and the colony's workers: their log, and any
    /// crash.
    pub fn keeper_log(&self) -> PathBuf {
        self.folder.join("keeper.log")
    }

    /// The event log, which [`EventLog`] writes and reads.
    pub fn event_log(&self) -> PathBuf {
        self.folder.join("events.jsonl")
    }
}
