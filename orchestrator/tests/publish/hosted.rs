//! A scene on a forge.

use serde_json::{Value, json};

use crate::forges::Server;
use crate::scene::{Scene, with_kvm_reaching};
use crate::user::Ran;

/// A scene whose origin is the repository `name` on a forge.
pub struct Hosted<'a> {
    pub scene: Scene,
    forge: &'a Server,
    name: &'a str,
}

impl<'a> Hosted<'a> {
    pub fn new(forge: &'a Server, kind: &str, name: &'a str, config: &str) -> Self {
        Self {
            scene: Scene::new(&format!("train.quiet = 0\n{config}"))
                .on(forge, kind, &forge.url, name)
                .enrol(),
            forge,
            name,
        }
    }

    /// Calls the forge's API, at `path` below this repository.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.forge.api(
            method,
            &(self.forge.repository_path(self.name) + path),
            body,
        )
    }

    pub fn pull(&self) -> Value {
        self.call("GET", "/pulls/1", Value::Null)
    }

    /// Sets the state of the CI check `ci` on the tip of `branch`.
    pub fn report_ci(&self, branch: &str, state: &str) {
        let commit = self.scene.sh(&format!(
            "git ls-remote {} refs/heads/{branch} | cut -f1",
            self.forge.push_url(self.name)
        ));
        self.call(
            "POST",
            &format!("/statuses/{}", commit.trim()),
            json!({ "context": "ci", "state": state }),
        );
    }

    /// A script with which someone else adds a commit that changes `file` to `branch`.
    pub fn others_commit(&self, branch: &str, file: &str) -> String {
        let url = self.forge.push_url(self.name);
        format!(
            "cd $(mktemp -d -p ~); git clone -qb {branch} {url} .; echo theirs >> {file}; git add .; git commit -qm Theirs; git push -q"
        )
    }

    /// Forks the repository to the organisation `ours`, and has the checkout push there.
    pub fn push_to_fork(&self) {
        self.forge.fork(self.name, "ours");
        let url = format!("{}/ours/{}.git", self.forge.url, self.name);
        self.scene.sh(&format!(
            "git remote add mine {url}; git config remote.pushDefault mine"
        ));
    }

    /// The files on `branch`, in one line.
    pub fn files_on(&self, branch: &str) -> String {
        let url = self.forge.push_url(self.name);
        let script =
            format!("git fetch -q {url} {branch}; git ls-tree -r --name-only FETCH_HEAD | xargs");
        self.scene.sh(&script).trim().to_owned()
    }

    /// Runs `skep ARGS`, which boots a colony, where it can reach the forge. Returns the newest colony.
    pub fn boots(&self, args: &[&str]) -> String {
        let mut command = with_kvm_reaching(&self.scene, &[self.forge.port], args);
        Ran::from(command.env("FORGE", &self.forge.token).output().unwrap()).ok();
        self.scene.newest("id")
    }

    /// Reports green CI on the colony's branch, and waits for its merge.
    pub fn merge(&self, id: &str) {
        self.report_ci(
            self.record(id)["publication"]["branch"].as_str().unwrap(),
            "success",
        );
        self.scene
            .does(&format!("merge --wait {id}"))
            .ends(0, "merged");
    }

    pub fn record(&self, id: &str) -> Value {
        serde_json::from_str(&self.scene.does(&format!("status --json {id}")).ok().stdout).unwrap()
    }
}
