//! `skep serve`: the HTTP API and the cockpit's files.
//!
//! The server holds no state that a colony needs, so it can be stopped at any time.
//!
//! A request arrives on a `connection`, directly or through the `tunnel`. The `router` finds its
//! entry in the table in `routes`, takes it through the `layers` that check it, and runs the handler
//! on a blocking thread. Handlers are grouped by subject, one module each. Those that start a colony
//! or write to a remote do so through a `job`.

mod accounts;
mod approvals;
mod caller;
mod colonies;
mod connection;
mod download;
mod enrolment;
mod exec;
mod extract;
mod files;
mod fork;
mod guard;
mod host;
mod installs;
mod job;
mod launch;
mod launches;
mod layers;
mod ledger;
mod line_drawing;
mod listen;
mod logs;
mod maps;
mod network;
mod openapi;
mod paging;
mod people;
mod problem;
mod publishing;
mod recall;
mod reply;
mod request;
mod resume;
mod route;
mod router;
mod routes;
mod screen;
mod session;
mod shell;
mod step;
mod stream;
mod terminal;
mod tokens;
mod tunnel;
mod turns;
mod uhp;
mod upload;
mod wording;
mod work;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use skep_config::Config;
use skep_core::Skep;
use skep_model::{Context, Error, Fix, Message, Progress, Result};
use skep_store::access::Access;
use skep_store::server_address;
use skep_store::server_address::ServerAddress;
use tokio::sync::Semaphore;

pub use self::openapi::description as openapi_description;
use self::problem::Outcome;

/// The most event streams, terminals, commands, uploads and downloads at once. Each has a thread.
const MAX_STREAMS: usize = 64;
/// The most launches and publications that may be under way. Each is a process.
const MAX_JOBS: usize = 32;
/// The time between two runs of the merge train.
const TRAIN_PAUSE: Duration = Duration::from_secs(60);
/// The time between two looks at the labelled issues.
const ISSUES_PAUSE: Duration = Duration::from_secs(60);

/// Writes a line to the server's log.
pub type Log = fn(Message);

/// The state that all requests share.
struct Server {
    skep: Skep,
    /// Takes what the operator should see, but no request is waiting for.
    log: Log,
    address: ServerAddress,
    failures: guard::Failures,
    /// Those that came through the tunnel. They are apart, so that strangers cannot lock out the
    /// local users, whatever addresses the relay gives them.
    tunnel_failures: guard::Failures,
    /// Has [`MAX_STREAMS`] permits.
    streams: Arc<Semaphore>,
    /// Has [`MAX_JOBS`] permits.
    jobs: Arc<Semaphore>,
    /// By the name of a token as a launcher, or by the id of a colony.
    turns: turns::Turns,
    /// Held while an export is made. An export is redacted in memory, so they take turns.
    export_lock: Mutex<()>,
    /// Held from checking an enrolment's code until it is spent, so that one code cannot enrol two
    /// passkeys.
    enrolment_lock: Mutex<()>,
    network_tallies: network::Tallies,
    installs: installs::Receiver,
    /// How many replies had each HTTP status, for the metrics.
    replies: Mutex<BTreeMap<u16, u64>>,
}

/// Runs the server, at `listen` or else at the configured address. Returns only if it cannot start.
pub fn run(skep: Skep, listen: Option<SocketAddr>, mut log: Log) -> Result<u8> {
    let folders = skep.folders().clone();
    let _server_lock = server_address::lock(&folders)?;

    let config = Config::general(&folders)?.serve;
    let mut own = ServerAddress::new(config.listen, config.hosts);
    let wanted = listen.unwrap_or(own.address);
    let listeners = listen::on(wanted).map_err(|cause| {
        Error::usage(format_args!("cannot listen on {wanted}: {cause}"))
            .with_fix(Fix::ListenElsewhere)
    })?;
    // If port 0 was asked for, the kernel has picked one.
    own.address = listeners[0]
        .local_addr()
        .cannot("find the server's address")?;
    own.announce(&folders)?;

    skep_store::vault::mark_server(&folders).cannot("record the server's version")?;
    // This creates the install's token, so that scripts can read it before their first request.
    Access::open(&folders)?;
    skep_node::egress::raise_open_file_limit();

    let progress: &mut dyn Progress = &mut log;
    if !own.address.ip().is_loopback() {
        progress.say(format_args!(
            "{wanted} is not loopback, and skep speaks plain HTTP; put TLS in front of it"
        ));
    }
    progress.say(format_args!("serving {}", own.local_origin()));
    progress.say("`skep open` signs your browser in");

    let for_train = skep.clone();
    thread::spawn(move || run_train(&for_train, log));
    let for_issues = skep.clone();
    thread::spawn(move || watch_issues(&for_issues, log));
    let for_telemetry = skep.clone();
    thread::spawn(move || skep_core::telemetry::report_periodically(&for_telemetry, log));
    skep.start_fleet_hub(log);
    uhp::watch_unfinished(&skep, log);
    let server = Server {
        skep,
        log,
        address: own,
        failures: Default::default(),
        tunnel_failures: Default::default(),
        streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        jobs: Arc::new(Semaphore::new(MAX_JOBS)),
        turns: Default::default(),
        export_lock: Default::default(),
        enrolment_lock: Default::default(),
        network_tallies: Default::default(),
        installs: Default::default(),
        replies: Default::default(),
    };
    let router = router::build(Arc::new(server));
    tunnel::start(folders, router.clone(), log)?;
    connection::serve(listeners, router)
}

/// Runs the merge train again and again. A merge is a job, so one that is under way when the server
/// is stopped goes on to its end.
fn run_train(skep: &Skep, mut log: Log) {
    loop {
        if let Err(error) = skep.send_waiting_webhooks() {
            log(error.into());
        }
        thread::sleep(TRAIN_PAUSE);
        skep.tidy(&mut log);
        uhp::remove_expired_uploads(skep.folders());
        if let Err(error) = skep.train(&mut log, |_| ()) {
            log(error.into());
        }
    }
}

/// Starts a colony for each labelled issue, again and again. What holds one up would be the same in
/// each round, and is logged when it is new.
fn watch_issues(skep: &Skep, log: Log) {
    let mut last_round = Vec::new();
    loop {
        let mut round = Vec::new();
        let mut report = |message: Message| {
            if !last_round.contains(&message) {
                log(message.clone());
            }
            round.push(message);
        };
        if let Err(error) = skep.start_labelled_issues(&mut report) {
            report(error.into());
        }
        last_round = round;
        thread::sleep(ISSUES_PAUSE);
    }
}

/// Runs `work` on a thread where it may block. All connections share the runtime's one thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Locks `mutex` even if it is poisoned. No thread leaves half a change behind, so one that
/// panicked need not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}
