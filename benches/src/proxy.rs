//! `skep proxy` beside nginx, HAProxy and mitmproxy: TLS on both sides and the key set by the
//! proxy, with skep's masking on.
//!
//! Each subject serves on one thread, unless a measure says two, and is started anew for each
//! round. The clients and the
//! upstream share another thread, and rates are per second of the subject's own CPU time, so that
//! neither of those two limits them.

mod client;
mod subject;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;

use self::client::Client;
use self::subject::{Kind, Mode, Subject};
use self::upstream::{BLOCK_BYTES, EventStream, SMALL_BYTES, Upstream};
use crate::{Error, Measure, Options, Report};

const REQUESTS: Measure = Measure::higher("proxy-requests", "requests/cpu-s");
const DOWNLOAD: Measure = Measure::higher("proxy-download", "MiB/cpu-s");
const HTTP2_REQUESTS: Measure = Measure::higher("proxy-http2-requests", "requests/cpu-s");
const HTTP2_DOWNLOAD: Measure = Measure::higher("proxy-http2-download", "MiB/cpu-s");
const TUNNEL_REQUESTS: Measure = Measure::higher("proxy-tunnel-requests", "requests/cpu-s");
const TUNNEL_DOWNLOAD: Measure = Measure::higher("proxy-tunnel-download", "MiB/cpu-s");
const TWO_THREADS_REQUESTS: Measure =
    Measure::higher("proxy-two-threads-requests", "requests/cpu-s");
const TWO_THREADS_DOWNLOAD: Measure = Measure::higher("proxy-two-threads-download", "MiB/cpu-s");
const CONNECTIONS: Measure = Measure::higher("proxy-connections", "connections/cpu-s");
const MEDIAN_DELAY: Measure = Measure::lower("proxy-event-delay-p50", "us");
const P99_DELAY: Measure = Measure::lower("proxy-event-delay-p99", "us");
const IDLE_MEMORY: Measure = Measure::lower("proxy-idle-stream-memory", "KiB");
const DOWNLOAD_MEMORY: Measure = Measure::lower("proxy-download-memory-growth", "KiB");

/// Clients at once, where a rate is measured.
const CLIENTS: usize = 32;
/// Enough of each to take about a second of CPU, which the kernel counts in hundredths.
const REQUESTS_EACH: usize = 1280;
/// Over HTTP/2, the clients share this many connections.
const HTTP2_CONNECTIONS: usize = 4;
const CONNECTIONS_EACH: usize = 64;
const DOWNLOAD_MIB: usize = 1024;
const IDLE_STREAMS: usize = 1000;
const EVENTS: usize = 1000;
/// Long enough for every subject to fall asleep between two events.
const BETWEEN_EVENTS: Duration = Duration::from_micros(500);
/// A round that takes this long has hung.
const ROUND_TIME: Duration = Duration::from_secs(900);

/// A measure, the subject's name and the value.
type Sample = (Measure, &'static str, f64);

/// Measures skep and each peer that is installed.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    raise_descriptor_limit()?;
    let programs = installed_programs(options, report);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(all_rounds(&programs, options, report))
}

/// The idle streams need more descriptors than the usual soft limit allows.
fn raise_descriptor_limit() -> Result<(), Error> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Finds each subject's executable, and notes in `report` how the subjects are measured.
fn installed_programs(options: &Options, report: &mut Report) -> Vec<(Kind, PathBuf)> {
    let mut programs = Vec::new();
    for kind in Kind::ALL {
        match kind.program(options) {
            Some(program) => programs.push((kind, program)),
            None if kind == Kind::OtherSkep => {}
            None => report.note(format!(
                "{} is not installed, so it is left out",
                kind.name()
            )),
        }
    }
    report.note("an event's delay is from the upstream's write to the client's read; `direct` is that with no proxy");
    for (kind, _) in programs.iter().filter(|(kind, _)| kind.work_divisor() > 1) {
        report.note(format!(
            "{} gets 1/{} of the requests, bytes and streams",
            kind.name(),
            kind.work_divisor()
        ));
    }
    programs
}

async fn all_rounds(
    programs: &[(Kind, PathBuf)],
    options: &Options,
    report: &mut Report,
) -> Result<(), Error> {
    let mut upstream = Upstream::start()?;
    for number in 0..=options.rounds {
        options.announce_round("proxy", number);
        let samples = tokio::time::timeout(ROUND_TIME, round(programs, &mut upstream))
            .await
            .map_err(|_| "a proxy stopped answering")??;
        let is_warm_up = number == 0;
        if !is_warm_up {
            for (measure, subject, value) in samples {
                report.record(measure, subject, value);
            }
        }
    }
    Ok(())
}

