//! Notes that agents leave for later ones. A colony proposes a note by writing a file in
//! `/harness/out/memory/SCOPE`. Later colonies get it only once it is approved, which takes a
//! person unless the settings waive that for a repository's own notes.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use skep_config::Config;
use skep_model::map::Map;
use skep_model::reading::Reading;
use skep_model::{Context, Error, Fix, Note, Progress, Result, Review, text};
use skep_store::activity::Action;
use skep_store::beneath::Beneath;
use skep_store::{Colony, Store, StoredSpec, create_private};

use crate::vault::inbox;
use crate::{Skep, map, mem0};

/// The most bytes in a note. A person has to read each note, and so does every later agent.
const MAX_NOTE: u64 = 16 << 10;
/// The most notes that are taken from a colony for one scope, for the same reason.
const MAX_NOTES_PER_SCOPE: usize = 16;

impl Skep {
    /// Records a person's decision on a note. The vault and mem0, if there are any, get a copy of a
    /// note that is approved, and lose that of one that is not.
    pub fn review_note(
        &self,
        id: i64,
        review: Review,
        progress: &mut dyn Progress,
    ) -> Result<Note> {
        let store = self.store()?;
        store.review(id, review)?;
        self.record(Action::Setting, format_args!("note {id} is {review}"));
        let note = store.notes(None)?.into_iter().find(|note| note.id == id);
        let note = note.ok_or_else(|| Error::failed(format_args!("note {id} is gone")))?;

        let names = match self.spec_to_read(&note.colony) {
            Ok(spec) => spec.repository_names(),
            Err(_) => vec![note.subject.clone()],
        };
        let left_behind = |place: &'static str| {
            move |error: Error| {
                error.map_cause(|cause| {
                    format!("note {id} is {review}, but {place} is as it was until you review it again: {cause}")
                })
            }
        };
        let config = Config::for_names(&self.folders, names).map_err(left_behind("the vault"))?;
        inbox::follow(&note, &config, progress).map_err(left_behind("the vault"))?;
        mem0::follow(self, &note, &config, progress).map_err(left_behind("mem0"))?;
        Ok(note)
    }
}

/// The scopes that a colony is in, each with its subject. Without a repository it is only in `all`.
pub(crate) fn scopes(spec: &StoredSpec) -> Vec<(&'static str, &str)> {
    let mut scopes = Vec::new();
    if let Some(repository) = spec.repository.as_deref() {
        scopes.push(("repo", repository));
        if let Some((organisation, _)) = repository.rsplit_once('/') {
            scopes.push(("org", organisation));
        }
    }
    scopes.push(("all", ""));
    scopes
}

fn is_in_scope(note: &Note, scope: &str, subject: &str) -> bool {
    note.scope == scope && note.subject == subject
}

/// Removes what an earlier run was given in `/harness/memory/NAME`, and returns that folder's path.
pub(crate) fn take_back(colony: &Colony, name: &str) -> io::Result<PathBuf> {
    let folder = colony.memory().join(name);
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(folder),
    }
}

/// Writes the colony's approved notes to the folder that it sees as `/harness/memory`. If there are
/// none, and none from the vault, the folder does not exist.
pub(crate) fn share(spec: &StoredSpec, store: &Store) -> Result<()> {
    let folder = spec.colony().memory();
    // These fail for the folders of the vault and of mem0, which the launch or the resume has just filled.
    for earlier in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let _ = fs::remove_file(earlier.path());
    }
    let _ = fs::remove_dir(&folder);

    let scopes = scopes(spec);
    let write = |name: &str, text: &str| {
        create_private(&folder)?;
        fs::write(folder.join(name), text).cannot("share a note")
    };
    let notes = store.notes(Some(Review::Approved))?;
    let mut maps = Vec::new();
    for note in &notes {
        let applies = scopes
            .iter()
            .any(|(scope, subject)| is_in_scope(note, scope, subject));
        if !applies {
            continue;
        }
        match Map::from_note(&note.text) {
            Some(map) => maps.push(map),
            None => write(&format!("{}-{}.md", note.scope, note.id), &note.text)?,
        }
    }
    match map::for_colony(maps, spec) {
        Some(text) => write("map.md", &text),
        None => Ok(()),
    }
}

/// The review that the colony's note for `scope` has until a person decides.
pub(crate) fn first_review(spec: &StoredSpec, scope: &str) -> Review {
    if scope == "repo" && !spec.settings.review_repository_notes {
        Review::Approved
    } else {
        Review::Pending
    }
}

