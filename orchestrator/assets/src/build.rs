//! Runs a recipe, and puts what it made into the cache in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use skep_runner::Runner;

use crate::manifest::{Depth, Manifest};
use crate::{Assets, Error, Recipe, cannot_write, is_installed, tool_path};

/// A kernel takes six minutes on two cores; this only ends a build that hangs.
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(3 * 3600);

/// All that a recipe sees of the environment, beside `PATH`.
const INHERITED: [&str; 6] = [
    "SKEP_DEBIAN_MIRROR",
    "SKEP_NPM_REGISTRY",
    "SKEP_PYPI_FILES",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// How far a build has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What it is doing, as in "compiling".
    pub step: &'a str,
    /// An estimate, from 0 to 99.
    pub percent: u8,
}

impl Assets {
    /// Builds `recipe` unless there is an undamaged copy, and says whether it built. Of several
    /// processes that ask at once, one builds and the others wait for it.
    pub fn ensure(
        &self,
        recipe: &Recipe,
        mut progress: impl FnMut(Progress),
    ) -> Result<bool, Error> {
        let _lock = self.lock(recipe, &mut progress)?;
        let folder = self.folder(recipe);
        let Ok(manifest) = Manifest::check(&folder, recipe.products, Depth::Full) else {
            self.build(recipe, &mut progress)?;
            return Ok(true);
        };

        // A package's folder is never written to.
        if folder.starts_with(&self.root) {
            manifest.refresh(&folder).map_err(cannot_write(&folder))?;
        }
        Ok(false)
    }

    /// Builds `recipe` from today's packages. The cached copy stays until the new one is whole.
    pub fn rebuild(
        &self,
        recipe: &Recipe,
        mut progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        let _lock = self.lock(recipe, &mut progress)?;
        self.build(recipe, &mut progress)
    }

    /// Waits until no other process builds this asset. The lock lasts until the file is closed.
    fn lock(&self, recipe: &Recipe, progress: &mut dyn FnMut(Progress)) -> Result<File, Error> {
        fs::create_dir_all(&self.root).map_err(cannot_write(&self.root))?;
        let path = self.root.join(format!("{}.lock", recipe.name));
        let lock = File::create(&path).map_err(cannot_write(&path))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress(Progress {
                step: "waiting for another setup",
                percent: 0,
            });
        }
        lock.lock().map_err(cannot_write(&path))?;
        Ok(lock)
    }

    /// Builds in a work folder, which is removed afterwards. The caller holds the lock.
    fn build(&self, recipe: &Recipe, progress: &mut dyn FnMut(Progress)) -> Result<(), Error> {
        recipe.check_host()?;

        // Under the lock, anything with this name was left by an interrupted build.
        let work = self.root.join(format!("{}.work", recipe.name));
        remove_if_present(&work).map_err(cannot_write(&work))?;
        prepare(recipe, &work).map_err(cannot_write(&work))?;

        let built = self.run_and_install(recipe, &work, progress);
        let removed = remove_if_present(&work);
        built?;
        removed.map_err(cannot_write(&work))
    }

    fn run_and_install(
        &self,
        recipe: &Recipe,
        work: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(), Error> {
        let log = self.root.join(format!("{}.log", recipe.name));
        run(recipe, work, &log, progress)?;

        let folder = self.root.join(recipe.folder());
        install(recipe, work, &folder).map_err(cannot_write(work))
    }
}

impl Recipe {
    /// Fails, naming the packages to install, if this host lacks a program that the build needs.
    pub fn check_host(&self) -> Result<(), Error> {
        let missing: BTreeSet<_> = self
            .needs
            .iter()
            .filter(|need| !is_installed(need.file))
            .map(|need| need.package)
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::MissingPackages {
            title: self.title.clone(),
            packages: Vec::from_iter(missing).join(" "),
        })
    }
}

/// Makes the folder `work`, with the recipe's script and inputs in it.
fn prepare(recipe: &Recipe, work: &Path) -> io::Result<()> {
    fs::create_dir(work)?;
    // An unpacked image holds setuid programs, which other users must not reach.
    fs::set_permissions(work, PermissionsExt::from_mode(0o700))?;

    fs::write(work.join("recipe.sh"), &recipe.script)?;
    for input in &recipe.inputs {
        fs::write(work.join(input.name), &input.text)?;
    }
    Ok(())
}

/// Runs the script in `work`, and copies its output to `log`. The script names each of its steps on
/// a line that starts with `== `.
fn run(
    recipe: &Recipe,
    work: &Path,
    log: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<(), Error> {
    let mut log_file = File::create(log).map_err(cannot_write(log))?;
    let runner = Runner::new().allow("bash");
    let script = runner
        .command("bash")
        .arg("recipe.sh")
        .current_dir(work)
        .timeout(BUILD_TIME_LIMIT)
        .env("PATH", tool_path())
        .env("LC_ALL", "C")
        .inherit(INHERITED);

    let mut step = String::from("starting");
    let mut lines = 0;
    let ran = script.run_lines(|line| {
        // A full disk fails the build itself, with a better message.
        let _ = writeln!(log_file, "{line}");
        if let Some(next) = line.strip_prefix("== ") {
            next.clone_into(&mut step);
        }
        lines += 1;
        let percent = (lines * 100 / recipe.expected_lines).min(99) as u8;
        progress(Progress {
            step: &step,
            percent,
        });
    });

    match ran {
        Ok(_) => Ok(()),
        Err(cause) => Err(Error::Build {
            title: recipe.title.clone(),
            log: log.into(),
            cause: cause.to_string(),
        }),
    }
}

/// Gives the script's `out` folder a manifest, and renames it to `folder`.
fn install(recipe: &Recipe, work: &Path, folder: &Path) -> io::Result<()> {
    let out = work.join("out");
    let packages = take_package_list(&out)?;
    for name in recipe.products {
        File::open(out.join(name))?.sync_all()?;
    }
    Manifest::describe(&out, recipe.products, packages)?.write(&out)?;

    // The old copy moves into `work`, and is removed with it.
    if folder.exists() {
        fs::rename(folder, work.join("replaced"))?;
    }
    fs::rename(out, folder)
}

/// Reads and removes the file in which the script lists a package and its version on each line.
fn take_package_list(out: &Path) -> io::Result<BTreeMap<String, String>> {
    let path = out.join("packages");
    let listed = fs::read_to_string(&path)?;
    fs::remove_file(&path)?;
    Ok(listed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, version)| (name.into(), version.into()))
        .collect())
}

fn remove_if_present(folder: &Path) -> io::Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
