//! The messages of the boot and agent connections, and the frames that carry them.

mod boot;
mod exec;
mod frame;
mod outcome;

pub use boot::{BootReply, Controls, Mount, Phase, Settled, Setup, Token};
pub use exec::{Exec, Reply, Request, STDIN_WINDOW};
pub use frame::{Frame, MAX_CHUNK, MAX_REQUEST};
pub use outcome::Outcome;
