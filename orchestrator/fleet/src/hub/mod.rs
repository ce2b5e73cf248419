//! The hub: the part of `skep serve` that is responsible for every colony on the fleet.
//!
//! Each such colony is a `Tenant`, and has one *attempt* at a time: a Nomad job, and the keeper that
//! it starts. Commands on this machine reach a tenant through `front`, and its keeper through `door`.
//! `watch` replaces an attempt whose keeper is gone. The old keeper is refused from then on.
//!
//! All that a hub needs after a restart is in each tenant's `Placement`. What Nomad says never
//! decides how a colony ended.

mod calls;
mod control;
mod door;
mod ending;
mod files;
pub(crate) mod front;
mod models;
mod placement;
mod recall;
mod rewind;
mod tenant;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skep_model::{Context, Ending, Error, Folders, Message, Result, Status};
use skep_node::{Hub, call};
use skep_proxy::RootCache;
use skep_store::{Holder, Lease, Store, StoredSpec};
use tokio::runtime::Runtime;

use self::placement::Placement;
use self::tenant::Tenant;
use crate::nomad::Nomad;
use crate::{Fleet, lock};

/// What the hub needs from the rest of skep.
pub trait Host: Send + Sync {
    /// The stored spec of the colony with this id.
    fn spec(&self, id: &str) -> Result<StoredSpec>;

    /// The keeper of that colony's record, as a keeper on this machine would have it.
    fn records(&self, id: &str) -> Result<Box<dyn Hub>>;

    /// How long a member may be silent.
    fn grace(&self) -> Duration;

    /// Tells the operator something that nobody is waiting for.
    fn log(&self, message: Message);
}

/// What all of a hub's threads share.
struct Shared {
    fleet: Fleet,
    nomad: Nomad,
    host: Box<dyn Host>,
    /// Carries the bytes of every connection. All that may block has a thread of its own.
    runtime: Runtime,
    /// This process, with the socket at which commands reach it.
    lease: Lease,
    tenants: Mutex<BTreeMap<String, Arc<Tenant>>>,
    /// SQLite makes writers that meet sleep and try again, so the hub's many threads take turns.
    store: Mutex<Store>,
    /// What the colonies' gateways trust.
    roots: RootCache,
}

impl Shared {
    fn folders(&self) -> &Folders {
        &self.fleet.folders
    }

    fn tenant(&self, id: &str) -> Option<Arc<Tenant>> {
        lock(&self.tenants).get(id).cloned()
    }

    fn log(&self, id: &str, error: &Error) {
        let message = error
            .clone()
            .map_cause(|cause| format!("colony {id}: {cause}"));
        self.host.log(message.into());
    }
}

/// Takes up the colonies that an earlier hub has left, and serves `fleet` on threads of its own for
/// as long as this process lives.
pub fn start(fleet: Fleet, host: Box<dyn Host>) -> Result<()> {
    let address = fleet.address();
    let door = std::net::TcpListener::bind(address)
        .cannot(format_args!("listen on {address} for the fleet's members"))?;
    let acceptor = fleet.acceptor()?;
    let (front, socket) = call::listen()?;
    let mut lease = Lease::of_this_process(Holder::Fleet)?;
    lease.socket = Some(socket);

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build();
    let shared = Arc::new(Shared {
        nomad: fleet.nomad()?,
        store: Mutex::new(Store::open(&fleet.folders)?),
        fleet,
        host,
        runtime: runtime.cannot("start the fleet's hub")?,
        lease,
        tenants: Mutex::default(),
        roots: RootCache::default(),
    });

    take_up_colonies(&shared)?;
    door::open(&shared, door, acceptor)?;
    front::open(&shared, front)?;
    std::thread::spawn(move || watch::for_ever(&shared));
    Ok(())
}

fn take_up_colonies(shared: &Arc<Shared>) -> Result<()> {
    for id in Placement::ids(&shared.fleet) {
        if let Err(error) = Tenant::take_up(shared, &id) {
            shared.log(&id, &error);
            Placement::remove(&shared.fleet, &id);
        }
    }
    let store = lock(&shared.store);
    for record in store.live()? {
        if record.is_held_by(Holder::Fleet) && shared.tenant(&record.id).is_none() {
            store.set_ended(&record.id, &forgotten(), false)?;
        }
    }
    Ok(())
}

/// The ending of a colony whose placement is gone or damaged.
pub(crate) fn forgotten() -> Ending {
    Ending::new(
        Status::Lost,
        Error::failed("the hub has lost its record of where the colony ran"),
    )
}
