//! Starts a stand-in for a forge, which is a Python program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Server, command, output, tool};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const SOURCES: [(&str, &str); 9] = sources![
    "github.py",
    "github_actions.py",
    "github_rest.py",
    "github_state.py",
    "gitlab.py",
    "gitlab_rest.py",
    "openapi.py",
    "stand_in.py",
    "swagger.py"
];

/// When it is dropped, the test fails if any request or reply broke the forge's description.
pub struct StandIn(Server);

impl StandIn {
    pub(super) fn start(program: &str, description: Option<&Path>, api_path: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in SOURCES {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut process = command(tool("venv/bin/python"), folder.path())
            .arg(program)
            .args(description)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let (port, user, token): (u16, _, _) =
            serde_json::from_str(&line).expect("the stand-in does not start");
        Self(Server {
            url: format!("http://127.0.0.1:{port}"),
            port,
            user,
            token,
            api_path,
            process,
            folder,
        })
    }

    /// A stand-in for GitLab. With the path of GitLab's `openapi_v2.yaml` in `SKEP_GITLAB_OPENAPI`, it
    /// is held to that. A text that runs a quick action is always a violation.
    pub fn gitlab() -> Self {
        let description = std::env::var_os("SKEP_GITLAB_OPENAPI");
        Self::start(
            "gitlab.py",
            description.as_deref().map(Path::new),
            "/api/v4",
        )
    }

    /// What broke the description since the last call.
    pub fn violations(&self) -> Vec<String> {
        serde_json::from_value(self.control("violations", json!({}))).unwrap()
    }

    /// Runs git in the user's bare repository `name`.
    pub fn git(&self, name: &str, arguments: &[&str]) -> String {
        let repository = self.folder.path().join(format!("{}/{name}.git", self.user));
        output(command("git", &repository).args(arguments))
    }

    pub(super) fn control(&self, name: &str, body: Value) -> Value {
        let (status, reply) = self.send("POST", &format!("/control/{name}"), &[], body);
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

impl std::ops::Deref for StandIn {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let violations = self.send("POST", "/control/violations", &[], json!({})).1;
        if std::thread::panicking() {
            eprintln!("violations of the forge's description: {violations:#}");
        } else {
            assert_eq!(
                violations,
                json!([]),
                "violations of the forge's description"
            );
        }
    }
}
