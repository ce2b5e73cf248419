//! Against the real Gitea, which is started once.

use base64::Engine;
use serde_json::{Value, json};
use skep_forge::{CheckState, ErrorKind, Kind};

use crate::forges::{Gitea, Options, command, eventually};
use crate::{Project, fails, story};

#[test]
fn the_trait_holds_on_gitea() {
    let gitea = Gitea::start(Options { ssh: true });
    let project = Project::new(&gitea, Kind::Gitea, "story");
    story::tell(&project);
    a_pull_request_from_a_fork_is_never_taken_for_ours(&project);
    a_failed_job_has_its_log(&project);
    protection_binds_an_administrator_too(&gitea, &project);
}

fn a_pull_request_from_a_fork_is_never_taken_for_ours(project: &Project) {
    project.server.api("POST", "/orgs", json!({"username": "elsewhere"}));
    project.api("POST", "/forks", json!({"organization": "elsewhere"}));
    let theirs = project.api("POST", "/pulls", json!({"head": "elsewhere:other", "base": "main", "title": "Theirs"}));
    let theirs = project.forge.pull(theirs["number"].as_u64().unwrap()).unwrap();
    assert!(theirs.from_fork && theirs.branch == "other", "{theirs:?}");
    assert_eq!(project.forge.pull_from("other", "main").unwrap().unwrap().title, "Rival");
}

/// The test plays the runner.
fn a_failed_job_has_its_log(project: &Project) {
    let job = "{runs-on: test, steps: [{run: make}]}";
    let workflow = format!("on: push\njobs:\n  first: {job}\n  second: {job}\n");
    let commit = project.commit("ci", ".gitea/workflows/ci.yml", &workflow);
    project.git(&["push", "origin", "ci"]);
    let call = |name: &str, headers: &[(&str, &str)], body| {
        let path = format!("/api/actions/runner.v1.RunnerService/{name}");
        let (status, reply) = project.server.send("POST", &path, headers, body);
        assert_eq!(status, 200, "{name}: {reply}");
        reply
    };
    let token = &project.api("POST", "/actions/runners/registration-token", Value::Null)["token"];
    let runner = &call("Register", &[], json!({"name": "test", "token": token, "labels": ["test"]}))["runner"];
    let [uuid, token] = ["uuid", "token"].map(|name| runner[name].as_str().unwrap());
    let login = [("x-runner-uuid", uuid), ("x-runner-token", token)];
    for _ in 0..2 {
        let task = eventually("a job", || call("FetchTask", &login, json!({})).get("task").cloned());
        let payload = base64::prelude::BASE64_STANDARD.decode(task["workflowPayload"].as_str().unwrap()).unwrap();
        let name = if String::from_utf8(payload).unwrap().contains("first") { "first" } else { "second" };
        let rows = json!([{"time": "2026-01-01T00:00:00Z", "content": format!("{name} broke")}]);
        call("UpdateLog", &login, json!({"taskId": task["id"], "rows": rows, "noMore": true}));
        call("UpdateTask", &login, json!({"state": {"id": task["id"], "result": "RESULT_FAILURE"}}));
    }
    let checks = eventually("both to fail", || {
        let checks = project.forge.checks(&commit).unwrap();
        (checks.iter().map(|check| check.state).eq([CheckState::Failed; 2])).then_some(checks)
    });
    for name in ["first", "second"] {
        let log = project.forge.log(checks.iter().find(|check| check.name.contains(name)).unwrap()).unwrap();
        assert!(log.contains(&format!("{name} broke")), "{log}");
    }
}

fn protection_binds_an_administrator_too(gitea: &Gitea, project: &Project) {
    let pull = project.forge.open_pull("ci", "main", "Unapproved", "", false).unwrap();
    project.api("POST", "/branch_protections", json!({"rule_name": "main", "required_approvals": 1}));
    let merge = || Some(project.forge.merge(&pull, "Unapproved", ""));
    let verdict = eventually("a verdict", || merge().filter(|result| !format!("{result:?}").contains("again later")));
    fails(verdict, ErrorKind::Refused, "approvals");

    let signed = json!({"rule_name": "signed", "enable_push": true, "require_signed_commits": true});
    project.api("POST", "/branch_protections", signed);
    project.commit("signed", "signed.txt", "signed\n");
    let push = || {
        let mut git = command("git", project.clone.path());
        git.env("GIT_SSH_COMMAND", gitea.ssh_command()).args(["push", &gitea.ssh_url("story"), "signed"]);
        git.output().unwrap()
    };
    assert!(String::from_utf8_lossy(&push().stderr).contains("unverified commit"));
    let key = format!("--gpg-sign={}", gitea.ssh_key.display());
    project.git(&["-c", "gpg.format=ssh", "commit", "--amend", "--no-edit", &key]);
    let pushed = push();
    assert!(pushed.status.success(), "{pushed:?}");
}
