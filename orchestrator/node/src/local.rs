//! The node that is this machine. It needs no daemon: each keeper is a process of its own.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Signal, pidfd_send_signal};
use skep_assets::Assets;
use skep_model::{Context, Error, Fix, Folders, Result, Spec};
use skep_store::Lease;

use crate::call::{self, Call};
use crate::keeper::{self, Assignment, Fit};
use crate::process::{self, Role};
use crate::{LocalSpec, Node, Started, link};

/// Runs colonies on this machine's KVM.
pub struct LocalNode {
    folders: Folders,
}

impl LocalNode {
    /// A node that keeps colonies, and finds its assets and secrets, in `folders`.
    pub fn new(folders: Folders) -> Self {
        Self { folders }
    }
}

impl Node for LocalNode {
    fn check_ready(&self) -> Result<()> {
        check_kvm()?;
        Assets::new(&self.folders.cache).kernel()?;
        Ok(())
    }

    /// The keeper, which may be a spare, gets this process's environment and working folder, from
    /// which it fetches secrets.
    fn start(&self, spec: &Spec) -> Result<Started> {
        let spec = LocalSpec {
            spec: spec.clone(),
            folders: self.folders.clone(),
        };
        let (attachment, far_attachment) = UnixStream::pair().cannot("create a socket pair")?;
        let log = start_log(&spec.colony().keeper_log()).cannot("create the keeper's log")?;

        let fit = Fit::of(&spec);
        let assignment = Assignment { spec, fit };
        if let Some(fit) = fit
            && let Ok(link) = keeper::claim_spare(&self.folders, fit, &far_attachment, &log)
            && link::send(&link, &assignment).is_ok()
        {
            return Ok(Started { link, attachment });
        }

        let (link, far_link) = UnixStream::pair().cannot("create a socket pair")?;
        // The argument only tells a person who lists the processes which colony this is.
        let keeper = process::command(Role::Keeper)
            .arg(assignment.spec.colony().folder)
            .stdin(OwnedFd::from(far_attachment))
            .stdout(OwnedFd::from(far_link))
            .stderr(log)
            .spawn()
            .cannot("start the keeper")?;
        process::reap_later(keeper);

        link::send(&link, &assignment).cannot("send the keeper its spec")?;
        Ok(Started { link, attachment })
    }

    fn call(&self, _: &str, lease: &Lease, call: &Call) -> Result<Option<UnixStream>> {
        call::make(lease, call)
    }

    /// The guest writes to that very folder.
    fn fetch_work(&self, _: &str, _: &Lease) -> Result<()> {
        Ok(())
    }

    fn stop(&self, _: &str, lease: &Lease) -> Result<()> {
        if let Some(pidfd) = lease.process.open() {
            // This fails only if the keeper has just ended by itself.
            let _ = pidfd_send_signal(pidfd, Signal::TERM);
        }
        lease.process.wait()
    }
}

/// Empties the keeper's log, and opens it for appending, because a worker writes to it too.
fn start_log(path: &Path) -> io::Result<File> {
    File::create(path)?;
    File::options().append(true).open(path)
}

/// Checks that this machine's KVM can be used.
pub fn check_kvm() -> Result<()> {
    skep_vmm::check_kvm().map_err(|cause| Error::failed(cause).with_fix(Fix::UseLab))
}
