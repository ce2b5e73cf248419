//! `skep proxy`: serves a colony's proxy on loopback, for programs on this host.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::Serialize;
use skep_config::NetworkFlags;
use skep_model::text::escape_controls;
use skep_model::{Context, Error, Folders, Result};
use skep_node::egress;
use skep_node::egress::Renewal;
use skep_node::egress::Supply;
use skep_proxy::{Event, Limits, Proxy, SYSTEM_ROOTS};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use super::network::NetworkArgs;
use crate::output::say;

/// How many events may wait for a slow reader of stdout. Further ones are dropped, so that the
/// reader never stalls traffic.
const WAITING_EVENTS: usize = 4096;
/// How long the proxy waits, as it stops, for the remaining events to be printed.
const LAST_EVENTS_TIME: Duration = Duration::from_secs(1);
/// The pause after a failed accept. The usual cause is a lack of file descriptors, so trying again
/// at once would not help.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Connections that may wait to be accepted: as many as the proxy serves.
const BACKLOG: u32 = 1024;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The loopback address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    egress: NetworkArgs,
    /// Print JSON: first the address, the CA's file and the placeholders, then one line for each decision
    #[arg(long)]
    json: bool,
    /// How many threads serve connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
}

/// Parses `PORT`, `localhost:PORT` or `ADDRESS:PORT`, and refuses an address that is not loopback.
fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        Err(_) => text
            .parse()
            .map_err(|_| "expected an address and a port, such as 127.0.0.1:8080")?,
    };
    if !address.ip().is_loopback() {
        return Err("the proxy has no login, so it listens on loopback only");
    }
    Ok(address)
}

/// What a client needs in order to use the proxy. It is printed first, and as one line for
/// `--json`.
#[derive(Serialize)]
struct Greeting<'a> {
    listen: SocketAddr,
    /// The file of certificates to trust.
    ca: &'a Path,
    /// Each secret's variable, and its placeholder.
    env: BTreeMap<&'a str, &'a str>,
}

/// Serves until `SIGINT` or `SIGTERM`.
pub(super) fn run(args: Args) -> Result<u8> {
    let mut settings = NetworkFlags::from(args.egress)
        .settings()
        .map_err(|wrong| Error::usage(format_args!("{}: {}", wrong.flag, wrong.cause)))?;
    let folders = Folders::from_env()?;
    // The clients run as the same user, so they could otherwise read the secrets out of this
    // process's memory.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect the proxy's memory")?;
    egress::raise_open_file_limit();
    let (supply, values) = Supply::start(&settings, &folders)?;

    let runtime = new_runtime().cannot("start the proxy")?;
    let mut servers = vec![runtime.handle().clone()];
    for _ in 1..args.threads {
        servers.push(start_server_thread().cannot("start the proxy")?);
    }
    let entered = runtime.enter();
    let listener = listen(args.listen).map_err(|cause| {
        Error::usage(format_args!(
            "cannot listen on {}: {cause}; pick another with --listen",
            args.listen
        ))
    })?;
    let address = listener.local_addr().cannot("find the proxy's address")?;
    settings.reserved_ports.push(address.port());
    let mut interrupt = signal(SignalKind::interrupt()).cannot("watch for signals")?;
    let mut terminate = signal(SignalKind::terminate()).cannot("watch for signals")?;

    // `None` on this channel tells the printing thread to stop.
    let (events, to_print) = mpsc::sync_channel(WAITING_EVENTS);
    let mut limits = Limits::default();
    // There is no cap on the number of events: this proxy may run for months, and it stores none of
    // them.
    limits.events = u64::MAX;
    let sink = events.clone();
    let builder = egress::builder(&settings, &values)?
        .limits(limits)
        .events(move |event| {
            let _ = sink.try_send(Some(event));
        });
    let proxy = builder.build().map_err(Error::usage)?;
    drop(values);

    let ca = write_ca_file(&folders, &proxy)?;
    let greeting = Greeting {
        listen: address,
        ca: &ca,
        env: proxy.placeholders().collect(),
    };
    // A failure here is returned only after the clean-up below.
    let greeted = greet(&greeting, args.json);

    // Nothing is sent on this channel. It closes when the printing thread is done, and unlike a
    // join, waiting for that can time out.
    let (printing, printed) = mpsc::channel::<()>();
    if greeted.is_ok() {
        thread::spawn(move || {
            let _ = print_events(to_print, args.json);
            drop(printing);
        });
        let refreshed = proxy.clone();
        thread::spawn(move || keep_fresh(supply, &refreshed));
        runtime.spawn(accept(listener, proxy.clone(), servers));

        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        if events.try_send(None).is_ok() {
            let _ = printed.recv_timeout(LAST_EVENTS_TIME);
        }
    }

    drop(entered);
    // An ordinary shutdown would wait for any name lookup that is still blocked.
    runtime.shutdown_background();
    let _ = fs::remove_file(&ca);
    let summary = proxy.summary();
    if !summary.is_empty() {
        say(summary);
    }
    greeted.cannot("write to stdout")?;
    Ok(0)
}

