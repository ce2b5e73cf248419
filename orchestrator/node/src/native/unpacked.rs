//! An image's files as a folder in the cache, since a user namespace cannot mount erofs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use skep_model::image::ImageId;
use skep_model::{Context, Error, Folders, Result, text};
use skep_runner::{Runner, find_program};
use skep_store::create_private;

use crate::{LocalSpec, Root};

const TOOL: &str = "fsck.erofs";
/// The base image takes seconds. This leaves room for one of many gigabytes on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DRAFTS: &str = "drafts";
const MAX_PATH: usize = 4000;
/// Busybox, with 400 names for one program, comes to a tenth of this.
const MAX_REPEATED_BYTES: u64 = 4 << 30;

pub(super) fn check_tool() -> Result<()> {
    tool().map(drop)
}

/// Some distributions keep it in `sbin`, which is not on an ordinary user's `PATH`.
fn tool() -> Result<PathBuf> {
    let found = find_program(TOOL).or_else(|| find_program(Path::new("/usr/sbin").join(TOOL)));
    found.ok_or_else(|| {
        Error::failed(format_args!(
            "the sandbox `native` needs {TOOL}; install erofs-utils 1.5 or later"
        ))
    })
}

/// An image that has been unpacked.
pub(super) struct Unpacked {
    pub folder: PathBuf,
    /// The image is not removed while this is open anywhere.
    pub in_use: File,
}

/// Where they all are. It is private because an image has setuid programs, which here belong to the
/// host's user.
fn all_in(folders: &Folders) -> PathBuf {
    folders.cache.join("unpacked")
}

/// The file whose lock and time tell of the use of the image in `folder`.
fn open_marker(folder: &Path) -> Result<File> {
    let path = folder.with_extension("used");
    let marker = File::options().append(true).create(true).open(&path);
    marker.cannot(format_args!("open {}", path.display()))
}

/// The files of `root`, which are unpacked on its first use.
pub(super) fn take(root: &Root, spec: &LocalSpec) -> Result<Unpacked> {
    let all = all_in(&spec.folders);
    create_private(&all)?;
    let folder = all.join(root.digest.replace(':', "-"));
    let in_use = open_marker(&folder)?;
    in_use
        .lock_shared()
        .and_then(|()| in_use.set_modified(SystemTime::now()))
        .cannot("mark the image as used")?;
    if !folder.is_dir() {
        make(&folder, root, spec)?;
    }
    Ok(Unpacked { folder, in_use })
}

/// Removes the images that no colony has used for `age`, and counts them.
pub fn prune(folders: &Folders, age: Duration, dry_run: bool) -> Result<usize> {
    let all = all_in(folders);
    let mut count = 0;
    for entry in fs::read_dir(&all).into_iter().flatten().flatten() {
        let folder = entry.path();
        if !folder.is_dir() || entry.file_name() == DRAFTS {
            continue;
        }
        let marker = open_marker(&folder)?;
        let used = marker.metadata().and_then(|metadata| metadata.modified());
        let idle = used
            .cannot("read the image's time")?
            .elapsed()
            .unwrap_or_default();
        if idle < age || marker.try_lock().is_err() {
            continue;
        }
        count += 1;
        if !dry_run {
            // It is moved first, since a folder that keeps its name must be whole.
            let (drafts, _lock) = new_drafts(&all)?;
            fs::rename(&folder, drafts.join("old"))
                .and_then(|()| fs::remove_dir_all(&drafts))
                .cannot(format_args!("remove {}", folder.display()))?;
        }
    }
    Ok(count)
}

/// An empty folder, and the lock that gives its sole use.
fn new_drafts(all: &Path) -> Result<(PathBuf, File)> {
    let lock = File::open(all).cannot(format_args!("open {}", all.display()))?;
    lock.lock().cannot("wait for another colony's image")?;
    // Whatever an interrupted try has left is only in the way of the disk's space.
    let drafts = all.join(DRAFTS);
    let _ = fs::remove_dir_all(&drafts);
    create_private(&drafts)?;
    Ok((drafts, lock))
}

fn make(folder: &Path, root: &Root, spec: &LocalSpec) -> Result<()> {
    let (drafts, lock) = new_drafts(&all_in(&spec.folders))?;
    // Another colony may have made it meanwhile.
    if folder.is_dir() {
        return Ok(());
    }
    let draft = drafts.join(text::random_word()?);
    if matches!(spec.image, ImageId::Converted(_)) {
        check_fits(root.file()?, &draft)?;
    }
    if let Err(error) = unpack(root.file()?, &draft) {
        let _ = fs::remove_dir_all(&drafts);
        return Err(error);
    }
    // After a power cut, a folder of that name must be whole.
    rustix::fs::syncfs(&lock).cannot("write the image's files out")?;
    fs::rename(&draft, folder).cannot(format_args!("make {}", folder.display()))
}

/// An image may be a stranger's. Version 1.5 of the tool writes past its buffer for a path that is
/// longer than Linux takes, and makes a whole copy for each hard link.
fn check_fits(image: &Path, to: &Path) -> Result<()> {
    let footprint = skep_image::Footprint::of(image)?;
    let cause = if to.as_os_str().len() + footprint.longest_path > MAX_PATH {
        "it has a path that is too long"
    } else if footprint.repeated_bytes > MAX_REPEATED_BYTES {
        "its hard links would take more than 4 GiB"
    } else {
        return Ok(());
    };
    Err(Error::failed(format_args!(
        "the sandbox `native` cannot unpack the image, as {cause}; use another image or sandbox"
    )))
}

fn unpack(image: &Path, to: &Path) -> Result<()> {
    let mut extract = OsString::from("--extract=");
    extract.push(to);
    let tool = tool()?;
    Runner::new()
        .allow(&tool)
        .command(&tool)
        .arg(extract)
        .args(["--no-preserve-owner", "--preserve-perms"])
        .arg(image)
        .timeout(TIMEOUT)
        .run()
        .cannot("unpack the image")?;
    Ok(())
}
