//! Telemetry, through the real binary, with no VM: the colonies are the sample's. `tests/publish/traced.rs`
//! and `tests/kvm/gateway/one_day.rs` have the traces of real runs.

#[path = "../api/client.rs"]
mod client;
#[path = "../sample/mod.rs"]
mod sample;
#[path = "../user/mod.rs"]
mod user;

mod collector;
mod content;
mod dashboard;
mod delivery;
mod receiver;
mod switches;
mod usage;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

use crate::client::Server;
use crate::collector::{Collector, settle};
use crate::sample::Sample;
use crate::user::{Ran, User};

/// A user with colonies that have ended, and a collector.
struct Scene {
    sample: Sample,
    /// A colony whose work can be published.
    id: String,
    collector: Collector,
}

impl Scene {
    /// The collector answers with `status`. Nothing is turned on.
    fn new(status: u16) -> Self {
        let sample = Sample::restored();
        sample.sh(
            r#"sed -i "s#/srv/user#$HOME#g" ~/.local/state/skep/colonies/*/spec.json .git/config"#,
        );
        sample.skep(&["list"]).ok();
        Self {
            id: sample.id("done"),
            sample,
            collector: Collector::answering(status),
        }
    }

    /// The same, with OTLP turned on under these variables.
    fn with_otlp(status: u16, variables: &[(&str, &str)]) -> Self {
        let scene = Self::new(status);
        scene.with(variables, "telemetry on otlp --to URL").ok();
        scene
    }

    /// Runs `skep WORDS`, in which `ID` stands for the colony. There and in the variables, `URL`
    /// stands for the collector.
    fn with(&self, variables: &[(&str, &str)], words: &str) -> Ran {
        let url = &self.collector.url;
        let words = words.replace("ID", &self.id).replace("URL", url);
        let mut command = self.skep_command(&Vec::from_iter(words.split(' ')));
        for (name, value) in variables {
            command.env(name, value.replace("URL", url));
        }
        command.output().unwrap().into()
    }

    fn does(&self, words: &str) -> Ran {
        self.with(&[], words)
    }

    /// Publishes the colony's work, and waits until all that this causes has been sent.
    fn publish(&self) {
        self.does("publish ID").ok();
        settle(self);
    }

    /// What `skep telemetry show WORDS --json` says of one kind.
    fn shown(&self, words: &str) -> Value {
        let ran = self.does(&format!("telemetry show {words} --json")).ok();
        serde_json::from_str::<Value>(&ran.stdout).unwrap()[0].take()
    }

    fn state(&self, name: &str) -> PathBuf {
        self.path(".local/state/skep").join(name)
    }

    /// Changes a JSON file in the state folder.
    fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut content = serde_json::from_slice(&fs::read(self.state(name)).unwrap()).unwrap();
        change(&mut content);
        fs::write(self.state(name), content.to_string()).unwrap();
    }

    fn sql(&self, statement: &str) {
        let store = rusqlite::Connection::open(self.state("store.sqlite")).unwrap();
        store
            .execute_batch(&statement.replace("ID", &self.id))
            .unwrap();
    }

    fn waiting(&self) -> usize {
        fs::read_dir(self.state("telemetry/outbox")).map_or(0, Iterator::count)
    }
}

impl Deref for Scene {
    type Target = User;

    fn deref(&self) -> &User {
        &self.sample
    }
}

/// Starts a server that can start no VM, and whose git speaks to nothing but folders.
fn serve(user: &User) -> Server {
    Server::start(user, |command| {
        command
            .env("SKEP_CACHE", user.path("no-cache"))
            .env("GIT_ALLOW_PROTOCOL", "file")
    })
}

/// A text that the redactor takes for a GitHub token.
fn made_up_token() -> String {
    format!("ghp_{}", "a1B2c3D4e".repeat(4))
}
