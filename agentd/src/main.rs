//! The one program that skep puts into a guest. It starts as init, which forks agentd: the service that runs the host's
//! commands, each on a connection and a thread of its own.

mod allow_list;
mod confinement;
mod limits;
mod seccomp;
mod session;
mod spawn;
mod tunnel;

use std::fs::File;
use std::io::{self, Write};
use std::sync::{PoisonError, RwLock};
use std::thread;

use rustix::net::SocketFlags;
use skep_guest::init::{self, Context, Handover, vsock};
use skep_guest::protocol::{Exec, Frame, MAX_REQUEST, Reply, Request};
use skep_guest::{AGENT_PORT, Error, Outcome, Phase, Token};

use crate::confinement::Confinement;
use crate::limits::Limits;
use crate::spawn::Launch;

/// Where programs are sought, unless a command sets its own `PATH`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The place where the agent's commands run.
struct Agent {
    token: Token,
    environment: Vec<(&'static str, &'static str)>,
    limits: Limits,
    /// `None` where the host has turned the controls off.
    confinement: Option<Confinement>,
    /// Held for reading while a process is made, so that none appears after a stop.
    stopped: RwLock<bool>,
}

fn main() {
    init::run(|Handover { setup, trust, mut report }| {
        let (agent, listener) = report.run(Phase::Controls, || {
            let controls = Some(&setup.controls).filter(|controls| !controls.dangerously_disabled);
            let agent = Agent {
                token: setup.token.clone(),
                environment: [("PATH", PATH), ("HOME", "/root"), ("LANG", "C.UTF-8")]
                    .into_iter()
                    .chain(trust)
                    .collect(),
                limits: Limits::new(controls)?,
                confinement: controls.map(Confinement::new).transpose()?,
                stopped: RwLock::new(false),
            };
            Ok((agent, vsock::listen(AGENT_PORT).context("listen on vsock")?))
        });
        report.ready();
        let agent: &Agent = Box::leak(Box::new(agent));
        loop {
            // Where either step fails, the host sees its connection close, and others are not affected.
            if let Ok(host) = rustix::net::accept_with(&listener, SocketFlags::CLOEXEC) {
                let _ = thread::Builder::new().spawn(move || agent.serve(host.into()));
            }
        }
    })
}

impl Agent {
    fn serve(&self, host: File) {
        let mut frame = Frame::default();
        let authorized = frame
            .read(&host, size_of::<Token>())
            .is_ok_and(|frame| matches!(Request::decode(frame), Ok(Request::Authorize(token)) if token == self.token));
        if !authorized {
            return conclude(host, &Reply::Unauthorized);
        }
        match frame.read(&host, MAX_REQUEST).and_then(|frame| Request::decode(frame).map_err(Error::from)) {
            Ok(Request::Exec(command)) => self.exec(host, &command),
            Ok(Request::Connect(port)) => match tunnel::dial(port) {
                // Each end sees a failure as the end of its connection.
                Ok(server) => drop(tunnel::relay(&host, &server)),
                Err(error) => conclude(host, &failure(error)),
            },
            Ok(Request::Stop) => {
                conclude(host, &self.stop().map_or_else(failure, |()| Reply::Stopped));
                init::power_off()
            }
            Ok(_) => conclude(host, &failure("a connection must start with a command, a port or a stop")),
            Err(error) => conclude(host, &failure(error)),
        }
    }

    fn exec(&self, host: File, command: &Exec) {
        let before = self.limits.hits();
        let mut session = match spawn::spawn(self, command) {
            Ok(Launch::Running(child)) => session::Session::new(child),
            Ok(Launch::NotRun(outcome)) => return conclude(host, &Reply::Exit(outcome)),
            Err(error) => return conclude(host, &failure(error)),
        };
        let reply = session
            .run(&host)
            .map_or_else(failure, |outcome: Outcome| Reply::Exit(self.limits.explain(outcome, before)));
        conclude(host, &reply);
        session.discard_output();
    }

    fn stop(&self) -> io::Result<()> {
        *self.stopped.write().unwrap_or_else(PoisonError::into_inner) = true;
        #[allow(unsafe_code)]
        // SAFETY: no memory is involved. This reaches all but init and agentd, the agent's PID 1 included.
        unsafe {
            libc::kill(-1, libc::SIGKILL)
        };
        self.limits.wait_until_empty()?;
        rustix::fs::sync();
        Ok(())
    }
}

fn failure(cause: impl ToString) -> Reply<'static> {
    Reply::Failed(cause.to_string())
}

/// Sends the last reply, and lets the host hang up first: closing on unread input could lose the reply.
fn conclude(mut host: File, reply: &Reply<'_>) {
    if host.write_all(&reply.encode()).is_ok() {
        let _ = io::copy(&mut host, &mut io::sink());
    }
}
