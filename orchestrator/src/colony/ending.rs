//! How a colony, or one command in it, ended.

use serde::{Deserialize, Serialize};

use super::Status;
use crate::error::{Error, Fault};

/// Why a colony ends, and with what code `skep run` exits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) code: u8,
    pub(crate) reason: Option<String>,
}

impl Ending {
    pub(crate) fn new(status: Status, error: Error) -> Self {
        Self { status, code: error.fault.exit_code(), reason: Some(error.message) }
    }

    pub(crate) fn stopped(signal: i32) -> Self {
        let reason = if signal == libc::SIGINT { "interrupted" } else { "stopped" };
        Self { status: Status::Stopped, code: 128 + signal as u8, reason: Some(reason.to_owned()) }
    }

    pub(crate) fn defeat(control: impl std::fmt::Display) -> Self {
        Self::new(Status::Flagged, Error::new(Fault::Policy, control))
    }
}
