//! Builds, caches and finds what a colony boots: the kernel, root images and scratch disks.
//!
//! ```no_run
//! use skep_assets::{Assets, BASE_IMAGE, Recipe};
//!
//! let assets = Assets::new("/var/cache/skep");
//! assets.ensure(&Recipe::kernel(), |progress| {
//!     eprintln!("{}% {}", progress.percent, progress.step);
//! })?;
//! assets.ensure(&Recipe::image(BASE_IMAGE)?, |_| ())?;
//!
//! let kernel = assets.kernel()?;
//! let root = assets.image(BASE_IMAGE)?;
//! assets.create_scratch("scratch.ext4".as_ref(), 8 << 30)?;
//! # Ok::<(), skep_assets::Error>(())
//! ```

mod build;
mod headroom;
mod manifest;
mod packaged;
mod recipe;
mod scratch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use build::Progress;
use manifest::{Depth, Manifest};
pub use recipe::{BASE_IMAGE, DOCKER_IMAGE, Recipe};

/// Why an asset could not be found or made. Each message names the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("the {title} is not built; run `{command}`")]
    NotBuilt { title: String, command: String },
    #[error("the {title} in {} is damaged ({reason}); run `{command}` to repair it", folder.display())]
    Damaged {
        title: String,
        folder: PathBuf,
        reason: String,
        command: String,
    },
    #[error("there is no image called {name:?}; the images are: {known}")]
    UnknownImage { name: String, known: String },
    #[error("skep installs no agent called {name:?}; it installs: {known}")]
    UnknownAgent { name: String, known: String },
    #[error(
        "building the {title} needs more programs; run `apt-get install {packages}`, or install their equals"
    )]
    MissingPackages { title: String, packages: String },
    #[error("cannot build the {title} (the whole log is {}): {cause}", log.display())]
    Build {
        title: String,
        log: PathBuf,
        cause: String,
    },
    #[error("a scratch disk cannot have {0} bytes; give it 16 MiB to 1 TiB")]
    ScratchSize(u64),
    #[error("cannot format a scratch disk, which needs e2fsprogs 1.46 or later: {0}")]
    Format(String),
    #[error("cannot write {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// The assets in one cache folder, and those that came in a package with this executable.
#[derive(Clone, Debug)]
pub struct Assets {
    /// The `assets` folder of the cache.
    root: PathBuf,
    /// Where a package would have put its assets. It may not exist.
    packaged: Option<PathBuf>,
}

/// An asset whose every byte matches its manifest.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verified {
    /// Where its files are.
    pub folder: PathBuf,
    /// The Debian packages that went into it, with their versions.
    pub packages: BTreeMap<String, String>,
}

impl Assets {
    /// The assets under skep's cache folder `cache`, which need not exist.
    pub fn new(cache: impl AsRef<Path>) -> Self {
        Self {
            root: cache.as_ref().join("assets"),
            packaged: packaged::beside_executable(),
        }
    }

    /// The same assets, without those of a package.
    #[must_use]
    pub fn cached_only(&self) -> Self {
        Self {
            root: self.root.clone(),
            packaged: None,
        }
    }

    /// The guest kernel: an ELF file with a PVH entry. Its size and time are checked, and it is
    /// hashed only if the time has changed since it was built.
    pub fn kernel(&self) -> Result<PathBuf, Error> {
        Ok(self.find(&Recipe::kernel())?.join(recipe::KERNEL_FILE))
    }

    /// The guest kernel of a colony with Docker, checked like the [`kernel`](Self::kernel).
    pub fn docker_kernel(&self) -> Result<PathBuf, Error> {
        Ok(self
            .find(&Recipe::docker_kernel())?
            .join(recipe::KERNEL_FILE))
    }

    /// The erofs root image called `name`, checked like the [`kernel`](Self::kernel).
    pub fn image(&self, name: &str) -> Result<PathBuf, Error> {
        Ok(self.find(&Recipe::image(name)?)?.join(recipe::IMAGE_FILE))
    }

    /// The folder of the agent called `name`, checked like the [`kernel`](Self::kernel).
    pub fn agent(&self, name: &str) -> Result<PathBuf, Error> {
        self.find(&Recipe::agent(name)?)
    }

    /// The lab's kernel, and a cpio archive of `/bin/busybox` and the modules that `/modules/order`
    /// lists.
    pub fn lab_kernel(&self) -> Result<(PathBuf, PathBuf), Error> {
        let folder = self.find(&Recipe::lab_kernel())?;
        Ok((
            folder.join(recipe::KERNEL_FILE),
            folder.join(recipe::INITRD_FILE),
        ))
    }

    /// The SHA-256 of the asset's main file, in hexadecimal. It is checked like the
    /// [`kernel`](Self::kernel).
    pub fn digest(&self, recipe: &Recipe) -> Result<String, Error> {
        let (_, manifest) = self.check(recipe, Depth::Quick)?;
        Ok(manifest.sha256(recipe.main_product()))
    }

    /// Checks the SHA-256 of each of the asset's files.
    pub fn verify(&self, recipe: &Recipe) -> Result<Verified, Error> {
        let (folder, manifest) = self.check(recipe, Depth::Full)?;
        Ok(Verified {
            folder,
            packages: manifest.packages,
        })
    }

    /// The asset's folder, after a quick check.
    pub fn find(&self, recipe: &Recipe) -> Result<PathBuf, Error> {
        let (folder, _) = self.check(recipe, Depth::Quick)?;
        Ok(folder)
    }

    /// The asset's folder and manifest, if its files match the manifest.
    fn check(&self, recipe: &Recipe, depth: Depth) -> Result<(PathBuf, Manifest), Error> {
        let folder = self.folder(recipe);
        let reason = match Manifest::check(&folder, recipe.products, depth) {
            Ok(manifest) => return Ok((folder, manifest)),
            Err(reason) => reason,
        };

        let title = recipe.title.clone();
        let command = recipe.command.clone();
        if folder.exists() {
            Err(Error::Damaged {
                title,
                folder,
                reason,
                command,
            })
        } else {
            Err(Error::NotBuilt { title, command })
        }
    }

    /// The cache's copy or the package's, whichever was built later: either may bring a security
    /// update. If neither exists, this is where the cache's would be.
    pub fn folder(&self, recipe: &Recipe) -> PathBuf {
        let name = recipe.folder();
        let cached = self.root.join(&name);
        let Some(package_root) = &self.packaged else {
            return cached;
        };

        let packaged = package_root.join(&name);
        let Some(packaged_time) = build_time(recipe, &packaged) else {
            return cached;
        };
        match build_time(recipe, &cached) {
            Some(cached_time) if cached_time > packaged_time => cached,
            _ => packaged,
        }
    }
}

/// When the copy of an asset in `folder` was built, or `None` if there is none.
fn build_time(recipe: &Recipe, folder: &Path) -> Option<SystemTime> {
    let metadata = folder.join(recipe.main_product()).metadata().ok()?;
    metadata.modified().ok()
}

/// The caller's `PATH`, then the system folders that Debian leaves out of an ordinary user's.
fn tool_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    if path.is_empty() {
        path.push("/usr/local/bin");
    }
    path.push(":/usr/bin:/bin:/usr/sbin:/sbin");
    path
}

/// Whether the host has `need`, which is a program's name or a file's absolute path.
fn is_installed(need: &str) -> bool {
    // Joining an absolute path gives that path.
    std::env::split_paths(&tool_path()).any(|folder| folder.join(need).exists())
}

/// For `map_err`: names the `path` at which an I/O error happened.
fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io {
        path: path.into(),
        cause,
    }
}
