//! `skep serve`: the HTTP API and the cockpit's files. It holds no state that a colony needs, so it can end at any time.

mod approvals;
mod colonies;
mod files;
mod guard;
mod host;
mod http;
pub(crate) mod job;
mod launch;
mod ledger;
mod listen;
mod logs;
mod openapi;
mod problem;
mod publishing;
mod route;
mod routes;
mod screen;
mod session;
mod stream;
mod terminal;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::access::Access;
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::site::{self, Site};
use crate::{link, text};

/// Each event stream, terminal and download has a thread.
const MAX_STREAMS: usize = 64;
/// Launches and publications under way, each a process.
const MAX_JOBS: usize = 32;
const TRAIN_PAUSE: Duration = Duration::from_secs(60);

struct Server {
    folders: Folders,
    site: Site,
    routes: Vec<route::Route>,
    failures: guard::Failures,
    streams: Arc<Semaphore>,
    jobs: Arc<Semaphore>,
    /// A token with a cap starts one colony at a time, so that its count is true.
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// An export is redacted in memory, so one is made at a time.
    exporting: Mutex<()>,
    networks: logs::Networks,
    /// How many replies had each status.
    replies: Mutex<BTreeMap<u16, u64>>,
}

/// Returns only if it cannot start.
pub(crate) fn run(folders: Folders, listen: Option<SocketAddr>) -> Result<u8> {
    let _only_one = site::lock(&folders)?;
    let mut site = Site::configured(&folders)?;
    let wanted = listen.unwrap_or(site.address);
    let listeners = listen::on(wanted).map_err(|cause| {
        Error::usage(format_args!("cannot listen on {wanted}: {cause}; pick another with --listen"))
    })?;
    site.address = listeners[0].local_addr().cannot("find the server's address")?;
    site.announce(&folders)?;
    Access::open(&folders)?;
    crate::egress::raise_open_file_limit();
    if !site.address.ip().is_loopback() {
        text::say(format_args!("{wanted} is not loopback, and skep speaks plain HTTP; put TLS in front of it"));
    }
    text::say(format_args!("serving {}", site.local_origin()));
    text::say("`skep open` signs your browser in");
    thread::spawn(run_train);
    let server = Server {
        folders,
        site,
        routes: routes::all(),
        failures: Default::default(),
        streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        jobs: Arc::new(Semaphore::new(MAX_JOBS)),
        turns: Default::default(),
        exporting: Default::default(),
        networks: Default::default(),
        replies: Default::default(),
    };
    http::serve(listeners, Arc::new(server))
}

/// A tick that is under way when the server ends goes on to its own end.
fn run_train() {
    loop {
        thread::sleep(TRAIN_PAUSE);
        let tick = link::this_program("train").stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).status();
        if let Err(error) = tick.cannot("run the merge train") {
            text::say(error);
        }
    }
}

/// No thread leaves half a change behind, so one that panicked does not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}
