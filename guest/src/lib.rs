//! Runs commands in a skep microVM: the guest's programs, the host-guest protocol and its host-side client.
//!
//! Boot a VM with [`initramfs`], an erofs root as its first disk, and vsock. This crate only needs the streams:
//!
//! ```no_run
//! use std::{os::unix::net::UnixStream, time::Duration};
//! use skep_guest::{AGENT_PORT, BOOT_PORT, Boot, Command};
//!
//! # fn accept(_: u32) -> std::io::Result<UnixStream> { unimplemented!() }
//! # fn connect(_: u32) -> std::io::Result<UnixStream> { unimplemented!() }
//! let timeout = Duration::from_secs(30);
//! let guest = Boot::new().mount_read_only("src", "/src").send(accept(BOOT_PORT)?, timeout)?;
//! let output = guest.output(connect(AGENT_PORT)?, &Command::new("ls").arg("/src"))?;
//! println!("ls {}: {}", output.outcome, output.stdout.escape_ascii());
//! guest.stop(connect(AGENT_PORT)?, timeout)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The client takes every byte from the guest as hostile: sizes are bounded, text is escaped, and what no honest guest
//! sends is an [`Error::Protocol`].

mod client;
pub mod egress;
mod error;
#[cfg(any(test, fuzzing))]
mod hostile;
// These two are public for `skep-agentd` alone, which is always built with the same version of this crate.
#[doc(hidden)]
pub mod init;
#[doc(hidden)]
pub mod protocol;

pub use client::{Boot, Event, Execution, Guest, Input, Output, settle};
pub use error::{Error, Violation};
#[cfg(fuzzing)]
pub use hostile::fuzz_protocol;
pub use protocol::{Command, Outcome, Phase, Token};

/// The host's vsock port that the guest dials for its [`Boot`] message.
pub const BOOT_PORT: u32 = 1024;
/// The host's vsock port that the guest dials for each outgoing connection: see [`egress`].
pub const EGRESS_PORT: u32 = 1025;
/// The guest's vsock port that the host dials for each command, and to stop the guest.
pub const AGENT_PORT: u32 = 1026;

/// The guest's programs, as an uncompressed cpio archive for the kernel. It needs no kernel arguments.
pub fn initramfs() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/initramfs.cpio"))
}
