//! Spares. A keeper that ends leaves one: a new process with a started VM and a broker that has its
//! CA, and with no share, secret, policy, variable or descriptor of any caller's. The next launch
//! that it fits claims it, and it becomes that colony's keeper.
//!
//! A spare listens at a name that follows from the state folder, so there is at most one for each.
//! A claim goes like this:
//!
//! 1. The caller sends its [`Fit`]. A spare that has another ends, to make way for one that fits.
//! 2. The spare answers `true`. Until the caller has read that, it may give up and start a keeper.
//! 3. The caller sends what a keeper would inherit, and the connection becomes the keeper's link.

mod claim;
mod fit;
mod parked;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use skep_model::Folders;

pub(crate) use self::claim::claim;
pub(super) use self::claim::dismiss;
pub(crate) use self::fit::Fit;
pub(super) use self::parked::{Claimed, Spare, await_claim};
use super::machine::Machine;
use crate::link;
use crate::process::{self, Role};

/// What a spare is started with.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) machine: Machine,
    pub(super) fit: Fit,
    pub(super) folders: Folders,
}

/// Starts a spare, unless there is one. It begins its work once this process has exited.
pub(super) fn leave(order: &Order, colony_folder: PathBuf) -> io::Result<()> {
    // The name is taken now, so that a launch which follows at once finds it.
    let listener = match UnixListener::bind_addr(&address(&order.folders)?) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(()),
        bound => bound?,
    };
    let (link, far_link) = UnixStream::pair()?;

    let mut command = process::command(Role::Spare);
    command.env_clear();
    if skep_lab::inside() {
        command.env("SKEP_LAB", "1");
    }
    // The argument makes room for the one that a keeper shows; see `process::retitle_as_keeper`.
    command
        .arg(colony_folder.with_file_name("(none-yet)"))
        .current_dir("/")
        .stdin(OwnedFd::from(far_link))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;

    link::send(&link, order)?;
    link::send_descriptors(&link, [listener.into()])?;
    // The spare waits for this to close.
    std::mem::forget(link);
    Ok(())
}

/// Where this user's spare for these folders listens. The name is in the abstract namespace, which
/// has no permissions, so each end checks who the other is.
fn address(folders: &Folders) -> io::Result<SocketAddr> {
    let mut name = DefaultHasher::new();
    (rustix::process::geteuid().as_raw(), &folders.state).hash(&mut name);
    SocketAddr::from_abstract_name(format!("skep-spare-{:016x}", name.finish()))
}

fn is_this_user(peer: &UnixStream) -> bool {
    crate::call::is_from(peer, rustix::process::geteuid().as_raw())
}

/// The folder of the spares' scratch disks. It is beside the colonies, to which a disk moves.
fn disks(folders: &Folders) -> PathBuf {
    folders.state.join("spares")
}

/// Removes the disks of spares that were killed. A lab and its host may each have a live one.
fn remove_abandoned_disks(folders: &Folders) {
    for entry in fs::read_dir(disks(folders)).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|disk| disk.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > 2 * parked::MAX_IDLE)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
