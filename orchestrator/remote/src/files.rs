//! The folder `remote` in the state folder: its JSON files, and its two locks.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Result};
use skep_secrets::{Vault, replace_file};
use skep_store::access::RemoteSwitch;

/// The version of the format of each JSON file.
const VERSION: u32 = 1;

/// Held by a command that changes the folder, so that two take turns.
const CHANGING_LOCK: &str = "changing.lock";
/// Held by the server for as long as anything can come through the tunnel.
const SERVING_LOCK: &str = "serving.lock";

/// What has a JSON file of its own.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    const FILE: &str;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// The part of a file that every version has.
#[derive(Deserialize)]
struct Version {
    version: u32,
}

/// The files of one install.
pub(crate) struct Files {
    folders: Folders,
    pub(crate) folder: PathBuf,
    pub(crate) switch: RemoteSwitch,
}

impl Files {
    pub(crate) fn of(folders: &Folders) -> Self {
        Self {
            folders: folders.clone(),
            folder: RemoteSwitch::folder(folders),
            switch: RemoteSwitch::of(folders),
        }
    }

    pub(crate) fn vault(&self) -> Vault {
        skep_store::vault::of(&self.folders)
    }

    /// `None` if there is no such file.
    pub(crate) fn read<T: Stored>(&self) -> Result<Option<T>> {
        let path = self.folder.join(T::FILE);
        let json = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.cannot(format_args!("read {}", path.display()))?,
        };
        let damaged = |cause| {
            Error::failed(format_args!(
                "{} is damaged ({cause}); `skep remote reset` starts afresh",
                path.display()
            ))
        };

        let Version { version } = serde_json::from_slice(&json).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::usage(format_args!(
                "{} is from a later version of skep; use that version, or run `skep remote reset`",
                path.display()
            )));
        }
        let file: Versioned<T> = serde_json::from_slice(&json).map_err(damaged)?;
        Ok(Some(file.content))
    }

    pub(crate) fn write<T: Stored>(&self, content: &T) -> Result<()> {
        let file = Versioned {
            version: VERSION,
            content,
        };
        self.write_text(T::FILE, &skep_model::text::json(&file))
    }

    pub(crate) fn write_text(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        replace_file(&path, text.as_bytes()).cannot(format_args!("write {}", path.display()))
    }

    /// Removes a file, if it is there.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", path.display())),
        }
    }

    /// Removes all but the locks, on which another process may be waiting.
    pub(crate) fn remove_all(&self) -> Result<()> {
        let listing = format!("list {}", self.folder.display());
        for entry in fs::read_dir(&self.folder).cannot(&listing)? {
            let path = entry.cannot(&listing)?.path();
            if path.ends_with(CHANGING_LOCK) || path.ends_with(SERVING_LOCK) {
                continue;
            }
            let removed = if path.is_dir() {
                fs::remove_dir_all(&path)
            } else {
                fs::remove_file(&path)
            };
            removed.cannot(format_args!("remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Waits for any other command that changes the folder.
    pub(crate) fn lock_for_change(&self) -> Result<File> {
        self.lock(CHANGING_LOCK)
    }

    pub(crate) fn lock_for_serving(&self) -> Result<File> {
        self.lock(SERVING_LOCK)
    }

    /// Whether a server has the tunnel open, or is trying to open it.
    pub(crate) fn is_served(&self) -> Result<bool> {
        let file = match File::open(self.folder.join(SERVING_LOCK)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.cannot("open the tunnel's lock")?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(cause)) => Err(cause).cannot("try the tunnel's lock"),
        }
    }

    fn lock(&self, name: &str) -> Result<File> {
        skep_store::create_private(&self.folder)?;
        let path = self.folder.join(name);
        let locking = format!("lock {}", path.display());
        let file = File::create(&path).cannot(&locking)?;
        file.lock().cannot(&locking)?;
        Ok(file)
    }
}
