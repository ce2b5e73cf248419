//! Starts a colony's guest without a VM. It gives the same [`Vm`] handle, so the keeper and the
//! broker run such a colony as they do any other.

mod unpacked;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use skep_guest::{BOOT_PORT, EGRESS_PORT};
use skep_model::{Context, Error, Result};
use skep_vmm::{NativeSpec, Vm};

use crate::{LocalSpec, Root, process};

/// The first Linux whose tmpfs has the attributes that an overlay in a user namespace needs.
const OLDEST_KERNEL: [u32; 2] = [6, 6];

/// What a run tells its user if the one before it ended without saving.
pub(crate) const SCRATCH_LOST: &str =
    "the last stop was not clean, so what that run wrote outside its shares is lost";

/// Checks what can be known of this host without starting a guest.
pub fn check_host() -> Result<()> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if !is_recent(&release) {
        let [major, minor] = OLDEST_KERNEL;
        return Err(Error::failed(format_args!(
            "the sandbox `native` cannot run on Linux {release}; use {major}.{minor} or later"
        )));
    }
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    fuse.map_err(|cause| {
        Error::failed(format_args!(
            "the sandbox `native` cannot open /dev/fuse: {cause}; \
             load the module `fuse`, and give the device mode 666"
        ))
    })?;
    unpacked::check_tool()
}

fn is_recent(release: &str) -> bool {
    let numbers = release.split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = numbers.map_while(|text| text.parse().ok()).collect();
    version[..] >= OLDEST_KERNEL[..]
}

/// What the user is told each time that such a colony starts.
pub(crate) fn caveat() -> String {
    let unlimited = if rustix::process::geteuid().is_root() {
        "memory, CPUs and, as root started it, processes"
    } else {
        "memory and CPUs"
    };
    format!(
        "sandbox `native`: this colony trusts the host's kernel, and has no limit on {unlimited}"
    )
}

/// The host's kernel, for the record of what a colony ran on.
pub(crate) fn kernel() -> String {
    let system = rustix::system::uname();
    format!("host:{}", system.release().to_string_lossy())
}

/// Starts the guest, which then waits for its shares and its boot message. Call [`finish`] once it
/// has been reaped.
pub(crate) fn start(spec: &LocalSpec, root: &Root, console: OwnedFd) -> Result<Vm> {
    let saved = match File::open(spec.colony().scratch_disk()) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened.cannot("open the colony's saved files")?),
    };
    let native = NativeSpec {
        program: skep_guest::program(),
        image: unpacked::folder(root, &spec.folders)?,
        scratch_bytes: spec.disk.0.min(spec.memory.0),
        saved,
        save_to: File::create(draft(spec)).cannot("create a file in the colony's folder")?,
        ports: vec![BOOT_PORT, EGRESS_PORT],
        console,
        helper: process::vmm_program(),
    };
    Ok(native.start()?)
}

/// Keeps what the guest has saved, if it acknowledged that as `synced`. Otherwise the files of its
/// last clean stop stay.
pub(crate) fn finish(spec: &LocalSpec, synced: bool) -> Result<()> {
    let draft = draft(spec);
    if !synced {
        // The next run empties it, if this fails.
        let _ = fs::remove_file(draft);
        return Ok(());
    }
    File::open(&draft)
        .and_then(|file| file.sync_data())
        .and_then(|()| fs::rename(&draft, spec.colony().scratch_disk()))
        .cannot("keep the colony's saved files")
}

fn draft(spec: &LocalSpec) -> PathBuf {
    spec.colony().scratch_disk().with_extension("new")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_judged_by_its_numbers() {
        for release in ["6.6.0", "6.12.48+deb13-amd64", "7.0"] {
            assert!(is_recent(release), "{release}");
        }
        for release in ["6.5.13", "6.1.0-40-amd64", "5.15.0", ""] {
            assert!(!is_recent(release), "{release}");
        }
    }
}
