//! Finds the blobs of a history that masks hide.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::rules::{Mask, Rules};
use crate::store::Store;
use crate::text::lines;
use crate::tree::{Change, Id, SUBMODULE, read_changes};

/// What masks hide in one history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Hidden {
    /// Each hidden blob, and the blob that the colony sees in its place.
    pub stand_ins: BTreeMap<Id, Id>,
    /// The other names of files that were renamed from or to a masked name.
    pub aliases: BTreeSet<Vec<u8>>,
}

impl Hidden {
    /// Searches all that `base` reaches, and writes the stand-ins to `store`.
    pub fn find(store: &Store, base: &str, rules: &Rules) -> Result<Self> {
        // Hiding these would hide every empty file, and they hold no secret.
        let harmless = [&b""[..], b"\n", b"\r\n"].map(|data| store.format.blob_id(data));
        let mut hidden = Self::default();
        let (mut whole, mut npmrcs) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let mut came_or_went = BTreeSet::new();
            log(store, &["--no-renames"], lines("", [base]), |commit, change| {
                let Some(mask) = hidden.mask(rules, &change.new_path) else { return };
                if change.old.is_none() || change.new.is_none() {
                    came_or_went.insert(commit.to_owned());
                }
                let blob = change.new.filter(|entry| entry.mode != SUBMODULE && !harmless.contains(&entry.id));
                if mask == Mask::Whole { &mut whole } else { &mut npmrcs }.extend(blob.map(|entry| entry.id));
            })?;
            // Finding renames reads content, so it is done only in the few commits where one could matter.
            let mut aliases = BTreeSet::new();
            if !came_or_went.is_empty() {
                log(
                    store,
                    &["--no-walk", "--find-renames", "--diff-filter=R"],
                    lines("", came_or_went),
                    |_, change| {
                        let [old, new] = change.paths().map(|path| hidden.mask(rules, path).is_some());
                        let other = if old { change.new_path } else { change.old_path };
                        let has_content = change.old.is_some_and(|entry| !harmless.contains(&entry.id));
                        aliases.extend((old != new && has_content && !rules.unmasked(&other)).then_some(other));
                    },
                )?;
            }
            if aliases.is_empty() {
                break;
            }
            hidden.aliases.extend(aliases);
        }

        let (mut reader, mut writer) = (store.reader(), store.writer());
        for id in npmrcs.difference(&whole) {
            let file = reader.get(id)?;
            let cleaned = crate::npmrc::without_credentials(&file);
            if cleaned != file {
                hidden.stand_ins.insert(id.clone(), writer.put(&cleaned, None)?);
            }
        }
        if !whole.is_empty() {
            let empty = writer.put(b"", None)?;
            hidden.stand_ins.extend(whole.into_iter().map(|id| (id, empty.clone())));
        }
        writer.finish()?;
        Ok(hidden)
    }

    /// Whether this, found for the commit `earlier`, is also all that is hidden in `base`, which descends from it.
    pub fn still_holds(&self, store: &Store, earlier: &str, base: &str, rules: &Rules) -> Result<bool> {
        let mut touched = false;
        log(store, &["--no-renames"], format!("{base}\n^{earlier}\n"), |_, change| {
            touched |= self.mask(rules, &change.new_path).is_some();
        })?;
        Ok(!touched)
    }

    pub fn mask(&self, rules: &Rules, path: &[u8]) -> Option<Mask> {
        rules.mask(path).or_else(|| self.aliases.contains(path).then_some(Mask::Whole))
    }
}

/// Every pair of path and blob in a history is new in some commit, compared with that commit's first parent. Listing
/// objects would not do: it gives each blob only one of its names.
fn log(store: &Store, options: &[&str], revisions: String, each: impl FnMut(&str, Change)) -> Result<()> {
    let mut process = (store.git("log").args(options))
        .args(["--stdin", "--format=%H", "--raw", "-z", "--no-abbrev", "--root", "--diff-merges=first-parent"])
        .stdin(revisions)
        .spawn()?;
    let read = read_changes(BufReader::new(&mut process), each);
    process.finish()?.success()?;
    read
}
