//! A colony's life in the guest: the boot, then its command or its agent's turns, and then the
//! stop.

use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use skep_guest::{Boot, Execution, Guest, Input};
use skep_model::agent::Agent;
use skep_model::{Ending, Error, Fault, Status};
use skep_proxy::Proxy;
use skep_vmm::Connector;

use super::ahead::Init;
use super::calls::{Calls, Partner};
use super::clock::ClockJumps;
use super::console::{Console, OnHangUp, pass_request};
use super::conversation::Conversation;
use super::network::Egress;
use super::shell::{Shell, ending_of_error, relay};
use super::turn::Step;
use super::{BrokerSpec, Listing, Report, Reporter, side_work};
use crate::egress::Withheld;
use crate::link::Request;
use crate::process;

/// How long a command has to end by itself after it is told to stop.
const GRACE: Duration = Duration::from_secs(2);
/// The keeper has its own, shorter deadlines for the boot and the final sync, and kills this
/// process when one passes.
const NO_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What other threads tell the session while a command runs.
pub(super) enum Wake {
    /// A request from the keeper.
    Request(Request),
    /// The agent has given its result, and its process may or may not end.
    TurnOver,
    /// The command has ended, or can no longer be followed.
    Ended(Ending),
    /// The keeper's answer to [`Report::BetweenTurns`].
    NextTurn,
    /// The keeper's answer to [`Report::Stopping`].
    Stop(Listing),
}

/// What the broker's main thread needs to run a colony.
pub(super) struct Session {
    pub(super) spec: BrokerSpec,
    pub(super) egress: Egress,
    pub(super) reporter: Reporter,
    pub(super) console: Arc<Console>,
    pub(super) withheld: Withheld,
    pub(super) clock_jumps: ClockJumps,
    /// The sending end of `woken`, for the threads that the session starts.
    pub(super) wake: Sender<Wake>,
    pub(super) woken: Receiver<Wake>,
}

/// How one command, or one turn of an agent, came to its end.
struct Followed {
    /// `None` if it was told to stop, and had not ended when its grace ran out.
    ending: Option<Ending>,
    /// Whether it was told to stop.
    was_stopped: bool,
}

impl Followed {
    /// Whether it succeeded by itself. Only then may a follow-up run.
    fn may_go_on(&self) -> bool {
        !self.was_stopped
            && self
                .ending
                .as_ref()
                .is_some_and(|ending| ending.status == Status::Done)
    }
}

impl Session {
    /// Boots the guest, runs its work and stops it. Returns whether the guest acknowledged its
    /// final sync.
    pub(super) fn run(
        self,
        init: Init,
        connector: Connector,
        attachment: UnixStream,
        calls: UnixListener,
        ports: Vec<TcpListener>,
    ) -> bool {
        process::redact_diagnostics(&self.spec.colony.passwords);
        match self.try_run(init, connector, attachment, calls, ports) {
            Ok(()) => true,
            Err(ending) => {
                self.reporter.send(&Report::Ended(ending));
                false
            }
        }
    }

    fn try_run(
        &self,
        init: Init,
        connector: Connector,
        attachment: UnixStream,
        calls: UnixListener,
        ports: Vec<TcpListener>,
    ) -> Result<(), Ending> {
        let proxy = &self.egress.proxy;
        let guest = self.boot(init, proxy).map_err(ending_of_error)?;

        let mut environment = self.spec.environment.clone();
        for (name, placeholder) in proxy.placeholders() {
            environment.push((name.to_string(), placeholder.into()));
        }
        let shell = Arc::new(Shell::new(guest, connector, environment));

        for (listener, port) in ports.into_iter().zip(&self.spec.colony.ports) {
            super::ports::forward(listener, port.guest, shell.clone(), self.reporter.clone());
        }
        self.clock_jumps
            .pass_on(shell.clone(), self.reporter.clone());

        self.work(&shell, attachment, calls)?;
        self.report_side_work(&shell)?;
        shell.stop(NO_DEADLINE)
    }

    /// Lists the guest's stashes and branches, if the keeper says that there may be any.
    fn report_side_work(&self, shell: &Shell) -> Result<(), Ending> {
        self.reporter.send(&Report::Stopping);
        let listing = self.woken.iter().find_map(|wake| match wake {
            Wake::Stop(listing) => Some(listing),
            _ => None,
        });
        if listing == Some(Listing::Needed) {
            let listed = side_work::list(shell, &self.spec.colony.passwords.redactor())?;
            self.reporter.send(&Report::SideWork(listed));
        }
        Ok(())
    }

