//! The small JSON files in which tasks and presets are kept, and the folder of each caller's own.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Result};
use skep_store::create_private;
use tempfile::NamedTempFile;

use crate::request::Request;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

/// It has one folder for each caller.
pub(super) fn root(folders: &Folders) -> PathBuf {
    folders.state.join("uhp")
}

/// The folder of what only this caller may use. A token has its own, apart from its owner's.
pub(super) fn own_folder(request: &Request) -> PathBuf {
    let actor = &request.caller.actor;
    let person = actor.person.as_deref().unwrap_or_default();
    let hash = digest(&SHA256, format!("{} {person}", actor.via).as_bytes());
    root(request.folders()).join(URL_SAFE_NO_PAD.encode(hash))
}

/// The paths in `folder`. One that is missing has none.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Whether `text` could be from `random_word`, and so is safe as the name of a file.
pub(super) fn is_random_word(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `None` if there is no such file.
pub(super) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let reading = format!("read {}", path.display());
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.cannot(&reading)?,
    };
    let stored: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).cannot(&reading)?;
    if stored.version > VERSION {
        return Err(Error::failed(format_args!(
            "{} is from a later release; upgrade skep",
            path.display()
        )));
    }
    serde_json::from_value(stored.content).cannot(&reading)
}

/// Writes the file in one step, in place of any that is there.
pub(super) fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let saved = draft(path, content)?.persist(path);
    saved.cannot(format_args!("write {}", path.display()))?;
    Ok(())
}

/// Writes the file in one step, unless it is there already.
pub(super) fn save_once(path: &Path, content: &impl Serialize) -> Result<()> {
    match draft(path, content)?.persist_noclobber(path) {
        Ok(_) => Ok(()),
        Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(failed) => Err(failed).cannot(format_args!("write {}", path.display())),
    }
}

fn draft(path: &Path, content: &impl Serialize) -> Result<NamedTempFile> {
    let writing = format!("write {}", path.display());
    let folder = path.parent().expect("a stored file is in a folder");
    create_private(folder)?;
    let stored = Versioned {
        version: VERSION,
        content,
    };
    let bytes = serde_json::to_vec(&stored).cannot(&writing)?;
    let mut draft = NamedTempFile::new_in(folder).cannot(&writing)?;
    draft.write_all(&bytes).cannot(&writing)?;
    draft.as_file().sync_data().cannot(&writing)?;
    Ok(draft)
}
