//! Decisions as typed events, at a bounded rate, and the bounded summary of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::Stop;
use crate::proxy::lock;
use crate::{Failure, Limits, Origin, Refusal};

/// How much of a client's own text an event repeats: enough to recognise a path.
const EXCERPT_BYTES: usize = 200;
/// Origins in each list of a summary. A client can invent names without end.
const SUMMARY_ORIGINS: usize = 256;
/// Origins of each list that a summary prints: what a person reads at the end of a run.
const PRINTED_ORIGINS: usize = 10;

/// The start of `text`, in printable ASCII.
pub(crate) fn excerpt(text: &str) -> String {
    let printable = text.bytes().flat_map(|byte| {
        let is_plain = byte == b' ' || byte.is_ascii_graphic();
        let mut escaped = byte.escape_ascii();
        // Quotes and backslashes stay as they are.
        if is_plain && escaped.len() > 1 {
            escaped.next();
        }
        escaped
    });
    printable.take(EXCERPT_BYTES).map(char::from).collect()
}

/// A request's method and the start of its path. The query is left out, as it may hold a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RequestLine {
    /// The method.
    pub method: String,
    /// The path, in printable ASCII.
    pub path: String,
}

impl RequestLine {
    pub(crate) fn new(method: &http::Method, uri: &http::Uri) -> Self {
        Self { method: excerpt(method.as_str()), path: excerpt(uri.path()) }
    }
}

/// One decision. It serialises as one flat object, and prints as one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// A connection is being passed on unread.
    #[non_exhaustive]
    Tunnelled {
        /// Where to.
        origin: Origin,
    },
    /// A request is being passed on.
    #[non_exhaustive]
    Allowed {
        /// Where to.
        origin: Origin,
        /// What it asks for.
        #[serde(flatten)]
        request: RequestLine,
        /// The names of the secrets that were put in.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        secrets: Vec<String>,
        /// The headers and query parameters that were taken out, as they held the client's own credentials.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        stripped: Vec<String>,
    },
    /// A connection or a request was refused.
    #[non_exhaustive]
    Refused {
        /// Where it was to go, if that was well-formed.
        origin: Option<Origin>,
        /// What it asked for, if it got that far.
        #[serde(flatten)]
        request: Option<RequestLine>,
        /// Why.
        #[serde(flatten)]
        refusal: Refusal,
    },
    /// An upstream failed.
    #[non_exhaustive]
    Failed {
        /// Which.
        origin: Option<Origin>,
        /// What was asked of it, if that is known.
        #[serde(flatten)]
        request: Option<RequestLine>,
        /// How.
        #[serde(flatten)]
        failure: Failure,
    },
    /// Events were left out to keep to the limit. The summary still counts them.
    #[non_exhaustive]
    Dropped {
        /// How many, since the last such event.
        count: u64,
    },
}

impl Event {
    /// Whether this is [`Event::Refused`].
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }

    pub(crate) fn stopped(stop: Stop, origin: Option<Origin>, request: Option<RequestLine>) -> Self {
        match stop {
            Stop::Refused(refusal) => Self::Refused { origin, request, refusal },
            Stop::Failed(failure) => Self::Failed { origin, request, failure },
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = |origin: Option<&Origin>, request: Option<&RequestLine>| match (origin, request) {
            (Some(origin), Some(request)) => format!("{} {origin}{}", request.method, request.path),
            (Some(origin), None) => origin.to_string(),
            (None, _) => "a connection".to_owned(),
        };
        match self {
            Self::Tunnelled { origin } => write!(f, "tunnelled {origin}"),
            Self::Allowed { origin, request, secrets, stripped } => {
                write!(f, "allowed {}", target(Some(origin), Some(request)))?;
                secrets.iter().try_for_each(|name| write!(f, ", with {name}"))?;
                stripped.iter().try_for_each(|name| write!(f, ", without the client's own {name}"))
            }
            Self::Refused { origin, request, refusal } => {
                write!(f, "refused {}: {refusal}", target(origin.as_ref(), request.as_ref()))
            }
            Self::Failed { origin, request, failure } => {
                write!(f, "could not serve {}: {failure}", target(origin.as_ref(), request.as_ref()))
            }
            Self::Dropped { count } => write!(f, "left out {count} events"),
        }
    }
}

/// How often an origin was reached or refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// Requests and tunnels.
    pub count: u64,
    /// The reason for the first refusal.
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

/// The origins that were reached and refused, up to 256 of each. It prints as a few lines for a person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Origins that a request or a tunnel was passed on to.
    pub reached: BTreeMap<Origin, Tally>,
    /// Origins for which something was refused.
    pub refused: BTreeMap<Origin, Tally>,
    /// Decisions in neither list, because it was full or the destination was malformed.
    pub unlisted: u64,
    /// Events that were left out to keep to the limit.
    pub dropped_events: u64,
}

impl Summary {
    /// Whether nothing was reached or refused.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn count(&mut self, origin: Option<&Origin>, refusal: Option<&Refusal>) {
        let list = if refusal.is_some() { &mut self.refused } else { &mut self.reached };
        if let Some(tally) = origin.and_then(|origin| list.get_mut(origin)) {
            tally.count += 1;
        } else if let Some(origin) = origin.filter(|_| list.len() < SUMMARY_ORIGINS) {
            list.insert(origin.clone(), Tally { count: 1, refusal: refusal.cloned() });
        } else {
            self.unlisted += 1;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for (verb, list) in [("reached", &self.reached), ("refused", &self.refused)] {
            for (origin, tally) in list.iter().take(PRINTED_ORIGINS) {
                let times = if tally.count > 1 { format!(" ({} times)", tally.count) } else { String::new() };
                let why = tally.refusal.as_ref().map(|refusal| format!(": {refusal}")).unwrap_or_default();
                lines.push(format!("{verb} {origin}{times}{why}"));
            }
            if list.len() > PRINTED_ORIGINS {
                lines.push(format!("{verb} {} more origins", list.len() - PRINTED_ORIGINS));
            }
        }
        if self.unlisted > 0 {
            lines.push(format!("{} more decisions are not listed", self.unlisted));
        }
        f.write_str(&lines.join("\n"))
    }
}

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