    /// Waits for the guest's init, and sends it the boot message.
    fn boot(&self, init: Init, proxy: &Proxy) -> Result<Guest, skep_guest::Error> {
        let colony = &self.spec.colony;
        let mut boot = Boot::new()
            .ca_pem(proxy.trusted_pem())
            .process_limit(colony.processes);
        for mount in &self.spec.mounts {
            boot = if mount.writable {
                boot.mount(&mount.share, &mount.path)
            } else {
                boot.mount_read_only(&mount.share, &mount.path)
            };
        }
        if let Some(user) = &colony.user {
            boot = boot.user(user);
        }
        if let Some(programs) = &colony.programs {
            boot = boot.allow_programs(programs);
        }
        if colony.docker {
            boot = boot.docker();
        }
        if self.spec.colony.hostile_guest {
            boot = boot.dangerously_disable_guest_controls();
        }

        boot.send(init.connection()?, NO_DEADLINE)
    }

    /// Runs the command, or the agent for as long as it has follow-ups.
    fn work(
        &self,
        shell: &Arc<Shell>,
        attachment: UnixStream,
        calls: UnixListener,
    ) -> Result<(), Ending> {
        // An agent without a task shows its own screen, and is run like any other command.
        let followed = match &self.spec.colony.agent {
            Some(agent) if agent.task.is_some() => self.run_agent(agent, shell, calls)?,
            _ => self.run_command(shell, attachment, calls)?,
        };
        if let Some(ending) = followed.ending {
            self.reporter.send(&Report::Ended(ending));
        }
        Ok(())
    }

    /// Runs the colony's command, with `attachment` as its first client.
    fn run_command(
        &self,
        shell: &Arc<Shell>,
        attachment: UnixStream,
        calls: UnixListener,
    ) -> Result<Followed, Ending> {
        let execution = self.start_first(shell, None)?;

        // A command on a terminal can be left and joined again, so its input stays open.
        let on_hang_up = if self.spec.colony.terminal.is_some() {
            OnHangUp::KeepStdin
        } else {
            OnHangUp::CloseStdin
        };
        self.console
            .attach(attachment, execution.input(), on_hang_up);
        let partner = Partner::Command(self.console.clone(), execution.input());
        self.serve_calls(calls, shell, partner);

        Ok(self.follow(execution, None))
    }

    /// Runs the agent, as one process for each turn. Returns how the last turn ended.
    fn run_agent(
        &self,
        agent: &Agent,
        shell: &Arc<Shell>,
        calls: UnixListener,
    ) -> Result<Followed, Ending> {
        let conversation = Arc::new(Conversation::new(
            agent,
            self.reporter.clone(),
            self.spec.colony.passwords.clone(),
            shell.demand().clone(),
        ));
        let mut prompt = agent.prompt.clone();
        let mut execution = self.start_first(shell, Some(&prompt))?;
        self.serve_calls(calls, shell, Partner::Agent(conversation.clone()));
        super::idle::pause_when_idle(shell.clone(), self.reporter.clone());

        loop {
            conversation.begin(&prompt, execution.input());
            let followed = self.follow(execution, Some(conversation.clone()));
            let Some(follow_up) = conversation.next_turn(followed.may_go_on()) else {
                return Ok(followed);
            };
            if !self.await_next_turn() {
                conversation.give_up(follow_up);
                return Ok(followed);
            }
            prompt = follow_up;
            execution = shell.exec(&agent.command(true), None, Some(&prompt))?;
        }
    }

    /// Waits until the hub has kept the last turn. Returns false if the colony is stopped first.
    fn await_next_turn(&self) -> bool {
        self.reporter.send(&Report::BetweenTurns);
        for wake in &self.woken {
            match wake {
                Wake::NextTurn => return true,
                Wake::Request(Request::Stop(_)) => return false,
                _ => {}
            }
        }
        false
    }

    /// Starts the spec's command, and tells the keeper that the colony runs.
    fn start_first(&self, shell: &Shell, task: Option<&str>) -> Result<Execution, Ending> {
        let execution = shell.exec(&self.spec.colony.command, self.spec.colony.terminal, task)?;
        self.reporter.send(&Report::Running(shell.boot_phases()));
        Ok(execution)
    }

