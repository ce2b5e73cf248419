//! What colonies cost while they wait: one alone, and many at once.

use std::thread;
use std::time::{Duration, Instant};

use crate::install::{Install, Spares};
use crate::rig::{Rig, Samples, turn};
use crate::running::{Running, milliseconds};
use crate::{Error, Measure, Options, Report, SKEP, spare, weigh};

const MEMORY: Measure = Measure::lower("idle-memory", "MiB");
const GUEST_MEMORY: Measure = Measure::lower("idle-guest-memory", "MiB");
const SPARE_MEMORY: Measure = Measure::lower("spare-memory", "MiB");
const HOST_WAKE_UPS: Measure = Measure::lower("idle-host-wake-ups", "1/s");
const VCPU_WAKE_UPS: Measure = Measure::lower("idle-vcpu-wake-ups", "1/s");
const CROWD_START: Measure = Measure::lower("crowd-start", "ms/colony");
const CROWD_MEMORY: Measure = Measure::lower("crowd-memory", "MiB/colony");

/// Time for the guest to finish what its start has queued, and to report its free pages.
const SETTLING: Duration = Duration::from_secs(10);
/// How long wake-ups are counted.
const WATCHED: Duration = Duration::from_secs(10);
/// The crowd comes in this many equal waves. If each costs what the first did, the cost is linear.
const WAVES: usize = 4;

/// Measures an idle colony, then `options.colonies` of them, and last a spare.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let installs = Install::all(rig)?;
    let turns = installs
        .iter()
        .map(|skep| turn(skep.subject, || measure_idle(skep)));
    rig.rounds("idle", report, turns.collect())?;
    measure_crowd(&installs[0], options, report)?;

    if !weigh::is_allowed() {
        report.note(weigh::NEEDS_ROOT);
        return Ok(());
    }
    let with_spares = Install::this(rig, Spares::On)?;
    spare::prove(&with_spares)?;
    thread::sleep(SETTLING);
    let memory = weigh::colony(spare::await_parked(&with_spares)?)?;
    report.record(SPARE_MEMORY, SKEP, memory.total());
    Ok(())
}

fn measure_idle(skep: &Install) -> Samples {
    let colony = start(skep, 1)?.remove(0);
    thread::sleep(SETTLING);
    let before = weigh::sleeps(colony.id());
    thread::sleep(WATCHED);
    let after = weigh::sleeps(colony.id());

    let mut samples = Vec::new();
    if weigh::is_allowed() {
        let memory = weigh::colony(colony.id())?;
        samples.push((MEMORY, memory.total()));
        samples.push((GUEST_MEMORY, memory.guest));
    }
    let seconds = WATCHED.as_secs_f64();
    samples.push((HOST_WAKE_UPS, (after.host - before.host) / seconds));
    samples.push((VCPU_WAKE_UPS, (after.vcpu - before.vcpu) / seconds));
    Ok(samples)
}

/// Starts colonies in waves, and records the time and memory that each wave adds for each colony.
fn measure_crowd(skep: &Install, options: &Options, report: &mut Report) -> Result<(), Error> {
    let waves = WAVES.min(options.colonies);
    let mut crowd: Vec<Running> = Vec::new();
    let mut memory_before = 0.0;
    for wave in 1..=waves {
        let first = crowd.len() + 1;
        let last = options.colonies * wave / waves;
        let count = last - crowd.len();
        let subject = format!("colonies-{first}-to-{last}");

        let began = Instant::now();
        options.progress(&format!("crowd: {subject}"));
        crowd.extend(start(skep, count)?);
        report.record(CROWD_START, &subject, milliseconds(began) / count as f64);

        if weigh::is_allowed() {
            let mut memory = 0.0;
            for colony in &crowd {
                memory += weigh::colony(colony.id())?.total();
            }
            report.record(
                CROWD_MEMORY,
                &subject,
                (memory - memory_before) / count as f64,
            );
            memory_before = memory;
        }
    }

    // All must still answer, and end well.
    for colony in &mut crowd {
        colony.time("/bin/true")?;
    }
    for colony in crowd {
        colony.finish()?;
    }
    Ok(())
}

/// Starts `count` colonies at once, and returns when a shell answers in each.
fn start(skep: &Install, count: usize) -> Result<Vec<Running>, Error> {
    let started = (0..count).map(|_| Running::start(&mut skep.run("--no-repo -- sh -e")));
    let mut colonies = started.collect::<Result<Vec<_>, _>>()?;
    for colony in &mut colonies {
        colony.time(":")?;
    }
    Ok(colonies)
}