/// Writes the certificates that clients are to trust, and returns the file's path.
///
/// Most clients use this file in place of the system's roots. They still need those for tunnelled
/// origins, so the file holds them as well as the proxy's CA.
fn write_ca_file(folders: &Folders, proxy: &Proxy) -> Result<PathBuf> {
    let folder = folders.state.join("proxy");
    skep_store::create_private(&folder)?;
    let file = folder.join(format!("ca-{}.pem", process::id()));

    let system_roots = SYSTEM_ROOTS
        .iter()
        .find_map(|path| fs::read(path).ok())
        .unwrap_or_default();
    let certificates = [proxy.trusted_pem().into_bytes(), system_roots].concat();
    fs::write(&file, certificates).cannot(format_args!("write {}", file.display()))?;
    Ok(file)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit this option.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn new_runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

/// Each thread has a runtime of its own, so that a connection never wakes another thread.
fn start_server_thread() -> io::Result<Handle> {
    let runtime = new_runtime()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Gives each connection to the next of `servers`.
async fn accept(listener: TcpListener, proxy: Proxy, servers: Vec<Handle>) {
    for server in servers.iter().cycle() {
        let accepted = listener.accept().await;
        let Ok(stream) = accepted.and_then(|(stream, _)| stream.into_std()) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let proxy = proxy.clone();
        server.spawn(async move {
            if let Ok(stream) = TcpStream::from_std(stream) {
                proxy.serve_proxy_client(stream).await;
            }
        });
    }
}

fn greet(greeting: &Greeting, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string(greeting)?);
    }
    writeln!(
        out,
        "Give a client these:\n  HTTPS_PROXY=http://{0}\n  http_proxy=http://{0}",
        greeting.listen
    )?;
    for variable in [
        "SSL_CERT_FILE",
        "REQUESTS_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "NODE_EXTRA_CA_CERTS",
    ] {
        writeln!(
            out,
            "  {variable}={}",
            escape_controls(&greeting.ca.display().to_string())
        )?;
    }
    for (variable, placeholder) in &greeting.env {
        writeln!(out, "  {variable}={placeholder}")?;
    }
    Ok(())
}

/// Prints events until `None` arrives, or stdout is closed.
fn print_events(events: Receiver<Option<Event>>, json: bool) -> io::Result<()> {
    while let Ok(Some(event)) = events.recv() {
        let line = if json {
            serde_json::to_string(&event)?
        } else {
            escape_controls(&event.to_string())
        };
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

/// Fetches the secrets again whenever they are due, and gives the proxy their new values.
fn keep_fresh(mut supply: Supply, proxy: &Proxy) {
    while let Some(due) = supply.due() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if let Err(error) = supply.refresh().and_then(|values| values.apply(proxy)) {
            say(format_args!(
                "{error}\nthe old value stays in use until the next attempt"
            ));
        }
    }
}
