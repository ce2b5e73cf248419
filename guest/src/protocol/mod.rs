//! The messages of the boot and agent connections, and the frames that carry them.

mod boot;
mod exec;
mod frame;

pub use boot::{BootReply, Controls, Mount, Phase, Settled, Setup, Token};
pub use exec::{Command, Outcome, Reply, Request, STDIN_WINDOW};
pub use frame::{Frame, MAX_CHUNK, MAX_REQUEST};
