//! The `Forge` trait against the real Gitea and the stand-ins for GitHub and GitLab.

#[path = "../../../tests/forges/mod.rs"]
mod forges;
mod gitea;
mod github;
mod github_rules;
mod gitlab;
mod story;

use std::fs;

use forges::{Server, command, eventually, output};
use serde_json::Value;
use skep_forge::{
    Check, CheckState, Credential, ErrorKind, Forge, Kind, Merge, Pull, PushRight, Settings,
};
use skep_proxy::Secret;

/// A repository on a forge with one commit on `main`, and a clone of it.
struct Project<'a> {
    server: &'a Server,
    kind: Kind,
    /// `owner/name`.
    name: String,
    forge: Box<dyn Forge>,
    clone: tempfile::TempDir,
}

impl<'a> Project<'a> {
    fn new(server: &'a Server, kind: Kind, name: &str) -> Self {
        server.create_repository(name);
        let full = format!("{}/{name}", server.user);
        let forge = skep_forge::connect(
            kind,
            &server.url,
            &full,
            token(&server.token),
            Settings::default(),
        )
        .unwrap();
        let project = Self {
            server,
            kind,
            name: full,
            forge,
            clone: tempfile::tempdir().unwrap(),
        };
        project.git(&["init", "--initial-branch=main"]);
        project.git(&["config", "user.name", "Test"]);
        project.git(&["config", "user.email", "ada@example.com"]);
        project.log_in(project.forge.as_ref());
        project.commit("main", "README", "one\n");
        project
    }

    /// Makes git use what `forge` gives it.
    fn log_in(&self, forge: &dyn Forge) {
        let (user, password) = forge.git_login(PushRight::Contents).unwrap();
        let url = format!(
            "http://{user}:{}@127.0.0.1:{}/{}.git",
            password.expose(),
            self.server.port,
            self.name
        );
        self.git(&["config", "remote.origin.url", &url]);
    }

    fn git(&self, arguments: &[&str]) -> String {
        output(command("git", self.clone.path()).args(arguments))
    }

    /// Commits a file on `branch`, which starts at the local `main` if it is new.
    fn commit(&self, branch: &str, file: &str, text: &str) -> String {
        if !self.git(&["branch", "--list", branch]).is_empty() {
            self.git(&["switch", branch]);
        } else if branch != "main" {
            self.git(&["switch", "--create", branch, "main"]);
        }
        let path = self.clone.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self.git(&["add", file]);
        self.git(&["commit", "--message", text]);
        self.git(&["rev-parse", "HEAD"])
    }

    fn push(&self) {
        self.git(&["push", "--all", "origin"]);
    }

    /// Calls the repository's API directly, past the crate that is being tested.
    fn api(&self, method: &str, path: &str, body: Value) -> Value {
        let (_, name) = self.name.split_once('/').unwrap();
        self.server
            .api(method, &(self.server.repository_path(name) + path), body)
    }

    /// Opens a pull request that adds `file` on a branch of that name.
    fn open(&self, file: &str, text: &str) -> Pull {
        self.commit(file.rsplit('/').next().unwrap(), file, text);
        self.push();
        let branch = self.git(&["branch", "--show-current"]);
        self.forge
            .open_pull(&branch, "main", file, "", false)
            .unwrap()
    }

    fn connect(&self, credential: Credential) -> Box<dyn Forge> {
        skep_forge::connect(
            self.kind,
            &self.server.url,
            &self.name,
            credential,
            Settings::default(),
        )
        .unwrap()
    }

    fn connect_with(&self, settings: Settings) -> Box<dyn Forge> {
        let Server {
            url, token: secret, ..
        } = self.server;
        skep_forge::connect(self.kind, url, &self.name, token(secret), settings).unwrap()
    }

    /// Asks for a merge until the forge has a verdict. Gitea refuses any while it checks for
    /// conflicts.
    fn merge_when_checked(
        &self,
        pull: &Pull,
        title: &str,
        body: &str,
    ) -> skep_forge::Result<Merge> {
        eventually("a verdict", || match self.forge.merge(pull, title, body) {
            Err(error) if error.to_string().contains("try again later") => None,
            verdict => Some(verdict),
        })
    }
}

fn token(token: &str) -> Credential {
    Credential::Token(Secret::new(token.into()))
}

fn states(checks: &[Check]) -> Vec<CheckState> {
    checks.iter().map(|check| check.state).collect()
}

/// Checks that `result` is an error of this kind, with these words in it.
#[track_caller]
fn fails<T>(result: skep_forge::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it succeeded");
    assert_eq!(error.kind(), kind, "{error:?}");
    assert!(error.to_string().contains(words), "{error:?}");
}

/// A forge that is never asked, since `connect` sends nothing.
const EXAMPLE: &str = "https://git.example";

#[test]
fn a_url_that_is_not_https_is_refused() {
    for (url, words) in [
        ("http://git.example", "unencrypted"),
        ("git.example", "https://HOST"),
    ] {
        let forge = skep_forge::connect(Kind::Gitea, url, "a/b", token("t"), Settings::default());
        fails(forge, ErrorKind::Setup, words);
    }
}

#[test]
fn a_repository_that_is_not_owner_and_name_is_refused() {
    for repository in ["a/../b", "a/b?c"] {
        let forge = skep_forge::connect(
            Kind::Gitea,
            EXAMPLE,
            repository,
            token("t"),
            Settings::default(),
        );
        fails(forge, ErrorKind::Setup, "OWNER/NAME");
    }
}

#[test]
fn a_credential_that_cannot_work_is_refused() {
    let app = Credential::App {
        id: "1".into(),
        key_pem: Secret::new("no key".into()),
    };
    for (kind, credential, words) in [
        (Kind::Gitea, token("t\r\nCookie: x"), "token alone"),
        (Kind::Gitea, app.clone(), "only GitHub"),
        (Kind::GitHub, app, "RSA key"),
    ] {
        let forge = skep_forge::connect(kind, EXAMPLE, "a/b", credential, Settings::default());
        fails(forge, ErrorKind::Setup, words);
    }
}
