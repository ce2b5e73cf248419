//! Notes that agents leave for later ones. Each is proposed by a colony, and shared only once a person has approved it.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skep_redact::Redactor;

use crate::beneath::Beneath;
use crate::colony::{Spec, Store};
use crate::error::{Context, Result};
use crate::folders::create_private;
use crate::text;

/// A person reads each note, and so does every later agent: these keep that possible.
const MAX_NOTE: u64 = 16 << 10;
const MAX_NOTES_PER_SCOPE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Review {
    Pending,
    Approved,
    Rejected,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub(crate) struct Note {
    pub(crate) id: i64,
    /// `repo`, `org` or `all`.
    pub(crate) scope: String,
    /// The repository's or the organisation's name; empty for `all`.
    pub(crate) subject: String,
    pub(crate) colony: String,
    pub(crate) review: Review,
    pub(crate) text: String,
}

/// The scopes that a colony is in, each with its subject.
fn scopes(spec: &Spec) -> impl Iterator<Item = (&'static str, &str)> {
    let repository = spec.repository.as_deref();
    let organisation = repository.and_then(|name| Some(name.rsplit_once('/')?.0));
    let scopes = [("repo", repository), ("org", organisation), ("all", Some(""))];
    scopes.into_iter().filter_map(|(scope, subject)| Some((scope, subject?)))
}

/// Fills the folder that the colony sees as `/harness/memory`. Without notes there is none.
pub(crate) fn share(spec: &Spec, store: &Store) -> Result<()> {
    let folder = spec.colony().memory();
    // It fails if there is none from an earlier run.
    let _ = fs::remove_dir_all(&folder);
    for note in store.notes(Some(Review::Approved))? {
        if scopes(spec).any(|scope| scope == (&note.scope, &note.subject)) {
            create_private(&folder)?;
            fs::write(folder.join(format!("{}-{}.md", note.scope, note.id)), note.text).cannot("share a note")?;
        }
    }
    Ok(())
}

/// Takes in what a colony that has been reaped proposed.
pub(crate) fn collect(spec: &Spec, store: &Store, say: &mut dyn FnMut(String)) -> Result<()> {
    let mut pending = 0;
    for (scope, subject) in scopes(spec) {
        let review =
            if scope == "repo" && !spec.settings.review_repository_notes { Review::Approved } else { Review::Pending };
        for proposal in proposals(&spec.colony().out(), scope) {
            match proposal {
                Ok(text) => {
                    let is_new = store.propose(scope, subject, &spec.id, review, &Redactor::new().redact_str(&text))?;
                    pending += usize::from(is_new && review == Review::Pending);
                }
                Err(refusal) => say(refusal),
            }
        }
    }
    if pending > 0 {
        say(format!("notes that wait for review: {pending}; see `skep memory list`"));
    }
    Ok(())
}

/// The text of each file in `out/memory/<scope>`, or why it is left out.
fn proposals(out: &Path, scope: &str) -> Vec<Result<String, String>> {
    let Ok(out) = Beneath::open(out) else { return Vec::new() };
    let mut names = out.names(&format!("memory/{scope}")).unwrap_or_default();
    names.retain(|name| !name.starts_with('.'));

    let read = |name: &String| {
        let file = out.file(&format!("memory/{scope}/{name}"));
        let file = file.filter(|file| file.metadata().is_ok_and(|file| file.len() <= MAX_NOTE));
        let mut text = String::new();
        file.and_then(|file| file.take(MAX_NOTE).read_to_string(&mut text).ok())
            .map(|_| text::visible(&text).trim().to_owned() + "\n")
            .ok_or_else(|| format!("the note {name:?} is left out, as it is no UTF-8 file of up to 16 KiB"))
    };
    let surplus = (names.len() > MAX_NOTES_PER_SCOPE)
        .then(|| Err(format!("only {MAX_NOTES_PER_SCOPE} notes for {scope} are taken")));
    names.iter().take(MAX_NOTES_PER_SCOPE).map(read).filter(|text| text.as_deref() != Ok("\n")).chain(surplus).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, FileType, Mode, mknodat};

    use super::*;

    #[test]
    fn only_small_regular_files_are_notes_and_no_link_is_followed() {
        let home = tempfile::tempdir().unwrap();
        let (out, private) = (home.path().join("out"), home.path().join("private"));
        let notes = out.join("memory/repo");
        [&notes, &private].into_iter().for_each(|folder| create_private(folder).unwrap());
        fs::write(private.join("host"), "the host's").unwrap();
        fs::write(notes.join("a.md"), "\u{feff}Use\u{e0041} make.\r\n").unwrap();
        fs::write(notes.join("large"), vec![b'x'; MAX_NOTE as usize + 1]).unwrap();
        symlink(private.join("host"), notes.join("link")).unwrap();
        symlink(&private, out.join("memory/all")).unwrap();
        mknodat(CWD, notes.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        let found: Vec<_> = proposals(&out, "repo").into_iter().map(Result::ok).collect();
        assert_eq!(found, [Some("Use make.\n".to_owned()), None, None, None]);
        assert_eq!(proposals(&out, "all"), []);
    }
}
