//! Takes the user's uncommitted changes, for `--dirty`.

use std::path::Path;

use crate::convert::{Attributes, LineEndings};
use crate::error::{ErrorKind, Result};
use crate::folder::{Folder, Found};
use crate::history::Hidden;
use crate::rules::{Dropped, Reason, Rules, folders, git_refuses};
use crate::source::Source;
use crate::store::Store;
use crate::text::shown;
use crate::tree::{Entry, Files, LINK, SUBMODULE, below};

/// Returns `base` with the changes in the checkout `top`, whose blobs go into `store`, and the changes left out.
pub(crate) fn overlay(
    source: &Source,
    top: &Path,
    base: &Files,
    hidden: &Hidden,
    rules: &Rules,
    store: &Store,
) -> Result<(Files, Vec<Dropped>)> {
    let (paths, checkout) = (source.status()?, Folder::open(top)?);
    let attributes =
        Attributes::of(store, base, paths.iter().map(|path| &path[..]), LineEndings::of(&source.operator))?;
    let refusal = |path, why: &str| ErrorKind::Invalid.because(format!("--dirty cannot take {}: {why}", shown(path)));
    let (masked, open): (Vec<_>, Vec<_>) = paths.iter().partition(|path| hidden.mask(rules, path).is_some());
    let mut withheld: Vec<_> = masked.iter().map(|path| Reason::Masked.of(path)).collect();
    let mut secrets = Vec::new();
    for path in masked {
        if let Found::Blob(file) = checkout.read(path, rules.max_file_bytes)? {
            secrets.extend((!file.data.trim_ascii().is_empty()).then_some(file.data));
        }
    }

    let is_hidden = |entry: &Entry| hidden.stand_ins.contains_key(&entry.id);
    let (mut files, mut added) = (base.clone(), Vec::new());
    let (mut reader, mut writer) = (store.reader(), store.writer());
    for path in open {
        let was = base.get(path);
        // git lists a repository inside the checkout as its folder, with a slash.
        if path.ends_with(b"/") || was.is_some_and(|entry| entry.mode == SUBMODULE) {
            withheld.push(Reason::Submodule.of(path));
            continue;
        }
        match checkout.read(path, rules.max_file_bytes)? {
            Found::Nothing | Found::Folder | Found::Special => drop(files.remove(path)),
            Found::TooLarge => {
                return Err(refusal(path, &format!("it is over {} bytes; ignore or commit it", rules.max_file_bytes)));
            }
            Found::Blob(file) if git_refuses(path, file.mode == LINK) => withheld.push(Reason::GitName.of(path)),
            Found::Blob(file) if secrets.contains(&file.data) || was.is_some_and(is_hidden) => {
                withheld.push(Reason::MaskedCopy.of(path))
            }
            Found::Blob(file) => {
                if let Some(attribute) = attributes.foreign(path, &source.operator) {
                    return Err(refusal(
                        path,
                        &format!("skep does not convert files with `{attribute}`; commit it first"),
                    ));
                }
                let mut stored = attributes.to_stored(path, file, was, &mut reader, store)?;
                if let Some(was) = was.filter(|was| was.mode != LINK && stored.mode != LINK) {
                    stored.mode =
                        if source.operator.get("core.filemode") == Some("false") { was.mode } else { stored.mode };
                }
                added.push((path, Entry { mode: stored.mode, id: writer.put(&stored.data, was)? }));
            }
        }
    }
    writer.finish()?;
    for (path, entry) in added {
        if is_hidden(&entry) {
            withheld.push(Reason::MaskedCopy.of(path));
        } else if below(&files, path).next().is_some() || folders(path).any(|folder| files.contains_key(folder)) {
            withheld.push(Reason::InTheWay.of(path));
        } else {
            files.insert(path.clone(), entry);
        }
    }
    Ok((files, withheld))
}
