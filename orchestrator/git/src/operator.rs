//! The operator's git config, and the commands that use part of it in one of skep's stores.

use std::path::{Path, PathBuf};

use skep_runner::Command;

use crate::error::Result;
use crate::git::{Git, Setting, setting};
use crate::remote::{Login, Remote};
use crate::store::Store;
use crate::text::records;
use crate::tree::{Blob, Entry, LINK};

/// The name under which git is told of the remote that it is to talk to.
pub(crate) const REMOTE: &str = "skep-remote";

/// The prefixes of the settings that say who the operator is and how a remote is reached. Only
/// these are passed from the user's repository to a store.
#[rustfmt::skip]
const LENT: [&str; 14] = [
    "user.", "author.", "committer.", "gpg.", "commit.gpgsign", "credential.", "http.", "ssh.",
    "protocol.", "core.sshcommand", "core.askpass", "core.gitproxy", "push.gpgsign", "lfs.",
];

/// The runner refuses a command with a secret in an argument. A password shorter than this could be
/// part of one by chance, so it is not marked as a secret.
const MIN_SECRET_LENGTH: usize = 10;

/// A credential helper that answers with the password in its environment.
const PASSWORD_HELPER: &str = r#"!f() { printf 'password=%s\n' "$SKEP_PASSWORD"; }; f"#;

/// The operator's git config, as it holds in one repository.
#[derive(Clone)]
pub(crate) struct Operator {
    pub git: Git,
    /// Where git would run, which relative paths in the settings start from.
    pub folder: PathBuf,
    config: Vec<Setting>,
}

impl Operator {
    /// Has git resolve the config as it holds in `git_dir`, with every `include` and `includeIf`.
    pub fn read(git: &Git, folder: &Path, git_dir: &Path) -> Result<Self> {
        let output = git
            .as_operator(folder, "config", &[])
            .env("GIT_DIR", git_dir)
            .args(["--list", "-z"])
            .run()?;
        let parse = |record| {
            let record = String::from_utf8_lossy(record);
            match record.split_once('\n') {
                Some((key, value)) => setting(key, value),
                // To git, a key without a value is a boolean that is on.
                None => setting(&*record, "true"),
            }
        };

        Ok(Self {
            git: git.clone(),
            folder: folder.to_owned(),
            config: records(&output.stdout).map(parse).collect(),
        })
    }

    /// Every setting, in the order in which git read them.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.config.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The value of `key`, where the last one wins. git lists sections and names in lower case, so
    /// `key` must be written so too.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all()
            .rfind(|&(name, _)| name == key)
            .map(|(_, value)| value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            !matches!(&*value.to_lowercase(), "false" | "no" | "off" | "0" | "")
        })
    }

    /// The mode that git would record for a `file` of the user's. Where `core.fileMode` is off, a
    /// regular file keeps the mode of its `previous` entry.
    pub fn mode_of(&self, file: &Blob, previous: Option<&Entry>) -> u32 {
        let ignores_modes = self.get("core.filemode").is_some() && !self.is_on("core.filemode");
        if ignores_modes
            && let Some(previous) = previous
            && previous.mode != LINK
            && file.mode != LINK
        {
            return previous.mode;
        }
        file.mode
    }

    /// The file that the setting `key` names.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        let value = self.get(key)?;
        Some(match value.strip_prefix("~/") {
            Some(rest) => Path::new(self.git.variable("HOME")?).join(rest),
            None => self.folder.join(value),
        })
    }

    /// A git command in `store` with the operator's identity and credentials, and `extra` settings.
    /// It runs no hook.
    pub fn command(&self, store: &Store, subcommand: &str, extra: &[Setting]) -> Command {
        let lent: Vec<_> = self
            .config
            .iter()
            .filter(|(key, _)| LENT.iter().any(|lent| key.starts_with(lent)))
            .collect();
        // git reads the global files again by itself. Helpers and extra headers add up instead of
        // replacing each other, so their lists are emptied first.
        let lists = lent
            .iter()
            .filter(|(key, _)| key.ends_with(".helper") || key.ends_with(".extraheader"));
        let mut settings: Vec<_> = lists.map(|(key, _)| setting(key, "")).collect();
        settings.extend(lent.into_iter().chain(extra).cloned());
        settings.push(setting("core.hooksPath", "/dev/null"));
        self.git
            .as_operator(&self.folder, subcommand, &settings)
            .env("GIT_DIR", &store.dir)
    }

    /// Like [`Self::command`], with `remote` known to git as [`REMOTE`].
    pub fn dial(
        &self,
        store: &Store,
        subcommand: &str,
        remote: &Remote,
        extra: &[Setting],
    ) -> Command {
        let url = remote.url();
        // The operator's `insteadOf` rules have been applied to the URL already. git uses the
        // longest match, so rules that map the whole URL to itself keep it from doing so again.
        let mut settings = vec![
            setting(format!("remote.{REMOTE}.url"), url),
            setting(format!("url.{url}.insteadOf"), url),
            setting(format!("url.{url}.pushInsteadOf"), url),
        ];
        for name in ["receivepack", "uploadpack", "proxy"] {
            if let Some(value) = self.get(&format!("remote.{}.{name}", remote.name)) {
                settings.push(setting(format!("remote.{REMOTE}.{name}"), value));
            }
        }
        settings.extend_from_slice(extra);

        let Some(login) = self.login_for(remote) else {
            return self.command(store, subcommand, &settings);
        };
        settings.extend(login_settings(login));
        let command = self.command(store, subcommand, &settings);
        let password = login.password.as_deref().unwrap_or_default();
        if password.len() < MIN_SECRET_LENGTH {
            return command.env("SKEP_PASSWORD", password);
        }
        command.secret_env("SKEP_PASSWORD", password)
    }

    /// The login that was [set](Git::logging_in) for the remote's origin, or else the one from its
    /// URL.
    fn login_for<'a>(&'a self, remote: &'a Remote) -> Option<&'a Login> {
        if let Some(login) = &self.git.login
            && remote.url().starts_with(&format!("{}/", login.origin))
        {
            return Some(login);
        }
        remote.login()
    }
}

/// The settings that give git `login` through a credential helper, for that origin alone. In the
/// URL, the login would show in the arguments of git's transport process.
fn login_settings(login: &Login) -> Vec<Setting> {
    let helper = format!("credential.{}.helper", login.origin);
    let username = format!("credential.{}.username", login.origin);

    let mut settings = Vec::new();
    if login.password.is_some() {
        // An empty value turns off the operator's own helpers, which would store the password.
        settings.push(setting(&helper, ""));
    }
    settings.push(setting(username, &login.user));
    settings.push(setting(helper, PASSWORD_HELPER));
    settings
}
