//! An external guest's files. They are plain folders, at the paths where a VM mounts its shares.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::archive::{self, Origin};
use crate::init::Context;
use crate::init::native::greeting::given;
use crate::protocol::Mount;

/// Every share is in one of these.
const TOPS: [&str; 2] = ["/harness", "/workspace"];
/// What takes the scratch disk's place.
const SCRATCH: &str = "/harness/scratch";
pub(super) const HOME: &str = "/harness/scratch/home";
pub(super) const TEMPORARY: &str = "/harness/scratch/tmp";

/// The sole use of [`TOPS`], which were empty when it began.
pub(super) struct Claim {
    _lock: File,
}

impl Claim {
    /// Fails if another colony has them.
    pub fn take() -> io::Result<Self> {
        for top in TOPS {
            let writable = fs::create_dir_all(top)
                .and_then(|()| Ok(rustix::fs::access(top, rustix::fs::Access::WRITE_OK)?));
            writable.map_err(|cause| {
                io::Error::other(format!(
                    "the command's user cannot write to {top} on the platform: {cause}; \
                     make it an empty folder of that user's"
                ))
            })?;
        }

        let lock = File::open(TOPS[0])?;
        if lock.try_lock().is_err() {
            return Err(io::Error::other(
                "another colony runs on the platform; wait for it, or set `queue.colonies = 1`",
            ));
        }
        for top in TOPS {
            if !archive::names_in(Path::new(top))?.is_empty() {
                return Err(io::Error::other(format!(
                    "{top} on the platform is not empty, and may hold the work of a colony that was \
                     killed; move away what you need, and empty it"
                )));
            }
        }
        Ok(Self { _lock: lock })
    }

    /// Copies in the shares, and the scratch files of the last run.
    pub fn fill(&self, mounts: &[Mount]) -> io::Result<()> {
        let mut shares = BufReader::new(given("SHARES")?);
        for Mount { path, .. } in mounts {
            let left_out = fs::create_dir_all(path)
                .and_then(|()| archive::read(&mut shares, Path::new(path), Origin::Other))
                .context(format_args!("copy in {path}"))?;
            if let Some(first) = left_out.first() {
                return Err(io::Error::other(format!("the host cannot read {first}")));
            }
        }

        fs::create_dir(SCRATCH)?;
        if let Ok(saved) = given("SAVED") {
            archive::read(BufReader::new(saved), Path::new(SCRATCH), Origin::Other)
                .context("restore the files of the last run")?;
        }
        fs::create_dir_all(HOME)?;
        fs::create_dir_all(TEMPORARY)
    }

    /// Writes the scratch files, and then each writable share. So once the host has all shares, it
    /// has the scratch files too.
    pub fn give_back(&self, mounts: &[Mount]) -> io::Result<()> {
        for top in TOPS {
            open_up(top);
        }
        let scratch = given("SAVE_TO")?;
        write_folder(SCRATCH, &[], scratch)?;
        let shares = given("RETURN_TO")?;
        for mount in mounts.iter().filter(|mount| mount.writable) {
            write_folder(&mount.path, mounts, shares)?;
        }
        // They are about to become the only copy.
        scratch.sync_data()?;
        shares.sync_data()
    }

    /// Empties the folders for the next colony.
    pub fn clear(&self) -> io::Result<()> {
        for top in TOPS {
            for entry in fs::read_dir(top)? {
                let entry = entry?;
                let path = entry.path();
                let removed = if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(&path)
                } else {
                    fs::remove_file(&path)
                };
                removed.context(format_args!("remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}

/// Writes all in `folder` but those of `mounts` that are at its top. A command may have removed the
/// folder or put a file in its place, and it then counts as empty.
fn write_folder(folder: &str, mounts: &[Mount], to: &File) -> io::Result<()> {
    let folder = Path::new(folder);
    let mut names = Vec::new();
    if folder.is_dir() {
        names = archive::names_in(folder)?;
    }
    let is_mount = |path: PathBuf| mounts.iter().any(|inner| path == Path::new(&inner.path));
    names.retain(|name| !is_mount(folder.join(name)));
    // The stream tells the host what is left out.
    archive::write(folder, &names, BufWriter::new(to)).map(drop)
}

/// Lets this user read and remove all below `top`, whatever modes a command has left. What stays
/// closed, such as a file of another user, is reported when it is read.
fn open_up(top: &str) {
    let mut pending = vec![PathBuf::from(top)];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else {
            continue;
        };
        let mode = metadata.permissions().mode();
        let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
        if mode & needed != needed {
            let _ = fs::set_permissions(&path, Permissions::from_mode(mode | needed));
        }
        if metadata.is_dir() {
            let names = archive::names_in(&path).unwrap_or_default();
            pending.extend(names.iter().map(|name| path.join(name)));
        }
    }
}
