//! Sends a colony's logs to the hub as they grow. They have been redacted on their way to the disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skep_model::LogLine;
use skep_node::link;
use skep_store::{Colony, KeeperPhase, PhaseNote};

use crate::protocol::{BEAT, Log, Received, Report};

/// The most bytes of a log in one report.
const BATCH: u64 = 64 << 10;

/// Writes reports, with a beat among them whenever one is due.
pub(super) struct Reporter<'a> {
    hub: BufWriter<&'a UnixStream>,
    last_beat: Instant,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(hub: &'a UnixStream) -> Self {
        Self {
            hub: BufWriter::new(hub),
            last_beat: Instant::now(),
        }
    }

    pub(super) fn send(&mut self, report: &Report) -> io::Result<()> {
        self.beat()?;
        link::send(&mut self.hub, report)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.beat()?;
        self.hub.flush()
    }

    fn beat(&mut self) -> io::Result<()> {
        if self.last_beat.elapsed() < BEAT {
            return Ok(());
        }
        self.last_beat = Instant::now();
        link::send(&mut self.hub, &Report::Beat)
    }
}

/// How far each log has been sent.
pub(super) struct History {
    colony: Colony,
    logs: [u64; 3],
    /// An event's number is the offset of its end in the event log.
    events: u64,
    phase: Option<KeeperPhase>,
}

impl History {
    pub(super) fn after(colony: Colony, received: &Received) -> Self {
        Self {
            colony,
            logs: received.logs,
            events: received.events,
            phase: None,
        }
    }

    pub(super) fn send_phase(&mut self, reporter: &mut Reporter) -> io::Result<()> {
        let Some(note) = PhaseNote::read(&self.colony, std::process::id()) else {
            return Ok(());
        };
        if self.phase.replace(note.phase) == Some(note.phase) {
            return Ok(());
        }
        reporter.send(&Report::Phase(note.phase))
    }

    /// Sends all that the logs hold now.
    pub(super) fn send(&mut self, reporter: &mut Reporter) -> io::Result<()> {
        for log in Log::ALL {
            self.send_log(log, reporter)?;
        }
        self.send_events(reporter)
    }

    fn send_log(&mut self, log: Log, reporter: &mut Reporter) -> io::Result<()> {
        let sent = &mut self.logs[log as usize];
        let Ok(mut rest) = rest_of(&log.path(&self.colony), *sent) else {
            return Ok(());
        };
        loop {
            let mut bytes = Vec::new();
            if rest.by_ref().take(BATCH).read_to_end(&mut bytes)? == 0 {
                return Ok(());
            }
            reporter.send(&Report::Log(log, STANDARD.encode(&bytes)))?;
            *sent += bytes.len() as u64;
        }
    }

    fn send_events(&mut self, reporter: &mut Reporter) -> io::Result<()> {
        let Ok(rest) = rest_of(&self.colony.event_log(), self.events) else {
            return Ok(());
        };
        let mut rest = BufReader::new(rest);
        loop {
            let mut bytes = Vec::new();
            rest.read_until(b'\n', &mut bytes)?;
            // The keeper may be writing this line.
            if !bytes.ends_with(b"\n") {
                return Ok(());
            }
            self.events += bytes.len() as u64;
            if let Ok(mut line) = serde_json::from_slice::<LogLine>(&bytes) {
                line.sequence = Some(self.events);
                reporter.send(&Report::Event(line))?;
            }
        }
    }
}

/// What a file holds now after `offset`. It stops there, so that a log that grows fast cannot keep
/// the others waiting.
fn rest_of(path: &Path, offset: u64) -> io::Result<io::Take<File>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.take(length.saturating_sub(offset)))
}
