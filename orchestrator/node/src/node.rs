//! The trait through which colonies are started and reached, wherever they run.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_model::{JobId, Message, Result, Spec};
use skep_store::Lease;

use crate::call::Call;

/// A host that runs colonies.
pub trait Node: Send + Sync {
    /// Fails, with the cause, if it cannot boot a guest.
    fn check_ready(&self) -> Result<()>;

    /// Starts the keeper of a colony that is in the queue. The keeper takes the colony's lease, and
    /// outlives the caller.
    fn start(&self, spec: &Spec) -> Result<Started>;

    /// Calls the colony `id`, which has `lease`, and returns the connection once it has taken the
    /// call. Returns `None` if the colony has ended, or the call came too late.
    fn call(&self, id: &str, lease: &Lease, call: &Call) -> Result<Option<UnixStream>>;

    /// Brings the folder of a colony that runs up to date with its work.
    fn fetch_work(&self, id: &str, lease: &Lease) -> Result<()>;

    /// Stops the colony, and returns once the holder of `lease` is done with it.
    fn stop(&self, id: &str, lease: &Lease) -> Result<()>;
}

/// The sockets to a keeper that has just started. The colony does not need either to stay open,
/// unless it is a child colony.
pub struct Started {
    /// Carries [requests](crate::link::Request) to the keeper, and its [`Notice`]s back. The keeper
    /// closes it by exiting.
    pub link: UnixStream,
    /// Carries the command's own streams, as [frames](crate::link).
    pub attachment: UnixStream,
}

/// What a keeper tells whoever started it, for as long as they listen.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The colony waits behind this many others.
    Queued(usize),
    /// The command runs. Each phase of the start comes with its length.
    Running(Vec<(String, Duration)>),
    /// The guest is gone, and its output is complete.
    Ended,
    /// Something to tell the user.
    Say(Message),
    /// The job that goes on with the colony's work.
    HandedTo(JobId),
    /// The last notice: the run's exit code.
    Finished(Result<u8>),
}
