//! The user's uncommitted changes: which there are, and taking them for `--dirty`.

use std::path::Path;

use crate::convert::{Attributes, LineEndings};
use crate::dropped::{Dropped, Reason};
use crate::error::{Context, ErrorKind, Result};
use crate::folder::{Folder, Found};
use crate::git::setting;
use crate::history::Hidden;
use crate::path::git_refuses;
use crate::rules::Rules;
use crate::source::Source;
use crate::store::Store;
use crate::text::{records, shown};
use crate::tree::{Entry, Files, LINK, SUBMODULE, clashes};

impl Source {
    /// The paths that are changed, or untracked and not ignored, in the user's checkout; escaped to be safe to show.
    pub fn uncommitted(&self) -> Result<Vec<String>> {
        Ok(self.status()?.iter().map(|path| shown(path)).collect())
    }

    fn status(&self) -> Result<Vec<Vec<u8>>> {
        let Some(top) = &self.top else { return Ok(Vec::new()) };
        // The file monitor and Git LFS's filter would each write into .git.
        let mut settings = vec![setting("core.fsmonitor", "false"), setting("core.hooksPath", "/dev/null")];
        let scratch = self.operator.get("filter.lfs.clean").map(|_| tempfile::tempdir()).transpose();
        let scratch = scratch.cannot("write in", std::env::temp_dir())?;
        settings.extend(scratch.iter().map(|scratch| setting("lfs.storage", scratch.path().to_string_lossy())));
        let output = (self.operator.git.as_operator(top, "status", &settings))
            .args(["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"])
            .run()?;
        let mut paths: Vec<_> = records(&output.stdout).filter_map(|record| record.get(3..)).map(Vec::from).collect();
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    /// The checkout whose uncommitted changes can go on top of the base.
    pub(crate) fn dirty_checkout(&self) -> Result<&Path> {
        let refusal =
            |why: &str| Err(ErrorKind::Invalid.because(format!("--dirty takes uncommitted changes, but {why}")));
        let Some(top) = &self.top else { return refusal(&format!("{} has no checkout; leave it out", self.name)) };
        if self.base_is_named && Some(self.git("rev-parse").arg("HEAD").output()?.text()) != self.base {
            return refusal("they were made on HEAD and --base names another commit; leave out one of the two");
        }
        Ok(top)
    }
}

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
                stored.mode = source.operator.mode_of(&stored, was);
                added.push((path, Entry { mode: stored.mode, id: writer.put(&stored.data, was)? }));
            }
        }
    }
    writer.finish()?;
    for (path, entry) in added {
        if is_hidden(&entry) {
            withheld.push(Reason::MaskedCopy.of(path));
        } else if clashes(&files, path) {
            withheld.push(Reason::InTheWay.of(path));
        } else {
            files.insert(path.clone(), entry);
        }
    }
    Ok((files, withheld))
}
