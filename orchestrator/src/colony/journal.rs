//! `events.jsonl`: what happened at a colony's boundaries, one JSON object a line. All text is redacted
//! as it is appended.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_redact::Redactor;
use skep_vmm::ShareEvent;

use super::Colony;
use crate::error::{Context, Result};

const VERSION: u32 = 1;
/// The proxy and the share server each limit their rate; this bounds what one run adds. It holds about 300,000 entries.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Entry {
    /// A decision of the proxy.
    Network(skep_proxy::Event),
    Agent(crate::agent::Event),
    /// The guest hit a wall in a share.
    Share(ShareEvent),
    /// The guest defeated a control; the text says which.
    Defeated(String),
    /// An entry as it is shown, because a field with a syntax of its own, such as a host's name, held a secret.
    Redacted(String),
    /// The journal is full, and takes only defeats from here on.
    Full,
}

impl Entry {
    pub(crate) fn is_conversation(&self) -> bool {
        matches!(self, Self::Agent(_) | Self::Full)
    }

    /// Goes string by string, so that a new kind of entry is covered too, and a field named `secret` keeps the name.
    fn redacted(self, redactor: &Redactor) -> Self {
        fn visit(value: &mut Value, redactor: &Redactor) {
            match value {
                Value::String(text) => *text = redactor.redact_str(text),
                Value::Array(items) => items.iter_mut().for_each(|item| visit(item, redactor)),
                Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, redactor)),
                _ => {}
            }
        }
        let mut value = serde_json::json!(self);
        visit(&mut value, redactor);
        // A line that cannot be read back would let a guest keep a request out of the log.
        serde_json::from_value(value).unwrap_or_else(|_| Self::Redacted(redactor.redact_str(&self.to_string())))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    version: u32,
    /// Milliseconds since the Unix epoch.
    pub(crate) time: u64,
    pub(crate) event: Entry,
}

pub(crate) struct Journal {
    file: File,
    room: u64,
}

impl Journal {
    pub(crate) fn create(colony: &Colony) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(colony.journal());
        let file = file.and_then(end_last_line).cannot("create the colony's event log")?;
        Ok(Self { file, room: MAX_BYTES })
    }

    pub(crate) fn add(&mut self, event: Entry) -> Result<()> {
        if self.room == 0 && !matches!(event, Entry::Defeated(_)) {
            return Ok(());
        }
        let had_room = self.room > 0;
        self.room = self.room.saturating_sub(self.write(event)?);
        if had_room && self.room == 0 {
            self.write(Entry::Full)?;
        }
        Ok(())
    }

    fn write(&mut self, event: Entry) -> Result<u64> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let event = event.redacted(&Redactor::new());
        let line = format!("{}\n", serde_json::json!(Line { version: VERSION, time, event }));
        self.file.write_all(line.as_bytes()).cannot("write the colony's event log")?;
        Ok(line.len() as u64)
    }

    /// The lines from byte `offset` on. One that was cut short by a crash is passed over.
    pub(crate) fn read(colony: &Colony, offset: u64) -> impl Iterator<Item = Line> + use<> {
        let file = File::open(colony.journal()).and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_slice(&line).ok())
    }
}

/// A line that a crash cut short would else take the next run's first with it.
fn end_last_line(mut file: File) -> io::Result<File> {
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(event) => event.fmt(f),
            Self::Agent(event) => event.fmt(f),
            Self::Share(ShareEvent::ReadOnly { share, path }) => {
                write!(f, "refused a write to {path:?} in the read-only share {share}; a --mount needs :rw for that")
            }
            Self::Share(ShareEvent::Pinned { share, path }) => {
                write!(f, "refused a change to {path:?} in {share}, which is pinned; `files.unpin` lifts a pin")
            }
            Self::Share(ShareEvent::Masked { share, path }) => {
                write!(f, "hid {path:?} in {share}, which is masked; `files.unmask` lifts a mask")
            }
            Self::Share(ShareEvent::QuotaReached { share }) => {
                write!(f, "{share} is at its quota; raise `limits.disk` or `limits.files`")
            }
            Self::Share(other) => write!(f, "{other:?}"),
            Self::Defeated(control) => write!(f, "DEFEATED A CONTROL: {control}"),
            Self::Redacted(text) => f.write_str(text),
            Self::Full => f.write_str("the event log is full; later events are left out"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_journal_says_so_and_still_takes_a_defeat() {
        let folder = tempfile::tempdir().unwrap();
        let colony = Colony { id: String::new(), folder: folder.path().into() };
        let mut journal = Journal { room: 200, ..Journal::create(&colony).unwrap() };
        (0..50).for_each(|_| journal.add(Entry::Share(ShareEvent::QuotaReached { share: "out".into() })).unwrap());
        journal.add(Entry::Defeated("a pin".into())).unwrap();
        let entries: Vec<_> = Journal::read(&colony, 0).map(|line| line.event).collect();
        assert!(matches!(entries[..], [_, _, _, Entry::Full, Entry::Defeated(_)]), "{entries:?}");
    }

    #[test]
    fn a_line_that_a_crash_cut_short_costs_the_next_run_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let colony = Colony { id: String::new(), folder: folder.path().into() };
        std::fs::write(colony.journal(), r#"{"version":1,"ti"#).unwrap();
        Journal::create(&colony).unwrap().add(Entry::Defeated("a pin".into())).unwrap();
        assert_eq!(Journal::read(&colony, 0).count(), 1);
    }

    #[test]
    fn every_entry_is_redacted_as_it_is_appended_and_none_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let colony = Colony { id: String::new(), folder: folder.path().into() };
        let token = format!("sk-{}", "q7zk2mv9x".repeat(4));
        let allowed = |host: &str, path: &str| {
            let event = serde_json::json!({
                "event": "allowed", "origin": format!("https://{host}"), "method": "GET", "path": path,
                "secrets": ["API_TOKEN"],
            });
            Entry::Network(serde_json::from_value(event).unwrap())
        };
        let mut journal = Journal::create(&colony).unwrap();
        journal.add(allowed("a.test", &format!("/{token}"))).unwrap();
        journal.add(allowed(&format!("{token}.a.test"), "/")).unwrap();
        journal.add(Entry::Defeated(format!("\"{token}\""))).unwrap();
        assert!(!std::fs::read_to_string(colony.journal()).unwrap().contains(&token));
        let shown: Vec<_> = Journal::read(&colony, 0).map(|line| line.event.to_string()).collect();
        let wanted = [
            "allowed GET https://a.test/[REDACTED:openai-key], with API_TOKEN",
            "allowed GET https://[REDACTED:openai-key].a.test/, with API_TOKEN",
            "DEFEATED A CONTROL: \"[REDACTED:openai-key]\"",
        ];
        assert_eq!(shown, wanted);
    }
}
