//! The helper processes: how the library starts one ([`process`]), and what runs inside it
//! ([`entry`]).
//!
//! The program that uses this library is the *embedder*. A helper has one
//! [`Channel`](crate::channel::Channel) to it, as its standard input, and starts in three steps:
//!
//! 1. It moves into its namespaces, and reports the id of the process that carries on there.
//! 2. It receives one [`Order`], with the descriptors that it needs.
//! 3. It applies the rest of its jail, and reports that it is ready.

mod entry;
mod process;

use serde::{Deserialize, Serialize};

pub(crate) use entry::Reporter;
pub use entry::run_helper_if_asked;
pub(crate) use process::{Ending, Process};

use crate::machine::Blueprint;
use crate::{Error, Exit, Launcher, Layer, Share, ShareEvent};

/// A helper's first argument. It carries the version, so that a helper of another version does not
/// answer.
const MARKER: &str = concat!("--skep-vmm-helper=", env!("CARGO_PKG_VERSION"));

/// The embedder's one message to a new helper, which gives it its role.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Be the VMM.
    Run(Blueprint),
    /// Be the share server, on the sockets to the VMM that come with the order.
    Serve(#[serde(with = "crate::share::wire")] Vec<Share>),
    /// Be the share server, on the FUSE device that comes with the order.
    ServeDevice(#[serde(with = "crate::share::wire")] Vec<Share>),
    /// Become the init of a native guest, with these arguments.
    BecomeInit(Vec<std::ffi::OsString>),
    /// Run a command that starts such an init.
    Launch(Launcher),
    /// Enter the jail, report, and exit. This shows whether the host provides a layer.
    Probe,
}

/// A helper's message to the embedder.
#[derive(Serialize, Deserialize)]
enum Report {
    /// The id of the process that carries on as the helper. With a PID namespace, that is not the
    /// process that the embedder started.
    Became(i32),
    /// The helper is jailed and has taken up its role.
    Ready,
    /// The helper has met an error, and exits.
    Failed(Failure),
    /// An event of the share server.
    Share(ShareEvent),
    /// The VM has ended, and the VMM exits.
    Exited(Exit),
}

/// An [`Error`] from inside a helper, in a form that can cross a channel.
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
