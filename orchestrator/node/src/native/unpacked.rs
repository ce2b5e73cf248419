//! An image's files as a folder in the cache, since a user namespace cannot mount erofs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use skep_model::image::ImageId;
use skep_model::{Context, Error, Result, text};
use skep_runner::{Runner, find_program};
use skep_store::create_private;

use crate::{LocalSpec, Root};

const TOOL: &str = "fsck.erofs";
/// The base image takes seconds. This leaves room for one of many gigabytes on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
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

/// The folder with the files of `root`, which is made on its first use.
pub(super) fn folder(root: &Root, spec: &LocalSpec) -> Result<PathBuf> {
    // It is private because an image has setuid programs, which here belong to the host's user.
    let all = spec.folders.cache.join("unpacked");
    let folder = all.join(root.digest.replace(':', "-"));
    if folder.is_dir() {
        return Ok(folder);
    }

    create_private(&all)?;
    let lock = File::open(&all).cannot(format_args!("open {}", all.display()))?;
    lock.lock().cannot("wait for another colony's image")?;
    if folder.is_dir() {
        return Ok(folder);
    }

    // Whatever an interrupted try has left is only in the way of the disk's space.
    let drafts = all.join("drafts");
    let _ = fs::remove_dir_all(&drafts);
    create_private(&drafts)?;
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
    fs::rename(&draft, &folder).cannot(format_args!("make {}", folder.display()))?;
    Ok(folder)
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
