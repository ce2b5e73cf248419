//! Carries a colony's changes over to files that may differ from those it started with.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::folder::Found;
use crate::store::Store;
use crate::text::shown;
use crate::tree::{Blob, Change, Entry, LINK};

/// What has to be done to the other side.
#[derive(Default)]
pub(crate) struct Merge {
    /// The file that each path is to hold, if any.
    pub edits: BTreeMap<Vec<u8>, Option<Blob>>,
    /// Each path that does not merge, with the reason.
    pub conflicts: Vec<String>,
    /// For those paths, the file with conflict markers, or else the colony's side.
    pub unmerged: BTreeMap<Vec<u8>, Option<Blob>>,
}

/// The line that opens a conflict in a file.
pub const CONFLICT_MARKER: &str = "<<<<<<< the new base";

/// Merges `changes` into the files that `other` gives, in git's stored form. It is told the entry that the path had.
pub(crate) fn merge(
    store: &Store,
    changes: &[Change],
    mut other: impl FnMut(&[u8], Option<&Entry>) -> Result<Found>,
) -> Result<Merge> {
    let (mut merge, mut reader) = (Merge::default(), store.reader());
    for change in changes {
        let mut load = |entry: &Option<Entry>| -> Result<Option<Blob>> {
            entry.as_ref().map(|entry| Ok(Blob { mode: entry.mode, data: reader.get(&entry.id)? })).transpose()
        };
        let (old, new) = (load(&change.old)?, load(&change.new)?);
        let mut unmerged = new.clone();
        let mut current = |path, was| -> Result<Result<Option<Blob>, &str>> {
            Ok(match other(path, was)? {
                Found::Blob(file) => Ok(Some(file)),
                Found::Nothing | Found::Folder => Ok(None),
                Found::TooLarge | Found::Special => Err("yours is too large, or not a file"),
            })
        };
        let renamed = change.old_path != change.new_path;
        let at_old = current(&change.old_path, change.old.as_ref())?;
        let at_new = if renamed { current(&change.new_path, change.new.as_ref())? } else { at_old.clone() };
        let outcome = match (at_old, at_new) {
            (Err(why), _) | (_, Err(why)) => Err(why),
            (Ok(Some(_)), Ok(Some(_))) if renamed => Err("the colony renamed a file to this name, which you use too"),
            (Ok(at_old), Ok(at_new)) => {
                if renamed && at_old.is_some() {
                    merge.edits.insert(change.old_path.clone(), None);
                }
                three_way(store, old, at_old.or(at_new.clone()), new, &mut unmerged)?
                    .map(|merged| (merged != at_new).then_some(merged))
            }
        };
        match outcome {
            Ok(edit) => merge.edits.extend(edit.map(|file| (change.new_path.clone(), file))),
            Err(why) => {
                merge.conflicts.push(format!("{}: {why}", shown(&change.new_path)));
                merge.unmerged.insert(change.new_path.clone(), unmerged);
            }
        }
    }
    Ok(merge)
}

fn three_way(
    store: &Store,
    old: Option<Blob>,
    yours: Option<Blob>,
    new: Option<Blob>,
    unmerged: &mut Option<Blob>,
) -> Result<Result<Option<Blob>, &'static str>> {
    if yours == old || yours == new {
        return Ok(Ok(new));
    }
    let (old, yours, new) = match (old, yours, new) {
        (Some(old), Some(yours), Some(new)) => (old, yours, new),
        (None, ..) => return Ok(Err("you and the colony both added it")),
        (_, None, _) => return Ok(Err("the colony changed it, and on your side it is gone")),
        (.., None) => return Ok(Err("the colony deleted it, and you changed it")),
    };
    if old != new && [&old, &yours, &new].iter().any(|file| file.mode == LINK) {
        return Ok(Err("you and the colony both changed it, and it is a symlink"));
    }
    let mode = if new.mode == old.mode { yours.mode } else { new.mode };
    if new.data == old.data || yours.data == old.data {
        return Ok(Ok(Some(Blob { mode, data: if new.data == old.data { yours.data } else { new.data } })));
    }
    let files = [store.temporary(&yours.data)?, store.temporary(&old.data)?, store.temporary(&new.data)?];
    let labels =
        [CONFLICT_MARKER.trim_start_matches(['<', ' ']), "the old base", "this branch"].map(|name| ["-L", name]);
    let merged = store
        .git("merge-file")
        .args(["--stdout", "--quiet"])
        .args(labels.as_flattened())
        .args(files.iter().map(|file| file.path()))
        .output()?;
    Ok(match merged.status.code() {
        Some(0) => Ok(Some(Blob { mode, data: merged.stdout })),
        Some(1..=127) => {
            *unmerged = Some(Blob { mode, data: merged.stdout });
            Err("you and the colony changed the same lines")
        }
        _ => Err("you and the colony both changed it, and it is not text"),
    })
}
