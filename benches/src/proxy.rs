//! `skep proxy` beside nginx and HAProxy: TLS on both sides and the key set by the proxy, with skep's masking on.
//!
//! Each subject is one thread, started anew for each round. The client and the upstream share another, and rates are
//! per second of the subject's own CPU time, so that neither of those two limits them.

mod client;
mod subject;
mod upstream;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use self::client::Client;
use self::subject::{Kind, Subject};
use self::upstream::{EVENTS, LARGE_BYTES, SMALL_BYTES, Upstream};
use crate::{Better, Error, Measure, Options, Report};

const REQUESTS: Measure = Measure { name: "proxy-requests", unit: "requests/cpu-s", better: Better::Higher };
const DOWNLOAD: Measure = Measure { name: "proxy-download", unit: "MiB/cpu-s", better: Better::Higher };
const CONNECTIONS: Measure = Measure { name: "proxy-connections", unit: "connections/cpu-s", better: Better::Higher };
const EVENT_DELAY: Measure = Measure { name: "proxy-event-delay-p99", unit: "us", better: Better::Lower };
const IDLE_MEMORY: Measure = Measure { name: "proxy-idle-stream-memory", unit: "KiB", better: Better::Lower };
const DOWNLOAD_MEMORY: Measure = Measure { name: "proxy-download-memory-growth", unit: "KiB", better: Better::Lower };

/// Clients at once, where a rate is measured.
const CLIENTS: usize = 32;
/// Enough of each to take about a second of CPU, which the kernel counts in hundredths.
const REQUESTS_EACH: usize = 1000;
const CONNECTIONS_EACH: usize = 100;
const IDLE_STREAMS: usize = 1000;
/// A subject that takes this long for one round has hung.
const ROUND_TIME: Duration = Duration::from_secs(300);

/// Measures skep and each peer that is installed.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit, maximum: limit },
    )?;
    let mut subjects = Vec::new();
    for kind in [Kind::Skep, Kind::Nginx, Kind::Haproxy] {
        match kind.program(options) {
            Some(program) => subjects.push((kind, program)),
            None => report.note(format!("{} is not installed, so it is left out", kind.name())),
        }
    }
    report.note("an event's delay is from the upstream's write to the client's read; `direct` is that with no proxy");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let upstream = Upstream::start()?;
        for round in 0..=options.rounds {
            options.progress(&format!("proxy: round {} of {}", round + 1, options.rounds + 1));
            let mut samples =
                vec![(EVENT_DELAY, "direct", event_delay(&Client::direct(&upstream)?, upstream.epoch).await?)];
            for (kind, program) in &subjects {
                let (subject, client) = Subject::start(*kind, program, &upstream).await?;
                let measured =
                    tokio::time::timeout(ROUND_TIME, measure(&subject, Arc::new(client), upstream.epoch)).await;
                let measured = measured
                    .unwrap_or_else(|late| Err(late.into()))
                    .map_err(|why| format!("{}: {why}", kind.name()))?;
                samples.extend(measured.map(|(measure, value)| (measure, kind.name(), value)));
            }
            if round > 0 {
                samples.rotate_left(1);
                samples.into_iter().for_each(|(measure, subject, value)| report.record(measure, subject, value));
            }
        }
        Ok(())
    })
}

async fn measure(subject: &Subject, client: Arc<Client>, epoch: Instant) -> Result<[(Measure, f64); 6], Error> {
    let mut connection = client.connect().await?;
    connection.get("/small", SMALL_BYTES).await?;
    let before = subject.memory_kib("VmRSS")?;
    let download = subject.cpu_seconds(connection.get("/large", LARGE_BYTES)).await?;
    let growth = subject.memory_kib("VmHWM")? - before;

    let requests = subject.cpu_seconds(together(&client, 1, REQUESTS_EACH)).await?;
    let connections = subject.cpu_seconds(together(&client, CONNECTIONS_EACH, 1)).await?;
    let delay = event_delay(&client, epoch).await?;

    // Counted from the start, since streams may use what the other measures have freed.
    let mut streams = Vec::new();
    for _ in 0..IDLE_STREAMS {
        let mut stream = client.connect().await?;
        stream.ask("/events/one").await?;
        stream.next_event().await?;
        streams.push(stream);
    }
    Ok([
        (REQUESTS, (CLIENTS * REQUESTS_EACH) as f64 / requests),
        (DOWNLOAD, (LARGE_BYTES >> 20) as f64 / download),
        (CONNECTIONS, (CLIENTS * CONNECTIONS_EACH) as f64 / connections),
        (EVENT_DELAY, delay),
        (IDLE_MEMORY, (subject.memory_kib("VmRSS")? - before) / IDLE_STREAMS as f64),
        (DOWNLOAD_MEMORY, growth),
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

async fn event_delay(client: &Client, epoch: Instant) -> Result<f64, Error> {
    let mut stream = client.connect().await?;
    stream.ask("/events/many").await?;
    let mut delays = Vec::new();
    for _ in 0..EVENTS {
        let written = stream.next_event().await?;
        delays.push(epoch.elapsed().saturating_sub(written));
    }
    delays.sort_unstable();
    Ok(delays[EVENTS * 99 / 100].as_secs_f64() * 1e6)
}
