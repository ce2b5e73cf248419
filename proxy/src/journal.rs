//! Hands events to the embedder at a bounded rate.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::Stop;
use crate::proxy::lock;
use crate::{Event, Limits, Origin, RequestLine, Summary};

pub(crate) type Sink = Box<dyn Fn(Event) + Send + Sync>;

/// Counts every decision, and passes to the sink those that the limits admit.
pub(crate) struct Journal {
    sink: Option<Sink>,
    state: Mutex<State>,
}

struct State {
    summary: Summary,
    refusals: Allowance,
    others: Allowance,
    unreported: u64,
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone)]
struct Allowance {
    full_at: Instant,
    cost: Duration,
    capacity: Duration,
    left: u64,
}

impl Allowance {
    fn take(&mut self) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.max(now) + self.cost;
        let admitted = self.left > 0 && full_at - now <= self.capacity;
        if admitted {
            self.full_at = full_at;
            self.left -= 1;
        }
        admitted
    }
}

impl Journal {
    pub(crate) fn new(sink: Option<Sink>, limits: &Limits) -> Self {
        let cost = Duration::from_secs(1) / limits.events_per_second.max(1);
        let others =
            Allowance { full_at: Instant::now(), cost, capacity: cost * limits.event_burst, left: limits.events };
        let state = State { summary: Summary::default(), refusals: others.clone(), others, unreported: 0 };
        Self { sink, state: Mutex::new(state) }
    }

    /// `event` is built only if it is admitted.
    pub(crate) fn reached(&self, origin: &Origin, event: impl FnOnce() -> Event) {
        lock(&self.state).summary.count(Some(origin), None);
        self.emit(false, event);
    }

    pub(crate) fn stopped(&self, stop: impl Into<Stop>, origin: Option<&Origin>, request: Option<RequestLine>) {
        let stop = stop.into();
        if let Stop::Refused(refusal) = &stop {
            lock(&self.state).summary.count(origin, Some(refusal));
        }
        self.emit(matches!(stop, Stop::Refused(_)), || Event::stopped(stop, origin.cloned(), request));
    }

    pub(crate) fn summary(&self) -> Summary {
        lock(&self.state).summary.clone()
    }

    fn emit(&self, is_refusal: bool, event: impl FnOnce() -> Event) {
        let Some(sink) = &self.sink else { return };
        let mut state = lock(&self.state);
        if !(if is_refusal { state.refusals.take() } else { state.others.take() }) {
            state.unreported += 1;
            state.summary.dropped_events += 1;
            return;
        }
        let count = std::mem::take(&mut state.unreported);
        drop(state);
        if count > 0 {
            sink(Event::Dropped { count });
        }
        sink(event());
    }
}
