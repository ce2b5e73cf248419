//! A colony's broker, which does all the talking to the guest. It holds the colony's secrets and
//! its CA's key, and is confined before it reads the first byte from the guest.
//!
//! The main thread runs the [`session`]. Other threads serve the guest's connections ([`network`]),
//! later commands such as `skep exec` ([`calls`]) and forwarded ports ([`ports`]). Any of them can
//! send the keeper a [`Report`].

mod ahead;
mod calls;
mod clock;
mod console;
mod conversation;
mod idle;
mod network;
mod ports;
mod recall;
pub mod resolver;
mod session;
mod shell;
mod side_work;
mod spec;
mod turn;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_model::{Context, Ending, Error, Result, SideWork, Status, agent};
use skep_proxy::{Authority, Proxy};

use self::ahead::Ahead;
use self::console::Console;
pub(crate) use self::idle::Vcpus;
use self::recall::Recall;
use self::session::{Session, Wake};
pub(crate) use self::spec::{BrokerSpec, Descriptors, Mount, Opening, Purpose};
pub(crate) use crate::confine::{Confined, seccomp_kill};
use crate::egress::{Role, Withheld};
use crate::gateway::{Link, Relay};
use crate::{egress, link};

/// How long to wait after a failed `accept`.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// What the broker tells the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The guest is up and has the command. With it comes each phase of the boot and the time at
    /// which that ended, by the guest's clock.
    Running(Vec<(String, Duration)>),
    /// An event of the guest's network traffic, for the event log.
    Network(skep_proxy::Event),
    /// An event of the agent's conversation.
    Agent(agent::Event),
    /// The VM is to be paused, or to run again.
    Wants(Vcpus),
    /// A turn is over, and a follow-up waits. The keeper answers with [`Order::NextTurn`].
    BetweenTurns,
    /// The guest searches earlier conversations for these words. The keeper answers with
    /// [`Order::Recalled`].
    Recall(String),
    /// The command is over, or can no longer be followed.
    Ended(Ending),
    /// The guest is about to be stopped. The keeper answers with [`Order::Stop`].
    Stopping,
    /// The stashes and branches that the guest has listed.
    SideWork(SideWork),
    /// The last report.
    Finished {
        /// Whether the guest acknowledged that it had written everything out.
        synced: bool,
        network: skep_proxy::Summary,
    },
}

/// What the keeper tells the broker.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Pass this on to the command.
    Pass(link::Request),
    /// Give the agent its follow-up.
    NextTurn,
    /// Give the guest this answer to its search.
    Recalled(Result<String>),
    /// Go on with the stop.
    Stop(Listing),
}

/// Whether the guest is to list its side work before it stops.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Listing {
    Needed,
    /// It can have none, or nobody would ask for it.
    Skipped,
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

/// The connections that a listener gives, with a pause in place of each failure. When the process
/// is out of descriptors, `accept` fails at once and leaves the client waiting, so the loop would
/// otherwise spin.
fn accepted<T>(incoming: impl Iterator<Item = io::Result<T>>) -> impl Iterator<Item = T> {
    incoming.filter_map(|connection| match connection {
        Ok(connection) => Some(connection),
        Err(_) => {
            std::thread::sleep(ACCEPT_PAUSE);
            None
        }
    })
}

/// Locks a mutex, even if a thread has panicked while it held it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process's `main`. Its standard input is a socket to the keeper.
pub fn run() -> Result<()> {
    let keeper = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin)
        .cannot("take the keeper's socket")?;
    let reports = keeper.try_clone().cannot("copy the keeper's socket")?;
    let reporter = Reporter(Arc::new(Mutex::new(reports)));

    let served = serve(keeper, &reporter);
    if let Err(error) = &served {
        reporter.send(&Report::Ended(Ending::new(Status::Error, error.clone())));
    }
    served
}

