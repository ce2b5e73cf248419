//! Forges on loopback: the real Gitea, and stand-ins for GitHub and GitLab.

// Each test program uses its own part of this.
#![allow(dead_code, unused_imports)]

mod gitea;
mod github;
mod stand_in;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use gitea::{Gitea, Options};
pub use github::GitHub;
use serde_json::{Value, json};
pub use stand_in::StandIn;

/// A running forge with one user. [`Gitea`] and [`StandIn`] dereference to it.
pub struct Server {
    /// Its front page, such as `http://127.0.0.1:3000`.
    pub url: String,
    pub port: u16,
    pub user: String,
    pub token: String,
    api_path: &'static str,
    process: Child,
    folder: tempfile::TempDir,
}

impl Server {
    /// Makes an empty private repository, `USER/name`, whose default branch is `main`. Returns its HTTP clone URL.
    pub fn create_repository(&self, name: &str) -> String {
        if self.is_gitlab() {
            self.api("POST", "/projects", json!({"name": name}));
        } else {
            self.api(
                "POST",
                "/user/repos",
                json!({"name": name, "private": true}),
            );
        }
        format!("{}/{}/{name}.git", self.url, self.user)
    }

    /// Forks the user's repository `name` to `organisation`.
    pub fn fork(&self, name: &str, organisation: &str) {
        let repository = self.repository_path(name);
        if self.is_gitlab() {
            self.api(
                "POST",
                &format!("{repository}/fork"),
                json!({"namespace_path": organisation}),
            );
            return;
        }
        if self.api_path == "/api/v1" {
            // Gitea takes a push in some time after it, and a fork from before that counts as empty.
            while self.api("GET", &repository, Value::Null)["empty"] == true {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            // It may be there from another test.
            self.try_api("POST", "/orgs", json!({"username": organisation}));
        }
        self.api(
            "POST",
            &format!("{repository}/forks"),
            json!({"organization": organisation}),
        );
    }

    /// Where the API has the user's repository `name`.
    pub fn repository_path(&self, name: &str) -> String {
        if self.is_gitlab() {
            format!("/projects/{}%2F{name}", self.user)
        } else {
            format!("/repos/{}/{name}", self.user)
        }
    }

    pub fn is_gitlab(&self) -> bool {
        self.api_path == "/api/v4"
    }

    /// The clone URL with the token in it, for a test's own git commands.
    pub fn push_url(&self, name: &str) -> String {
        format!(
            "http://{0}:{1}@127.0.0.1:{2}/{0}/{name}.git",
            self.user, self.token, self.port
        )
    }

    /// Calls the REST API as the user, at a `path` like `/repos/…`, and expects success. A null `body` is none.
    pub fn api(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_api(method, path, body);
        assert!(
            (200..300).contains(&status),
            "{method} {path}: {status} {reply}"
        );
        reply
    }

    /// As [`Self::api`], but returns any status. It is 0 if the forge does not answer.
    pub fn try_api(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let authorization = format!("Bearer {}", self.token);
        self.send(
            method,
            &format!("{}{path}", self.api_path),
            &[("authorization", &authorization)],
            body,
        )
    }

    /// Sends JSON to any `path` of the server, with no token.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Value,
    ) -> (u16, Value) {
        let headers = [headers, &[("content-type", "application/json")]].concat();
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let client = skep_http::Client::new(None).unwrap();
        match client.send(
            method,
            &format!("{}{path}", self.url),
            &headers,
            body.as_bytes(),
        ) {
            Ok(reply) => (
                reply.status,
                serde_json::from_slice(&reply.bytes(1 << 26).unwrap()).unwrap_or_default(),
            ),
            Err(cause) => (0, cause.to_string().into()),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Polls until `probe` has something: a forge does much of its work after it has answered.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn tool(name: &str) -> PathBuf {
    let path = Path::new(&std::env::var_os("SKEP_CACHE").unwrap_or_default())
        .join("test-tools")
        .join(name);
    assert!(
        path.exists(),
        "{} is missing: run scripts/install-test-tools",
        path.display()
    );
    path
}

/// `program` in `home`, with none of the test's environment but `PATH`.
pub fn command(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", home);
    command.current_dir(home).stdin(Stdio::null());
    command
}

/// What `command`, which must succeed, prints.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?}: {printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    printed.trim().into()
}
