//! Keeps the index in step with the store.

use skep_model::recall::Exposure;
use skep_model::{Folders, Progress, Result, text};
use skep_store::recall::{Conversation, Entry, RecallIndex};
use skep_store::{EventLog, Record, Store, Summary};

use super::transcript::Transcript;
use crate::Skep;

/// How many conversations go into one transaction. A search that is interrupted keeps those that
/// are done, and another waits for the lock no longer than this takes.
const BATCH: usize = 200;

/// Opens the index, and gives it each run that has ended since the last search.
pub(super) fn up_to_date(
    skep: &Skep,
    store: &Store,
    progress: &mut dyn Progress,
) -> Result<RecallIndex> {
    let index = RecallIndex::open(&skep.folders)?;
    // The index is read first, so that a colony which another search adds is not taken for gone.
    let mut indexed = index.runs()?;
    let mut due = store.runs_of_agents()?;
    due.retain(|id, run| indexed.remove(id).as_ref() != Some(run));

    let gone: Vec<&str> = indexed.keys().map(String::as_str).collect();
    if !gone.is_empty() {
        index.remove(&gone)?;
    }

    if due.len() > BATCH {
        progress.say(format_args!(
            "reading {} conversations; later searches are quick",
            due.len()
        ));
    }
    let mut batch = Vec::new();
    for (id, run) in due {
        if let Some(record) = store.get(&id)?
            && !record.status.is_live()
        {
            batch.push(entry(skep, record, run));
        }
        if batch.len() == BATCH {
            index.add(&std::mem::take(&mut batch))?;
        }
    }
    if !batch.is_empty() {
        index.add(&batch)?;
    }
    Ok(index)
}

fn entry(skep: &Skep, record: Record, run: String) -> Entry {
    // A summary is written after the run's end is recorded, by whoever still has the colony's lease.
    let may_get_summary = record.is_at_work();
    let summary = Summary::load(&skep.colony(&record.id));
    let run = match summary {
        // This matches no run, so the next search reads the colony again.
        None if may_get_summary => String::new(),
        _ => run,
    };

    let spec = skep.spec(&record.id).ok();
    let redactor = spec.as_ref().map(|spec| spec.redactor());
    let lines = EventLog::read(&skep.colony(&record.id), 0);
    let events = lines.map(|line| line.event);
    let mut transcript = Transcript::of(&record.task, events, &redactor.unwrap_or_default());
    if let Some(summary) = &summary {
        transcript.add_summary(summary);
    }

    // An imported colony's spec has this install's settings, not those that it ran with. And a
    // keeper may have died between a defeat and the flag.
    let exposure = match spec {
        Some(spec) if !record.imported && !transcript.has_defeat => {
            Some(text::json(&Exposure::of(&spec.settings)))
        }
        _ => None,
    };
    Entry {
        conversation: Conversation {
            colony: record.id,
            origin: record.origin,
            repository: record.repository,
            exposure,
        },
        run,
        text: transcript.into_text(),
    }
}

/// Takes a removed colony's words off the disk. If that fails, the next search does it.
pub(crate) fn forget(folders: &Folders, id: &str) {
    if RecallIndex::exists(folders)
        && let Ok(index) = RecallIndex::open(folders)
    {
        let _ = index.remove(&[id]);
    }
}
