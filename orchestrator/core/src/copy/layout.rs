//! Where a guest's path is on the host, if anywhere.

use std::path::{Component, Path, PathBuf};

use skep_assets::{Assets, Recipe};
use skep_git::OwnGit;
use skep_model::agent::Compressor;
use skep_model::{Error, Result};
use skep_store::StoredSpec;

/// Where the guest has its worktree, and where a relative path starts.
pub(super) const WORKSPACE: &str = "/workspace";
/// The file systems that the guest's kernel generates. They hold no files to copy.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// A folder of the host that the guest sees.
pub(super) struct Share {
    pub(super) guest: PathBuf,
    pub(super) host: PathBuf,
    pub(super) writable: bool,
    /// Whether it is a `--mount`, and so holds the user's own files.
    pub(super) is_mount: bool,
}

impl Share {
    /// A share that skep sets up, as opposed to a `--mount`.
    fn own(guest: &str, host: PathBuf, writable: bool) -> Self {
        Self {
            guest: guest.into(),
            host,
            writable,
            is_mount: false,
        }
    }
}

/// All the shares of one colony.
pub(super) struct Layout(Vec<Share>);

impl Layout {
    pub(super) fn of(spec: &StoredSpec) -> Self {
        let colony = spec.colony();
        let mut shares = vec![
            Share::own("/harness/out", colony.out(), true),
            Share::own("/harness/memory", colony.memory(), false),
        ];

        match &spec.checkout {
            Some(checkout) => {
                for share in checkout.shares() {
                    // The guest's own git folder counts as the worktree's `.git`, which no copy
                    // reads or writes.
                    if share.guest != OwnGit::MOUNT {
                        let writable = share.writable && spec.reading.is_none();
                        shares.push(Share::own(share.guest, share.host, writable));
                    }
                }
            }
            None => shares.push(Share::own(WORKSPACE, colony.plain_workspace(), true)),
        }

        if let Some(agent) = &spec.agent {
            shares.push(Share::own("/harness/home", colony.home(), true));
            let folders = &spec.settings.agent_folders;
            let program = if agent.fetched {
                Assets::new(&spec.folders.cache).agent(&agent.name).ok()
            } else {
                folders.program.clone()
            };
            if let Some(folder) = &program {
                shares.push(Share::own("/harness/agent", folder.clone(), false));
            }
            if let Some(folder) = &folders.plugins {
                shares.push(Share::own("/harness/plugins", folder.clone(), false));
            }
            if agent.compressor.is_some()
                && let Ok(folder) = Assets::new(&spec.folders.cache).find(&Recipe::headroom())
            {
                shares.push(Share::own(Compressor::FOLDER, folder, false));
            }
        }

        for mount in &spec.settings.mounts {
            shares.push(Share {
                guest: PathBuf::from(&mount.guest),
                host: mount.host.clone(),
                writable: mount.writable,
                is_mount: true,
            });
        }
        Self(shares)
    }

    /// The share that `path` is on, and the path within it. `None` for the image and the scratch
    /// disk.
    pub(super) fn find<'a>(&self, path: &'a Path) -> Option<(&Share, &'a Path)> {
        let holding = self
            .0
            .iter()
            .filter_map(|share| Some((share, path.strip_prefix(&share.guest).ok()?)));
        // One mount may be inside another, and then the innermost has the path.
        holding.max_by_key(|(share, _)| share.guest.components().count())
    }

    /// Whether `path` is among what the colony makes: in its workspace or in `/harness/out`, and
    /// not in a mount there.
    pub(super) fn is_work(&self, path: &Path) -> bool {
        self.find(path).is_some_and(|(share, _)| {
            !share.is_mount
                && [WORKSPACE, "/harness/out"]
                    .map(Path::new)
                    .contains(&&*share.guest)
        })
    }

    /// Whether the guest mounts another file system at `path`.
    pub(super) fn is_mount_point(&self, path: &Path) -> bool {
        self.0.iter().any(|share| share.guest == path)
            || KERNEL_FOLDERS.iter().any(|top| path == Path::new(top))
    }
}

/// Makes a guest's path absolute, without `.` or `..`. No link is followed, so the text alone says
/// where it leads. Fails for a path in the kernel's own file systems.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    let mut whole = PathBuf::new();
    for part in Path::new(WORKSPACE).join(path).components() {
        match part {
            Component::ParentDir => {
                whole.pop();
            }
            _ => whole.push(part),
        }
    }
    match KERNEL_FOLDERS.iter().find(|top| whole.starts_with(top)) {
        Some(top) => Err(Error::usage(format_args!(
            "{top} is the guest's kernel, not files; read it with `skep exec`"
        ))),
        None => Ok(whole),
    }
}

/// An absolute path without its first slash.
pub(super) fn from_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
