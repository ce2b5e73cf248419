//! Serves one connection from the host: checks its token, then carries out its one request.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use skep_guest::files::{self, Tree};
use skep_guest::init::Account;
use skep_guest::init::external::{self, is_external};
use skep_guest::init::native::{self, is_native};
use skep_guest::protocol::{Exec, Frame, MAX_REQUEST, Reply, Request, Setup};
use skep_guest::{Error, Token, init};

use crate::confinement::{Confinement, Namespaces, Setuid};
use crate::limits::Limits;
use crate::session::Session;
use crate::spawn::{self, Launch};
use crate::{scratch, tunnel, user};

/// The state that all connections share.
pub struct Agent {
    token: Token,
    /// The variables that every command starts with.
    pub environment: Vec<(OsString, OsString)>,
    /// Who runs the commands.
    pub account: Account,
    /// `None` in a native guest, which has no cgroup.
    pub limits: Option<Limits>,
    /// The top folder of the scratch disk.
    scratch: File,
    /// `None` if the host has turned the controls off, and in an external guest.
    pub confinement: Option<Confinement>,
    /// Locked for reading while a process is forked, so that none appears after a stop.
    pub stopped: RwLock<bool>,
    /// Locked for reading while files are copied, so that a stop leaves no partial copy.
    copying: RwLock<()>,
}

/// The parts of an [`Agent`] that a template can have.
pub struct Ahead {
    limits: Limits,
    /// Those of an agent that runs as root.
    namespaces: Namespaces,
}

impl Ahead {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            limits: Limits::new()?,
            namespaces: Namespaces::new(Setuid::Ignored)?,
        })
    }
}

impl Agent {
    /// Makes the agent's cgroup and namespaces, unless they were made `ahead`. Call this before
    /// agentd has a second thread. `trust` holds the variables that point programs at the host's CA.
    pub fn new(
        setup: &Setup,
        account: Account,
        trust: Vec<(&'static str, &'static str)>,
        scratch: File,
        ahead: Option<Ahead>,
    ) -> io::Result<Self> {
        let mut environment = Vec::new();
        for (name, value) in user::variables(&account) {
            environment.push((name.into(), value.into()));
        }
        for (name, value) in trust {
            environment.push((name.into(), value.into()));
        }
        if is_external() {
            environment.extend(external::variables());
        }

        let (mut limits, namespaces) = match ahead {
            Some(ahead) => (Some(ahead.limits), Some(ahead.namespaces)),
            None if is_native() => (None, None),
            None => (Some(Limits::new()?), None),
        };
        let controls = &setup.controls;
        if controls.docker
            && let Some(limits) = &mut limits
        {
            limits.make_room_for_containers()?;
        }
        let mut confinement = None;
        let is_confined = if is_native() {
            !is_external()
        } else {
            !controls.dangerously_disabled
        };
        if is_confined {
            if let Some(limits) = &mut limits {
                limits.enforce(controls)?;
            }
            let setuid = Setuid::for_user(&account);
            confinement = Some(Confinement::new(controls, setuid, namespaces)?);
        }
        Ok(Self {
            token: setup.token.clone(),
            environment,
            account,
            limits,
            scratch,
            confinement,
            stopped: RwLock::new(false),
            copying: RwLock::new(()),
        })
    }

    /// Serves `host` until its request is done.
    pub fn serve(&self, host: File) {
        let mut frame = Frame::default();
        if !self.is_authorized(&host, &mut frame) {
            return send_last_reply(host, &Reply::Unauthorized);
        }

        match read_request(&host, &mut frame, MAX_REQUEST) {
            Ok(Request::Exec(command)) => self.exec(host, &command),
            Ok(Request::Connect(port)) => match tunnel::dial(port) {
                Ok(server) => {
                    // Each end sees a failure as the end of its connection.
                    let _ = tunnel::relay(&host, &server);
                }
                Err(error) => send_last_reply(host, &failure(error)),
            },
            Ok(Request::SetClock(time)) => {
                let reply = match init::set_clock(time) {
                    Ok(()) => Reply::ClockSet,
                    Err(error) => failure(error),
                };
                send_last_reply(host, &reply);
            }
            Ok(Request::Files) => {
                // Even a good copy ends with an error, when the host hangs up.
                let _ = self.copy_files(host);
            }
            Ok(Request::Stop) => {
                let reply = match self.stop() {
                    Ok(()) => Reply::Stopped,
                    Err(error) => failure(error),
                };
                send_last_reply(host, &reply);
                init::power_off()
            }
            Ok(_) => {
                let cause = "a connection must start with a command, a port, the time or a stop";
                send_last_reply(host, &failure(cause));
            }
            Err(error) => send_last_reply(host, &failure(error)),
        }
    }

