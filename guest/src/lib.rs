//! Runs commands in a skep microVM: the guest's programs, the host-guest protocol and its host-side
//! client.
//!
//! Boot a VM with [`initramfs`], an erofs root as its first disk, and vsock. This crate needs only
//! the streams, which here come from `skep-vmm`:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use skep_guest::{AGENT_PORT, BOOT_PORT, Boot, Command};
//! use skep_vmm::{Share, VmSpec};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     skep_vmm::run_helper_if_asked();
//!     let timeout = Duration::from_secs(60);
//!
//!     let mut vm = VmSpec::new("vmlinux", "root.erofs")
//!         .initramfs(skep_guest::initramfs())
//!         .listen(BOOT_PORT)
//!         .share(Share::read_only("src", "src"))
//!         .start()?;
//!     let parked = vm.take_listener(BOOT_PORT).ok_or("no listener")?.accept_timeout(timeout)?;
//!     let guest = Boot::new().mount_read_only("src", "/src").send(parked, timeout)?;
//!
//!     let output = guest.output(vm.connect(AGENT_PORT)?, &Command::new("ls").arg("/src"))?;
//!     println!("ls {}: {}", output.outcome, output.stdout.escape_ascii());
//!     Ok(guest.stop(vm.connect(AGENT_PORT)?, timeout)?)
//! }
//! ```
//!
//! The client takes every byte from the guest as hostile: sizes are bounded, text is escaped, and
//! what no honest guest sends is an [`Error::Protocol`].

mod client;
pub mod egress;
mod error;
#[cfg(any(test, fuzzing))]
mod hostile;
// These are not part of the API. They are for `skep-agentd` and `skep`, which are always built with
// this very version.
#[doc(hidden)]
pub mod archive;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod init;
#[doc(hidden)]
pub mod protocol;

pub use client::{
    Boot, Command, Event, Execution, Guest, Input, Output, prepare, repair, settle, trust_ahead,
};
pub use error::{Error, Violation};
#[cfg(fuzzing)]
pub use hostile::fuzz_protocol;
pub use protocol::{Outcome, Phase, Repair, Token};

/// The host's vsock port that the guest dials for its [`Boot`] message.
pub const BOOT_PORT: u32 = 1024;
/// The host's vsock port that the guest dials for each outgoing connection: see [`egress`].
pub const EGRESS_PORT: u32 = 1025;
/// The guest's vsock port that the host dials for each command, and to stop the guest.
pub const AGENT_PORT: u32 = 1026;

/// The same programs as a static executable, for a guest that runs on the host's kernel.
#[doc(hidden)]
pub fn program() -> &'static [u8] {
    // It is the archive's only file, and the kernel ignores the trailer behind it.
    let archive = initramfs();
    let start = archive.windows(4).position(|bytes| bytes == b"\x7fELF");
    &archive[start.unwrap_or_default()..]
}

/// The guest's programs, as an uncompressed cpio archive for the kernel. It needs no kernel
/// arguments.
pub fn initramfs() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/initramfs.cpio"))
}
