//! Starts a colony's guest without a VM. It gives the same [`Vm`] handle, so the keeper and the
//! broker run such a colony as they do any other.

pub mod collector;
mod external;
mod meeting;
mod mirror;
pub(crate) mod oci;
pub mod probe;
mod unpacked;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use skep_guest::{BOOT_PORT, EGRESS_PORT};
use skep_model::{Context, Ending, Error, Progress, Result, Sandbox};
use skep_vmm::{NativeSpec, Starter, Vm};

pub use self::meeting::launcher_variables;
pub use self::unpacked::prune as prune_images;
use crate::{LocalSpec, Root, process};

/// The first Linux whose tmpfs has the attributes that an overlay in a user namespace needs.
const OLDEST_KERNEL: [u32; 2] = [6, 6];

/// What init gets beside its sockets, each by its name.
type Descriptors = Vec<(String, OwnedFd)>;

/// Checks what can be known of this host without starting a guest.
pub fn check_host(sandbox: Sandbox) -> Result<()> {
    match sandbox {
        Sandbox::Vm => crate::check_kvm(),
        Sandbox::Native => check_kernel(sandbox).and_then(|()| unpacked::check_tool()),
        Sandbox::Oci => oci::check_user().and_then(|()| check_kernel(sandbox)),
        Sandbox::External => Ok(()),
    }
}

fn check_kernel(sandbox: Sandbox) -> Result<()> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if !is_recent(&release) {
        let [major, minor] = OLDEST_KERNEL;
        return Err(Error::failed(format_args!(
            "the sandbox `{sandbox}` cannot run on Linux {release}; use {major}.{minor} or later"
        )));
    }
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    fuse.map(drop).map_err(|cause| {
        Error::failed(format_args!(
            "the sandbox `{sandbox}` cannot open /dev/fuse: {cause}; \
             load the module `fuse`, and give the device mode 666"
        ))
    })
}

fn is_recent(release: &str) -> bool {
    let numbers = release.split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = numbers.map_while(|text| text.parse().ok()).collect();
    version[..] >= OLDEST_KERNEL[..]
}

/// What the user is told each time that such a colony starts.
pub(crate) fn caveat(sandbox: Sandbox) -> String {
    let caveat = format!("the sandbox `{sandbox}` {}", sandbox.trust());
    if sandbox == Sandbox::Native && rustix::process::geteuid().is_root() {
        return caveat + "; under root, it does not limit processes either";
    }
    caveat
}

/// Says what a run lacks because the one before it did not stop cleanly.
pub(crate) fn tell_of_unclean_stop(sandbox: Sandbox, progress: &mut dyn Progress) {
    // An external guest gives all back also when its keeper dies.
    if sandbox != Sandbox::External {
        progress
            .say("the last stop was not clean, so what that run wrote outside its shares is lost");
    }
}

/// The host's kernel, for the record of what a colony ran on.
pub(crate) fn kernel() -> String {
    let system = rustix::system::uname();
    format!("host:{}", system.release().to_string_lossy())
}

/// Starts the guest, which then waits for its shares and its boot message. Call [`finish`] once it
/// has been reaped.
pub(crate) fn start(spec: &LocalSpec, root: &Root, console: OwnedFd) -> Result<Vm> {
    let scratch_bytes = spec.disk.0.min(spec.memory.0);
    let mut descriptors = scratch_descriptors(spec)?;
    // This is removed on drop, so it must last until init has called.
    let meeting;
    let starter = match spec.sandbox {
        Sandbox::Oci => {
            meeting = meeting::Meeting::for_this_user(&spec.sandbox_options)?;
            Starter::Launcher(oci::launcher(spec, &meeting, scratch_bytes))
        }
        Sandbox::External => {
            meeting = meeting::Meeting::for_any_user(&spec.sandbox_options)?;
            descriptors.extend(external::share_descriptors(spec)?);
            Starter::Launcher(external::launcher(spec, &meeting))
        }
        Sandbox::Vm | Sandbox::Native => {
            let image = unpacked::take(root, spec)?;
            descriptors.push(("IMAGE_IN_USE".to_owned(), image.in_use.into()));
            let scratch_bytes = scratch_bytes.to_string();
            Starter::Namespaces {
                program: skep_guest::program(),
                arguments: vec!["--native".into(), image.folder.into(), scratch_bytes.into()],
            }
        }
    };
    let native = NativeSpec {
        starter,
        descriptors,
        ports: vec![BOOT_PORT, EGRESS_PORT],
        console,
        helper: process::vmm_program(),
    };
    Ok(native.start()?)
}

/// The files from which the guest restores what is outside its shares, and to which it saves that.
fn scratch_descriptors(spec: &LocalSpec) -> Result<Descriptors> {
    let save_to = File::create(draft(spec)).cannot("create a file in the colony's folder")?;
    let mut descriptors = vec![("SAVE_TO".to_owned(), save_to.into())];
    match File::open(spec.colony().scratch_disk()) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        opened => {
            let saved = opened.cannot("open the colony's saved files")?;
            descriptors.push(("SAVED".to_owned(), saved.into()));
        }
    }
    Ok(descriptors)
}

/// Keeps what the guest has left. `synced` is whether it has acknowledged its stop. Both that and
/// `ending` change if an external guest's files do not come back.
pub(crate) fn finish(
    spec: &LocalSpec,
    ending: &mut Ending,
    synced: &mut bool,
    progress: &mut dyn Progress,
) -> Result<()> {
    if spec.sandbox == Sandbox::External {
        match collector::collect(spec, progress) {
            // A file that is left out would else be published as removed.
            Ok(is_whole) => *synced &= is_whole,
            Err(error) => {
                *synced = false;
                external::add_failure(ending, error);
            }
        }
        return Ok(());
    }
    if *synced {
        return keep_scratch(spec);
    }
    // The files of the last clean stop stay. The next run empties the draft, if this fails.
    let _ = fs::remove_file(draft(spec));
    Ok(())
}

/// Makes what the guest has saved the colony's scratch files.
pub(crate) fn keep_scratch(spec: &LocalSpec) -> Result<()> {
    let draft = draft(spec);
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