async fn round(
    programs: &[(Kind, PathBuf)],
    upstream: &mut Upstream,
) -> Result<Vec<Sample>, Error> {
    let mut samples = Vec::new();
    let mut subjects = Vec::new();
    for (kind, program) in programs {
        let named = |why| format!("{}: {why}", kind.name());
        let subject = Subject::start(*kind, Mode::Decrypting, program, upstream)
            .await
            .map_err(named)?;
        samples.extend(rates(&subject).await.map_err(named)?);
        if *kind != Kind::Mitmproxy {
            samples.extend(http2_rates(&subject).await.map_err(named)?);
        }
        subjects.push(subject);
        // Idle memory is measured in a new process, which has no freed memory to use again.
        let fresh = Subject::start(*kind, Mode::Decrypting, program, upstream)
            .await
            .map_err(named)?;
        samples.push(idle_memory(&fresh, upstream).await.map_err(named)?);

        for (mode, measures) in [
            (Mode::Tunnel, [TUNNEL_REQUESTS, TUNNEL_DOWNLOAD]),
            (
                Mode::TwoThreads,
                [TWO_THREADS_REQUESTS, TWO_THREADS_DOWNLOAD],
            ),
        ] {
            if kind.has(mode) {
                let subject = Subject::start(*kind, mode, program, upstream).await;
                let subject = subject.map_err(named)?;
                samples.extend(rates_in_mode(&subject, measures).await.map_err(named)?);
            }
        }
    }
    let direct = Client::direct(upstream)?;
    let clients = subjects
        .iter()
        .map(|subject| (subject.kind.name(), &*subject.client));
    samples.extend(event_delays(clients.chain([("direct", &direct)]), upstream).await?);
    Ok(samples)
}

/// Measures a download, small requests and new connections.
async fn rates(subject: &Subject) -> Result<[Sample; 4], Error> {
    let divisor = subject.kind.work_divisor();
    let mib = DOWNLOAD_MIB / divisor;
    let requests = REQUESTS_EACH / divisor;
    let connections = CONNECTIONS_EACH / divisor;

    let mut connection = subject.client.connect().await?;
    connection.get("/small", SMALL_BYTES).await?;
    let memory_before = subject.memory_kib("VmRSS")?;
    let path = format!("/large/{mib}");
    let download_seconds = subject
        .cpu_seconds(connection.get(&path, mib * BLOCK_BYTES))
        .await?;
    let memory_growth = subject.memory_kib("VmHWM")? - memory_before;

    let request_seconds = subject
        .cpu_seconds(run_clients(&subject.client, 1, requests))
        .await?;
    let connection_seconds = subject
        .cpu_seconds(run_clients(&subject.client, connections, 1))
        .await?;

    let name = subject.kind.name();
    let request_rate = (CLIENTS * requests) as f64 / request_seconds;
    let connection_rate = (CLIENTS * connections) as f64 / connection_seconds;
    Ok([
        (REQUESTS, name, request_rate),
        (DOWNLOAD, name, mib as f64 / download_seconds),
        (CONNECTIONS, name, connection_rate),
        (DOWNLOAD_MEMORY, name, memory_growth),
    ])
}

/// Measures small requests and a download over HTTP/2. The upstream still speaks HTTP/1.1, since
/// nginx speaks nothing else to one.
async fn http2_rates(subject: &Subject) -> Result<[Sample; 2], Error> {
    let mut connections = Vec::new();
    for _ in 0..HTTP2_CONNECTIONS {
        connections.push(subject.client.connect_http2().await?);
    }
    let path = format!("/large/{DOWNLOAD_MIB}");
    let download = connections[0].get(&path, DOWNLOAD_MIB * BLOCK_BYTES);
    let download_seconds = subject.cpu_seconds(download).await?;

    let clients = connections.into_iter().cycle().take(CLIENTS);
    let requests = all(clients.map(|mut connection| async move {
        for _ in 0..REQUESTS_EACH {
            connection.get("/small", SMALL_BYTES).await?;
        }
        Ok(())
    }));
    let request_seconds = subject.cpu_seconds(requests).await?;

    let measures = [HTTP2_REQUESTS, HTTP2_DOWNLOAD];
    Ok(samples_from(
        subject,
        measures,
        request_seconds,
        download_seconds,
    ))
}

