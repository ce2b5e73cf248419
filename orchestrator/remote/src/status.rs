//! How far remote access has come, and what holds it up.

use std::fmt;

use serde::Serialize;
use skep_model::{Folders, Result};
use skep_store::now;
use skep_store::server_address::ServerAddress;

use crate::certificate::Certificate;
use crate::files::Files;
use crate::link::Link;
use crate::renewal::FailedOrder;
use crate::settings::Settings;

/// The steps from off to serving, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The switch is off.
    #[default]
    Off,
    /// It is on, but `skep serve` does not run.
    NoServer,
    /// There is no connection to the relay.
    Connecting,
    /// There is no valid certificate.
    Certifying,
    /// All is ready.
    Serving,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        skep_model::text::variant(self, f)
    }
}

/// How remote access stands. Times are in seconds since the Unix epoch.
#[derive(Debug, Default, Serialize)]
pub struct Status {
    /// How far it has come.
    pub state: State,
    /// Where the cockpit is, or would be.
    pub url: Option<String>,
    /// The relay, as `USER@HOST`.
    pub relay: Option<String>,
    /// When the certificate ends.
    pub certificate_expires: Option<i64>,
    /// What has failed, with its fix. While serving, that is a renewal.
    pub problem: Option<String>,
    /// When an order that failed is tried again.
    pub next_order: Option<i64>,
}

/// Reads what the server has recorded. It asks neither the relay nor the CA.
pub fn status(folders: &Folders) -> Result<Status> {
    let files = Files::of(folders);
    let Some(settings) = files.read::<Settings>()? else {
        if files.switch.host().is_some() {
            return Err(Settings::lost());
        }
        return Ok(Status::default());
    };
    let mut status = Status {
        url: Some(settings.host.url()),
        relay: Some(settings.relay.destination.to_string()),
        certificate_expires: Certificate::stored(&files, &settings).map(|stored| stored.expires),
        ..Status::default()
    };
    if files.switch.host().is_none() {
        return Ok(status);
    }

    let is_served = files.is_served()?;
    if !is_served && ServerAddress::running(folders).is_err() {
        status.state = State::NoServer;
        status.problem = Some("no server runs; start one with `skep serve`".to_owned());
        return Ok(status);
    }

    status.state = State::Connecting;
    match files.read()? {
        Some(Link::Down { problem }) => status.problem = Some(problem),
        Some(Link::Up) if is_served => {
            status.state = match status.certificate_expires {
                Some(expires) if expires > now() => State::Serving,
                _ => State::Certifying,
            };
            if let Some(failed) = FailedOrder::stored(&files) {
                status.next_order = Some(failed.next_try());
                status.problem = Some(failed.problem);
            }
        }
        Some(Link::Up) | None => {}
    }
    Ok(status)
}
