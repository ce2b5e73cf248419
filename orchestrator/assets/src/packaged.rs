//! Assets that come in a package: `bin/skep` uses those in `lib/skep/` where they lie.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::manifest::Depth;
use crate::recipe::{IMAGE_FILE, KERNEL_FILE};
use crate::{Assets, BASE_IMAGE, Error, Recipe, at};

pub(crate) fn beside_executable() -> Option<PathBuf> {
    let executable = std::env::current_exe().ok()?;
    let bin = executable.parent().filter(|folder| folder.ends_with("bin"))?;
    Some(bin.with_file_name("lib/skep"))
}

impl Assets {
    /// Copies `recipes` into `folder`, which must not exist, as a package's `lib/skep/` holds them. The links
    /// `vmlinux` and `root.erofs` there lead to the guest kernel and the base image.
    pub fn export(&self, recipes: &[Recipe], folder: &Path) -> Result<(), Error> {
        fs::create_dir(folder).map_err(at(folder))?;
        let links = [(Recipe::kernel().folder(), KERNEL_FILE), (Recipe::image(BASE_IMAGE)?.folder(), IMAGE_FILE)];
        for recipe in recipes {
            let ((source, manifest), name) = (self.check(recipe, Depth::Full)?, recipe.folder());
            let copy = folder.join(&name);
            let copied = recipe.products.iter().try_for_each(|file| copy_file(&source.join(file), &copy.join(file)));
            copied.and_then(|()| manifest.refresh(&copy)).map_err(at(&copy))?;
            for (_, file) in links.iter().filter(|link| link.0 == name && !folder.join(link.1).exists()) {
                symlink(Path::new(&name).join(file), folder.join(file)).map_err(at(folder))?;
            }
        }
        Ok(())
    }
}

/// Archives keep whole seconds, and a file whose time is not the manifest's would be hashed at every start.
fn copy_file(source: &Path, copy: &Path) -> io::Result<()> {
    copy.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(source, copy)?;
    let original = source.metadata()?;
    fs::set_permissions(copy, PermissionsExt::from_mode(if original.mode() & 0o100 == 0 { 0o644 } else { 0o755 }))?;
    File::open(copy)?.set_modified(UNIX_EPOCH + Duration::from_secs(original.mtime().unsigned_abs()))
}
