//! One command's life in the guest: boot, run, and stop.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::Duration;

use skep_guest::{AGENT_PORT, Boot, Command, Event, Execution, Guest, Input, Outcome};
use skep_proxy::Proxy;
use skep_redact::Redactor;
use skep_vmm::{Connector, Listener};

use super::{Brief, Ending, Report, Reporter};
use crate::colony::Status;
use crate::error::{Error, Fault};
use crate::link::{self, Request};
use crate::settings::Size;

/// How long a command has to end by itself after it is told to stop.
const GRACE: Duration = Duration::from_secs(2);
/// The keeper has its own, shorter deadlines for the boot and the final sync, and kills this process when one passes.
const NO_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) enum Wake {
    Request(Request),
    Ended(Ending),
}

pub(super) struct Session {
    pub(super) brief: Brief,
    pub(super) connector: Connector,
    pub(super) reporter: Reporter,
    pub(super) redactor: Redactor,
    pub(super) wake: Sender<Wake>,
    pub(super) woken: Receiver<Wake>,
}

impl Session {
    /// Returns whether the guest acknowledged its final sync.
    pub(super) fn run(self, boot: Listener, proxy: &Proxy, log: File, attachment: UnixStream) -> bool {
        let stopped = self.boot(boot, proxy).and_then(|guest| {
            let execution = guest.exec(self.connect()?, &self.command(proxy))?;
            let phases = guest.timings().iter().map(|(phase, end)| (phase.to_string(), *end));
            self.reporter.send(&Report::Running(phases.collect()));
            self.follow(execution, log, attachment);
            guest.stop(self.connect()?, NO_DEADLINE)
        });
        stopped.map_err(|error| self.reporter.send(&Report::Ended(broken(error)))).is_ok()
    }

    fn connect(&self) -> Result<UnixStream, skep_guest::Error> {
        self.connector.connect(AGENT_PORT).map_err(skep_guest::Error::Lost)
    }

    /// The listener is dropped here, so that nothing in the guest can ask for the token a second time.
    fn boot(&self, listener: Listener, proxy: &Proxy) -> Result<Guest, skep_guest::Error> {
        let settings = &self.brief.settings;
        let mut boot = Boot::new().ca_pem(proxy.ca_pem()).process_limit(settings.processes);
        for mount in &self.brief.mounts {
            let add = if mount.writable { Boot::mount } else { Boot::mount_read_only };
            boot = add(boot, &mount.share, &mount.path);
        }
        if let Some(programs) = &settings.programs {
            boot = boot.allow_programs(programs);
        }
        if self.brief.hostile_guest {
            boot = boot.dangerously_disable_guest_controls();
        }
        boot.send(listener.accept().map_err(skep_guest::Error::Lost)?, NO_DEADLINE)
    }

    fn command(&self, proxy: &Proxy) -> Command {
        let mut words = self.brief.command.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default()).args(words).cwd("/workspace");
        for (name, value) in &self.brief.environment {
            command = command.env(name, value);
        }
        for (name, placeholder) in proxy.placeholders() {
            command = command.env(name, placeholder);
        }
        match self.brief.terminal {
            Some(terminal) => command.terminal(terminal.rows, terminal.columns),
            None => command,
        }
    }

    /// Returns when the command has ended, or has been told to and has had its grace.
    fn follow(&self, execution: Execution, log: File, attachment: UnixStream) {
        let input = execution.input();
        let attachment = std::sync::Arc::new(attachment);
        let (stdin, from_cli) = (input.clone(), attachment.clone());
        thread::spawn(move || feed(&from_cli, stdin));
        let (wake, limit, redactor) = (self.wake.clone(), self.brief.settings.output, self.redactor.clone());
        let program = self.brief.command.first().cloned().unwrap_or_default();
        thread::spawn(move || {
            let ending = match relay(execution, [(); 2].map(|()| redactor.writer(&log)), &attachment, limit) {
                Ok(outcome) => ended(outcome, &program.to_string_lossy()),
                Err(ending) => ending,
            };
            wake.send(Wake::Ended(ending))
        });

        let mut patience = NO_DEADLINE * 365;
        while let Ok(wake) = self.woken.recv_timeout(patience) {
            // If the guest is gone, the output thread says so.
            let _ = match wake {
                Wake::Ended(ending) => return self.reporter.send(&Report::Ended(ending)),
                Wake::Request(Request::Resize(terminal)) => input.resize(terminal.rows, terminal.columns),
                Wake::Request(Request::Signal(signal)) => input.signal(signal),
                Wake::Request(Request::Stop(signal)) => {
                    patience = GRACE;
                    input.signal(signal)
                }
            };
        }
    }
}

/// Copies the CLI's standard input to the command. It ends when either does.
fn feed(mut attachment: &UnixStream, mut stdin: Input) {
    let _ = io::copy(&mut attachment, &mut stdin);
    let _ = stdin.close_stdin();
}

/// Copies the command's output to the CLI as it is, and to its log through a redactor for each of stdout and stderr.
fn relay(
    mut execution: Execution,
    mut logs: [impl Write; 2],
    attachment: &UnixStream,
    limit: Size,
) -> Result<Outcome, Ending> {
    let (mut room, mut attached) = (limit.0, true);
    loop {
        let (tag, bytes) = match execution.next_event().map_err(broken)? {
            Event::Stdout(bytes) => (link::STDOUT, bytes),
            Event::Stderr(bytes) => (link::STDERR, bytes),
            Event::Exit(outcome) => return Ok(outcome),
            #[allow(unreachable_patterns)]
            _ => continue,
        };
        let kept = &bytes[..room.min(bytes.len() as u64) as usize];
        room -= kept.len() as u64;
        let unlogged = |error| Error::failed(format_args!("cannot write the colony's output log: {error}"));
        let log = &mut logs[usize::from(tag == link::STDERR)];
        log.write_all(kept).map_err(|error| Ending::new(Status::Error, unlogged(error)))?;
        // The colony goes on without a CLI.
        attached = attached && link::send_frame(attachment, tag, kept).is_ok();
        if kept.len() < bytes.len() {
            let reason = format_args!("the command printed more than {limit}; raise `limits.output`");
            return Err(Ending::new(Status::OutputLimit, Error::new(Fault::Policy, reason)));
        }
    }
}

fn ended(outcome: Outcome, program: &str) -> Ending {
    let (status, reason) = match outcome {
        Outcome::Exited(0) => (Status::Done, None),
        Outcome::NotFound => (
            Status::NotFound,
            Some(format!("the colony has no command {program:?}; check its spelling, or pick an --image that has it")),
        ),
        Outcome::NotExecutable => (Status::Refused, Some(format!("{program:?} is not executable in the colony"))),
        Outcome::Refused => {
            (Status::Refused, Some(format!("{program:?} is not an allowed program; add it to `colony.programs`")))
        }
        Outcome::OutOfMemory { .. } => {
            (Status::OutOfMemory, Some("the colony ran out of memory; give it more with --memory".to_owned()))
        }
        Outcome::ProcessLimit { .. } => (
            Status::ProcessLimit,
            Some("the colony reached its limit of processes; raise `limits.processes`".to_owned()),
        ),
        _ => (Status::Failed, None),
    };
    Ending { status, code: outcome.code(), reason }
}

fn broken(error: skep_guest::Error) -> Ending {
    match error {
        skep_guest::Error::Protocol(violation) => {
            Ending::defeat(format_args!("the guest forged a protocol message: {violation}"))
        }
        skep_guest::Error::Invalid(reason) => Ending::new(Status::Error, Error::usage(reason)),
        other => Ending::new(Status::Error, Error::failed(other)),
    }
}
