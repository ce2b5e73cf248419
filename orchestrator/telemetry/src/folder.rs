//! `telemetry/` in the state folder: the outbox, and the small files that processes share.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_model::{Context, Folders, Result, text};

/// The folder. It exists once something has been turned on.
#[derive(Clone)]
pub struct Folder(PathBuf);

/// The right to change the switches and the folder's files. Nobody holds it across a request, so a
/// server that hangs keeps nobody waiting.
pub struct Turn {
    folder: Folder,
    _lock: File,
}

impl Folder {
    /// The folder of this install.
    pub fn of(folders: &Folders) -> Self {
        Self(folders.state.join("telemetry"))
    }

    /// Where its file `name` is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Makes the folder, unless it exists.
    pub fn create(&self) -> Result<()> {
        skep_store::create_private(&self.0)
    }

    /// Waits until no other process changes the folder.
    pub fn take_turn(&self) -> Result<Turn> {
        let lock = File::open(&self.0).and_then(|file| file.lock().map(|()| file));
        Ok(Turn {
            folder: self.clone(),
            _lock: lock.cannot(format_args!("lock {}", self.0.display()))?,
        })
    }

    /// The content of a JSON file. `None` if it is missing or cannot be read.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()
    }
}

impl Turn {
    /// The folder that is held.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Replaces a JSON file in one step.
    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write_bytes(&self.folder.path(name), text::json(value).as_bytes())
    }

    /// A run's end waits for this, so nothing is synced: a power cut may lose the last report.
    pub(crate) fn write_bytes(&self, path: &Path, content: &[u8]) -> Result<()> {
        let draft = self.folder.path("draft");
        fs::write(&draft, content)
            .and_then(|()| fs::rename(&draft, path))
            .cannot(format_args!("write {}", path.display()))
    }

    /// Removes a file, if it exists.
    pub fn remove(&self, name: &str) -> Result<()> {
        remove_file(&self.folder.path(name))
    }
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    let removed: io::Result<()> = match fs::remove_file(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    removed.cannot(format_args!("remove {}", path.display()))
}