    /// Starts to take the calls of later commands.
    fn serve_calls(&self, listener: UnixListener, shell: &Arc<Shell>, partner: Partner) {
        let calls = Calls {
            shell: shell.clone(),
            partner,
            egress: self.egress.clone(),
            reporter: self.reporter.clone(),
            withheld: self.withheld.clone(),
            gateway: self.spec.colony.gateway.clone(),
            rules: self.spec.colony.rules.clone(),
        };
        calls.answer(listener, self.spec.user);
    }

    /// Waits for a command to end, and meanwhile passes it the keeper's requests.
    fn follow(&self, execution: Execution, conversation: Option<Arc<Conversation>>) -> Followed {
        let input = execution.input();
        self.relay_in_background(execution, conversation.clone());

        let mut stopping = false;
        let mut is_paused = false;
        loop {
            let timeout = if stopping {
                GRACE
            } else if is_paused {
                NO_DEADLINE
            } else if let Some(conversation) = &conversation {
                match self.check_agent(conversation, &input) {
                    Some(timeout) => timeout,
                    None => {
                        self.end_as_stalled(&input);
                        stopping = true;
                        GRACE
                    }
                }
            } else {
                NO_DEADLINE
            };

            match self.woken.recv_timeout(timeout) {
                Ok(Wake::Ended(ending)) => {
                    return Followed {
                        ending: Some(ending),
                        was_stopped: stopping,
                    };
                }
                Ok(Wake::Request(Request::Pause)) => is_paused = true,
                Ok(Wake::Request(Request::GoOn)) => {
                    is_paused = false;
                    if let Some(conversation) = &conversation {
                        conversation.excuse_silence();
                    }
                }
                Ok(Wake::Request(request)) => {
                    stopping |= matches!(request, Request::Stop(_));
                    pass_request(request, &input);
                }
                // The next round checks the agent again.
                Ok(Wake::TurnOver | Wake::NextTurn | Wake::Stop(_)) => {}
                Err(RecvTimeoutError::Timeout) if !stopping => {}
                Err(_) => {
                    return Followed {
                        ending: None,
                        was_stopped: true,
                    };
                }
            }
        }
    }

    /// Logs the command's output, lets the conversation hear it, and wakes the session when it
    /// ends.
    fn relay_in_background(&self, execution: Execution, conversation: Option<Arc<Conversation>>) {
        let wake = self.wake.clone();
        let console = self.console.clone();
        let program = self
            .spec
            .colony
            .command
            .first()
            .cloned()
            .unwrap_or_default();
        thread::spawn(move || {
            let mut ending = relay(execution, &program, |tag, bytes| {
                console.write(tag, bytes)?;
                if let Some(conversation) = &conversation {
                    let was_over = conversation.is_turn_over();
                    conversation.hear(tag, bytes);
                    if !was_over && conversation.is_turn_over() {
                        // It fails only once the session is over.
                        let _ = wake.send(Wake::TurnOver);
                    }
                }
                Ok(())
            });
            if let Some(conversation) = &conversation {
                ending = conversation.finish(ending);
            }
            wake.send(Wake::Ended(ending))
        });
    }

    /// Ends the process of an agent whose turn is over. Returns when to look again, or `None` if
    /// the agent has stalled.
    fn check_agent(&self, conversation: &Conversation, input: &Input) -> Option<Duration> {
        // If the guest is gone, a signal fails and the command's output says so.
        while let Some(step) = conversation.next_step() {
            match step {
                Step::Wait(time) => return Some(time),
                Step::Terminate => {
                    let _ = input.terminate();
                }
                Step::Kill => {
                    let _ = input.signal(libc::SIGKILL);
                    return Some(GRACE);
                }
            }
        }
        let stall = self.spec.colony.stall.0;
        stall.checked_sub(conversation.silence())
    }

    /// Reports an agent that has been silent for too long, and tells it to stop.
    fn end_as_stalled(&self, input: &Input) {
        let stall = self.spec.colony.stall;
        let reason =
            format_args!("the agent said nothing for {stall}; `limits.stall` gives it longer");
        let ending = Ending::new(Status::Stalled, Error::new(Fault::Timeout, reason));
        self.reporter.send(&Report::Ended(ending));
        pass_request(Request::Stop(libc::SIGTERM), input);
    }
}
