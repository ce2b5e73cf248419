//! A colony's life in the guest: boot, its command or its agent's turns, and stop.

use std::ffi::OsString;
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use skep_guest::{AGENT_PORT, Boot, Command, Event, Execution, Guest, Outcome};
use skep_proxy::Proxy;
use skep_vmm::{Connector, Listener};

use super::calls::{Calls, Partner};
use super::console::Console;
use super::conversation::Conversation;
use super::{Brief, Report, Reporter};
use crate::colony::{Ending, Status, Terminal};
use crate::egress::Withheld;
use crate::error::{Error, Fault};
use crate::link::{self, Request};

/// How long a command has to end by itself after it is told to stop.
const GRACE: Duration = Duration::from_secs(2);
/// The keeper has its own, shorter deadlines for the boot and the final sync, and kills this process when one passes.
const NO_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A server whose backlog is full keeps a client waiting.
const DIAL_DEADLINE: Duration = Duration::from_secs(120);

pub(super) enum Wake {
    Request(Request),
    Ended(Ending),
}

pub(super) struct Session {
    pub(super) brief: Brief,
    pub(super) reporter: Reporter,
    pub(super) console: Arc<Console>,
    pub(super) withheld: Withheld,
    pub(super) wake: Sender<Wake>,
    pub(super) woken: Receiver<Wake>,
}

/// Starts commands in a guest that has booted.
pub(super) struct Shell {
    guest: Guest,
    connector: Connector,
    environment: Vec<(String, OsString)>,
}

impl Shell {
    pub(super) fn exec(
        &self,
        words: &[OsString],
        terminal: Option<Terminal>,
        task: Option<&str>,
    ) -> Result<Execution, Ending> {
        let (program, arguments) = words.split_first().map(|(first, rest)| (first.clone(), rest)).unwrap_or_default();
        let mut command = Command::new(program).args(arguments).cwd("/workspace");
        command = self.environment.iter().fold(command, |command, (name, value)| command.env(name, value));
        command = task.iter().fold(command, |command, task| command.env("SKEP_TASK", task));
        command = terminal.iter().fold(command, |command, size| command.terminal(size.rows, size.columns));
        self.guest.exec(self.connect()?, &command).map_err(broken)
    }

    /// A connection to the server at `port` of the guest's loopback.
    pub(super) fn dial(&self, port: u16) -> Result<UnixStream, Ending> {
        self.guest.connect(self.connect()?, port, DIAL_DEADLINE).map_err(broken)
    }

    fn connect(&self) -> Result<UnixStream, Ending> {
        self.connector.connect(AGENT_PORT).map_err(|cause| broken(skep_guest::Error::Lost(cause)))
    }
}

impl Session {
    /// Returns whether the guest acknowledged its final sync.
    pub(super) fn run(
        self,
        boot: Listener,
        connector: Connector,
        proxy: &Proxy,
        attachment: UnixStream,
        calls: UnixListener,
        ports: Vec<TcpListener>,
    ) -> bool {
        let stopped = self.boot(boot, proxy).map_err(broken).and_then(|guest| {
            let placeholders = proxy.placeholders().map(|(name, value)| (name.to_string(), value.into()));
            let environment = self.brief.environment.iter().cloned().chain(placeholders).collect();
            let shell = Arc::new(Shell { guest, connector, environment });
            for (listener, port) in ports.into_iter().zip(&self.brief.settings.ports) {
                super::ports::forward(listener, port.guest, shell.clone(), self.reporter.clone());
            }
            self.work(&shell, attachment, calls)?;
            shell.guest.stop(shell.connect()?, NO_DEADLINE).map_err(broken)
        });
        stopped.map_err(|ending| self.reporter.send(&Report::Ended(ending))).is_ok()
    }

