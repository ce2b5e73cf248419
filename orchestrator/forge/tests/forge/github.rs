//! Against the stand-in for GitHub.

use serde_json::{Value, json};
use skep_forge::{CheckState, Credential, ErrorKind, Forge, Kind, Mergeable, Pull, PushRight};
use skep_proxy::Secret;

use crate::forges::GitHub;
use crate::{Project, fails, states, story};

#[test]
fn the_trait_holds_on_github() {
    let github = GitHub::start();
    github.set(json!({"page_size": 5}));
    let project = Project::new(&github, Kind::GitHub, "story");
    story::tell(&project);

    // These steps use the issues and pull requests that the story has left.
    a_list_is_not_followed_to_another_origin(&github, &project);
    only_two_states_count_as_clean(&github, &project);
    the_stand_in_notices_what_githubs_api_description_does_not_allow(&github, &project);
}

fn a_list_is_not_followed_to_another_origin(github: &GitHub, project: &Project) {
    github.set(json!({"link_origin": format!("http://localhost:{}", github.port)}));
    let issues = project.forge.issues_since(0);
    fails(issues, ErrorKind::Setup, "does not get its token");
}

fn only_two_states_count_as_clean(github: &GitHub, project: &Project) {
    let rival = project.forge.pull_from("other", "main").unwrap().unwrap();
    let labels = format!("/issues/{}/labels", rival.number);
    project.api("POST", &labels, json!({"labels": ["HOLD"]}));
    for (state, is_clean) in [
        ("clean", true),
        ("has_hooks", true),
        ("unknown", false),
        ("unstable", false),
        ("behind", false),
        ("blocked", false),
        ("something_new", false),
    ] {
        github.set(json!({"mergeable_state": state}));
        let pull = project.forge.pull(rival.number).unwrap();
        assert_eq!(pull.mergeable == Mergeable::Clean, is_clean, "{state}");
        assert_eq!(pull.labels, ["HOLD"]);
    }
}

