//! How the other processes on a hub's machine reach it: a socket like a colony's
//! [own](skep_node::call), whose name is in `fleet/hub.json`.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skep_model::{Ending, Error, Folders, Result, Status};
use skep_node::link::{self, Request};
use skep_node::{Notice, call};
use skep_store::Lease;

use super::Shared;
use super::door::ACCEPT_PAUSE;
use super::tenant::Tenant;
use crate::fleet::{load, save};
use crate::protocol::{Order, Target, VERSION};
use crate::{Fleet, lock, wire};

const SIGTERM: i32 = rustix::process::Signal::TERM.as_raw();

/// What a process wants of the hub, for one colony.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Only to know that it runs.
    Nothing,
    /// Run it. The connection then carries [`Notice`]s, and [`FromStarter`] back.
    Start,
    /// The same connection again, from a hub that has restarted.
    Follow,
    /// The connection then leads to the command's [streams](crate::streams).
    Streams,
    /// A [call](call::Call) follows.
    Call,
    /// Fetch its work.
    Work,
    /// Stop it. The answer comes once it has ended.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromStarter {
    Request(Request),
    /// It no longer has the command's streams.
    Detached,
}

fn address_file(folders: &Folders) -> PathBuf {
    Fleet::folder_in(folders).join("hub.json")
}

fn connect(folders: &Folders) -> Option<UnixStream> {
    let lease: Lease = load(&address_file(folders)).ok()??;
    call::connect(&lease)
}

/// Returns the connection once the hub has agreed. `None` if the colony has ended.
pub(crate) fn ask(folders: &Folders, ask: Ask, id: &str) -> Result<Option<UnixStream>> {
    try_ask(folders, ask, id).unwrap_or_else(|_| {
        Fleet::open(folders)?;
        Err(Error::failed(
            "the fleet's hub does not run; start `skep serve`, or see its log if it runs already",
        ))
    })
}

/// Like [`ask`]. The outer error means that no hub runs, or that it died before it could answer.
pub(crate) fn try_ask(
    folders: &Folders,
    ask: Ask,
    id: &str,
) -> io::Result<Result<Option<UnixStream>>> {
    let hub = connect(folders).ok_or(io::ErrorKind::ConnectionRefused)?;
    link::send(&hub, &(VERSION, id, ask))?;
    let is_live: Result<bool> = link::receive(&hub)?;
    Ok(is_live.map(|is_live| is_live.then_some(hub)))
}

pub(super) fn open(hub: &Arc<Shared>, listener: UnixListener) -> Result<()> {
    save(&address_file(hub.folders()), &hub.lease)?;
    let hub = hub.clone();
    std::thread::spawn(move || {
        let user = rustix::process::geteuid().as_raw();
        for caller in listener.incoming() {
            match caller {
                Ok(caller) if call::is_from(&caller, user) => {
                    let hub = hub.clone();
                    // A caller that gets no thread sees its connection close.
                    let _ = std::thread::Builder::new().spawn(move || serve(&hub, caller));
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(ACCEPT_PAUSE),
            }
        }
    });
    Ok(())
}

/// An error here is a caller that has gone.
fn serve(hub: &Arc<Shared>, caller: UnixStream) -> io::Result<()> {
    let answer = |answer: Result<bool>| link::send(&caller, &answer);
    let (version, id, ask): (String, String, serde_json::Value) = link::receive(&caller)?;
    if version != VERSION {
        let cause =
            format_args!("`skep serve` is of skep {VERSION}, and this is {version}; restart it");
        return answer(Err(Error::usage(cause)));
    }
    let ask = serde_json::from_value(ask)?;

    match (ask, hub.tenant(&id)) {
        (Ask::Nothing, _) => answer(Ok(true)),
        (Ask::Start, _) => match start(hub, &id) {
            Ok(tenant) => tenant.serve_starter(caller),
            Err(error) => answer(Err(error)),
        },
        (_, None) => answer(Ok(false)),
        (Ask::Follow, Some(tenant)) => tenant.serve_starter(caller),
        (Ask::Streams, Some(tenant)) => match tenant.open(Target::Streams) {
            Ok(Some(keeper)) => {
                answer(Ok(true))?;
                wire::splice(hub.runtime.handle(), caller, keeper)
            }
            closed => answer(closed.map(|_| false)),
        },
        (Ask::Call, Some(tenant)) => {
            answer(Ok(true))?;
            tenant.serve_call(caller).map_err(io::Error::other)
        }
        (Ask::Work, Some(tenant)) => answer(tenant.fetch_work().map(|()| true)),
        (Ask::Stop, Some(tenant)) => {
            tenant.stop(SIGTERM);
            tenant.await_release();
            answer(Ok(false))
        }
    }
}

/// Starts a colony, or else records why not, as its keeper would.
fn start(hub: &Arc<Shared>, id: &str) -> Result<Arc<Tenant>> {
    if let Some(earlier_run) = hub.tenant(id) {
        earlier_run.await_release();
    }
    Tenant::start(hub, id).or_else(|error| {
        let store = lock(&hub.store);
        let ending = Ending::new(Status::Error, error.clone());
        store.set_ended(id, &ending, store.find(id)?.synced)?;
        Err(error)
    })
}

impl Tenant {
    /// Gives `starter` the colony's notices, and passes its requests on until it leaves.
    fn serve_starter(self: &Arc<Self>, starter: UnixStream) -> io::Result<()> {
        let mut state = lock(&self.state);
        // A starter that has missed the first of the last notices reads them from the store.
        if state.placement.outcome.is_some() {
            drop(state);
            self.await_release();
            return link::send(&starter, &Ok::<_, Error>(false));
        }
        // If it has gone already, the loop below ends at once.
        let _ = link::send(&starter, &Ok::<_, Error>(true));
        state.starter.link = Some(starter.try_clone()?);
        state.starter.due = None;
        if state.placement.attempt.has_run {
            state.starter.notify(&Notice::Running(Vec::new()));
        }
        drop(state);

        while let Ok(message) = link::receive(&starter) {
            match message {
                FromStarter::Request(Request::Stop(signal)) => self.stop(signal),
                FromStarter::Request(request) => {
                    lock(&self.state).line.order(&Order::Request(request));
                }
                FromStarter::Detached => lock(&self.state).starter.is_attached = false,
            }
        }
        self.on_starter_gone();
        Ok(())
    }

    pub(super) fn on_starter_gone(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.starter.link = None;
        state.starter.due = None;
        state.starter.is_attached = false;
        state.line.order(&Order::HangUp);
        drop(state);
        if self.is_child {
            self.stop(SIGTERM);
        }
    }
}
