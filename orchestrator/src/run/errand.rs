//! A colony that does one job for another, such as its checks, with nobody attached.

use std::ffi::OsString;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::Started;
use crate::colony::{Colony, Record, Spec, Store};
use crate::error::{Context, Error, Result};
use crate::keeper::Notice;
use crate::link::{self, Request};

/// How often `stopped` is asked.
const PAUSE: Duration = Duration::from_millis(250);

/// Makes the folder of a colony with `parent`'s settings, but with read-only mounts and no agent, provider or checkout.
pub(crate) fn spec(parent: &Spec, purpose: &str, command: Vec<OsString>) -> Result<Spec> {
    let mut settings = parent.settings.clone();
    settings.mounts.iter_mut().for_each(|mount| mount.writable = false);
    settings.gateway.given.clear();
    let mut spec = Spec::new(&Colony::create(&parent.folders)?, parent.folders.clone(), settings, command);
    (spec.parent, spec.purpose) = (Some(parent.id.clone()), Some(format!("{purpose} for {}", parent.id)));
    (spec.launcher, spec.repository) = (parent.launcher.clone(), parent.repository.clone());
    Ok(spec)
}

/// Runs it to its end, which comes early once `stopped` says so, or if this process dies.
pub(crate) fn run(spec: &Spec, store: &Store, stopped: &dyn Fn() -> bool) -> Result<Record> {
    spec.save()?;
    store.insert(spec)?;
    let Started { mut keeper, link, .. } = super::start_keeper(&spec.colony())?;
    let outcome = loop {
        if stopped() {
            // If the keeper is gone, the notices end.
            let _ = link::send(&link, &Request::Stop(libc::SIGTERM));
        }
        if poll(&mut [PollFd::new(&link, PollFlags::IN)], PAUSE.try_into().ok().as_ref()) != Ok(1) {
            continue;
        }
        match link::receive(&link) {
            Ok(Notice::Finished(outcome)) => break outcome,
            Ok(_) => {}
            Err(_) => break Err(Error::failed(format_args!("the keeper of colony {} died", spec.id))),
        }
    };
    keeper.wait().cannot("wait for the keeper")?;
    outcome.and_then(|_| store.find(&spec.id))
}
