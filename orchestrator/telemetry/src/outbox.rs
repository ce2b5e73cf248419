//! The batches that the collector has not taken yet: one file each, in protobuf.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use skep_model::Result;

use crate::folder::remove_file;
use crate::{Batch, Folder, Signal, Turn};

/// The most batches that wait, and their size together. Past either, the oldest are dropped. Each
/// run's end lists them, so there must not be many.
const MAX_BATCHES: usize = 2000;
const MAX_BYTES: u64 = 32 << 20;

/// The folder of batches.
pub struct Outbox(PathBuf);

/// A batch in the outbox.
pub struct Waiting {
    path: PathBuf,
    size: u64,
    /// What it holds.
    pub signal: Signal,
}

impl Outbox {
    /// The outbox in `folder`.
    pub fn of(folder: &Folder) -> Self {
        Self(folder.path("outbox"))
    }

    /// Adds a batch. The metrics are totals, so a batch of them replaces any that waits.
    pub fn add(&self, batch: &Batch, turn: &Turn) -> Result<()> {
        skep_store::create_private(&self.0)?;
        let signal = batch.signal();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let path = self.0.join(format!("{:020}.{signal}", now.as_nanos()));
        let content = batch.to_protobuf();

        let mut count = 1;
        let mut size = content.len() as u64;
        for older in self.waiting().iter().rev() {
            if signal == Signal::Metrics && older.signal == signal {
                older.remove()?;
                continue;
            }
            count += 1;
            size += older.size;
            if count > MAX_BATCHES || size > MAX_BYTES {
                older.remove()?;
            }
        }
        turn.write_bytes(&path, &content)
    }

    /// What waits, the oldest first.
    pub fn waiting(&self) -> Vec<Waiting> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(Waiting::of).collect();
        all.sort_by(|one, other| one.path.cmp(&other.path));
        all
    }

    /// Drops all that waits.
    pub fn clear(&self, _: &Turn) -> Result<()> {
        self.waiting().iter().try_for_each(Waiting::remove)
    }
}

impl Waiting {
    fn of(entry: fs::DirEntry) -> Option<Self> {
        let path = entry.path();
        let ending = path.extension()?.to_str()?;
        Some(Self {
            signal: serde_json::from_value(ending.into()).ok()?,
            size: entry.metadata().ok()?.len(),
            path,
        })
    }

    /// `None` if it has been dropped meanwhile, or is damaged.
    pub fn read(&self) -> Option<Batch> {
        Batch::from_protobuf(self.signal, &fs::read(&self.path).ok()?)
    }

    /// Takes it out of the outbox.
    pub fn remove(&self) -> Result<()> {
        remove_file(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use skep_model::Folders;

    use super::*;

    /// The names of what is left once a batch of `signal` is added to older ones of these sizes.
    fn after_adding(signal: Signal, sizes: &[u64]) -> Vec<String> {
        let home = tempfile::tempdir().unwrap();
        let folder = Folder::of(&Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        });
        let outbox = Outbox::of(&folder);
        fs::create_dir_all(&outbox.0).unwrap();
        for (index, size) in sizes.iter().enumerate() {
            let file = File::create(outbox.0.join(format!("{index:020}.{signal}")));
            file.unwrap().set_len(*size).unwrap();
        }
        let batch = Batch::from_protobuf(signal, &[]).unwrap();
        outbox.add(&batch, &folder.take_turn().unwrap()).unwrap();

        let name = |one: &Waiting| one.path.file_stem().unwrap().display().to_string();
        outbox.waiting().iter().map(name).collect()
    }

    #[test]
    fn a_full_outbox_drops_its_oldest_batch() {
        let left = after_adding(Signal::Traces, &[0; MAX_BATCHES]);
        assert_eq!(left.len(), MAX_BATCHES);
        assert_eq!(left[0], format!("{:020}", 1));
    }

    #[test]
    fn an_outbox_that_is_too_large_drops_its_oldest_batch() {
        let left = after_adding(Signal::Logs, &[1, MAX_BYTES]);
        assert_eq!(left.len(), 2);
        assert_eq!(left[0], format!("{:020}", 1));
    }

    #[test]
    fn only_the_newest_metrics_wait() {
        assert_eq!(after_adding(Signal::Metrics, &[1, 1]).len(), 1);
    }
}