/// Confines this process, takes the spec, and runs the colony's session to its end.
fn serve(keeper: UnixStream, reporter: &Reporter) -> Result<()> {
    let Ahead {
        authority,
        system_roots,
        clock_jumps,
        init,
    } = Ahead::prepare(&keeper)?;
    let (spec, descriptors) = BrokerSpec::receive(&keeper).cannot("read the broker's spec")?;
    let Descriptors {
        keeper_log,
        egress,
        connector,
        output_log,
        attachment,
        calls,
        supply,
        gateway,
        lookups,
        ports,
    } = descriptors;

    rustix::stdio::dup2_stderr(keeper_log).cannot("take the keeper's log")?;

    let mut supply = UnixStream::from(supply);
    let recall = Recall::new(reporter.clone());
    let services = Services {
        gateway,
        recall: recall.clone(),
    };
    let (proxy, withheld) = build_proxy(
        &spec,
        &mut supply,
        services,
        lookups,
        authority,
        system_roots,
        reporter,
    )?;

    let (wake, woken) = mpsc::channel();
    let addressing = match spec.colony.sandbox {
        skep_model::Sandbox::External => network::Addressing::AsProxyClient,
        _ => network::Addressing::ByHeader,
    };
    network::start(
        proxy.clone(),
        egress.into(),
        addressing,
        supply,
        withheld.clone(),
        reporter.clone(),
    )?;
    forward_requests(keeper, wake.clone(), recall);

    let console = Arc::new(Console::new(
        output_log.into(),
        spec.colony.output,
        &spec.colony.passwords,
    )?);
    let session = Session {
        egress: network::Egress {
            proxy: proxy.clone(),
            launched_with: spec.colony.egress.clone(),
        },
        spec,
        reporter: reporter.clone(),
        console: console.clone(),
        withheld,
        clock_jumps,
        wake,
        woken,
    };
    let synced = session.run(
        init,
        connector.into(),
        attachment.into(),
        calls.into(),
        ports,
    );

    console.close();
    reporter.send(&Report::Finished {
        synced,
        network: proxy.summary(),
    });
    Ok(())
}

/// What the proxy answers for itself.
struct Services {
    /// The gateway's socket to the keeper.
    gateway: OwnedFd,
    recall: Recall,
}

/// Receives the secrets and the providers' keys, and builds the proxy that uses them. Also returns
/// the values that no caller may pass into the colony.
fn build_proxy(
    spec: &BrokerSpec,
    supply: &mut UnixStream,
    Services { gateway, recall }: Services,
    lookups: OwnedFd,
    authority: Authority,
    system_roots: Option<File>,
    reporter: &Reporter,
) -> Result<(Proxy, Withheld)> {
    let values = egress::Values::receive(supply).cannot("receive the secrets")?;
    let values = values
        .ok_or("the keeper is gone")
        .cannot("receive the secrets")?;
    // This copy of the passwords never leaves the process, so it can take the real secrets too.
    let passwords = &spec.colony.passwords;
    passwords.add(values.named().map(|(_, value)| value.expose().to_owned()));
    let mut withheld = Withheld::default().and(Role::Bound, values.named());

    let lookups = UnixStream::from(lookups);
    let network = spec.colony.egress.amended(&spec.amendments);
    let mut builder = egress::builder(&network, &values)?
        .authority(authority)
        .resolver(move |name| resolver::look_up(&lookups, name));
    if spec.relays_models {
        builder = builder.service(recall.beside(Relay::new(&spec.colony.gateway, gateway)));
    } else {
        let link = Link::receive(gateway)?;
        passwords.add(link.keys.named().map(|(_, key)| key.expose().to_owned()));
        withheld = withheld.and(Role::ProviderKey, link.keys.named());
        builder = builder.service(recall.beside(link.into_service(&spec.colony.gateway)?));
    }
    if let Some(file) = system_roots {
        builder = builder.system_roots(file);
    }
    let reporter = reporter.clone();
    let proxy = builder
        .events(move |event| reporter.send(&Report::Network(event)))
        .build()
        .map_err(Error::usage)?;
    Ok((proxy, withheld))
}

/// Starts the thread that passes the keeper's requests to the session. It ends the process once the
/// keeper is gone, because a colony must not outlive its keeper.
fn forward_requests(keeper: UnixStream, session: mpsc::Sender<Wake>, recall: Recall) {
    std::thread::spawn(move || {
        while let Ok(order) = link::receive(&keeper) {
            let wake = match order {
                Order::Pass(request) => Wake::Request(request),
                Order::NextTurn => Wake::NextTurn,
                Order::Stop(listing) => Wake::Stop(listing),
                Order::Recalled(answer) => {
                    recall.deliver(answer);
                    continue;
                }
            };
            // This fails only once the session is over.
            let _ = session.send(wake);
        }
        std::process::exit(1)
    });
}
