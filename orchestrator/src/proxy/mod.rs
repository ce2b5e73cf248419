//! A colony's proxy process: all that speaks to the guest. It holds the colony's secrets and its CA's key, and is
//! confined before it reads the first byte from the guest.

mod brief;
mod calls;
mod confine;
mod console;
mod conversation;
mod network;
mod ports;
mod session;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_redact::Redactor;

pub(crate) use self::brief::{Brief, Descriptors, Mount};
use self::console::Console;
use self::session::{Session, Wake};
use crate::agent;
use crate::colony::{Ending, Status};
use crate::egress::{self, Role, Withheld};
use crate::error::{Context, Error, Result};
use crate::link;

const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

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

/// The socket to the keeper, for any thread to report on.
#[derive(Clone)]
struct Reporter(Arc<Mutex<UnixStream>>);

impl Reporter {
    fn send(&self, report: &Report) {
        // If the keeper is gone, the thread that reads its requests ends the process.
        let _ = link::send(&*lock(&self.0), report);
    }
}

/// The connections that a listener gives. Out of descriptors, `accept` fails at once and keeps the client waiting.
fn accepted<T>(incoming: impl Iterator<Item = io::Result<T>>) -> impl Iterator<Item = T> {
    incoming.filter_map(|connection| connection.inspect_err(|_| std::thread::sleep(ACCEPT_PAUSE)).ok())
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
    let (brief, descriptors) = Brief::receive(&keeper).cannot("read the proxy's brief")?;
    let Descriptors { boot, egress, connector, output_log, attachment, calls, supply, gateway, ports } = descriptors;
    rustix::thread::set_name(c"skep-proxy").cannot("name the process")?;
    egress::raise_open_file_limit();
    confine::apply(&brief.settings.jail_without)?;

    let mut supply = UnixStream::from(supply);
    let values = egress::Values::receive(&mut supply).cannot("receive the secrets")?;
    let values = values.ok_or("the keeper is gone").cannot("receive the secrets")?;
    let events = reporter.clone();
    let gateway = crate::gateway::Link::receive(gateway)?;
    let redactor = Redactor::knowing(values.named().chain(gateway.keys.named()).map(|(_, value)| value.expose()));
    let withheld = Withheld::default().and(Role::Bound, values.named()).and(Role::ProviderKey, gateway.keys.named());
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

    let console = Arc::new(Console::new(output_log.into(), brief.settings.output, &redactor)?);
    let session = Session { brief, reporter: reporter.clone(), console: console.clone(), withheld, wake, woken };
    let synced = session.run(boot.into(), connector.into(), &proxy, attachment.into(), calls.into(), ports);
    console.close();
    reporter.send(&Report::Finished { synced, network: proxy.summary() });
    Ok(())
}