    /// Reads the connection's first frame, which must hold this guest's token.
    fn is_authorized(&self, host: &File, frame: &mut Frame) -> bool {
        match read_request(host, frame, size_of::<Token>()) {
            Ok(Request::Authorize(token)) => token == self.token,
            _ => false,
        }
    }

    /// Runs `command`, relays its streams, and reports how it ended.
    fn exec(&self, host: File, command: &Exec) {
        let hits_before = self.limits.as_ref().map(|limits| (limits, limits.hits()));
        let mut session = match spawn::spawn(self, command) {
            Ok(Launch::Running(child)) => Session::new(child),
            Ok(Launch::NotRun(outcome)) => return send_last_reply(host, &Reply::Exit(outcome)),
            Err(error) => return send_last_reply(host, &failure(error)),
        };

        let reply = match session.run(&host) {
            Ok(outcome) => Reply::Exit(match hits_before {
                Some((limits, before)) => limits.explain(outcome, before),
                None => outcome,
            }),
            Err(error) => failure(error),
        };
        send_last_reply(host, &reply);
        session.discard_output();
    }

    /// Serves `skep cp`. This runs outside the agent's controls. The agent cannot redirect it,
    /// because the host names the path and no link is followed.
    fn copy_files(&self, mut host: File) -> io::Result<()> {
        let copying = self.copying.read().unwrap_or_else(PoisonError::into_inner);
        if *self.stopped.read().unwrap_or_else(PoisonError::into_inner) {
            drop(copying);
            send_last_reply(host, &failure("the guest is stopping"));
            return Ok(());
        }
        user::own_new_files(&self.account)?;
        host.write_all(&Reply::Connected.encode())?;
        files::serve(&Tree::open(Path::new("/"))?, host)
    }

    /// Kills every process of the agent, and writes all data out to the disks.
    fn stop(&self) -> io::Result<()> {
        *self.stopped.write().unwrap_or_else(PoisonError::into_inner) = true;
        if is_external() {
            // Its init does the rest, once this process has gone.
            drop(self.copying.write());
            return Ok(());
        }
        #[allow(unsafe_code)]
        // SAFETY: no memory is involved. This reaches every process but init and agentd, the
        // agent's PID 1 included.
        unsafe {
            libc::kill(-1, libc::SIGKILL)
        };
        if let Some(limits) = &self.limits {
            limits.wait_until_empty()?;
        } else if let Some(confinement) = &self.confinement {
            confinement.wait_until_empty()?;
        }

        // Taking the lock waits for the copies that are under way.
        drop(self.copying.write());

        if is_native() {
            // A share has each write by the time that the file is closed and unmapped.
            return native::save_scratch(&self.scratch);
        }
        rustix::fs::sync();
        scratch::empty_journal(&self.scratch)
    }
}

/// Reads one request of at most `limit` bytes into `frame`.
fn read_request<'a>(host: &File, frame: &'a mut Frame, limit: usize) -> Result<Request<'a>, Error> {
    let frame = frame.read(host, limit)?;
    Ok(Request::decode(frame)?)
}

fn failure(cause: impl ToString) -> Reply<'static> {
    Reply::Failed(cause.to_string())
}

/// Sends `reply` and waits for the host to hang up. Closing first, with input still unread, could
/// lose the reply.
fn send_last_reply(mut host: File, reply: &Reply<'_>) {
    if host.write_all(&reply.encode()).is_ok() {
        let _ = io::copy(&mut host, &mut io::sink());
    }
}