    /// The listener is dropped here, so that nothing in the guest can ask for the token a second time.
    fn boot(&self, listener: Listener, proxy: &Proxy) -> Result<Guest, skep_guest::Error> {
        let settings = &self.brief.settings;
        let mut boot = Boot::new().ca_pem(proxy.trusted_pem()).process_limit(settings.processes);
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

    /// Runs the command, or the agent for as long as it has follow-ups.
    fn work(&self, shell: &Arc<Shell>, attachment: UnixStream, calls: UnixListener) -> Result<(), Ending> {
        let Brief { command, terminal, agent, .. } = &self.brief;
        let agent = agent.as_ref().filter(|agent| agent.task.is_some());
        let conversation = agent.map(|agent| Arc::new(Conversation::new(agent, self.reporter.clone())));
        let mut prompt = agent.map(|agent| agent.prompt.clone());
        let mut execution = shell.exec(command, *terminal, prompt.as_deref())?;
        let phases = shell.guest.timings().iter().map(|(phase, end)| (phase.to_string(), *end));
        self.reporter.send(&Report::Running(phases.collect()));

        let partner = match &conversation {
            Some(conversation) => Partner::Agent(conversation.clone()),
            None => {
                self.console.attach(attachment, execution.input(), terminal.is_none());
                Partner::Command(self.console.clone(), execution.input())
            }
        };
        let (reporter, withheld, settings) =
            (self.reporter.clone(), self.withheld.clone(), self.brief.settings.clone());
        Calls { shell: shell.clone(), partner, reporter, withheld, settings }.answer(calls, self.brief.user);
        loop {
            if let Some((conversation, prompt)) = conversation.as_ref().zip(prompt) {
                conversation.begin(&prompt, execution.input());
            }
            let (ending, undisturbed) = self.follow(execution, conversation.clone());
            let go_on = undisturbed && ending.as_ref().is_some_and(|ending| ending.status == Status::Done);
            prompt = conversation.as_ref().and_then(|conversation| conversation.next_turn(go_on));
            match agent.zip(prompt.as_deref()) {
                Some((agent, prompt)) => execution = shell.exec(&agent.command(true), None, Some(prompt))?,
                None => {
                    ending.into_iter().for_each(|ending| self.reporter.send(&Report::Ended(ending)));
                    return Ok(());
                }
            }
        }
    }

    /// Returns how the command ended, unless it was told to and had its grace, and whether it was left to itself.
    fn follow(&self, execution: Execution, conversation: Option<Arc<Conversation>>) -> (Option<Ending>, bool) {
        let (input, wake, console) = (execution.input(), self.wake.clone(), self.console.clone());
        let (program, listener) = (self.brief.command.first().cloned().unwrap_or_default(), conversation.clone());
        thread::spawn(move || {
            let ending = relay(execution, &program, |tag, bytes| {
                console.write(tag, bytes).map(|()| listener.iter().for_each(|listener| listener.hear(tag, bytes)))
            });
            wake.send(Wake::Ended(listener.into_iter().fold(ending, |ending, listener| listener.finish(ending))))
        });

        let (stall, mut stopping) = (self.brief.settings.stall, false);
        loop {
            let until_stall = conversation.as_ref().map(|talk| stall.0.saturating_sub(talk.silence()));
            let request =
                match self.woken.recv_timeout(if stopping { GRACE } else { until_stall.unwrap_or(NO_DEADLINE) }) {
                    Ok(Wake::Ended(ending)) => return (Some(ending), !stopping),
                    Ok(Wake::Request(request)) => request,
                    Err(RecvTimeoutError::Timeout) if !stopping && until_stall != Some(Duration::ZERO) => continue,
                    Err(RecvTimeoutError::Timeout) if !stopping => {
                        let reason = format_args!("the agent said nothing for {stall}; `limits.stall` gives it longer");
                        self.reporter
                            .send(&Report::Ended(Ending::new(Status::Stalled, Error::new(Fault::Timeout, reason))));
                        Request::Stop(libc::SIGTERM)
                    }
                    Err(_) => return (None, false),
                };
            stopping |= matches!(request, Request::Stop(_));
            super::console::pass(request, &input);
        }
    }
}

/// Hands a command's output to `take` until either ends.
pub(super) fn relay(
    mut execution: Execution,
    program: &OsString,
    mut take: impl FnMut(u8, &[u8]) -> Result<(), Ending>,
) -> Ending {
    loop {
        let taken = match execution.next_event() {
            Ok(Event::Stdout(bytes)) => take(link::STDOUT, bytes),
            Ok(Event::Stderr(bytes)) => take(link::STDERR, bytes),
            Ok(Event::Exit(outcome)) => Err(ended(outcome, &program.to_string_lossy())),
            Ok(_) => Ok(()),
            Err(error) => Err(broken(error)),
        };
        if let Err(ending) = taken {
            return ending;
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
