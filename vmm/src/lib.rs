//! A minimal KVM virtual machine monitor: PVH boot, block, vsock, virtio-fs, entropy, free-page
//! reporting, a serial console, snapshots, and no network card.
//!
//! ```no_run
//! use skep_vmm::{Share, VmSpec};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     skep_vmm::run_helper_if_asked();
//!
//!     let vm = VmSpec::new("vmlinux", "root.erofs")
//!         .memory_mib(256)
//!         .share(Share::read_only("src", "src"))
//!         .kernel_args("init=/sbin/reboot -- -f")
//!         .start()?;
//!     let exit = vm.wait()?; // Dropping a `Vm` stops and reaps it.
//!     println!("{}", exit.reason);
//!     Ok(())
//! }
//! ```
//!
//! A [`Vm`] is a handle to two helper processes, the VMM and the share server. Each is jailed (see
//! [`Layer`]), so a guest that breaks one gains nothing of the embedding program, and a seccomp
//! kill does not take that program down. The library starts no thread in the embedding process and
//! leaves its signal handlers, umask and working folder alone. The helpers are that process's
//! children, so it must not ignore `SIGCHLD` or wait for any child at all, or the reason for a VM's
//! end can be lost.
//!
//! To run commands in the guest, boot it with the programs of the `skep-guest` crate. The folder
//! `examples/` of skep's repository has whole programs.

mod channel;
mod devices;
mod error;
mod exit;
mod helper;
mod jail;
mod kvm;
mod machine;
mod native;
mod share;
mod socket;
mod spec;
mod vm;

#[cfg(fuzzing)]
pub use devices::hostile::{queues as fuzz_queues, vsock as fuzz_vsock};
pub use error::Error;
pub use exit::{Exit, ExitReason, Helper};
pub use helper::run_helper_if_asked;
pub use jail::{Layer, SystemCall, Witness, landlock_forbids_moves};
pub use kvm::{KvmError, check_kvm};
pub use machine::ExitCounts;
// This is not part of the API. It is for `skep`, whose guest programs know the layout that it makes.
#[doc(hidden)]
pub use native::{Launcher, NativeSpec, Starter};
#[cfg(fuzzing)]
pub use share::hostile::requests as fuzz_share;
pub use share::{Share, ShareEvent};
pub use socket::{Connector, Listener};
pub use spec::VmSpec;
pub use vm::Vm;

/// Locks a mutex, and ignores poisoning. That is safe because a panic in a helper ends the whole
/// process, and no lock in the embedder guards a half-made change.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