/// Measures small requests, and four downloads at once so that each thread has some.
async fn rates_in_mode(subject: &Subject, measures: [Measure; 2]) -> Result<[Sample; 2], Error> {
    const DOWNLOADS: usize = 4;
    let mib = DOWNLOAD_MIB / DOWNLOADS;
    let downloads = all((0..DOWNLOADS).map(|_| {
        let client = subject.client.clone();
        async move {
            let mut connection = client.connect().await?;
            let path = format!("/large/{mib}");
            connection.get(&path, mib * BLOCK_BYTES).await
        }
    }));
    let download_seconds = subject.cpu_seconds(downloads).await?;
    let request_seconds = subject
        .cpu_seconds(run_clients(&subject.client, 1, REQUESTS_EACH))
        .await?;
    Ok(samples_from(
        subject,
        measures,
        request_seconds,
        download_seconds,
    ))
}

/// The rates of small requests and of a download, from the CPU time that each took.
fn samples_from(
    subject: &Subject,
    [requests, download]: [Measure; 2],
    request_seconds: f64,
    download_seconds: f64,
) -> [Sample; 2] {
    let name = subject.kind.name();
    let request_count = (CLIENTS * REQUESTS_EACH) as f64;
    [
        (requests, name, request_count / request_seconds),
        (download, name, DOWNLOAD_MIB as f64 / download_seconds),
    ]
}

/// Runs `clients` at once, and fails if any does.
async fn all(
    clients: impl Iterator<Item = impl Future<Output = Result<(), Error>> + Send + 'static>,
) -> Result<(), Error> {
    let tasks: JoinSet<_> = clients.collect();
    tasks.join_all().await.into_iter().collect()
}

/// Runs [`run_client`] [`CLIENTS`] times at once.
async fn run_clients(
    client: &Arc<Client>,
    connections: usize,
    requests: usize,
) -> Result<(), Error> {
    all((0..CLIENTS).map(|_| run_client(client.clone(), connections, requests))).await
}

/// Opens `connections` in turn, and makes `requests` on each.
async fn run_client(client: Arc<Client>, connections: usize, requests: usize) -> Result<(), Error> {
    for _ in 0..connections {
        let mut connection = client.connect().await?;
        for _ in 0..requests {
            connection.get("/small", SMALL_BYTES).await?;
        }
        connection.close().await?;
    }
    Ok(())
}

/// Measures the memory that each open but silent stream of events takes.
async fn idle_memory(subject: &Subject, upstream: &mut Upstream) -> Result<Sample, Error> {
    let count = IDLE_STREAMS / subject.kind.work_divisor();
    // What the first request allocates is not to be counted.
    subject
        .client
        .connect()
        .await?
        .get("/small", SMALL_BYTES)
        .await?;

    let before = subject.memory_kib("VmRSS")?;
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(upstream.stream_to(&subject.client).await?);
    }
    let growth = subject.memory_kib("VmRSS")? - before;
    Ok((IDLE_MEMORY, subject.kind.name(), growth / count as f64))
}

/// A stream of events through one subject, and the microseconds that each event has taken.
struct TimedStream<'a> {
    subject: &'static str,
    stream: EventStream<'a>,
    delays: Vec<f64>,
}

/// Measures how long an event takes from the upstream to each client.
///
/// The subjects take turns event by event, since a 99th percentile is mostly made by what else the
/// machine does.
async fn event_delays<'a>(
    clients: impl Iterator<Item = (&'static str, &'a Client)>,
    upstream: &mut Upstream,
) -> Result<Vec<Sample>, Error> {
    let mut streams = Vec::new();
    for (subject, client) in clients {
        let stream = upstream.stream_to(client).await?;
        streams.push(TimedStream {
            subject,
            stream,
            delays: Vec::new(),
        });
    }

    // A subject is slower after one that has emptied the caches, so the order is random.
    let count = streams.len();
    for number in upstream::pseudo_random().take(EVENTS * count) {
        let timed = &mut streams[number % count];
        std::thread::sleep(BETWEEN_EVENTS);
        let start = Instant::now();
        timed.stream.pass_event().await?;
        timed.delays.push(start.elapsed().as_secs_f64() * 1e6);
    }

    let mut samples = Vec::new();
    for TimedStream {
        subject,
        mut delays,
        ..
    } in streams
    {
        delays.sort_by(f64::total_cmp);
        samples.push((MEDIAN_DELAY, subject, delays[delays.len() / 2]));
        samples.push((P99_DELAY, subject, delays[delays.len() * 99 / 100]));
    }
    Ok(samples)
}
