//! The one program that skep puts into a guest. It starts as init, which forks agentd: the service
//! that runs the host's commands, each on a connection and a thread of its own.
//!
//! In this crate, "the agent" means all of those commands and everything that they start.

mod agent;
mod allow_list;
mod confinement;
mod docker;
mod landlock;
mod limits;
mod native;
mod scratch;
mod seccomp;
mod session;
mod spawn;
mod sys;
mod thrashing;
mod tunnel;
mod user;

use std::thread;

use skep_guest::init::{self, Context, Furnished, Start, vsock};
use skep_guest::{AGENT_PORT, Phase};

use crate::agent::{Agent, Ahead};
use crate::docker::Engine;

/// Where programs are looked for, unless a command sets its own `PATH`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

fn main() {
    init::run(run_agentd)
}

/// Finishes the boot, then serves the host's connections for as long as the guest runs.
fn run_agentd(start: Start) {
    let mut ahead = None;
    let furnished = match start {
        Start::Booting(mut handover) => {
            ahead = handover.ahead(Ahead::new);
            handover.finish()
        }
        Start::Furnished(furnished) => *furnished,
    };
    let Furnished {
        setup,
        account,
        trust,
        scratch,
        mut report,
    } = furnished;
    let (agent, docker, listener) = report.run(Phase::Controls, || {
        let mut docker = None;
        if setup.controls.docker {
            docker = Some(Engine::prepare(&scratch, &trust)?);
        }
        let agent = Agent::new(&setup, account, trust, scratch, ahead)?;
        let listener = vsock::listen(AGENT_PORT).context("listen on vsock")?;
        Ok((agent, docker, listener))
    });
    report.ready();

    // Every thread borrows it, and this process never returns from here.
    let agent: &Agent = Box::leak(Box::new(agent));
    if let Some(limits) = &agent.limits {
        thread::spawn(|| {
            if let Err(error) = thrashing::watch(limits) {
                eprintln!("skep agentd: {error}");
            }
        });
    }
    if let Some(docker) = docker {
        thread::spawn(|| docker.supervise(agent));
    }

    loop {
        // If either step fails, the host sees that connection close. Others are not affected.
        if let Ok(host) = vsock::accept(&listener) {
            let _ = thread::Builder::new().spawn(move || agent.serve(host.into()));
        }
    }
}
