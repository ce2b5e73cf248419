//! `skep proxy`: the colony's proxy, for programs on this host.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::Serialize;
use skep_proxy::{Event, Limits, Proxy, SYSTEM_ROOTS};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::egress::{self, Supply};
use crate::error::{Context, Error, Result};
use crate::folders::{self, Folders};
use crate::text::{inert, say};

/// Events that may wait for a slow reader of stdout. Later ones are lost, so that the reader never stalls traffic.
const WAITING_EVENTS: usize = 4096;
/// The time that a reader has to take the last events.
const LAST_EVENTS_TIME: Duration = Duration::from_secs(1);
/// The pause after a failed accept, which is a lack of descriptors that only time can mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Connections that may wait to be accepted: as many as the proxy serves.
const BACKLOG: u32 = 1024;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The loopback address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    egress: egress::Flags,
    /// Print JSON: first the address, the CA's file and the placeholders, then one line for each decision
    #[arg(long)]
    json: bool,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        Err(_) => text.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:8080")?,
    };
    address.ip().is_loopback().then_some(address).ok_or("the proxy has no login, so it listens on loopback only")
}

/// The first line of `--json`.
#[derive(Serialize)]
struct Greeting<'a> {
    listen: SocketAddr,
    ca: &'a Path,
    env: BTreeMap<&'a str, &'a str>,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let mut settings = args.egress.settings()?;
    let folders = Folders::from_env()?;
    // The clients run as the same user, who could otherwise read the secrets out of this process.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect the proxy's memory")?;
    egress::raise_open_file_limit();
    let (supply, values) = Supply::start(&settings, &folders)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the proxy")?;
    let entered = runtime.enter();
    let listener = listen(args.listen).map_err(|cause| {
        Error::usage(format_args!("cannot listen on {}: {cause}; pick another with --listen", args.listen))
    })?;
    let address = listener.local_addr().cannot("find the proxy's address")?;
    settings.reserved_ports.push(address.port());
    let mut interrupt = signal(SignalKind::interrupt()).cannot("watch for signals")?;
    let mut terminate = signal(SignalKind::terminate()).cannot("watch for signals")?;

    let (events, to_print) = mpsc::sync_channel(WAITING_EVENTS);
    let mut limits = Limits::default();
    // This proxy may run for months, and what it prints is the reader's to keep or not.
    limits.events = u64::MAX;
    let sink = events.clone();
    let builder =
        egress::builder(&settings, &values)?.limits(limits).events(move |event| drop(sink.try_send(Some(event))));
    let proxy = builder.build().map_err(Error::usage)?;
    drop(values);

    let folder = folders.state.join("proxy");
    folders::create_private(&folder)?;
    let ca = folder.join(format!("ca-{}.pem", process::id()));
    // Most clients take this file in place of the system's roots, which they need for tunnelled origins.
    let system = SYSTEM_ROOTS.iter().find_map(|path| fs::read(path).ok()).unwrap_or_default();
    fs::write(&ca, [proxy.trusted_pem().into_bytes(), system].concat())
        .cannot(format_args!("write {}", ca.display()))?;
    let greeted = greet(&Greeting { listen: address, ca: &ca, env: proxy.placeholders().collect() }, args.json);
    let (printing, printed) = mpsc::channel::<()>();
    if greeted.is_ok() {
        thread::spawn(move || (print_events(to_print, args.json), drop(printing)));
        let refreshed = proxy.clone();
        thread::spawn(move || keep_fresh(supply, &refreshed));
        runtime.spawn(accept(listener, proxy.clone()));
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        });
        if events.try_send(None).is_ok() {
            let _ = printed.recv_timeout(LAST_EVENTS_TIME);
        }
    }
    drop(entered);
    // A lookup may be waiting for a resolver.
    runtime.shutdown_background();
    let _ = fs::remove_file(&ca);
    let summary = proxy.summary();
    if !summary.is_empty() {
        say(summary);
    }
    greeted.cannot("write to stdout").map(|()| 0)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, proxy: Proxy) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let proxy = proxy.clone();
                tokio::spawn(async move { proxy.serve_proxy_client(stream).await });
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

fn greet(greeting: &Greeting, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string(greeting)?);
    }
    writeln!(out, "Give a client these:\n  HTTPS_PROXY=http://{0}\n  http_proxy=http://{0}", greeting.listen)?;
    for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
        writeln!(out, "  {variable}={}", inert(&greeting.ca.display().to_string()))?;
    }
    greeting.env.iter().try_for_each(|(variable, placeholder)| writeln!(out, "  {variable}={placeholder}"))
}

/// Prints until `None` comes, or stdout is closed.
fn print_events(events: Receiver<Option<Event>>, json: bool) -> io::Result<()> {
    events.into_iter().map_while(|event| event).try_for_each(|event| {
        let line = if json { serde_json::to_string(&event)? } else { inert(&event.to_string()) };
        writeln!(io::stdout(), "{line}")
    })
}

fn keep_fresh(mut supply: Supply, proxy: &Proxy) {
    while let Some(due) = supply.due() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if let Err(error) = supply.refresh().and_then(|values| values.apply(proxy)) {
            say(format_args!("{error}\nthe old value stays in use until the next attempt"));
        }
    }
}
