//! `skep proxy` beside nginx, HAProxy and mitmproxy: TLS on both sides and the key set by the proxy, with skep's
//! masking on.
//!
//! Each subject serves on one thread, and is started anew for each round. The clients and the upstream share another
//! thread, and rates are per second of the subject's own CPU time, so that neither of those two limits them.

mod client;
mod subject;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;

use self::client::Client;
use self::subject::{Kind, Subject};
use self::upstream::{BLOCK_BYTES, SMALL_BYTES, Upstream, write_event};
use crate::{Error, Measure, Options, Report};

const REQUESTS: Measure = Measure::higher("proxy-requests", "requests/cpu-s");
const DOWNLOAD: Measure = Measure::higher("proxy-download", "MiB/cpu-s");
const CONNECTIONS: Measure = Measure::higher("proxy-connections", "connections/cpu-s");
const USUAL_DELAY: Measure = Measure::lower("proxy-event-delay-p50", "us");
const RARE_DELAY: Measure = Measure::lower("proxy-event-delay-p99", "us");
const IDLE_MEMORY: Measure = Measure::lower("proxy-idle-stream-memory", "KiB");
const DOWNLOAD_MEMORY: Measure = Measure::lower("proxy-download-memory-growth", "KiB");

/// Clients at once, where a rate is measured.
const CLIENTS: usize = 32;
/// Enough of each to take about a second of CPU, which the kernel counts in hundredths.
const REQUESTS_EACH: usize = 640;
const CONNECTIONS_EACH: usize = 64;
const DOWNLOAD_MIB: usize = 2048;
const IDLE_STREAMS: usize = 1000;
const EVENTS: usize = 1000;
/// Long enough for every subject to fall asleep between two events.
const BETWEEN_EVENTS: Duration = Duration::from_micros(500);
/// A round that takes this long has hung.
const ROUND_TIME: Duration = Duration::from_secs(900);

type Sample = (Measure, &'static str, f64);

/// Measures skep and each peer that is installed.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
    let mut programs = Vec::new();
    for kind in Kind::ALL {
        match kind.program(options) {
            Some(program) => programs.push((kind, program)),
            None => report.note(format!("{} is not installed, so it is left out", kind.name())),
        }
    }
    report.note("an event's delay is from the upstream's write to the client's read; `direct` is that with no proxy");
    for (kind, _) in programs.iter().filter(|(kind, _)| kind.relief() > 1) {
        report.note(format!("{} gets 1/{} of the requests, bytes and streams", kind.name(), kind.relief()));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut upstream = Upstream::start()?;
        for number in 0..=options.rounds {
            options.progress(&format!("proxy: round {} of {}", number + 1, options.rounds + 1));
            let samples = tokio::time::timeout(ROUND_TIME, round(&programs, &mut upstream)).await;
            let samples = samples.map_err(|_| "a proxy stopped answering")??;
            for (measure, subject, value) in samples.into_iter().filter(|_| number > 0) {
                report.record(measure, subject, value);
            }
        }
        Ok(())
    })
}

async fn round(programs: &[(Kind, PathBuf)], upstream: &mut Upstream) -> Result<Vec<Sample>, Error> {
    let (mut samples, mut subjects) = (Vec::new(), Vec::new());
    for (kind, program) in programs {
        let named = |why| format!("{}: {why}", kind.name());
        let subject = Subject::start(*kind, program, upstream).await.map_err(named)?;
        samples.extend(rates(&subject).await.map_err(named)?);
        subjects.push(subject);
        // In a process of its own, which has no freed memory to use again.
        let fresh = Subject::start(*kind, program, upstream).await.map_err(named)?;
        samples.push(idle_memory(&fresh, upstream).await.map_err(named)?);
    }
    let direct = Client::direct(upstream)?;
    let clients = subjects.iter().map(|subject| (subject.kind.name(), &*subject.client));
    samples.extend(event_delays(clients.chain([("direct", &direct)]), upstream).await?);
    Ok(samples)
}

async fn rates(subject: &Subject) -> Result<[Sample; 4], Error> {
    let [mib, requests, connections] =
        [DOWNLOAD_MIB, REQUESTS_EACH, CONNECTIONS_EACH].map(|count| count / subject.kind.relief());
    let mut connection = subject.client.connect().await?;
    connection.get("/small", SMALL_BYTES).await?;
    let before = subject.memory_kib("VmRSS")?;
    let downloading = subject.cpu_seconds(connection.get(&format!("/large/{mib}"), mib * BLOCK_BYTES)).await?;
    let growth = subject.memory_kib("VmHWM")? - before;
    let requesting = subject.cpu_seconds(together(&subject.client, 1, requests)).await?;
    let connecting = subject.cpu_seconds(together(&subject.client, connections, 1)).await?;
    let name = subject.kind.name();
    Ok([
        (REQUESTS, name, (CLIENTS * requests) as f64 / requesting),
        (DOWNLOAD, name, mib as f64 / downloading),
        (CONNECTIONS, name, (CLIENTS * connections) as f64 / connecting),
        (DOWNLOAD_MEMORY, name, growth),
    ])
}

/// Each of [`CLIENTS`] opens `connections` in turn, and makes `requests` on each.
async fn together(client: &Arc<Client>, connections: usize, requests: usize) -> Result<(), Error> {
    let one = |client: Arc<Client>| async move {
        for _ in 0..connections {
            let mut connection = client.connect().await?;
            for _ in 0..requests {
                connection.get("/small", SMALL_BYTES).await?;
            }
            connection.close().await?;
        }
        Ok(())
    };
    (0..CLIENTS).map(|_| one(client.clone())).collect::<JoinSet<_>>().join_all().await.into_iter().collect()
}

async fn idle_memory(subject: &Subject, upstream: &mut Upstream) -> Result<Sample, Error> {
    let count = IDLE_STREAMS / subject.kind.relief();
    subject.client.connect().await?.get("/small", SMALL_BYTES).await?;
    let (before, mut streams) = (subject.memory_kib("VmRSS")?, Vec::new());
    for _ in 0..count {
        streams.push(upstream.stream_to(&subject.client).await?);
    }
    Ok((IDLE_MEMORY, subject.kind.name(), (subject.memory_kib("VmRSS")? - before) / count as f64))
}

/// The subjects take turns event by event, since a 99th percentile is mostly made by what else the machine does.
async fn event_delays<'a>(
    clients: impl Iterator<Item = (&'static str, &'a Client)>,
    upstream: &mut Upstream,
) -> Result<Vec<Sample>, Error> {
    let mut streams = Vec::new();
    for (name, client) in clients {
        streams.push((name, upstream.stream_to(client).await?, Vec::new()));
    }
    // A subject is slower after one that has emptied the caches, so the order is drawn.
    let mut draws = upstream::draws();
    for _ in 0..EVENTS * streams.len() {
        let turn = draws.next().unwrap_or_default() % streams.len();
        let (_, (server, client), delays) = &mut streams[turn];
        std::thread::sleep(BETWEEN_EVENTS);
        let start = Instant::now();
        write_event(server).await?;
        client.next_event().await?;
        delays.push(start.elapsed().as_secs_f64() * 1e6);
    }
    let mut samples = Vec::new();
    for (name, _, mut delays) in streams {
        delays.sort_by(f64::total_cmp);
        samples.extend([
            (USUAL_DELAY, name, delays[delays.len() / 2]),
            (RARE_DELAY, name, delays[delays.len() * 99 / 100]),
        ]);
    }
    Ok(samples)
}
