//! The `Forge` trait against the real Gitea and the stand-in for GitHub.

#[path = "../../../tests/forges/mod.rs"]
mod forges;
mod gitea;
mod github;
mod story;

use std::fs;

use forges::{Server, command, output};
use serde_json::Value;
use skep_forge::{Credential, ErrorKind, Forge, Kind};
use skep_proxy::Secret;

/// A repository on a forge with one commit on `main`, and a clone of it.
struct Project<'a> {
    server: &'a Server,
    kind: Kind,
    name: String,
    forge: Box<dyn Forge>,
    clone: tempfile::TempDir,
}

impl<'a> Project<'a> {
    fn new(server: &'a Server, kind: Kind, name: &str) -> Self {
        server.create_repository(name);
        let full = format!("{}/{name}", server.user);
        let forge = skep_forge::connect(kind, &server.url, &full, token(&server.token), None).unwrap();
        let project = Self { server, kind, name: full, forge, clone: tempfile::tempdir().unwrap() };
        project.git(&["init", "--initial-branch=main"]);
        project.git(&["config", "user.name", "Test"]);
        project.git(&["config", "user.email", "ada@example.com"]);
        project.log_in(project.forge.as_ref());
        project.commit("main", "README", "one\n");
        project
    }

    /// Makes git use what `forge` gives it.
    fn log_in(&self, forge: &dyn Forge) {
        let (user, password) = forge.git_login().unwrap();
        let url = format!("http://{user}:{}@127.0.0.1:{}/{}.git", password.expose(), self.server.port, self.name);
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

    fn api(&self, method: &str, path: &str, body: Value) -> Value {
        self.server.api(method, &format!("/repos/{}{path}", self.name), body)
    }

    fn connect(&self, credential: Credential) -> Box<dyn Forge> {
        skep_forge::connect(self.kind, &self.server.url, &self.name, credential, None).unwrap()
    }
}

fn token(token: &str) -> Credential {
    Credential::Token(Secret::new(token.into()))
}

#[track_caller]
fn fails<T>(result: skep_forge::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it succeeded");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_sent() {
    let app = Credential::App { id: "1".into(), key_pem: Secret::new("no key".into()) };
    for (kind, url, repository, credential, words) in [
        (Kind::Gitea, "http://git.example", "a/b", token("t"), "unencrypted"),
        (Kind::Gitea, "git.example", "a/b", token("t"), "https://HOST"),
        (Kind::Gitea, "https://git.example", "a/../b", token("t"), "OWNER/NAME"),
        (Kind::Gitea, "https://git.example", "a/b?c", token("t"), "OWNER/NAME"),
        (Kind::Gitea, "https://git.example", "a/b", token("t\r\nCookie: x"), "token alone"),
        (Kind::Gitea, "https://git.example", "a/b", app.clone(), "only GitHub"),
        (Kind::GitHub, "https://git.example", "a/b", app, "RSA key"),
    ] {
        fails(skep_forge::connect(kind, url, repository, credential, None), ErrorKind::Setup, words);
    }
}
