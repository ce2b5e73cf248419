//! Lists what in the vault may be a note.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use skep_model::{Context, Error, Result};

/// The most files and folders that are looked at, which takes a second or two. A folder with more
/// is hardly one of notes.
const MAX_ENTRIES: usize = 100_000;

pub(super) struct Entry {
    /// From the vault's top.
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Note,
    /// A symbolic link in the place of a note or a folder.
    Link,
    UnreadableFolder,
}

/// The entries below `top`, sorted by path.
pub(super) fn entries(top: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut seen = 0;
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let Ok(listing) = fs::read_dir(top.join(&folder)) else {
            let kind = Kind::UnreadableFolder;
            entries.push(Entry { path: folder, kind });
            continue;
        };
        for item in listing {
            let item = item.cannot(format_args!("read {}", top.display()))?;
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(Error::usage(format_args!(
                    "vault.folder: {} has over {MAX_ENTRIES} files; name the folder that holds the notes",
                    top.display()
                )));
            }
            if is_hidden(&item.file_name()) {
                continue;
            }

            let path = folder.join(item.file_name());
            // This fails if the file has just been removed.
            let Ok(file_type) = item.file_type() else {
                continue;
            };
            if file_type.is_dir() {
                folders.push(path);
            } else if file_type.is_symlink() && (is_markdown(&path) || item.path().is_dir()) {
                let kind = Kind::Link;
                entries.push(Entry { path, kind });
            } else if file_type.is_file() && is_markdown(&path) {
                let kind = Kind::Note;
                entries.push(Entry { path, kind });
            }
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}

/// Editors keep their settings, and deleted notes, under such names.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ending.eq_ignore_ascii_case("md") || ending.eq_ignore_ascii_case("markdown")
    })
}
