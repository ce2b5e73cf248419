//! The streams of a colony's own command: its output log, and whoever is attached.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use skep_guest::Input;
use skep_model::passwords::{Passwords, RedactedLog};
use skep_model::units::Size;
use skep_model::{Context, Ending, Error, Fault, Status};

use super::lock;
use crate::link;
use crate::link::Request;

/// Copies the command's output to the log and to each attached client.
pub(super) struct Console {
    log: Mutex<Log>,
    /// The most output that the command may print.
    limit: Size,
    attached: Mutex<Vec<Arc<UnixStream>>>,
}

struct Log {
    /// A redactor for stdout and one for stderr, until the log is closed.
    streams: Vec<RedactedLog<File>>,
    /// How many more bytes the log takes.
    room: u64,
}

/// What becomes of the command's input when an attached client hangs up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnHangUp {
    KeepStdin,
    CloseStdin,
}

impl Console {
    pub(super) fn new(log: File, limit: Size, passwords: &Passwords) -> Result<Self, Error> {
        let stdout = RedactedLog::new(
            log.try_clone().cannot("copy the output log")?,
            passwords.clone(),
        );
        let stderr = RedactedLog::new(log, passwords.clone());
        let log = Log {
            streams: vec![stdout, stderr],
            room: limit.0,
        };
        Ok(Self {
            log: Mutex::new(log),
            limit,
            attached: Mutex::default(),
        })
    }

    /// Writes out the unfinished lines that the redactors hold.
    pub(super) fn close(&self) {
        lock(&self.log).streams.clear();
    }

    /// Gives `client` the command's output from now on, and the command the client's input.
    pub(super) fn attach(&self, client: UnixStream, input: Input, on_hang_up: OnHangUp) {
        let client = Arc::new(client);
        lock(&self.attached).push(client.clone());
        thread::spawn(move || {
            feed(&client, &input);
            if on_hang_up == OnHangUp::CloseStdin {
                // This fails if the command has ended.
                let _ = input.close_stdin();
            }
        });
    }

    /// Takes output from the stream that `tag` names. Fails with the colony's ending if the log
    /// cannot be written, or if the output passes its limit.
    pub(super) fn write(&self, tag: u8, bytes: &[u8]) -> Result<(), Ending> {
        let mut log = lock(&self.log);
        let kept = &bytes[..log.room.min(bytes.len() as u64) as usize];
        log.room -= kept.len() as u64;
        if let Some(stream) = log.streams.get_mut(usize::from(tag == link::STDERR))
            && let Err(error) = stream.write_all(kept)
        {
            let reason = format_args!("cannot write the colony's output log: {error}");
            return Err(Ending::new(Status::Error, Error::failed(reason)));
        }
        drop(log);

        // A client that has gone is dropped, and the colony goes on without it.
        lock(&self.attached).retain(|client| link::send_frame(&**client, tag, kept).is_ok());
        if kept.len() < bytes.len() {
            let reason = format_args!(
                "the command printed more than {}; raise `limits.output`",
                self.limit
            );
            return Err(Ending::new(
                Status::OutputLimit,
                Error::new(Fault::Policy, reason),
            ));
        }
        Ok(())
    }
}

/// Passes a client's input and requests to a command, until the client hangs up.
pub(super) fn feed(client: &UnixStream, mut input: &Input) {
    let mut bytes = Vec::new();
    while let Ok(tag) = link::receive_frame(client, &mut bytes) {
        // Failures are ignored, because a command that has closed its stdin still takes signals.
        match tag {
            link::STDIN if bytes.is_empty() => {
                let _ = input.close_stdin();
            }
            link::STDIN => {
                let _ = input.write_all(&bytes);
            }
            _ => {
                if let Ok(request) = serde_json::from_slice(&bytes) {
                    pass_request(request, input);
                }
            }
        }
    }
}

/// Passes a new terminal size or a signal to a command.
pub(super) fn pass_request(request: Request, input: &Input) {
    // If the guest is gone, the command's output says so.
    let _ = match request {
        Request::Resize(terminal) => input.resize(terminal.rows, terminal.columns),
        Request::Signal(signal) | Request::Stop(signal) => input.signal(signal),
        Request::Pause | Request::GoOn => Ok(()),
    };
}
