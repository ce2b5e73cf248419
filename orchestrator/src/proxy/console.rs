//! The streams of a colony's own command: its output log, and whoever is attached.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use skep_guest::Input;
use skep_redact::{Redactor, Writer};

use super::lock;
use crate::colony::{Ending, Status};
use crate::error::{Context, Error, Fault};
use crate::link::{self, Request};
use crate::units::Size;

pub(super) struct Console {
    log: Mutex<Log>,
    limit: Size,
    attached: Mutex<Vec<Arc<UnixStream>>>,
}

struct Log {
    /// A redactor for stdout and one for stderr, until the log is closed.
    streams: Vec<Writer<File>>,
    /// How much more it takes.
    room: u64,
}

impl Console {
    pub(super) fn new(log: File, limit: Size, redactor: &Redactor) -> Result<Self, Error> {
        let logs = [log.try_clone().cannot("copy the output log")?, log].map(|log| redactor.writer(log));
        Ok(Self { log: Mutex::new(Log { streams: logs.into(), room: limit.0 }), limit, attached: Mutex::default() })
    }

    /// Writes out the unfinished lines that the redactors hold.
    pub(super) fn close(&self) {
        lock(&self.log).streams.clear();
    }

    /// Gives `client` the output from now on, and the command its input. If `last`, the input ends with the client.
    pub(super) fn attach(&self, client: UnixStream, input: Input, last: bool) {
        let client = Arc::new(client);
        lock(&self.attached).push(client.clone());
        thread::spawn(move || {
            feed(&client, &input);
            // It fails if the command has ended.
            let _ = last.then(|| input.close_stdin());
        });
    }

    pub(super) fn write(&self, tag: u8, bytes: &[u8]) -> Result<(), Ending> {
        let mut log = lock(&self.log);
        let kept = &bytes[..log.room.min(bytes.len() as u64) as usize];
        log.room -= kept.len() as u64;
        let unlogged = |error| Error::failed(format_args!("cannot write the colony's output log: {error}"));
        let written = log.streams.get_mut(usize::from(tag == link::STDERR)).map(|log| log.write_all(kept));
        written.transpose().map_err(|error| Ending::new(Status::Error, unlogged(error)))?;
        drop(log);
        // The colony goes on without its clients.
        lock(&self.attached).retain(|client| link::send_frame(&**client, tag, kept).is_ok());
        if kept.len() < bytes.len() {
            let reason = format_args!("the command printed more than {}; raise `limits.output`", self.limit);
            return Err(Ending::new(Status::OutputLimit, Error::new(Fault::Policy, reason)));
        }
        Ok(())
    }
}

/// Passes a client's input and requests to a command, until the client hangs up.
pub(super) fn feed(client: &UnixStream, mut input: &Input) {
    let mut bytes = Vec::new();
    while let Ok(tag) = link::receive_frame(client, &mut bytes) {
        // A command that has closed its stdin still takes signals.
        match tag {
            link::STDIN if bytes.is_empty() => drop(input.close_stdin()),
            link::STDIN => drop(input.write_all(&bytes)),
            _ => serde_json::from_slice(&bytes).into_iter().for_each(|request| pass(request, input)),
        }
    }
}

pub(super) fn pass(request: Request, input: &Input) {
    // If the guest is gone, the command's output says so.
    let _ = match request {
        Request::Resize(terminal) => input.resize(terminal.rows, terminal.columns),
        Request::Signal(signal) | Request::Stop(signal) => input.signal(signal),
    };
}