/// Stores the notes that a colony proposed, once its VM has been reaped. Tells `progress` which
/// were left out, and how many wait for review.
pub(crate) fn collect(spec: &StoredSpec, store: &Store, progress: &mut dyn Progress) -> Result<()> {
    // A note that needs no review would be a change, so a colony that only reads proposes no other
    // than it was asked for.
    match spec.reading {
        Some(Reading::Map) => return map::collect(spec, store, progress),
        Some(Reading::Chat) => return Ok(()),
        None => {}
    }
    let mut pending: usize = 0;
    for (scope, subject) in scopes(spec) {
        let review = first_review(spec, scope);
        for proposal in proposals(&spec.colony().out(), scope) {
            match proposal {
                Ok(text) => {
                    let text = spec.redactor().redact_str(&text);
                    // Only the host may say which commit a map is of.
                    if Map::from_note(&text).is_some() {
                        progress.say("a note is left out, as it poses as the repository's map");
                        continue;
                    }
                    let is_new = store.propose(scope, subject, &spec.id, review, &text)?;
                    if is_new && review == Review::Pending {
                        pending += 1;
                    }
                }
                Err(refusal) => progress.say(refusal),
            }
        }
    }
    if pending > 0 {
        progress.advise(
            format_args!("notes that wait for review: {pending}"),
            Fix::ReviewNotes,
        );
    }
    Ok(())
}

/// The files whose text the store has as a note. The paths are relative to the colony's out folder.
pub(crate) fn collected(spec: &StoredSpec, store: &Store) -> Result<Vec<String>> {
    let Ok(out) = Beneath::open(&spec.colony().out()) else {
        return Ok(Vec::new());
    };
    let notes = store.notes(None)?;
    let mut paths = Vec::new();
    if spec.reading == Some(Reading::Map) && map::is_collected(spec, store) {
        paths.push(skep_model::map::FILE.to_owned());
    }
    for (scope, subject) in scopes(spec) {
        for name in out.names(&format!("memory/{scope}")).unwrap_or_default() {
            let path = format!("memory/{scope}/{name}");
            let Some(text) = read_note(&out, &path) else {
                continue;
            };
            let text = spec.redactor().redact_str(&text);
            let is_stored = notes
                .iter()
                .any(|note| is_in_scope(note, scope, subject) && note.text == text);
            if is_stored {
                paths.push(path);
            }
        }
    }
    Ok(paths)
}

/// A note's text, without invisible characters and with one newline at its end. `None` unless
/// `path` is a regular UTF-8 file that is short enough.
fn read_note(out: &Beneath, path: &str) -> Option<String> {
    let file = out.file(path)?;
    if file.metadata().ok()?.len() > MAX_NOTE {
        return None;
    }
    let mut text = String::new();
    file.take(MAX_NOTE).read_to_string(&mut text).ok()?;
    Some(text::visible(&text).trim().to_owned() + "\n")
}

/// The text of each file in `out/memory/<scope>`, or why it is left out.
fn proposals(out: &Path, scope: &str) -> Vec<Result<String, String>> {
    let Ok(out) = Beneath::open(out) else {
        return Vec::new();
    };
    let mut names = out.names(&format!("memory/{scope}")).unwrap_or_default();
    names.retain(|name| !name.starts_with('.'));

    let mut proposals = Vec::new();
    for name in names.iter().take(MAX_NOTES_PER_SCOPE) {
        match read_note(&out, &format!("memory/{scope}/{name}")) {
            // An empty note is dropped without a message.
            Some(text) if text == "\n" => {}
            Some(text) => proposals.push(Ok(text)),
            None => proposals.push(Err(format!(
                "the note {name:?} is left out, as it is no UTF-8 file of up to 16 KiB"
            ))),
        }
    }
    if names.len() > MAX_NOTES_PER_SCOPE {
        proposals.push(Err(format!(
            "only {MAX_NOTES_PER_SCOPE} notes for {scope} are taken"
        )));
    }
    proposals
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, FileType, Mode, mknodat};

    use super::*;

    #[test]
    fn only_small_regular_files_are_notes_and_no_link_is_followed() {
        let home = tempfile::tempdir().unwrap();
        let out = home.path().join("out");
        let private = home.path().join("private");
        let notes = out.join("memory/repo");
        create_private(&notes).unwrap();
        create_private(&private).unwrap();
        fs::write(private.join("host"), "the host's").unwrap();
        fs::write(notes.join("a.md"), "\u{feff}Use\u{e0041} make.\r\n").unwrap();
        fs::write(notes.join("large"), vec![b'x'; MAX_NOTE as usize + 1]).unwrap();
        symlink(private.join("host"), notes.join("link")).unwrap();
        symlink(&private, out.join("memory/all")).unwrap();
        mknodat(CWD, notes.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        let found: Vec<_> = proposals(&out, "repo")
            .into_iter()
            .map(Result::ok)
            .collect();
        assert_eq!(found, [Some("Use make.\n".to_owned()), None, None, None]);
        assert_eq!(proposals(&out, "all"), []);
    }
}
