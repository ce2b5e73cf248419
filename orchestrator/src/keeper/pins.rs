//! Checks the share server's work from outside it: a pinned path that changes on the host means that the guest has
//! defeated it.

use std::collections::BTreeMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::inbox::{Event, Inbox};
use crate::colony::Spec;
use crate::error::{Context, Result};

/// A path's mode, size and change time. Nothing but the clock can set the last.
type State = BTreeMap<PathBuf, (u32, u64, i64, i64)>;

pub(super) struct Pins {
    paths: Vec<PathBuf>,
    before: State,
}

impl Pins {
    /// Notes the state of the worktree's pinned paths, and has `inbox` told whenever one may have changed.
    pub(super) fn record(spec: &Spec, inbox: &Inbox) -> Result<Self> {
        let shares = spec.checkout.iter().flat_map(|checkout| checkout.shares());
        let paths: Vec<_> =
            shares.flat_map(|share| share.pins.iter().map(|pin| share.host.join(pin)).collect::<Vec<_>>()).collect();
        let pins = Self { before: state(&paths), paths };
        if !pins.paths.is_empty() {
            pins.watch(inbox).cannot("watch the pinned files (raise the sysctl fs.inotify.max_user_instances)")?;
        }
        Ok(pins)
    }

    /// A pinned path that is not as it was.
    pub(super) fn changed(&self) -> Option<PathBuf> {
        let now = state(&self.paths);
        now.keys().chain(self.before.keys()).find(|path| now.get(*path) != self.before.get(*path)).cloned()
    }

    fn watch(&self, inbox: &Inbox) -> rustix::io::Result<()> {
        let changes =
            WatchFlags::ATTRIB | WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let inotify = inotify::init(CreateFlags::CLOEXEC)?;
        let top = inotify::add_watch(&inotify, self.paths[0].parent().unwrap_or(Path::new("/")), changes)?;
        for (folder, _) in self.before.iter().filter(|(_, (mode, ..))| mode & libc::S_IFMT == libc::S_IFDIR) {
            inotify::add_watch(&inotify, folder, changes)?;
        }
        let names: Vec<_> = self.paths.iter().filter_map(|path| Some(path.file_name()?.as_bytes().to_vec())).collect();
        let post = inbox.post();
        std::thread::spawn(move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                if event.wd() != top
                    || event.file_name().is_some_and(|name| names.iter().any(|pin| pin == name.to_bytes()))
                {
                    post(Event::PinTouched);
                }
            }
        });
        Ok(())
    }
}

fn state(paths: &[PathBuf]) -> State {
    let (mut state, mut pending) = (State::new(), paths.to_vec());
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        state.insert(path, (metadata.mode(), metadata.size(), metadata.ctime(), metadata.ctime_nsec()));
    }
    state
}
