//! What `skep serve` sends by the clock: the heartbeat, fresh metrics, and usage when it is due.

use std::thread;
use std::time::{Duration, Instant};

use skep_model::{Error, Message, Result};
use skep_redact::Redactor;
use skep_store::check_write_switch;
use skep_telemetry::{Destination, Heartbeat, Kind, Post, Report, Switches, TraceId};

use super::reporter;
use crate::Skep;

const HEARTBEAT_PAUSE: Duration = Duration::from_secs(5 * 60);
/// How often the switches are read, so that one takes effect without a restart.
const TICK: Duration = Duration::from_secs(1);

/// When something was last done, and under which setting. A new setting makes it due at once.
struct Schedule<T>(Option<(T, Instant)>);

impl<T: Clone + PartialEq> Schedule<T> {
    /// Whether it is due. If so, it counts as done.
    fn take(&mut self, setting: &T, pause: Duration, now: Instant) -> bool {
        if let Some((last_setting, last_time)) = &self.0
            && last_setting == setting
            && now.duration_since(*last_time) < pause
        {
            return false;
        }
        self.0 = Some((setting.clone(), now));
        true
    }
}

/// Sends what is on, for as long as the process lives. A failure is logged when it is new.
pub fn report_periodically(skep: &Skep, log: fn(Message)) {
    let mut heartbeats = Schedule(None);
    let mut metrics = Schedule(None);
    let mut last_cause = None;
    let mut complain = |error: Error| {
        if last_cause.replace(error.cause()) != Some(error.cause()) {
            log(Message::plain(format!("telemetry: {error}")));
        }
    };
    loop {
        thread::sleep(TICK);
        let switches = match Switches::read(&skep.folders) {
            Ok(switches) => switches,
            Err(error) => {
                complain(error);
                continue;
            }
        };
        let now = Instant::now();
        let reported = match &switches.otlp {
            Some(otlp) if metrics.take(otlp, otlp.collector.interval(), now) => report_gauges(skep),
            Some(_) => Ok(()),
            None => reporter::start(&skep.folders, &switches),
        };
        reported.unwrap_or_else(&mut complain);

        if let Some(to) = &switches.map
            && check_write_switch(&skep.folders).is_ok()
            && heartbeats.take(to, HEARTBEAT_PAUSE, now)
        {
            beat(skep, to).unwrap_or_else(&mut complain);
        }
    }
}

fn report_gauges(skep: &Skep) -> Result<()> {
    super::report(skep, |otlp| {
        let empty = Report::new(TraceId::of(&otlp.id, ""));
        Ok(Some((empty, Redactor::new())))
    })
}

/// The heartbeat as it would leave now.
pub(super) fn heartbeat(skep: &Skep, to: Option<&Destination>) -> Result<Post> {
    let colonies = skep.store()?.live()?.len();
    Ok(Heartbeat::post(to, colonies as u32))
}

/// One that fails is not tried again, as the next comes soon.
fn beat(skep: &Skep, to: &Destination) -> Result<()> {
    let outcome = heartbeat(skep, Some(to))?.send();
    reporter::note(&skep.folders, Kind::Map, None, &outcome)?;
    outcome.map_err(|failure| {
        let cause = failure.cause();
        Error::failed(format_args!("the heartbeat was not taken: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_is_due_every_five_minutes() {
        let start = Instant::now();
        let mut schedule = Schedule(None);
        let due = (0..=600).filter(|second| {
            schedule.take(&(), HEARTBEAT_PAUSE, start + Duration::from_secs(*second))
        });
        assert_eq!(Vec::from_iter(due), [0, 300, 600]);
    }
}
