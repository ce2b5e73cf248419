//! The one way into the vault: a copy of each note that a person approves.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use skep_config::Config;
use skep_model::{Context, Note, Progress, Result, Review, text};

/// Makes the inbox agree with a person's review of `note`. A copy that was changed since is the
/// operator's, and is neither replaced nor removed.
pub(crate) fn follow(note: &Note, config: &Config, progress: &mut dyn Progress) -> Result<()> {
    let Some(path) = path_of(note, config)? else {
        return Ok(());
    };
    let copy = copy_of(note);
    if note.review == Review::Approved {
        add(&path, &copy).cannot(format_args!("write {}", path.display()))?;
        progress.say(format_args!("note {} is in {}", note.id, path.display()));
    } else if fs::read(&path).is_ok_and(|found| found == copy.as_bytes()) {
        fs::remove_file(&path).cannot(format_args!("remove {}", path.display()))?;
    } else if path.exists() {
        progress.say(format_args!(
            "{} stays, as you have changed it",
            path.display()
        ));
    }
    Ok(())
}

fn path_of(note: &Note, config: &Config) -> Result<Option<PathBuf>> {
    let Some(inbox) = &config.vault.inbox else {
        return Ok(None);
    };
    // The colony's id keeps the notes of two installs apart in a vault that they share.
    let name = format!("{}-{}.md", note.colony, note.id);
    Ok(super::folder(config)?.map(|top| top.join(inbox).join(name)))
}

/// Colonies in the note's scope get it from the store. `skep: false` keeps the copy from all the
/// others, and makes plain text of any front matter that the agent wrote.
fn copy_of(note: &Note) -> String {
    let scope = format!("{} {}", note.scope, note.subject);
    format!(
        "---\nskep: false\nscope: {}\ncolony: {}\n---\n{}",
        text::json(&scope.trim_end()),
        text::json(&note.colony),
        note.text
    )
}

fn add(path: &Path, copy: &str) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created?.write_all(copy.as_bytes()),
    }
}
