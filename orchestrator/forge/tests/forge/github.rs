//! Against the stand-in for GitHub.

use serde_json::{Value, json};
use skep_forge::{CheckState, Credential, ErrorKind, Kind, Mergeable};
use skep_proxy::Secret;

use crate::forges::GitHub;
use crate::{Project, fails, story};

#[test]
fn the_trait_holds_on_github() {
    let github = GitHub::start();
    github.set(json!({"page_size": 5}));
    let project = Project::new(&github, Kind::GitHub, "story");
    story::tell(&project);

    github.set(json!({"link_origin": format!("http://localhost:{}", github.port)}));
    fails(project.forge.issues_since(0), ErrorKind::Setup, "does not get its token");

    let rival = project.forge.pull_from("other", "main").unwrap().unwrap().number;
    project.api("POST", &format!("/issues/{rival}/labels"), json!({"labels": ["HOLD"]}));
    for state in ["clean", "has_hooks", "unknown", "unstable", "behind", "blocked", "something_new"] {
        github.set(json!({"mergeable_state": state}));
        let pull = project.forge.pull(rival).unwrap();
        assert_eq!(pull.mergeable == Mergeable::Clean, matches!(state, "clean" | "has_hooks"), "{state}");
        assert_eq!(pull.labels, ["HOLD"]);
    }

    // The stand-in itself notices what the description does not allow.
    for (method, path, body) in [
        ("GET", "/pulls?state=merged", Value::Null),
        ("GET", "/pulls?limit=1", Value::Null),
        ("POST", "/issues", json!({"body": "no title"})),
        ("POST", "/issues", json!({"title": "a", "colour": "b"})),
    ] {
        github.try_api(method, &format!("/repos/{}{path}", project.name), body);
        assert_eq!(github.violations().len(), 1, "{method} {path}");
    }
}

#[test]
fn reads_are_retried_and_a_write_that_may_have_happened_is_not() {
    let github = GitHub::start();
    let Project { forge, .. } = &Project::new(&github, Kind::GitHub, "faults");
    let number = forge.file_issue("One", "").unwrap().number;
    github.requests();

    github.fail(json!({"status": 502}));
    github.fail(json!({"status": 0}));
    assert_eq!(forge.issue(number).unwrap().title, "One");
    assert_eq!(github.requests().len(), 3);

    for status in [502, 0] {
        github.fail(json!({"status": status, "after": true}));
        fails(forge.comment(number, "Once"), ErrorKind::Unavailable, "");
    }
    let spent = |reset: u64| json!({"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset});
    github.fail(json!({"status": 403, "headers": spent(1)}));
    github.fail(json!({"status": 429, "headers": {"retry-after": 1}}));
    forge.comment(number, "A rate limit turns a write away unperformed").unwrap();
    assert_eq!((github.requests().len(), forge.comments(number).unwrap().len()), (5, 3));

    github.fail(json!({"status": 403, "headers": spent(4_000_000_000)}));
    fails(forge.issue(number), ErrorKind::Unavailable, "the rate limit ends in");
    github.fail(json!({"status": 403, "message": "Resource not accessible by personal access token"}));
    fails(forge.issue(number), ErrorKind::Setup, "give the credential that permission");
    github.fail(json!({"status": 200}));
    fails(forge.issue(number), ErrorKind::Setup, "does not answer as GitHub does");
}

#[test]
fn an_app_gets_the_least_token_and_reads_a_job_log_with_it() {
    let github = GitHub::start();
    github.create_repository("another");
    let project = Project::new(&github, Kind::GitHub, "app");
    let app = |pem: &str| project.connect(Credential::App { id: GitHub::APP.into(), key_pem: Secret::new(pem.into()) });
    let ([revoked, _], [pkcs1, pkcs8]) = (github.app_key(), github.app_key());
    fails(app(&revoked).default_branch(), ErrorKind::Setup, "check its id, its key");

    let forge = app(&format!("\u{feff}{}", pkcs1.replace('\n', "\r\n")));
    project.log_in(forge.as_ref());
    let head = project.commit("skep/fix", "fix.txt", "fix\n");
    project.push();
    let pull = forge.open_pull("skep/fix", "main", "Fix", "", true).unwrap();
    assert_eq!(pull.author, "skep[bot]");
    forge.mark_ready(&pull).unwrap();
    let log = format!("{}the end!", "é".repeat(32_766));
    for run in [
        json!({"name": "a", "conclusion": "timed_out", "output": {"title": "T", "summary": "S", "text": log}}),
        json!({"name": "b", "conclusion": "failure", "output": {"title": "Its log", "summary": "has expired"}}),
        json!({"name": "c", "conclusion": "skipped"}),
        json!({"name": "d"}),
    ] {
        let mut run = run;
        run["head_sha"] = json!(head);
        project.api("POST", "/check-runs", run);
    }
    let checks = forge.checks(&head).unwrap();
    let states: Vec<_> = checks.iter().map(|check| check.state).collect();
    assert_eq!(states, [CheckState::Failed, CheckState::Failed, CheckState::Passed, CheckState::Pending]);
    assert!(forge.log(&checks[0]).unwrap() == log[log.len() - (64 << 10)..]);
    assert_eq!(forge.log(&checks[1]).unwrap(), "Its log\nhas expired");
    forge.merge(&pull, "Fix", "").unwrap();
    let least = json!({
        "actions": "read", "checks": "read", "contents": "write", "issues": "write", "metadata": "read",
        "pull_requests": "write", "statuses": "read",
    });
    assert_eq!(github.minted(), json!([{"repositories": ["app"], "permissions": least}]));

    let granted = json!({"metadata": "read", "issues": "read"});
    github.set(json!({"token_seconds": 590, "permissions": granted}));
    let forge = app(&pkcs8);
    assert_ne!(forge.git_login().unwrap().1.expose(), forge.git_login().unwrap().1.expose(), "renewed near its end");
    assert_eq!(github.minted()[1]["permissions"], granted);
    fails(forge.file_issue("No", ""), ErrorKind::Setup, "permission");
}
