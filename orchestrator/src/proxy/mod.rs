//! A colony's proxy process: all that speaks to the guest. It holds the colony's secrets and its CA's key, and is
//! confined before it reads the first byte from the guest.

mod calls;
mod confine;
mod console;
mod conversation;
mod network;
mod ports;
mod session;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::console::Console;
use self::session::{Session, Wake};
use crate::agent::{self, Agent};
use crate::colony::{Status, Terminal};
use crate::egress;
use crate::error::{Context, Error, Result};
use crate::link;
use crate::settings::Settings;

/// What the keeper tells the proxy process first. These descriptors follow: the boot listener, the egress listener,
/// the connector, the output log, the CLI's attachment, the listener for calls, the socket that brings the secrets'
/// values, and the gateway's. Then comes a listener for each port.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    pub(crate) settings: Settings,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(String, OsString)>,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) hostile_guest: bool,
    pub(crate) agent: Option<Agent>,
    /// The only user whose calls are taken.
    pub(crate) user: u32,
}

/// Where in the guest a share goes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) share: String,
    pub(crate) path: String,
    pub(crate) writable: bool,
}

/// What the proxy process tells the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The guest is up and has the command. Each phase of its boot comes with when it ended, by the guest's clock.
    Running(Vec<(String, Duration)>),
    Network(skep_proxy::Event),
    Agent(agent::Event),
    /// The command is over, or can no longer be followed.
    Ended(Ending),
    /// The last report.
    Finished {
        synced: bool,
        network: skep_proxy::Summary,
    },
}

/// Why a colony ends, and with what code `skep run` exits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) code: u8,
    pub(crate) reason: Option<String>,
}

impl Ending {
    pub(crate) fn new(status: Status, error: Error) -> Self {
        Self { status, code: error.fault.exit_code(), reason: Some(error.message) }
    }

    pub(crate) fn stopped(signal: i32) -> Self {
        let reason = if signal == libc::SIGINT { "interrupted" } else { "stopped" };
        Self { status: Status::Stopped, code: 128 + signal as u8, reason: Some(reason.to_owned()) }
    }

    pub(crate) fn defeat(control: impl std::fmt::Display) -> Self {
        Self::new(Status::Flagged, Error::new(crate::error::Fault::Policy, control))
    }
}

/// The socket to the keeper, for any thread to report on.
#[derive(Clone)]
struct Reporter(Arc<Mutex<UnixStream>>);

impl Reporter {
    fn send(&self, report: &Report) {
        // If the keeper is gone, the thread that reads its requests ends the process.
        let _ = link::send(&*lock(&self.0), report);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process's `main`. Its standard input is a socket to the keeper.
pub(crate) fn run() -> Result<()> {
    let keeper = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin).cannot("take the keeper's socket")?;
    let reporter = Reporter(Arc::new(Mutex::new(keeper.try_clone().cannot("copy the keeper's socket")?)));
    serve(keeper, &reporter)
        .inspect_err(|error| reporter.send(&Report::Ended(Ending::new(Status::Error, error.clone()))))
}

fn serve(keeper: UnixStream, reporter: &Reporter) -> Result<()> {
    let brief: Brief = link::receive(&keeper).cannot("read the proxy's brief")?;
    let [boot, egress, connector, log, attachment, calls, supply, gateway] =
        link::receive_descriptors(&keeper).cannot("receive the proxy's descriptors")?;
    let port = |_| link::receive_descriptors(&keeper).map(|[listener]| listener.into());
    let ports = brief.settings.ports.iter().map(port).collect::<io::Result<_>>().cannot("receive the ports")?;
    rustix::thread::set_name(c"skep-proxy").cannot("name the process")?;
    egress::raise_open_file_limit();
    confine::apply(&brief.settings.jail_without)?;

    let mut supply = UnixStream::from(supply);
    let values = egress::Values::receive(&mut supply).cannot("receive the secrets")?;
    let values = values.ok_or("the keeper is gone").cannot("receive the secrets")?;
    let events = reporter.clone();
    let gateway = crate::gateway::Link::receive(gateway)?;
    let redactor = values.redactor(gateway.keys());
    let gateway = gateway.into_service(&brief.settings.gateway)?;
    let proxy = egress::builder(&brief.settings.egress, &values)?.service(gateway);
    let proxy = proxy.events(move |event| events.send(&Report::Network(event))).build().map_err(Error::usage)?;
    drop(values);

    let (wake, woken) = mpsc::channel();
    network::start(proxy.clone(), egress.into(), supply, reporter.clone())?;
    let requests = wake.clone();
    std::thread::spawn(move || {
        while let Ok(request) = link::receive(&keeper) {
            let _ = requests.send(Wake::Request(request));
        }
        // A colony does not outlive its keeper.
        std::process::exit(1)
    });

    let console = Arc::new(Console::new(log.into(), brief.settings.output, &redactor)?);
    let session = Session { brief, reporter: reporter.clone(), console: console.clone(), redactor, wake, woken };
    let synced = session.run((boot.into(), connector.into()), &proxy, attachment.into(), calls.into(), ports);
    console.close();
    reporter.send(&Report::Finished { synced, network: proxy.summary() });
    Ok(())
}
