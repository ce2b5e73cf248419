//! What colonies cost while they wait: one alone, and many at once.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::rig::{Rig, turn};
use crate::running::{Running, milliseconds};
use crate::{Error, Measure, Options, Report, SKEP, weigh};

const MEMORY: Measure = Measure::lower("idle-memory", "MiB");
const GUEST_MEMORY: Measure = Measure::lower("idle-guest-memory", "MiB");
const WAKE_UPS: [Measure; 2] =
    [Measure::lower("idle-host-wake-ups", "1/s"), Measure::lower("idle-vcpu-wake-ups", "1/s")];
const CROWD_START: Measure = Measure::lower("crowd-start", "ms/colony");
const CROWD_MEMORY: Measure = Measure::lower("crowd-memory", "MiB/colony");

/// For the guest to finish what its start has queued, and to report its free pages.
const SETTLING: Duration = Duration::from_secs(10);
const WATCHED: Duration = Duration::from_secs(10);
/// The crowd comes in this many equal waves. If each costs what the first did, the cost is linear.
const WAVES: usize = 4;

/// Measures an idle colony, then `options.colonies` of them.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    // A copy of the program shares no page with this process, which would take on a part of its PSS.
    let own = tempfile::tempdir()?;
    fs::copy(&options.skep, own.path().join("skep"))?;
    let options = &Options { skep: own.path().join("skep"), ..options.clone() };
    let rig = &Rig::new(options)?;
    let may_weigh = rustix::process::geteuid().is_root();
    if !may_weigh {
        report.note(weigh::CLOSED);
    }

    let idle = turn(SKEP, || {
        let colony = start(rig, 1)?.remove(0);
        thread::sleep(SETTLING);
        let before = weigh::sleeps(colony.id());
        thread::sleep(WATCHED);
        let rates = before.into_iter().zip(weigh::sleeps(colony.id())).map(|(a, b)| (b - a) / WATCHED.as_secs_f64());
        let weights = may_weigh.then(|| weigh::colony(colony.id())).transpose()?;
        let memory = weights.into_iter().flat_map(|[host, guest]| [(MEMORY, host + guest), (GUEST_MEMORY, guest)]);
        Ok(memory.chain(WAKE_UPS.into_iter().zip(rates)).collect())
    });
    rig.rounds("idle", report, vec![idle])?;

    let (mut crowd, mut weight) = (Vec::<Running>::new(), 0.0);
    for wave in 1..=WAVES.min(options.colonies) {
        let (first, last) = (crowd.len() + 1, options.colonies * wave / WAVES.min(options.colonies));
        let (subject, count, began) = (format!("colonies-{first}-to-{last}"), last - crowd.len(), Instant::now());
        options.progress(&format!("crowd: {subject}"));
        crowd.extend(start(rig, count)?);
        report.record(CROWD_START, &subject, milliseconds(began) / count as f64);
        if may_weigh {
            let weights = crowd.iter().map(|colony| weigh::colony(colony.id())).collect::<Result<Vec<_>, _>>()?;
            let before = std::mem::replace(&mut weight, weights.as_flattened().iter().sum());
            report.record(CROWD_MEMORY, &subject, (weight - before) / count as f64);
        }
    }
    // All must still answer, and end well.
    crowd.iter_mut().try_for_each(|colony| colony.time("/bin/true").map(drop))?;
    crowd.into_iter().try_for_each(|colony| colony.finish().map(drop))
}

/// Starts `count` colonies at once, and returns when a shell answers in each.
fn start(rig: &Rig, count: usize) -> Result<Vec<Running>, Error> {
    let started = (0..count).map(|_| Running::start(&mut rig.skep_run("--no-repo -- sh -e")));
    let mut colonies = started.collect::<Result<Vec<_>, _>>()?;
    colonies.iter_mut().try_for_each(|colony| colony.time(":").map(drop))?;
    Ok(colonies)
}
