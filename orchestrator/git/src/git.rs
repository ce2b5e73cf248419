//! The `git` program, started either as the operator has set it up or with no settings but skep's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use skep_runner::{Command, Runner};

use crate::remote::Login;

/// The variables that reach git, its credential helpers, ssh and the signing program when git acts for the operator.
/// `GIT_CONFIG_KEY_<n>` and `GIT_CONFIG_VALUE_<n>` do too.
#[rustfmt::skip]
pub const OPERATOR_VARIABLES: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS",
    "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_COUNT", "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM", "GIT_EXEC_PATH", "GIT_ALLOW_PROTOCOL",
    "EMAIL", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GNUPGHOME",
    "SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT", "KRB5CCNAME",
    "GIT_ASKPASS", "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GH_CONFIG_DIR", "GITLAB_TOKEN",
    "GCM_CREDENTIAL_STORE", "PASSWORD_STORE_DIR",
    "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GIT_SSL_CERT", "GIT_SSL_KEY", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
];

#[rustfmt::skip]
const SUBCOMMANDS: [&str; 21] = [
    "cat-file", "check-attr", "commit-tree", "config", "describe", "diff-tree", "fast-import", "fetch", "for-each-ref",
    "lfs", "log", "ls-remote", "ls-tree", "merge-file", "pack-objects", "push", "rev-list", "rev-parse", "status",
    "update-ref", "write-tree",
];

/// The first copy of a very large history is the slowest thing that git does here.
const TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Room for a listing of some million files.
const LISTING_LIMIT: usize = 1 << 30;

/// The `git` program, and the environment in which it acts for the operator.
#[derive(Clone)]
pub struct Git {
    variables: BTreeMap<OsString, OsString>,
    pub(crate) login: Option<Login>,
}

impl Git {
    /// Takes [`OPERATOR_VARIABLES`] from this process's environment.
    pub fn from_env() -> Self {
        Self::from_vars(std::env::vars_os().filter(|(name, _)| {
            let name = name.to_str().unwrap_or_default();
            OPERATOR_VARIABLES.contains(&name)
                || name.starts_with("GIT_CONFIG_KEY_")
                || name.starts_with("GIT_CONFIG_VALUE_")
        }))
    }

    /// Takes exactly these variables. git is looked up in their `PATH`.
    pub fn from_vars(variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        Self {
            variables: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            login: None,
        }
    }

    /// Adds a variable, such as one that the operator's credential helper reads.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Has git log in with these at `origin`, such as `https://github.com`, in place of the operator's credentials.
    #[must_use]
    pub fn logging_in(self, origin: &str, user: &str, password: &str) -> Self {
        let login = Login { origin: origin.to_owned(), user: user.to_owned(), password: Some(password.to_owned()) };
        Self { login: Some(login), ..self }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// git in one of skep's own bare repositories, blind to everybody's config and attributes.
    pub(crate) fn isolated(&self, git_dir: &Path, subcommand: &str) -> Command {
        self.command(subcommand, |name| name == "PATH" || name == "GIT_EXEC_PATH")
            .current_dir(git_dir)
            .env("GIT_DIR", git_dir)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_ATTR_NOSYSTEM", "1")
    }

    /// git with the operator's config and then `settings`, which go by the environment since one may be a secret.
    pub(crate) fn as_operator(&self, folder: &Path, subcommand: &str, settings: &[(String, String)]) -> Command {
        let theirs = self.variable("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        let mut command = self
            .command(subcommand, |_| true)
            .current_dir(folder)
            .env("GIT_CONFIG_COUNT", (theirs + settings.len()).to_string())
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GCM_INTERACTIVE", "never");
        for (index, (key, value)) in (theirs..).zip(settings) {
            command = command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command = command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command
    }

    fn command(&self, subcommand: &str, passes: impl Fn(&OsStr) -> bool) -> Command {
        let command = Runner::new().allow_only("git", SUBCOMMANDS).command("git").arg(subcommand);
        (self.variables.iter().filter(|(name, _)| passes(name)))
            .fold(command, |command, (name, value)| command.env(name, value))
            .timeout(TIMEOUT)
            .stdout_limit(LISTING_LIMIT)
            .env("LC_ALL", "C")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            // Without these two, commands that only read would refresh the user's index or fetch into their clone.
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_NO_LAZY_FETCH", "1")
    }
}

impl std::fmt::Debug for Git {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Git").field("variables", &self.variables.keys()).finish()
    }
}

pub(crate) fn setting(key: impl Into<String>, value: impl Into<String>) -> (String, String) {
    (key.into(), value.into())
}
