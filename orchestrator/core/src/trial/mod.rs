//! What `skep demo`, `skep doctor` and `skep verify` share: a folder with a sample repository and a
//! remote, a local HTTPS service, and a skep whose config, secrets and colonies are apart from the
//! user's.

mod process;
mod service;
mod streams;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use skep_config::Config;
use skep_model::{Context, Folders, Result, SandboxOptions};
use skep_runner::Runner;
use skep_secrets::Secret;
use skep_store::{create_private, vault};

pub use self::service::Service;
pub use self::streams::{Line, Streams};
use crate::{LaunchRequest, Skep, Work};

/// The limit for each git command. None takes a tenth of this, even in a lab on a busy host.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// A folder in which skep is tried out. It has the repository in `repo`, its remote in
/// `origin.git`, and skep's config and state in `home`.
pub struct Trial {
    /// Where all of its files are.
    pub folder: PathBuf,
    /// The trial's own install of skep, which shares the user's cache.
    pub skep: Skep,
    /// The settings with which every config of this trial starts.
    base_config: String,
}

impl Trial {
    /// Empties `folder` and starts a trial there. Of the user's config, only `jail.without` and the
    /// options of the sandboxes carry over.
    pub fn new(folders: &Folders, folder: PathBuf) -> Result<Self> {
        let options = Config::general(folders)?.sandbox_options();
        Self::with_options(folders, folder, &options)
    }

    /// Like [`Self::new`], with other options for the sandboxes.
    pub fn with_options(
        folders: &Folders,
        folder: PathBuf,
        options: &SandboxOptions,
    ) -> Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(&folder).cannot(format_args!("clear {}", folder.display()))?;
        }
        create_private(&folder.join("home"))?;

        let base_config = base_config(folders)? + &sandbox_config(options)?;
        let folders = Folders {
            config: folder.join("home"),
            state: folder.join("home"),
            cache: folders.cache.clone(),
        };
        let trial = Self {
            folder,
            skep: Skep::at(folders),
            base_config,
        };
        trial.configure("")?;
        Ok(trial)
    }

    /// Sets the config for the colonies that start from now on.
    pub fn configure(&self, toml: &str) -> Result<()> {
        self.write(
            "home/config.toml",
            &format!("{}\n{toml}\n", self.base_config),
        )
    }

    /// Writes the file `name` in the trial's folder, and makes the folders above it.
    pub fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.folder.join(name);
        create_private(path.parent().unwrap_or(&self.folder))?;
        fs::write(&path, content).cannot(format_args!("write {}", path.display()))
    }

    /// Makes `repo` with these files in one commit, and pushes it to `origin.git`.
    pub fn repository(&self, files: &[(&str, &str)]) -> Result<()> {
        for (name, content) in files {
            self.write(&format!("repo/{name}"), content)?;
        }

        let init = [
            "init",
            "-q",
            "--bare",
            "--template=",
            "-b",
            "main",
            "origin.git",
        ];
        self.git(".", &init)?;
        self.git("repo", &["init", "-q", "--template=", "-b", "main"])?;
        self.git("repo", &["add", "--force", "."])?;
        let author = ["-c", "user.name=skep", "-c", "user.email=skep@localhost"];
        let commit = ["commit", "-q", "-m", "Start"];
        self.git("repo", &[author, commit].concat())?;
        self.git("repo", &["remote", "add", "origin", "../origin.git"])?;
        self.git("repo", &["push", "-q", "origin", "main"])?;
        Ok(())
    }

    /// Runs git in the trial's subfolder `within`, and returns its output.
    pub fn git(&self, within: &str, args: &[&str]) -> Result<String> {
        let mut command = Runner::new()
            .allow("git")
            .command("git")
            .args(args)
            .current_dir(self.folder.join(within))
            .timeout(TIMEOUT)
            .inherit(["PATH"]);
        for (name, value) in self.git_variables() {
            command = command.env(name, value);
        }
        let output = command.run().cannot("run git")?;
        Ok(output.text())
    }

    /// Stores a secret for the trial's colonies. It goes into the trial's file, never a keyring.
    pub fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        let store = vault::secrets(self.skep.folders()).file_only();
        store.set(name, || Ok(Secret::new(value.to_owned())))?;
        Ok(())
    }

    /// A request to run `command` on the sample repository.
    pub fn request(&self, command: &[&str]) -> LaunchRequest {
        let command = command.iter().map(OsString::from).collect();
        LaunchRequest {
            repository: Some(self.folder.join("repo").into()),
            ..LaunchRequest::new(Work::Command(command))
        }
    }

    /// The variables with which git reads neither the user's nor the system's config.
    fn git_variables(&self) -> [(&'static str, OsString); 2] {
        [
            ("HOME", self.folder.join("home").into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ]
    }
}

fn base_config(users_folders: &Folders) -> Result<String> {
    let without = Config::general(users_folders)?.jail.without;
    // An emulator translates a library anew for each address that it is loaded at, so in a lab the
    // addresses are not randomised.
    let kernel_args = if skep_lab::inside() {
        "'norandmaps'"
    } else {
        ""
    };
    // A trial's folder may be removed as soon as it is over, so it leaves no spare there.
    Ok(format!(
        "jail.without = {}\ncolony.kernel-args = [{kernel_args}]\nqueue.spare = false",
        serde_json::json!(without)
    ))
}

/// `options` as lines of a config. A string in JSON is one in TOML too.
fn sandbox_config(options: &SandboxOptions) -> Result<String> {
    let mut config = format!("\nsandbox.trust-platform = {}", options.trust_platform);
    let mut set = |key: &str, value: &str| {
        config += &format!("\nsandbox.{key} = {}", serde_json::json!(value));
    };
    for (key, words) in [("engine", &options.engine), ("command", &options.command)] {
        if !words.is_empty() {
            let line = shlex::try_join(words.iter().map(String::as_str));
            set(key, &line.cannot(format_args!("quote `sandbox.{key}`"))?);
        }
    }
    if let Some(image) = &options.image {
        set("image", image);
    }
    if let Some(folder) = &options.folder {
        set("folder", &folder.to_string_lossy());
    }
    Ok(config)
}
