//! The messages of the boot and agent connections, and the frames that carry them.
//!
//! The guest dials vsock port 1024 for the boot message and 1025 for each outgoing connection. The
//! host dials 1026 for one command, forwarded connection, copy of files, setting of the clock, or
//! stop.

mod boot;
mod exec;
mod files;
mod frame;
mod outcome;

pub use boot::{
    Ahead, BootReply, Controls, DEFAULT_HOSTNAME, Mount, Phase, Repair, Settled, Setup, Token,
};
pub use exec::{Exec, Reply, Request, STDIN_WINDOW};
pub use files::{Existing, Kind, MAX_DEPTH, Piece, Transfer};
pub use frame::{Frame, MAX_CHUNK, MAX_REQUEST};
pub use outcome::Outcome;
