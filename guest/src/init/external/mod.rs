//! A guest on a platform that contains it already. Init has no privilege there, and makes no
//! namespace and no mount.
//!
//! | in a VM | here |
//! | --- | --- |
//! | shares | [`folders`]: copies, which go back to the host at the end |
//! | the network shim | [`proxy`]: a port that `HTTPS_PROXY` names |
//! | PID 1 | [`processes`]: a subreaper, which finds all that is below it |
//!
//! Init does the same whether the host stops the guest or dies: it ends every process, gives the
//! files back, and clears the platform for the next colony.

mod folders;
mod probe;
mod processes;
mod proxy;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::net::TcpListener;
use std::sync::OnceLock;
use std::{env, io, process, thread};

use rustix::process::{DumpableBehavior, Pid};

use self::folders::{Claim, HOME, TEMPORARY};
pub(super) use self::probe::run as probe;
use super::native::{self, greeting};
use super::park::{self, Order, Stage};
use super::report::{Report, Timeline};
use super::{Account, Context, Furnished, Start, checked, trust};
use crate::Phase;
use crate::protocol::Setup;

/// Where the CA's files are.
const TRUST: &str = "/harness/trust";

/// The variables that skep sets, over the platform's own.
static VARIABLES: OnceLock<Vec<(&str, String)>> = OnceLock::new();

/// Whether this guest runs on a platform that contains it.
pub fn is_external() -> bool {
    VARIABLES.get().is_some()
}

/// The variables that each command starts with.
pub fn variables() -> Vec<(OsString, OsString)> {
    let own = VARIABLES.get().into_iter().flatten();
    let own = own.map(|(name, value)| (name.into(), value.into()));
    // These name folders of another home.
    let is_xdg = |name: &OsString| name.as_encoded_bytes().starts_with(b"XDG_");
    let platforms = env::vars_os().filter(|(name, _value)| !is_xdg(name));
    platforms.chain(own).collect()
}

/// Runs `agentd` in a child process, and ends the guest when that or the host has gone.
pub(super) fn run(socket: &OsStr, agentd: impl FnOnce(Start)) -> ! {
    let mut claim = None;
    greeting::answer(greeting::call(socket), || {
        // Commands run as this same user, and could else take the host's descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        native::limit_open_files()?;
        processes::adopt_orphans()?;
        claim = Some(Claim::take()?);
        Ok(None)
    });
    let claim = claim.expect("a failed greeting does not return");

    let mut report = Report {
        host: park::connect(),
        timeline: Timeline::starting_now(),
    };
    let setup = loop {
        if let Order::Boot(setup) = park::next_order(&mut report, Stage::InRoot) {
            break *setup;
        }
    };
    let listener = report.run(Phase::Shares, || {
        // No command has run yet, so nothing is lost by clearing.
        furnish(&claim, &setup).inspect_err(|_| drop(claim.clear()))
    });

    let mounts = setup.mounts.clone();
    #[allow(unsafe_code)]
    // SAFETY: this process has no other thread yet, so the child may do anything.
    let pid = checked(unsafe { libc::fork() }).context("start agentd");
    let served = pid.and_then(|pid| match Pid::from_raw(pid) {
        Some(agentd_pid) => {
            drop(report);
            thread::spawn(move || proxy::serve(listener));
            processes::outlive(agentd_pid)
        }
        None => {
            drop(listener);
            let scratch = report.run(Phase::Settings, || File::open(HOME));
            agentd(Start::Furnished(Box::new(Furnished {
                setup,
                // This makes no command change its user.
                account: Account::root(),
                trust: Vec::new(),
                scratch,
                report,
            })));
            process::exit(1)
        }
    });

    // If the files cannot be given back, they stay where they are.
    let ended = served
        .and_then(|()| claim.give_back(&mounts))
        .and_then(|()| claim.clear());
    if let Err(error) = ended {
        super::die(format_args!("{error}"));
    }
    process::exit(0)
}

/// Lays out the files, and decides the variables. Returns the proxy's listener.
fn furnish(claim: &Claim, setup: &Setup) -> io::Result<TcpListener> {
    claim.fill(&setup.mounts)?;
    let listener = proxy::listen()?;

    let mut variables = vec![("HOME", HOME.to_owned()), ("TMPDIR", TEMPORARY.to_owned())];
    variables.extend(proxy::variables(&listener)?);
    variables.extend(trust::install_apart(TRUST, &setup.ca_pem)?);
    let _ = VARIABLES.set(variables);
    Ok(listener)
}
