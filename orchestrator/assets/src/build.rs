//! Runs a recipe, and puts what it made into the cache in one step.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use skep_runner::Runner;

use crate::manifest::{Depth, Manifest};
use crate::{Assets, Error, Recipe, at, is_installed, tool_path};

/// A kernel takes six minutes on two cores; this only ends a build that hangs.
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(3 * 3600);

/// All that a recipe sees of the environment, beside `PATH`.
const INHERITED: [&str; 5] = ["SKEP_DEBIAN_MIRROR", "SKEP_NPM_REGISTRY", "http_proxy", "https_proxy", "no_proxy"];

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
    /// Builds `recipe` unless there is an undamaged copy, and says whether it built. Of several processes that
    /// ask at once, one builds and the others wait for it.
    pub fn ensure(&self, recipe: &Recipe, mut progress: impl FnMut(Progress)) -> Result<bool, Error> {
        let _lock = self.lock(recipe, &mut progress)?;
        let folder = self.folder(recipe);
        match Manifest::check(&folder, recipe.products, Depth::Full) {
            Ok(_) if !folder.starts_with(&self.root) => Ok(false),
            Ok(manifest) => manifest.refresh(&folder).map_err(at(&folder)).map(|()| false),
            Err(_) => self.build(recipe, &mut progress).map(|()| true),
        }
    }

    /// Builds `recipe` from today's packages. The cached copy stays until the new one is whole.
    pub fn rebuild(&self, recipe: &Recipe, mut progress: impl FnMut(Progress)) -> Result<(), Error> {
        let _lock = self.lock(recipe, &mut progress)?;
        self.build(recipe, &mut progress)
    }

    fn lock(&self, recipe: &Recipe, progress: &mut dyn FnMut(Progress)) -> Result<File, Error> {
        fs::create_dir_all(&self.root).map_err(at(&self.root))?;
        let path = self.root.join(format!("{}.lock", recipe.name));
        let lock = File::create(&path).map_err(at(&path))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress(Progress { step: "waiting for another setup", percent: 0 });
        }
        lock.lock().map_err(at(&path))?;
        Ok(lock)
    }

    fn build(&self, recipe: &Recipe, progress: &mut dyn FnMut(Progress)) -> Result<(), Error> {
        recipe.check_host()?;
        // The lock makes this name ours, and whatever an interrupted build left under it.
        let work = self.root.join(format!("{}.work", recipe.name));
        remove(&work).and_then(|()| prepare(recipe, &work)).map_err(at(&work))?;
        let built = run(recipe, &work, &self.root.join(format!("{}.log", recipe.name)), progress)
            .and_then(|()| install(recipe, &work, &self.root.join(recipe.folder())).map_err(at(&work)));
        built.and(remove(&work).map_err(at(&work)))
    }
}

impl Recipe {
    /// Fails, naming the packages to install, if this host lacks a program that the build needs.
    pub fn check_host(&self) -> Result<(), Error> {
        let missing: BTreeSet<_> = self.needs.iter().filter(|need| !is_installed(need.0)).map(|need| need.1).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::MissingPackages { title: self.title.clone(), packages: Vec::from_iter(missing).join(" ") })
    }
}

fn prepare(recipe: &Recipe, work: &Path) -> io::Result<()> {
    fs::create_dir(work)?;
    // An unpacked image holds setuid programs.
    fs::set_permissions(work, PermissionsExt::from_mode(0o700))?;
    fs::write(work.join("recipe.sh"), &recipe.script)?;
    recipe.inputs.iter().try_for_each(|(name, text)| fs::write(work.join(name), text))
}

fn run(recipe: &Recipe, work: &Path, log: &Path, progress: &mut dyn FnMut(Progress)) -> Result<(), Error> {
    let mut log_file = File::create(log).map_err(at(log))?;
    let (mut step, mut lines) = (String::from("starting"), 0);
    let runner = Runner::new().allow("bash");
    let script = runner.command("bash").arg("recipe.sh").current_dir(work).timeout(BUILD_TIME_LIMIT);
    let ran = script.env("PATH", tool_path()).env("LC_ALL", "C").inherit(INHERITED).run_lines(|line| {
        // A full disk fails the build itself, with a better message.
        let _ = writeln!(log_file, "{line}");
        if let Some(next) = line.strip_prefix("== ") {
            next.clone_into(&mut step);
        }
        lines += 1;
        progress(Progress { step: &step, percent: (lines * 100 / recipe.lines).min(99) as u8 });
    });
    ran.map(drop).map_err(|cause| Error::Build {
        title: recipe.title.clone(),
        log: log.into(),
        cause: cause.to_string(),
    })
}

fn install(recipe: &Recipe, work: &Path, folder: &Path) -> io::Result<()> {
    let out = work.join("out");
    let listed = fs::read_to_string(out.join("packages"))?;
    fs::remove_file(out.join("packages"))?;
    let packages = listed.lines().filter_map(|line| line.split_once(' '));
    let packages = packages.map(|(name, version)| (name.into(), version.into())).collect();
    for name in recipe.products {
        File::open(out.join(name))?.sync_all()?;
    }
    Manifest::describe(&out, recipe.products, packages)?.write(&out)?;
    if folder.exists() {
        fs::rename(folder, work.join("replaced"))?;
    }
    fs::rename(out, folder)
}

fn remove(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

#[cfg(test)]
mod tests;
