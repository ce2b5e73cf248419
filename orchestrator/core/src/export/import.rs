//! Reads an archive of colonies into this install, as history.
//!
//! The archive is not trusted. Only the names that an export writes are taken, all text is redacted
//! again, and nothing in it gives a colony a right, a worktree or a place in the merge train.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use skep_config::Config;
use skep_model::agent::{Agent, Stream};
use skep_model::{Context, Error, Result, Stage, Status};
use skep_redact::Redactor;
use skep_store::activity::Action;
use skep_store::{Record, StoredSpec, create_private};

use super::{LOGS, MAX_DEPTH, MAX_FILE, PATCH, SUMMARY, VERSION};
use crate::Skep;

/// A patch holds many files.
const MAX_PATCH: u64 = 1 << 30;

/// What an import has done.
#[derive(Default)]
pub struct Imported {
    /// The ids of the colonies that it added.
    pub added: Vec<String>,
    /// Those of the colonies that this install has already, and that stay as they are.
    pub present: Vec<String>,
}

/// The content of `colony.json`.
#[derive(Deserialize)]
struct Summary {
    version: u32,
    record: serde_json::Value,
}

fn not_an_export(cause: impl std::fmt::Display) -> Error {
    Error::usage(format_args!(
        "that is not a whole archive from `skep export` ({cause}); if it is compressed, unpack that first"
    ))
}

impl Skep {
    /// Adds the colonies of an archive that `skep export` wrote. Each is added whole or not at all,
    /// so an import that has failed or was killed can be made again.
    pub fn import(&self, from: impl Read) -> Result<Imported> {
        let colonies = self.folders.state.join("colonies");
        create_private(&colonies)?;
        let draft = self.folders.state.join("import");
        let turn = fs::File::create(draft.with_extension("lock")).cannot("lock the import")?;
        turn.lock().cannot("lock the import")?;

        let _ = fs::remove_dir_all(&draft);
        let imported = self.import_through(from, &draft);
        let _ = fs::remove_dir_all(&draft);
        let imported = imported?;
        if !imported.added.is_empty() {
            self.record(
                Action::Setting,
                format_args!("imported: {}", imported.added.join(" ")),
            );
        }
        Ok(imported)
    }

    /// Gathers each colony's files in `draft`, until its summary comes.
    fn import_through(&self, from: impl Read, draft: &Path) -> Result<Imported> {
        let redactor = Redactor::new();
        let mut imported = Imported::default();
        let mut unfinished: Option<String> = None;
        let mut archive = tar::Archive::new(from);
        for entry in archive.entries().map_err(not_an_export)? {
            let entry =
                entry.map_err(|_| not_an_export("it is no tar archive, or is cut short"))?;
            if entry.header().entry_type().is_dir() {
                continue;
            }
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let (id, name) = split_path(&path)
                .ok_or_else(|| not_an_export(format_args!("it holds {path:?}")))?;
            if unfinished.get_or_insert_with(|| id.to_owned()) != id {
                return Err(not_an_export(format_args!("a colony lacks its {SUMMARY}")));
            }

            let content = read_entry(entry, name)?;
            if name != SUMMARY {
                write_file(&draft.join(name), name, &content, &redactor)?;
                continue;
            }
            if self.store()?.get(id)?.is_some() {
                imported.present.push(id.to_owned());
            } else {
                self.add_imported(read_record(id, &content, &redactor)?, draft)?;
                imported.added.push(id.to_owned());
            }
            let _ = fs::remove_dir_all(draft);
            unfinished = None;
        }

        if unfinished.is_some() {
            return Err(not_an_export("it is cut short"));
        }
        Ok(imported)
    }

    fn add_imported(&self, record: Record, draft: &Path) -> Result<()> {
        let colony = self.colony(&record.id);
        create_private(&draft.join("out"))?;
        let patch = fs::File::options()
            .append(true)
            .create(true)
            .open(draft.join(PATCH));
        patch.cannot("write the colony's patch")?;
        // An import that was killed may have left the folder, without its row.
        if colony.imported_patch().exists() {
            colony.remove()?;
        }
        fs::rename(draft, &colony.folder)
            .cannot(format_args!("write {}", colony.folder.display()))?;

        let settings = Config::general(&self.folders)?.settings()?;
        let mut spec = StoredSpec::new(&colony, self.folders.clone(), settings, Vec::new());
        spec.repository = record.origin.clone();
        spec.purpose = Some(record.task.clone());
        // With an agent, its log is shown as a conversation.
        spec.agent = record.agent.clone().map(|name| Agent {
            name,
            stream: Stream::Text,
            fetched: false,
            compressor: None,
            scripts: [None, None],
            variables: Vec::new(),
            task: Some(record.task.clone()),
            prompt: String::new(),
            begun: true,
            events_before: 0,
        });
        spec.save()?;
        self.store()?.insert_imported(&spec, &record)
    }
}

/// Splits an entry's path into a colony's id and a name that an export writes.
fn split_path(path: &str) -> Option<(&str, &str)> {
    let (id, name) = path.trim_start_matches("./").split_once('/')?;
    let is_id = id.len() == 8
        && id
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_output = name.starts_with("out/")
        && name.matches('/').count() <= MAX_DEPTH
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    let is_known = is_output || LOGS.contains(&name) || [PATCH, SUMMARY].contains(&name);
    if !is_id || !is_known {
        return None;
    }
    Some((id, name))
}

fn read_entry(mut entry: tar::Entry<impl Read>, name: &str) -> Result<Vec<u8>> {
    // A marker may be longer than the secret that it stands for.
    let limit = if name == PATCH {
        MAX_PATCH
    } else {
        2 * MAX_FILE as u64
    };
    let size = entry.size();
    if !entry.header().entry_type().is_file() || size > limit {
        return Err(not_an_export(format_args!(
            "{name:?} is no regular file of up to {} MiB",
            limit >> 20
        )));
    }
    let mut content = Vec::new();
    entry.read_to_end(&mut content).map_err(not_an_export)?;
    if content.len() as u64 != size {
        return Err(not_an_export("it is cut short"));
    }
    Ok(content)
}

/// Only regular files and folders are ever made below the draft, so no path leads through a link.
fn write_file(path: &Path, name: &str, content: &[u8], redactor: &Redactor) -> Result<()> {
    create_private(path.parent().unwrap_or(path))?;
    let written = if LOGS.contains(&name) {
        fs::write(path, redactor.redact_str(&String::from_utf8_lossy(content)))
    } else {
        fs::write(path, content)
    };
    written.cannot(format_args!("write {name:?}"))
}

fn read_record(id: &str, summary: &[u8], redactor: &Redactor) -> Result<Record> {
    let text = redactor.redact_str(&String::from_utf8_lossy(summary));
    let summary: Summary = serde_json::from_str(&text).map_err(not_an_export)?;
    if summary.version > VERSION {
        return Err(Error::usage(
            "that archive is from a newer skep; upgrade this one",
        ));
    }
    let mut record: Record = serde_json::from_value(summary.record).map_err(not_an_export)?;
    record.id = id.to_owned();
    // The pull request is the other install's to follow, and its approvals are in that ledger.
    record.stage = record.stage.filter(|stage| *stage == Stage::Merged);
    if record.status.is_live() || record.status == Status::NeedsHuman {
        record.status = Status::Stopped;
    }
    if let Some(publication) = &mut record.publication {
        // The cockpit makes a link of this.
        let url = publication.pull_request.take();
        publication.pull_request =
            url.filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    }
    Ok(record)
}
