//! The events of a colony's log: what happened at its boundaries.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_redact::Redactor;
use skep_vmm::ShareEvent;

const VERSION: u32 = 1;

/// One event in the log.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogEvent {
    /// A decision of the proxy.
    Network(skep_proxy::Event),
    /// A part of the conversation with the agent.
    Agent(crate::agent::Event),
    /// The share server refused or hid something.
    Share(ShareEvent),
    /// A file of an external guest that could not be read, and so has not come back.
    LeftOut(String),
    /// The operator changed what the colony may reach.
    Amended(crate::network::Amendment),
    /// The guest defeated a control; the text says which.
    Defeated(String),
    /// An entry in its displayed form. It is kept so when redaction broke a field that has a syntax
    /// of its own, such as a host name with a secret in it.
    Redacted(String),
    /// The log is full, and takes only defeats from here on.
    Full,
}

impl LogEvent {
    /// Whether a view of the agent's conversation shows this entry.
    pub fn is_conversation(&self) -> bool {
        matches!(self, Self::Agent(_) | Self::Full)
    }

    /// Redacts each string in the entry's JSON form. That way a new kind of entry is covered too,
    /// and a field named `secret`, which holds only a secret's name, keeps that name.
    fn redacted(self, redactor: &Redactor) -> Self {
        let mut value = serde_json::json!(self);
        redact_strings(&mut value, redactor);
        match serde_json::from_value(value) {
            Ok(entry) => entry,
            // A line that cannot be read back would let a guest keep a request out of the log.
            Err(_) => Self::Redacted(redactor.redact_str(&self.to_string())),
        }
    }
}

/// Redacts every string in `value`, at any depth. The names of fields stay as they are.
fn redact_strings(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => *text = redactor.redact_str(text),
        Value::Array(items) => {
            for item in items {
                redact_strings(item, redactor);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                redact_strings(field, redactor);
            }
        }
        _ => {}
    }
}

/// One line of the log: an event and its time.
#[derive(Serialize, Deserialize)]
pub struct LogLine {
    version: u32,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    /// What happened.
    pub event: LogEvent,
    /// For an event from a member of a fleet, its number in that member's own log. A hub that
    /// restarts goes on from the last one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
}

impl LogLine {
    /// A line of the current version.
    pub fn new(time: u64, event: LogEvent) -> Self {
        Self {
            version: VERSION,
            time,
            event,
            sequence: None,
        }
    }

    /// The same line, with every string in its event redacted.
    pub fn redacted(self, redactor: &Redactor) -> Self {
        Self {
            event: self.event.redacted(redactor),
            ..self
        }
    }
}

impl fmt::Display for LogEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(event) => event.fmt(f),
            Self::Agent(event) => event.fmt(f),
            Self::Amended(change) => change.fmt(f),
            Self::Share(ShareEvent::ReadOnly { share, path }) => {
                write!(
                    f,
                    "refused a write to {path:?} in the read-only share {share}; a mount needs :rw for that"
                )
            }
            Self::Share(ShareEvent::Pinned { share, path }) => {
                write!(
                    f,
                    "refused a change to {path:?} in {share}, which is pinned; `files.unpin` lifts a pin"
                )
            }
            Self::Share(ShareEvent::Masked { share, path }) => {
                write!(
                    f,
                    "hid {path:?} in {share}, which is masked; `files.unmask` lifts a mask"
                )
            }
            Self::Share(ShareEvent::QuotaReached { share }) => {
                write!(
                    f,
                    "{share} is at its quota; raise `limits.disk` or `limits.files`"
                )
            }
            Self::Share(other) => write!(f, "{other:?}"),
            Self::LeftOut(file) => {
                write!(f, "left on the platform, as it could not be read: {file}")
            }
            Self::Defeated(control) => write!(f, "DEFEATED A CONTROL: {control}"),
            Self::Redacted(text) => f.write_str(text),
            Self::Full => f.write_str("the event log is full; later events are left out"),
        }
    }
}
