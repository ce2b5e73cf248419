//! The operator's git settings, lent to git while it works in one of skep's repositories.

use std::path::{Path, PathBuf};

use skep_runner::Command;

use crate::error::Result;
use crate::git::{Git, setting};
use crate::remote::Remote;
use crate::store::Store;
use crate::text::records;
use crate::tree::{Blob, Entry, LINK};

/// The name under which git is told of the remote that it is to talk to.
pub(crate) const REMOTE: &str = "skep-remote";

/// The settings that say who the operator is and how a remote is reached. No other leaves the user's repository.
#[rustfmt::skip]
const LENT: [&str; 14] = [
    "user.", "author.", "committer.", "gpg.", "commit.gpgsign", "credential.", "http.", "ssh.", "protocol.",
    "core.sshcommand", "core.askpass", "core.gitproxy", "push.gpgsign", "lfs.",
];

/// A shorter password could be part of an argument by chance, which the runner would refuse.
const DISTINCTIVE_PASSWORD: usize = 10;

#[derive(Clone)]
pub(crate) struct Operator {
    pub git: Git,
    /// Where git would run, which relative paths in the settings start from.
    pub folder: PathBuf,
    config: Vec<(String, String)>,
}

impl Operator {
    /// Has git resolve the config as it holds in `git_dir`, with every `include` and `includeIf`.
    pub fn read(git: &Git, folder: &Path, git_dir: &Path) -> Result<Self> {
        let output = git.as_operator(folder, "config", &[]).env("GIT_DIR", git_dir).args(["--list", "-z"]).run()?;
        let parse = |record| {
            let record = String::from_utf8_lossy(record);
            record.split_once('\n').map_or(setting(&*record, "true"), |(key, value)| setting(key, value))
        };
        Ok(Self { git: git.clone(), folder: folder.to_owned(), config: records(&output.stdout).map(parse).collect() })
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.config.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all().rfind(|&(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !matches!(&*value.to_lowercase(), "false" | "no" | "off" | "0" | ""))
    }

    /// The mode that git would record for a `file` of the user's. Where `core.fileMode` is off, that is the one it had.
    pub fn mode_of(&self, file: &Blob, was: Option<&Entry>) -> u32 {
        let ignores_modes = self.get("core.filemode").is_some() && !self.is_on("core.filemode");
        was.filter(|was| ignores_modes && was.mode != LINK && file.mode != LINK).map_or(file.mode, |was| was.mode)
    }

    /// The file that the setting `key` names.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        let value = self.get(key)?;
        Some(match value.strip_prefix("~/") {
            Some(rest) => Path::new(self.git.variable("HOME")?).join(rest),
            None => self.folder.join(value),
        })
    }

    /// git in `store` with the operator's identity and credentials, and `extra` settings. It runs no hook.
    pub fn command(&self, store: &Store, subcommand: &str, extra: &[(String, String)]) -> Command {
        let lent: Vec<_> =
            self.config.iter().filter(|(key, _)| LENT.iter().any(|lent| key.starts_with(lent))).collect();
        // git reads the global files again by itself. These two settings add up, so their lists are emptied first.
        let lists = lent.iter().filter(|(key, _)| key.ends_with(".helper") || key.ends_with(".extraheader"));
        let mut settings: Vec<_> = lists.map(|(key, _)| setting(key, "")).collect();
        settings.extend(lent.into_iter().chain(extra).cloned());
        settings.push(setting("core.hooksPath", "/dev/null"));
        self.git.as_operator(&self.folder, subcommand, &settings).env("GIT_DIR", &store.dir)
    }

    /// Like [`Self::command`], with `remote` known to git as [`REMOTE`].
    pub fn dial(&self, store: &Store, subcommand: &str, remote: &Remote, extra: &[(String, String)]) -> Command {
        let url = remote.url();
        // The URL has been rewritten already; as the longest match, these rules keep git from doing it again.
        let mut settings = vec![
            setting(format!("remote.{REMOTE}.url"), url),
            setting(format!("url.{url}.insteadOf"), url),
            setting(format!("url.{url}.pushInsteadOf"), url),
        ];
        for name in ["receivepack", "uploadpack", "proxy"] {
            let value = self.get(&format!("remote.origin.{name}"));
            settings.extend(value.map(|value| setting(format!("remote.{REMOTE}.{name}"), value)));
        }
        settings.extend_from_slice(extra);
        let forges = self.git.login.as_ref().filter(|login| url.starts_with(&format!("{}/", login.origin)));
        let Some(login) = forges.or(remote.login()) else { return self.command(store, subcommand, &settings) };
        // A login from the URL goes by a helper, for that origin alone. In the URL it would be in the argv of git's
        // transport; and the operator's own helpers are set aside, or they would store the password.
        let (helper, password) = (format!("credential.{}.helper", login.origin), login.password.as_deref());
        settings.extend(password.map(|_| setting(&helper, "")));
        settings.push(setting(format!("credential.{}.username", login.origin), &login.user));
        settings.push(setting(helper, r#"!f() { printf 'password=%s\n' "$SKEP_PASSWORD"; }; f"#));
        let (command, password) = (self.command(store, subcommand, &settings), password.unwrap_or_default());
        if password.len() < DISTINCTIVE_PASSWORD {
            return command.env("SKEP_PASSWORD", password);
        }
        command.secret_env("SKEP_PASSWORD", password)
    }
}
