//! A short boot on the scratch disk of a colony that has ended, since the host never reads that
//! file system itself.
//!
//! It runs no command. It has no share, no way out and no secret, and it leaves the colony's record
//! alone.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use skep_assets::BASE_IMAGE;
use skep_guest::{AGENT_PORT, BOOT_PORT, Boot, Guest, Repair};
use skep_model::{Context, Error, Fix, Progress, Result, Sandbox};
use skep_vmm::{Vm, VmSpec};

use crate::{LocalSpec, Root};

/// Enough to copy files, and so little that it needs no place in the queue.
const MEMORY_MIB: u32 = 256;
/// For the boot, and again for the stop. Each takes under a second on real hardware, and up to a
/// minute in a busy lab.
const DEADLINE: Duration = Duration::from_secs(300);
/// e2fsck takes minutes for a disk with millions of files.
const REPAIR_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// Completes "cannot …" in an error.
const BOOTING: &str = "boot a VM to reach the colony's disk";

/// A running VM that has a colony's scratch disk mounted.
pub struct ShortBoot {
    vm: Vm,
    guest: Guest,
    spec: LocalSpec,
}

impl ShortBoot {
    /// Boots the colony's image on its scratch disk, which is first made or repaired if need be.
    pub fn start(spec: &LocalSpec, was_synced: bool, progress: &mut dyn Progress) -> Result<Self> {
        match spec.sandbox {
            Sandbox::Vm => {}
            Sandbox::Native | Sandbox::Oci => {
                return Self::start_native(spec, was_synced, progress);
            }
            Sandbox::External => {
                return Err(Error::usage(
                    "in the sandbox `external`, files outside the shares are in reach only while the colony runs",
                ));
            }
        }
        let disk = spec.colony().scratch_disk();
        crate::check_kvm()?;

        if !disk.exists() {
            spec.assets().create_scratch(&disk, spec.disk.0)?;
        } else if !was_synced {
            progress.say(
                "the last stop was not clean, so the scratch disk is checked first".to_owned(),
            );
            repair(spec)?;
        }

        let root = Root::of(&spec.image, &spec.folders)?;
        let (vm, boot_stream) = start_vm(spec, root.file()?.to_owned())?;
        Self::boot(spec, vm, boot_stream)
    }

    fn start_native(
        spec: &LocalSpec,
        was_synced: bool,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        crate::native::check_host(spec.sandbox)?;
        if !was_synced {
            crate::native::tell_of_unclean_stop(spec.sandbox, progress);
        }
        let root = Root::of(&spec.image, &spec.folders)?;
        let no_console = std::fs::File::create("/dev/null").cannot("open /dev/null")?;
        let mut vm = crate::native::start(spec, &root, no_console.into())?;
        let listener = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
        let boot_stream = listener.accept_timeout(DEADLINE).cannot(BOOTING)?;
        Self::boot(spec, vm, boot_stream)
    }

    fn boot(spec: &LocalSpec, vm: Vm, boot_stream: UnixStream) -> Result<Self> {
        Ok(Self {
            vm,
            guest: Boot::new().send(boot_stream, DEADLINE).cannot(BOOTING)?,
            spec: spec.clone(),
        })
    }

    /// Opens a connection on which the guest reads and writes files.
    pub fn files(&self) -> Result<UnixStream> {
        let stream = self.vm.connect(AGENT_PORT).cannot("reach the guest")?;
        self.guest
            .files(stream, DEADLINE)
            .cannot("reach the guest's files")
    }

    /// Returns once all is written to the disk. Every connection for files must be closed first.
    pub fn stop(self) -> Result<()> {
        let stream = self.vm.connect(AGENT_PORT).cannot("reach the guest")?;
        self.guest
            .stop(stream, DEADLINE)
            .cannot("stop the guest cleanly")?;
        self.vm.stop()?;
        if self.spec.sandbox != Sandbox::Vm {
            crate::native::keep_scratch(&self.spec)?;
        }
        Ok(())
    }
}

/// Checks the disk in a VM of its own, since mounting a damaged disk could damage it further.
fn repair(spec: &LocalSpec) -> Result<()> {
    let image = spec.assets().image(BASE_IMAGE)?;
    let (vm, boot_stream) = start_vm(spec, image)?;
    let outcome =
        skep_guest::repair(&boot_stream, REPAIR_DEADLINE).cannot("check the scratch disk")?;
    vm.stop()?;
    match outcome {
        Repair::Sound => Ok(()),
        _ => Err(Error::failed("the scratch disk was not repaired")
            .with_fix(Fix::ResumeToRepair(spec.id.clone()))),
    }
}

/// Returns the VM, and the connection on which its guest waits to be told what to do.
fn start_vm(spec: &LocalSpec, image: PathBuf) -> Result<(Vm, UnixStream)> {
    let kernel = spec.assets().kernel()?;
    let mut machine = VmSpec::new(kernel, image)
        .helper(crate::process::vmm_program())
        .cpus(1)
        .memory_mib(MEMORY_MIB)
        .kernel_args(spec.kernel_args.join(" "))
        .initramfs(skep_guest::initramfs())
        .disk(spec.colony().scratch_disk())
        .listen(BOOT_PORT);
    for &layer in &spec.jail_without {
        machine = machine.danger_without(layer);
    }

    let mut vm = machine.start()?;
    let listener = vm.take_listener(BOOT_PORT).expect("the spec listens on it");
    let boot_stream = listener.accept_timeout(DEADLINE).cannot(BOOTING)?;
    Ok((vm, boot_stream))
}
