//! What skep reports to an address that its operator names. All of it is off until asked for.
//!
//! The [`Switches`] say what is on. A [`Report`] holds the spans, logs and measurements of one piece
//! of work. Only a [`Redacted`] one can become a [`Batch`] of OTLP, which waits in the [`Outbox`]. A
//! [`Heartbeat`] and a [`Usage`] hold nothing but numbers, and [`Installs`] is their receiver's side.
//! Whatever is sent or shown is a [`Post`].
//!
//! OTLP's messages are those of `opentelemetry-proto`. The SDK and its exporters are not used: they
//! measure a process while it lives, and skep's traces are put together afterwards, by many.

#![forbid(unsafe_code)]

mod collector;
mod folder;
mod installs;
pub mod metrics;
mod otlp;
mod outbox;
mod post;
mod report;
mod shapes;
mod switches;

pub use self::collector::{Collector, Signal, Variables};
pub use self::folder::{Folder, Turn};
pub use self::installs::{DAYS_KEPT, Installs, RUNNING_SECONDS, Refusal, Running, Sums};
pub use self::otlp::Batch;
pub use self::outbox::{Outbox, Waiting};
pub use self::post::{Failure, Post, Shown};
pub use self::report::{Attributes, Log, Redacted, Report, Severity, Span, SpanId, TraceId};
pub use self::shapes::{Counts, Heartbeat, InstallId, Platform, Usage, Version};
pub use self::switches::{Destination, Kind, Otlp, Switches};
