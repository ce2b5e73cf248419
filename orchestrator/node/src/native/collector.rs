//! Takes back the shares of an external guest, which writes them to one file as it ends.
//!
//! The guest holds that file's lock for as long as it lives. The keeper then collects; if it has
//! died, a process that it started for this does.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use skep_guest::archive::{self, Origin};
use skep_model::{Context, Error, LogEvent, Progress, Result, Sandbox, text};
use skep_store::{EventLog, create_private};
use skep_vmm::ShareEvent;

use super::mirror::mirror;
use crate::keeper::shares::{self, Folder};
use crate::process::{self, Role};
use crate::{LocalSpec, link};

/// Writing a worktree of gigabytes takes a minute. This ends the wait for a guest that a command has
/// stopped, or that cannot kill one.
const PATIENCE: Duration = Duration::from_secs(600);

/// Makes the file that the guest is to write, and locks it.
pub(super) fn expect_return(spec: &LocalSpec) -> Result<File> {
    let file = File::create_new(spec.colony().returned_file());
    let file = file.cannot("create a file in the colony's folder")?;
    file.lock().cannot("lock a file in the colony's folder")?;
    Ok(file)
}

/// The process that collects if the keeper has not done so by the time that this is gone.
pub(crate) struct StandIn {
    process: Child,
    /// Nothing is sent on it after the spec. Its end is the signal.
    _socket: UnixStream,
    returned: PathBuf,
}

