//! What `skep demo` and `skep verify` share: a folder with a sample repository and a remote, a local HTTPS service, and
//! a skep whose config, secrets and colonies are apart from the user's.

mod service;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skep_runner::{Command, Runner};

pub(crate) use self::service::Service;
use crate::config::Config;
use crate::error::{Context, Result};
use crate::folders::{Folders, create_private};

/// No step takes a tenth of this, even in a lab on a busy host.
const PATIENCE: Duration = Duration::from_secs(1800);

pub(crate) struct Trial {
    pub(crate) folder: PathBuf,
    /// Those of the trial's skep. It shares the user's cache.
    pub(crate) folders: Folders,
    config: String,
    skep: String,
    runner: Runner,
}

impl Trial {
    /// Starts afresh in `folder`. Of the user's config, only the jail's missing layers carry over.
    pub(crate) fn new(folders: &Folders, folder: PathBuf) -> Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(&folder).cannot(format_args!("clear {}", folder.display()))?;
        }
        create_private(&folder.join("home"))?;
        let skep = std::env::current_exe().cannot("find this program")?.to_string_lossy().into_owned();
        let without = Config::general(folders)?.jail_without()?;
        // An emulator translates a library anew for each address that it is loaded at.
        let kernel_args = if skep_lab::inside() { "'norandmaps'" } else { "" };
        let config = format!("jail.without = {}\ncolony.kernel-args = [{kernel_args}]", serde_json::json!(without));
        let folders = Folders { config: folder.join("home"), state: folder.join("home"), cache: folders.cache.clone() };
        let trial = Self { folder, folders, config, runner: Runner::new().allow("git").allow(&skep), skep };
        trial.configure("")?;
        Ok(trial)
    }

    /// Sets the config for the colonies that start from now on.
    pub(crate) fn configure(&self, toml: &str) -> Result<()> {
        self.write("home/config.toml", &format!("{}\n{toml}\n", self.config))
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.folder.join(name);
        create_private(path.parent().unwrap_or(&self.folder))?;
        fs::write(&path, content).cannot(format_args!("write {}", path.display()))
    }

    /// Makes `repo` with these files in one commit, and pushes it to `origin.git`.
    pub(crate) fn repository(&self, files: &[(&str, &str)]) -> Result<()> {
        files.iter().try_for_each(|(name, content)| self.write(&format!("repo/{name}"), content))?;
        self.git(".", &["init", "-q", "--bare", "--template=", "-b", "main", "origin.git"])?;
        self.git("repo", &["init", "-q", "--template=", "-b", "main"])?;
        self.git("repo", &["add", "--force", "."])?;
        self.git("repo", &["-c", "user.name=skep", "-c", "user.email=skep@localhost", "commit", "-q", "-m", "Start"])?;
        self.git("repo", &["remote", "add", "origin", "../origin.git"])?;
        self.git("repo", &["push", "-q", "origin", "main"]).map(drop)
    }

    pub(crate) fn git(&self, within: &str, args: &[&str]) -> Result<String> {
        Ok(self.command("git", &self.folder.join(within)).args(args).run().cannot("run git")?.text())
    }

    /// This program, in the sample repository.
    pub(crate) fn skep(&self) -> Command {
        let Folders { state, cache, .. } = &self.folders;
        self.command(&self.skep, &self.folder.join("repo")).env("SKEP_HOME", state).env("SKEP_CACHE", cache)
    }

    fn command(&self, program: &str, within: &Path) -> Command {
        let command = self.runner.command(program).current_dir(within).timeout(PATIENCE).inherit(["PATH"]);
        command.env("HOME", self.folder.join("home")).env("GIT_CONFIG_NOSYSTEM", "1")
    }
}