fn the_stand_in_notices_what_githubs_api_description_does_not_allow(
    github: &GitHub,
    project: &Project,
) {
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

/// A repository with one issue, and that issue's number. The stand-in's list of requests is empty.
fn with_one_issue(github: &GitHub) -> (Box<dyn Forge>, u64) {
    let forge = Project::new(github, Kind::GitHub, "faults").forge;
    let number = forge.file_issue("One", "").unwrap().number;
    github.requests();
    (forge, number)
}

/// The headers of a rate limit that ends at the time `reset`.
fn spent_until(reset: u64) -> Value {
    json!({"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset})
}

#[test]
fn a_read_is_retried() {
    let github = GitHub::start();
    let (forge, number) = with_one_issue(&github);
    github.fail(json!({"status": 502}));
    github.fail(json!({"status": 0}));
    assert_eq!(forge.issue(number).unwrap().title, "One");
    assert_eq!(github.requests().len(), 3);
}

#[test]
fn a_write_is_retried_only_if_it_cannot_have_happened() {
    let github = GitHub::start();
    let (forge, number) = with_one_issue(&github);
    for status in [502, 0] {
        github.fail(json!({"status": status, "after": true}));
        fails(forge.comment(number, "Once"), ErrorKind::Unavailable, "");
    }

    // A rate limit turns a write away unperformed.
    github.fail(json!({"status": 403, "headers": spent_until(1)}));
    github.fail(json!({"status": 429, "headers": {"retry-after": 1}}));
    forge.comment(number, "At the third try").unwrap();

    assert_eq!(github.requests().len(), 5);
    assert_eq!(forge.comments(number).unwrap().len(), 3);
}

#[test]
fn a_failure_that_no_retry_mends_says_what_to_do() {
    let github = GitHub::start();
    let (forge, number) = with_one_issue(&github);

    github.fail(json!({"status": 403, "headers": spent_until(4_000_000_000)}));
    let limited = forge.issue(number);
    fails(limited, ErrorKind::Unavailable, "the rate limit ends in");

    let message = "Resource not accessible by personal access token";
    github.fail(json!({"status": 403, "message": message}));
    let forbidden = forge.issue(number);
    fails(
        forbidden,
        ErrorKind::Setup,
        "give the credential that permission",
    );

    github.fail(json!({"status": 200}));
    let unreadable = forge.issue(number);
    fails(
        unreadable,
        ErrorKind::Setup,
        "does not answer as GitHub does",
    );
}

fn connect_as_app(project: &Project, pem: &str) -> Box<dyn Forge> {
    project.connect(Credential::App {
        id: GitHub::APP.into(),
        key_pem: Secret::new(pem.into()),
    })
}

#[test]
fn an_app_with_a_revoked_key_gets_no_token() {
    let github = GitHub::start();
    let project = Project::new(&github, Kind::GitHub, "app");
    let [revoked, _] = github.app_key();
    // A new key replaces the one before.
    github.app_key();
    let branch = connect_as_app(&project, &revoked).repository();
    fails(branch, ErrorKind::Setup, "check its id, its key");
}

#[test]
fn an_app_gets_the_least_token_and_reads_a_job_log_with_it() {
    let github = GitHub::start();
    github.create_repository("another");
    let project = Project::new(&github, Kind::GitHub, "app");
    // The key is given as an editor on Windows would have saved it.
    let [pkcs1, _] = github.app_key();
    let saved = pkcs1.replace('\n', "\r\n");
    let forge = connect_as_app(&project, &saved);

    project.log_in(forge.as_ref());
    project.commit("skep/fix", "fix.txt", "fix\n");
    project.push();
    let pull = forge
        .open_pull("skep/fix", "main", "Fix", "", true)
        .unwrap();
    assert_eq!(pull.author, "skep[bot]");
    forge.mark_ready(&pull).unwrap();
    check_runs_have_their_states_and_logs(&project, forge.as_ref(), &pull);
    forge.merge(&pull, "Fix", "").unwrap();

    let least = json!({
        "actions": "read",
        "checks": "read",
        "contents": "write",
        "issues": "write",
        "metadata": "read",
        "pull_requests": "write",
        "statuses": "read",
    });
    let one_token = json!([{"repositories": ["app"], "permissions": least}]);
    assert_eq!(github.minted(), one_token);
}

fn check_runs_have_their_states_and_logs(project: &Project, forge: &dyn Forge, pull: &Pull) {
    let log = format!("{}the end!", "é".repeat(32_766));
    let with_log = json!({"title": "T", "summary": "S", "text": log});
    let without_log = json!({"title": "Its log", "summary": "has expired"});
    for mut run in [
        json!({"name": "a", "conclusion": "timed_out", "output": with_log}),
        json!({"name": "b", "conclusion": "failure", "output": without_log}),
        json!({"name": "c", "conclusion": "skipped"}),
        json!({"name": "d"}),
    ] {
        run["head_sha"] = json!(pull.head);
        project.api("POST", "/check-runs", run);
    }

    let checks = forge.checks(pull).unwrap();
    let expected = [
        CheckState::Failed,
        CheckState::Failed,
        CheckState::Skipped,
        CheckState::Pending,
    ];
    assert_eq!(states(&checks), expected);
    assert!(forge.log(&checks[0]).unwrap() == log[log.len() - (64 << 10)..]);
    assert_eq!(forge.log(&checks[1]).unwrap(), "Its log\nhas expired");
}

#[test]
fn an_apps_token_is_renewed_near_its_end() {
    let github = GitHub::start();
    let project = Project::new(&github, Kind::GitHub, "app");
    github.set(json!({"token_seconds": 590}));
    let [_, pkcs8] = github.app_key();
    let forge = connect_as_app(&project, &pkcs8);

    let (_, first) = forge.git_login(PushRight::Contents).unwrap();
    let (_, second) = forge.git_login(PushRight::Contents).unwrap();
    assert_ne!(first.expose(), second.expose());
}

#[test]
fn an_app_asks_for_no_more_than_its_installation_has() {
    let github = GitHub::start();
    let project = Project::new(&github, Kind::GitHub, "app");
    let granted = json!({"metadata": "read", "issues": "read"});
    github.set(json!({"permissions": granted}));
    let [_, pkcs8] = github.app_key();
    let forge = connect_as_app(&project, &pkcs8);

    fails(forge.file_issue("No", ""), ErrorKind::Setup, "permission");
    assert_eq!(github.minted()[0]["permissions"], granted);
}
