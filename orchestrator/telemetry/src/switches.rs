//! `telemetry.json` in the state folder: what is on, and where it goes.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Result, text};

use crate::folder::remove_file;
use crate::{Collector, InstallId, Turn, post};

const VERSION: u32 = 1;

/// What has a switch of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Traces, metrics and logs, for an OpenTelemetry collector
    Otlp,
    /// A batch of counts, at most once a day
    Usage,
    /// A heartbeat from `skep serve` every 5 minutes, for the live map
    Map,
    /// Take other installs' usage and heartbeats in `skep serve`, and show the map
    Receiver,
}

impl Kind {
    /// Each kind.
    pub const ALL: [Self; 4] = [Self::Otlp, Self::Usage, Self::Map, Self::Receiver];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// Each switch is `None` while it is off. Each has a random id of its own, which goes with it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Switches {
    /// Traces, metrics and logs.
    pub otlp: Option<Otlp>,
    /// The daily counts.
    pub usage: Option<Destination>,
    /// The heartbeat.
    pub map: Option<Destination>,
    /// The receiver. Its id tells a server that it was turned off and on again.
    pub receiver: Option<InstallId>,
}

/// The switch for OTLP.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Otlp {
    /// Tells this install's metrics and traces from those of others at the same collector.
    pub id: InstallId,
    /// When it was turned on, in seconds since the Unix epoch.
    pub since: i64,
    /// Where it goes.
    pub collector: Collector,
}

/// The switch for usage or for the heartbeat.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// What the receiver knows this install by.
    pub id: InstallId,
    /// The address of the `skep serve` that receives it.
    pub url: String,
}

impl Destination {
    /// The receiver at `url`. It keeps the id of an `earlier` switch for that same receiver, so that
    /// two receivers never learn one id.
    pub fn new(url: &str, earlier: Option<Self>) -> Result<Self> {
        let url = post::base_url(url, "--to")?;
        match earlier {
            Some(earlier) if earlier.url == url => Ok(earlier),
            _ => Ok(Self {
                id: InstallId::random()?,
                url,
            }),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    switches: T,
}

/// Any version's switches.
#[derive(Deserialize)]
struct Unread {}

fn path(folders: &Folders) -> PathBuf {
    folders.state.join("telemetry.json")
}

impl Switches {
    /// Reads them. With all off there is no file, so this costs one failed open.
    pub fn read(folders: &Folders) -> Result<Self> {
        let path = path(folders);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.cannot(format_args!("read {}", path.display()))?,
        };
        let damaged = |_| {
            Error::usage(format_args!(
                "{} is damaged, so no telemetry is sent; `skep telemetry off` removes it",
                path.display()
            ))
        };
        let stored: Stored<Unread> = serde_json::from_slice(&bytes).map_err(damaged)?;
        if stored.version > VERSION {
            return Err(Error::usage(format_args!(
                "{} is from a newer skep; upgrade this one, or run `skep telemetry off`",
                path.display()
            )));
        }
        let stored: Stored<Self> = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(stored.switches)
    }

    /// Stores them.
    pub fn save(&self, folders: &Folders, _: &Turn) -> Result<()> {
        let path = path(folders);
        if *self == Self::default() {
            return remove_file(&path);
        }
        let stored = Stored {
            version: VERSION,
            switches: self,
        };
        skep_secrets::replace_file(&path, text::json(&stored).as_bytes())
            .cannot(format_args!("write {}", path.display()))
    }

    /// Whether that kind is on.
    pub fn is_on(&self, kind: Kind) -> bool {
        match kind {
            Kind::Otlp => self.otlp.is_some(),
            Kind::Usage => self.usage.is_some(),
            Kind::Map => self.map.is_some(),
            Kind::Receiver => self.receiver.is_some(),
        }
    }

    /// Turns that kind off, and forgets its id and its address.
    pub fn turn_off(&mut self, kind: Kind) {
        match kind {
            Kind::Otlp => self.otlp = None,
            Kind::Usage => self.usage = None,
            Kind::Map => self.map = None,
            Kind::Receiver => self.receiver = None,
        }
    }
}
