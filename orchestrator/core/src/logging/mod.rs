//! Where `tracing`'s events go in skep's own processes.
//!
//! With the log off, only warnings are printed. With it on, each line is redacted, and only skep's
//! own crates are heard. An embedder may set a subscriber of its own instead.

mod relay;
#[cfg(test)]
mod tests;
mod warnings;

use std::io::{self, Write};
use std::sync::Arc;

use skep_model::{Error, Result, text};
use skep_node::process::{self, Role};
use tracing::subscriber::set_global_default;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;

use self::relay::{Relay, Uplink};
use self::warnings::Warnings;

/// The variable that holds a filter, in the syntax of [`EnvFilter`].
const FILTER_VARIABLE: &str = "SKEP_LOG";

/// While this lives, the log of each keeper and worker that this process starts is shown too.
#[must_use = "dropping it hides the lines of keepers and workers"]
pub struct Log {
    _relay: Option<Relay>,
}

/// Sends the log to standard error. A `verbosity` of 1 shows each phase and its duration, and 2 the
/// details too. With 0, `SKEP_LOG` decides, and without that only warnings are shown.
///
/// If the program has set a subscriber already, that one stands.
pub fn init(verbosity: u8) -> Result<Log> {
    let directives = match verbosity {
        0 => directives_from_env(),
        1 => Some("info".to_owned()),
        _ => Some("debug".to_owned()),
    };
    let Some(directives) = directives else {
        let _ = set_global_default(Warnings);
        return Ok(Log { _relay: None });
    };

    let _ = set_global_default(subscriber(parse(&directives)?, print));
    let relay = Relay::open(|line| print(&printable(line)))?;
    process::pass_on(vec![(FILTER_VARIABLE, directives), relay.variable()]);
    Ok(Log {
        _relay: Some(relay),
    })
}

/// Like [`init`], for a process that skep has started in `role`.
pub(crate) fn init_helper(role: Role) {
    let filter = match role {
        // A bad filter is for the front end to report.
        Role::Keeper
        | Role::Spare
        | Role::MemberKeeper
        | Role::Worker
        | Role::Courier
        | Role::Collector
        | Role::Reporter => directives_from_env().and_then(|text| parse(&text).ok()),
        // These are confined, and the broker holds the secrets.
        Role::Broker | Role::Resolver | Role::Signer => None,
    };
    let Some(filter) = filter else {
        let _ = set_global_default(Warnings);
        return;
    };

    let uplink = Uplink::from_env();
    let _ = set_global_default(subscriber(filter, move |line| {
        print(line);
        if let Some(uplink) = &uplink {
            uplink.send(line);
        }
    }));
}

fn directives_from_env() -> Option<String> {
    let directives = std::env::var_os(FILTER_VARIABLE)?;
    if directives.is_empty() {
        return None;
    }
    Some(directives.to_string_lossy().into_owned())
}

/// A crate that `directives` do not name keeps its warnings.
fn parse(directives: &str) -> Result<EnvFilter> {
    EnvFilter::builder()
        .parse(format!("warn,{directives}"))
        .map_err(|cause| {
            Error::usage(format_args!(
                "{FILTER_VARIABLE} is not a filter such as `debug` or `skep_node=debug`: {cause}"
            ))
        })
}

/// Whether a span or an event is from one of skep's crates. A dependency could log a header.
fn is_own(metadata: &Metadata) -> bool {
    let target = metadata.target();
    target == "skep" || target.starts_with("skep::") || target.starts_with("skep_")
}

/// A subscriber that gives `sink` a [`printable`] line for each event, and for the end of each
/// span.
fn subscriber(
    filter: EnvFilter,
    sink: impl Fn(&str) + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer()
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(Arc::new(Redacting(sink)));
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .with(filter_fn(is_own))
}

/// The subscriber's writer. Each write is one whole event, so no secret is split between two.
struct Redacting<F>(F);

impl<F: Fn(&str)> Write for &Redacting<F> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0(&printable(&String::from_utf8_lossy(event)));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Redacts an event and escapes its control characters. Its further lines are indented, so that
/// none can pass for an event.
fn printable(event: &str) -> String {
    let redacted = process::redactor().redact_str(event.trim_end());
    text::escape_controls(&redacted).replace('\n', "\n    ") + "\n"
}

fn print(line: &str) {
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(line.as_bytes());
}
