//! A map's way out of the colony that wrote it, and into later ones.

use std::io::Read;

use skep_git::Reason;
use skep_model::map::{FILE, MAX_BYTES, Map};
use skep_model::{Error, Fix, Note, Progress, Result, Review};
use skep_store::beneath::Beneath;
use skep_store::{Store, StoredSpec};

use crate::memory;

/// Proposes the colony's map as a note, once its VM has been reaped, or says what is wrong with it.
pub(crate) fn collect(spec: &StoredSpec, store: &Store, progress: &mut dyn Progress) -> Result<()> {
    let text = match note_of(spec) {
        Ok(text) => text,
        Err(error) => {
            progress(error.into());
            return Ok(());
        }
    };
    let origin = spec.repository.as_deref().unwrap_or_default();
    let review = memory::first_review(spec, "repo");
    let is_new = store.propose("repo", origin, &spec.id, review, &text)?;
    if is_new && review == Review::Pending {
        progress.advise("the map waits for review", Fix::ReviewNotes);
    }
    Ok(())
}

/// Whether the store has the map that is in the colony's folder.
pub(crate) fn is_collected(spec: &StoredSpec, store: &Store) -> bool {
    matches!(stored_note(spec, store), Ok(Some(_)))
}

pub(super) fn stored_note(spec: &StoredSpec, store: &Store) -> Result<Option<Note>> {
    let text = note_of(spec)?;
    let is_same =
        |note: &Note| Some(&note.subject) == spec.repository.as_ref() && note.text == text;
    Ok(store.notes(None)?.into_iter().find(is_same))
}

/// The note for the colony's map. The commit in it is the host's word, and not the colony's.
pub(super) fn note_of(spec: &StoredSpec) -> Result<String> {
    let map = read(spec).map_err(|cause| {
        Error::failed(format_args!(
            "colony {} left no map in /harness/out/{FILE}: {cause}; tell its agent so in a follow-up, or start again",
            spec.id
        ))
    })?;
    Ok(map.to_note(spec.checkout()?.base().unwrap_or_default()))
}

fn read(spec: &StoredSpec) -> Result<Map, String> {
    let out = Beneath::open(&spec.colony().out()).ok();
    let Some(file) = out.and_then(|out| out.file(FILE)) else {
        return Err("there is no such regular file".to_owned());
    };
    let mut bytes = Vec::new();
    // One byte more shows that the file is too long.
    let read = file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| error.to_string())?;
    Map::parse(&String::from_utf8_lossy(&bytes), &spec.redactor())
}

/// The text that the colony of `spec` gets of the approved `maps` of its repository, of which the
/// oldest comes first. That is the map of its own base, or else the newest, marked as stale.
pub(crate) fn for_colony(mut maps: Vec<(&str, Map)>, spec: &StoredSpec) -> Option<String> {
    let base = spec.checkout.as_ref()?.base()?;
    let (commit, mut map) = match maps.iter().rposition(|(commit, _)| *commit == base) {
        Some(at) => maps.swap_remove(at),
        None => maps.pop()?,
    };

    // The colony that wrote it may have seen more than this one may.
    let rules = &spec.settings.rules;
    map.leave_out(|path| {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        rules.covering(path.as_bytes()) == Some(Reason::Masked)
    });
    if map.parts.is_empty() {
        return None;
    }

    let note = map.to_note(commit);
    if commit == base {
        return Some(note);
    }
    Some(format!(
        "STALE: this colony starts from another commit, {base}. Check the map against the code.\n\n{note}"
    ))
}
