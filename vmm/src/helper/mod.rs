//! The helper processes: how the library starts one, and what runs inside it.
//!
//! A helper's only inheritance is a [`Channel`](crate::channel::Channel) as its standard input. It moves into its
//! namespaces, says which process it has become, takes one [`Order`], and answers with [`Report`]s.

mod entry;
mod process;

use serde::{Deserialize, Serialize};

pub(crate) use entry::Reporter;
pub use entry::run_helper_if_asked;
pub(crate) use process::{Ending, Process};

use crate::machine::Blueprint;
use crate::{Error, Exit, Layer, Share, ShareEvent};

/// A helper's first argument. It carries the version, so that a helper of another version does not answer.
const MARKER: &str = concat!("--skep-vmm-helper=", env!("CARGO_PKG_VERSION"));

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Be the VMM.
    Run(Blueprint),
    /// Be the share server, on the one socket that comes with the order.
    Serve(#[serde(with = "crate::share::wire")] Vec<Share>),
    /// Enter the jail, report, and exit.
    Probe,
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// The id of the process that goes on. It differs from the one that was started if there is a PID namespace.
    Became(i32),
    Ready,
    Failed(Failure),
    Share(ShareEvent),
    Exited(Exit),
}

/// The errors that can arise inside a helper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Failure {
    Spec(String),
    Snapshot(String),
    Kernel(String),
    Jail(Layer, String),
    Host(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Spec(reason) => Self::Spec(reason),
            Error::Snapshot(reason) => Self::Snapshot(reason),
            Error::Kernel(reason) => Self::Kernel(reason),
            Error::Jail { layer, reason } => Self::Jail(layer, reason),
            other => Self::Host(other.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Spec(reason) => Self::Spec(reason),
            Failure::Snapshot(reason) => Self::Snapshot(reason),
            Failure::Kernel(reason) => Self::Kernel(reason),
            Failure::Jail(layer, reason) => Self::Jail { layer, reason },
            Failure::Host(reason) => Self::Host(reason),
        }
    }
}
