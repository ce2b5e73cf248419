//! Against the real Gitea. It is slow to start, so one test runs all the steps, in order.

use base64::Engine;
use serde_json::{Value, json};
use skep_forge::{CheckState, ErrorKind, Kind};

use crate::forges::{Gitea, Options, Server, command, eventually};
use crate::{Project, fails, states, story};

#[test]
fn the_trait_holds_on_gitea() {
    let gitea = Gitea::start(Options { ssh: true });
    let project = Project::new(&gitea, Kind::Gitea, "story");
    story::tell(&project);
    a_pull_request_from_a_fork_is_never_taken_for_ours(&project);
    a_failed_job_has_its_log(&project);
    required_approvals_bind_an_administrator_too(&project);
    required_signatures_bind_an_administrator_too(&gitea, &project);
}

fn a_pull_request_from_a_fork_is_never_taken_for_ours(project: &Project) {
    project.server.fork("story", "elsewhere");
    let request = json!({"head": "elsewhere:other", "base": "main", "title": "Theirs"});
    let opened = project.api("POST", "/pulls", request);

    let forge = &project.forge;
    let theirs = forge.pull(opened["number"].as_u64().unwrap()).unwrap();
    assert!(theirs.from_fork, "{theirs:?}");
    assert_eq!(theirs.branch, "other");
    let ours = forge.pull_from("other", "main").unwrap().unwrap();
    assert_eq!(ours.title, "Rival");
}

/// A stand-in for a runner of Gitea Actions.
struct Runner<'a> {
    server: &'a Server,
    uuid: String,
    token: String,
}

impl<'a> Runner<'a> {
    fn register(project: &Project<'a>) -> Self {
        let registration = project.api("POST", "/actions/runners/registration-token", Value::Null);
        let request = json!({"name": "test", "token": registration["token"], "labels": ["test"]});
        let reply = call_runner_service(project.server, "Register", &[], request);
        Self {
            server: project.server,
            uuid: reply["runner"]["uuid"].as_str().unwrap().to_owned(),
            token: reply["runner"]["token"].as_str().unwrap().to_owned(),
        }
    }

    fn call(&self, name: &str, body: Value) -> Value {
        let login = [
            ("x-runner-uuid", self.uuid.as_str()),
            ("x-runner-token", self.token.as_str()),
        ];
        call_runner_service(self.server, name, &login, body)
    }

    /// Takes the job "first" or "second", logs "NAME broke", and reports it as failed.
    fn fail_next_job(&self) {
        let task = eventually("a job", || {
            self.call("FetchTask", json!({})).get("task").cloned()
        });
        let payload = task["workflowPayload"].as_str().unwrap();
        let payload = base64::prelude::BASE64_STANDARD.decode(payload).unwrap();
        let is_first = String::from_utf8(payload).unwrap().contains("first");
        let name = if is_first { "first" } else { "second" };

        let rows = json!([{"time": "2026-01-01T00:00:00Z", "content": format!("{name} broke")}]);
        let log = json!({"taskId": task["id"], "rows": rows, "noMore": true});
        self.call("UpdateLog", log);
        let state = json!({"id": task["id"], "result": "RESULT_FAILURE"});
        self.call("UpdateTask", json!({"state": state}));
    }
}

fn call_runner_service(
    server: &Server,
    name: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> Value {
    let path = format!("/api/actions/runner.v1.RunnerService/{name}");
    let (status, reply) = server.send("POST", &path, headers, body);
    assert_eq!(status, 200, "{name}: {reply}");
    reply
}

fn a_failed_job_has_its_log(project: &Project) {
    let job = "{runs-on: test, steps: [{run: make}]}";
    let workflow = format!("on: push\njobs:\n  first: {job}\n  second: {job}\n");
    let commit = project.commit("ci", ".gitea/workflows/ci.yml", &workflow);
    project.git(&["push", "origin", "ci"]);

    let runner = Runner::register(project);
    runner.fail_next_job();
    runner.fail_next_job();
    let checks = eventually("both to fail", || {
        let checks = project.forge.base_checks("ci", &commit).unwrap();
        let both_failed = states(&checks) == [CheckState::Failed; 2];
        both_failed.then_some(checks)
    });

    for name in ["first", "second"] {
        let check = checks.iter().find(|check| check.name.contains(name));
        let log = project.forge.log(check.unwrap()).unwrap();
        assert!(log.contains(&format!("{name} broke")), "{log}");
    }
}

fn required_approvals_bind_an_administrator_too(project: &Project) {
    let forge = &project.forge;
    let pull = forge
        .open_pull("ci", "main", "Unapproved", "", false)
        .unwrap();
    let protection = json!({"rule_name": "main", "required_approvals": 1});
    project.api("POST", "/branch_protections", protection);
    let merged = project.merge_when_checked(&pull, "Unapproved", "");
    fails(merged, ErrorKind::Refused, "approvals");
}

fn required_signatures_bind_an_administrator_too(gitea: &Gitea, project: &Project) {
    let protection =
        json!({"rule_name": "signed", "enable_push": true, "require_signed_commits": true});
    project.api("POST", "/branch_protections", protection);
    project.commit("signed", "signed.txt", "signed\n");
    let push = || {
        command("git", project.clone.path())
            .env("GIT_SSH_COMMAND", gitea.ssh_command())
            .args(["push", &gitea.ssh_url("story"), "signed"])
            .output()
            .unwrap()
    };
    assert!(String::from_utf8_lossy(&push().stderr).contains("unverified commit"));

    let sign = format!("--gpg-sign={}", gitea.ssh_key.display());
    project.git(&[
        "-c",
        "gpg.format=ssh",
        "commit",
        "--amend",
        "--no-edit",
        &sign,
    ]);
    let pushed = push();
    assert!(pushed.status.success(), "{pushed:?}");
}
