//! `events.jsonl`, the event log: what happened at a colony's boundaries, one JSON object a line.
//! All text is redacted as it is appended.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use skep_model::passwords::Passwords;
use skep_model::{Context, LogEvent, LogLine, Result};

use crate::{Colony, now_ms};

/// The most that one run adds to the log, which is about 300,000 entries. The proxy and the share
/// server each limit their rate, but not their total.
const MAX_BYTES: u64 = 64 << 20;

/// Appends to a colony's event log during one run.
pub struct EventLog {
    file: File,
    /// How many more bytes this run may add.
    room: u64,
    passwords: Passwords,
}

impl EventLog {
    /// Opens the colony's event log for appending, and creates it if this is the first run.
    pub fn create(colony: &Colony) -> Result<Self> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(colony.event_log())
            .and_then(end_last_line)
            .cannot("create the colony's event log")?;
        Ok(Self {
            file,
            room: MAX_BYTES,
            passwords: Passwords::default(),
        })
    }

    /// Makes the journal redact these passwords too, including any that are added to them later.
    pub fn hiding(self, passwords: &Passwords) -> Self {
        Self {
            passwords: passwords.clone(),
            ..self
        }
    }

    /// Appends an event that has just happened.
    pub fn add(&mut self, event: LogEvent) -> Result<()> {
        self.add_line(LogLine::new(now_ms(), event))
    }

    /// Appends a line. Once the log is full it records that, and drops all events but defeats.
    pub fn add_line(&mut self, line: LogLine) -> Result<()> {
        let was_full = self.room == 0;
        if was_full && !matches!(line.event, LogEvent::Defeated(_)) {
            return Ok(());
        }

        let written = self.write(line)?;
        self.room = self.room.saturating_sub(written);
        if !was_full && self.room == 0 {
            self.write(LogLine::new(now_ms(), LogEvent::Full))?;
        }
        Ok(())
    }

    /// Redacts and appends one line, and returns its length.
    fn write(&mut self, line: LogLine) -> Result<u64> {
        let line = line.redacted(&self.passwords.redactor());
        let line = format!("{}\n", serde_json::json!(line));
        self.file
            .write_all(line.as_bytes())
            .cannot("write the colony's event log")?;
        Ok(line.len() as u64)
    }

    /// The lines from byte `offset` on. A line that a crash cut short is skipped, and a missing log
    /// has no lines.
    pub fn read(colony: &Colony, offset: u64) -> impl Iterator<Item = LogLine> + use<> {
        open_at(colony, offset)
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok))
            .filter_map(|line| serde_json::from_slice(&line).ok())
    }
}

fn open_at(colony: &Colony, offset: u64) -> io::Result<File> {
    let mut file = File::open(colony.event_log())?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(file)
}

/// Adds the newline that a crash may have left out. Without it, the next run's first line would be
/// joined to the broken one, and lost with it.
fn end_last_line(mut file: File) -> io::Result<File> {
    let mut last = [b'\n'];
    let last_offset = file.metadata()?.len().saturating_sub(1);
    file.read_at(&mut last, last_offset)?;
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use skep_vmm::ShareEvent;

    use super::*;

    fn colony_in(folder: &tempfile::TempDir) -> Colony {
        Colony {
            id: String::new(),
            folder: folder.path().into(),
        }
    }

    #[test]
    fn a_full_journal_says_so_and_still_takes_a_defeat() {
        let folder = tempfile::tempdir().unwrap();
        let colony = colony_in(&folder);
        let mut journal = EventLog {
            room: 200,
            ..EventLog::create(&colony).unwrap()
        };
        for _ in 0..50 {
            let event = ShareEvent::QuotaReached {
                share: "out".into(),
            };
            journal.add(LogEvent::Share(event)).unwrap();
        }
        journal.add(LogEvent::Defeated("a pin".into())).unwrap();
        let entries: Vec<_> = EventLog::read(&colony, 0).map(|line| line.event).collect();
        assert!(
            matches!(
                entries[..],
                [_, _, _, LogEvent::Full, LogEvent::Defeated(_)]
            ),
            "{entries:?}"
        );
    }

    #[test]
    fn a_line_that_a_crash_cut_short_costs_the_next_run_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let colony = colony_in(&folder);
        std::fs::write(colony.event_log(), r#"{"version":1,"ti"#).unwrap();
        EventLog::create(&colony)
            .unwrap()
            .add(LogEvent::Defeated("a pin".into()))
            .unwrap();
        assert_eq!(EventLog::read(&colony, 0).count(), 1);
    }

    #[test]
    fn every_entry_is_redacted_as_it_is_appended_and_none_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let colony = colony_in(&folder);
        let token = format!("sk-{}", "q7zk2mv9x".repeat(4));
        let allowed = |host: &str, path: &str| {
            let event = serde_json::json!({
                "event": "allowed", "origin": format!("https://{host}"), "method": "GET", "path": path,
                "secrets": ["API_TOKEN"],
            });
            LogEvent::Network(serde_json::from_value(event).unwrap())
        };
        let mut journal = EventLog::create(&colony).unwrap();
        journal
            .add(allowed("a.test", &format!("/{token}")))
            .unwrap();
        journal
            .add(allowed(&format!("{token}.a.test"), "/"))
            .unwrap();
        journal
            .add(LogEvent::Defeated(format!("\"{token}\"")))
            .unwrap();
        assert!(
            !std::fs::read_to_string(colony.event_log())
                .unwrap()
                .contains(&token)
        );
        let shown: Vec<_> = EventLog::read(&colony, 0)
            .map(|line| line.event.to_string())
            .collect();
        let wanted = [
            "allowed GET https://a.test/[REDACTED:openai-key], with API_TOKEN",
            "allowed GET https://[REDACTED:openai-key].a.test/, with API_TOKEN",
            "DEFEATED A CONTROL: \"[REDACTED:openai-key]\"",
        ];
        assert_eq!(shown, wanted);
    }
}