impl StandIn {
    /// `None` unless the colony is external.
    pub(crate) fn start(spec: &LocalSpec) -> Result<Option<Self>> {
        if spec.sandbox != Sandbox::External {
            return Ok(None);
        }
        let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
        let process = process::command(Role::Collector)
            .env_clear()
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .cannot("start the collector")?;
        link::send(&socket, spec).cannot("instruct the collector")?;
        Ok(Some(Self {
            process,
            _socket: socket,
            returned: spec.colony().returned_file(),
        }))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if !self.returned.exists() {
            // Both fail only if it has been reaped already.
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// The stand-in's `main`. Its standard input is a socket to the keeper.
pub fn run() -> Result<()> {
    let mut keeper = link::inherited(io::stdin().as_fd(), rustix::stdio::dup2_stdin)
        .cannot("take the keeper's socket")?;
    let spec: LocalSpec = link::receive(&keeper).cannot("read the colony's spec")?;
    let _ = keeper.read(&mut [0]);

    let Ok(file) = File::open(spec.colony().returned_file()) else {
        return Ok(());
    };
    file.lock().cannot("wait for the guest")?;
    take_back(&spec, file, &mut drop).map(drop)
}

/// Waits for the guest's end, and takes its shares back, unless that has been done. It tells `progress`
/// what has not come back, and returns whether the guest could read all of its files.
pub fn collect(spec: &LocalSpec, progress: &mut dyn Progress) -> Result<bool> {
    let file = match File::open(spec.colony().returned_file()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        opened => opened.cannot("open the files that the platform has returned")?,
    };
    let (locked, when_locked) = mpsc::channel();
    thread::spawn(move || locked.send(file.lock().map(|()| file)));
    let file = when_locked.recv_timeout(PATIENCE).map_err(|_| {
        Error::failed(
            "the guest has not ended on the platform; once its commands are killed there, its files come back",
        )
    })?;
    take_back(spec, file.cannot("wait for the guest")?, progress)
}

/// The caller has the lock of `file`. This can be repeated after a crash at any point.
fn take_back(spec: &LocalSpec, file: File, progress: &mut dyn Progress) -> Result<bool> {
    if file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
        return Ok(true);
    }
    let all = shares::own_folders(spec)?;
    let folders = Vec::from_iter(all.iter().filter(|folder| folder.writable));
    let drafts = spec.colony().folder.join("returning");
    let _ = fs::remove_dir_all(&drafts);

    // No share changes until all have been read.
    let mut unreadable = Vec::new();
    let mut stream = BufReader::new(&file);
    for folder in &folders {
        let draft = drafts.join(folder.name);
        create_private(&draft)?;
        match archive::read(&mut stream, &draft, Origin::Other) {
            Ok(left_out) => unreadable.extend(left_out),
            Err(error) => {
                let _ = fs::remove_dir_all(&drafts);
                return Err(explain_failure(spec, &error));
            }
        }
    }

    // Nobody may be attached, so the log gets what `progress` does.
    let mut log = EventLog::create(&spec.colony())?.hiding(&spec.passwords);
    for file in &unreadable {
        log.add(LogEvent::LeftOut(file.clone()))?;
    }
    let mut changed_pins = Vec::new();
    for folder in &folders {
        let draft = drafts.join(folder.name);
        for path in find_changed_pins(folder, &draft, &all)? {
            changed_pins.push(path.clone());
            let share = folder.name.to_owned();
            log.add(LogEvent::Share(ShareEvent::Pinned { share, path }))?;
        }
        let trash = draft.with_extension("trash");
        create_private(&trash)?;
        let share = folder.pinned_share();
        mirror(&draft, &folder.host, &trash, |name| {
            share.is_pinned(name.as_bytes())
        })
        .cannot(format_args!("update {}", folder.host.display()))?;
    }
    if super::draft(spec).exists() {
        super::keep_scratch(spec)?;
    }

    fs::remove_file(spec.colony().returned_file()).cannot("remove the returned stream")?;
    // The next run tries again.
    let _ = fs::remove_dir_all(&drafts);

    if !changed_pins.is_empty() {
        progress.say(text::listed(
            "changes to pinned paths are dropped",
            &changed_pins,
        ));
    }
    if !unreadable.is_empty() {
        progress.say(text::listed(
            "these could not be read on the platform, and are left out",
            &unreadable,
        ));
    }
    Ok(unreadable.is_empty())
}

/// A stream that is not whole is removed: its guest has not cleared the platform. Any other stays, as
/// the only copy.
fn explain_failure(spec: &LocalSpec, error: &io::Error) -> Error {
    let file = spec.colony().returned_file();
    if error.kind() == ErrorKind::UnexpectedEof {
        let _ = fs::remove_file(file);
        return Error::failed(format_args!(
            "no files came back from the platform, and {} may say why; if the platform lasts, any work is still in /workspace and /harness there",
            spec.colony().console_log().display()
        ));
    }
    Error::failed(format_args!(
        "cannot take the files back from the platform: {error}; `skep resume` tries again, unless you remove {}",
        file.display()
    ))
}

/// The pinned names whose entries differ between `folder` and its `draft`.
fn find_changed_pins(folder: &Folder, draft: &Path, all: &[Folder]) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for top in [&folder.host, draft] {
        names.extend(archive::names_in(top).cannot("find the pinned files")?);
    }
    let share = folder.pinned_share();

    let mut changed = Vec::new();
    for name in names.iter().filter(|name| share.is_pinned(name.as_bytes())) {
        // Another share, such as `.git`, comes back by itself.
        let path = Path::new(folder.guest).join(name);
        let is_mount_point = all.iter().any(|inner| Path::new(inner.guest) == path);
        if !is_mount_point && fingerprint(&folder.host, name) != fingerprint(draft, name) {
            changed.push(name.to_string_lossy().into_owned());
        }
    }
    Ok(changed)
}

/// Tells whether two trees are alike, for a message. `None` if there is no such tree.
fn fingerprint(top: &Path, name: &OsStr) -> Option<u64> {
    struct Hashing(DefaultHasher);

    impl io::Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut hashing = Hashing(DefaultHasher::new());
    let left_out = archive::write(top, &[name], &mut hashing).ok()?;
    left_out.is_empty().then(|| hashing.0.finish())
}
