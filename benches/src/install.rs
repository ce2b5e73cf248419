//! A skep under measurement, with a home and a cache of the benchmark's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::{MEMORY_MIB, Rig};
use crate::{Error, SKEP};

/// The subject that `--against` names.
pub(crate) const OTHER: &str = "skep-other";
/// Idle colonies use a fraction of what they are promised, so all may run at once.
const CONFIG: &str = "[queue]\ncolonies = 256\nmemory = '1T'\n";

/// Whether a colony that ends leaves a spare.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spares {
    On,
    Off,
}

pub(crate) struct Install<'a> {
    pub(crate) subject: &'static str,
    pub(crate) home: PathBuf,
    rig: &'a Rig<'a>,
}

impl<'a> Install<'a> {
    /// This skep, and the other one if there is one. Neither leaves a spare, whose start would take
    /// time from the next subject.
    pub(crate) fn all(rig: &'a Rig) -> Result<Vec<Self>, Error> {
        let mut all = vec![Self::this(rig, Spares::Off)?];
        if let Some(program) = &rig.options.against {
            all.push(Self::new(rig, OTHER, program, Spares::Off)?);
        }
        Ok(all)
    }

    pub(crate) fn this(rig: &'a Rig, spares: Spares) -> Result<Self, Error> {
        Self::new(rig, SKEP, &rig.options.skep, spares)
    }

    fn new(
        rig: &'a Rig,
        subject: &'static str,
        program: &Path,
        spares: Spares,
    ) -> Result<Self, Error> {
        let home = tempfile::tempdir_in(rig.path(""))?.keep();
        for folder in ["bin", "cache", ".config/skep"] {
            fs::create_dir_all(home.join(folder))?;
        }
        symlink(rig.options.cache.join("assets"), home.join("cache/assets"))?;

        // It runs a copy. If it shared its pages with this process, a part of its proportional set
        // size would be counted here. A package keeps its kernel and image in `lib`.
        fs::copy(program, home.join("bin/skep"))?;
        let vmm = program.with_file_name("skep-vmm");
        if vmm.exists() {
            fs::copy(vmm, home.join("bin/skep-vmm"))?;
        }
        symlink(program.with_file_name("../lib"), home.join("lib"))?;

        let install = Self { subject, home, rig };
        let config = install.home.join(".config/skep/config.toml");
        let wanted = spares == Spares::On;
        fs::write(&config, format!("{CONFIG}spare = {wanted}\n"))?;
        // A skep from before spares refuses the key.
        if !install
            .command("config effective")
            .output()?
            .status
            .success()
        {
            fs::write(&config, CONFIG)?;
        }
        Ok(install)
    }

    /// `skep` with `words`, which are split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.rig.command(self.home.join("bin/skep"), words);
        command
            .env("HOME", &self.home)
            .env("SKEP_CACHE", self.home.join("cache"));
        command
    }

    pub(crate) fn run(&self, words: &str) -> Command {
        self.command(&format!("run --cpus 1 --memory {MEMORY_MIB}M {words}"))
    }
}
