//! The ways in which an ordinary repository on GitHub differs from a plain one.

use serde_json::json;
use skep_forge::CheckState::{Failed, Passed};
use skep_forge::{ErrorKind, Kind, Merge, Pull, PullState, Settings};

use crate::forges::GitHub;
use crate::{Project, fails, states};

fn project(github: &GitHub) -> Project<'_> {
    Project::new(github, Kind::GitHub, "app")
}

/// A pull request on which a workflow has run, and ended as `conclusion`.
fn with_run(github: &GitHub, project: &Project, conclusion: &str) -> Pull {
    let pull = project.open(
        ".github/workflows/ci.yml",
        "on: pull_request\njobs: {test: {}}\n",
    );
    github.start_runs();
    github.finish_runs(conclusion);
    pull
}

#[test]
fn a_fine_grained_token_sees_ci() {
    let github = GitHub::start();
    let project = project(&github);
    let pull = with_run(&github, &project, "failure");
    github.set(json!({"fine_grained": true}));
    assert_eq!(states(&project.forge.checks(&pull).unwrap()), [Failed]);
}

#[test]
fn a_run_that_has_a_successor_does_not_count() {
    for conclusion in ["cancelled", "failure"] {
        let github = GitHub::start();
        let project = project(&github);
        let pull = with_run(&github, &project, conclusion);
        for state in ["closed", "open"] {
            project.api("PATCH", "/pulls/1", json!({"state": state}));
        }
        github.start_runs();
        github.finish_runs("success");
        assert_eq!(
            states(&project.forge.checks(&pull).unwrap()),
            [Passed],
            "{conclusion}"
        );
    }
}

#[test]
fn only_the_required_checks_of_a_base_count_where_it_has_any() {
    let github = GitHub::start();
    let project = project(&github);
    project.push();
    let tip = project.git(&["rev-parse", "main"]);
    for (context, state) in [("test", "success"), ("nightly", "failure")] {
        project.api(
            "POST",
            &format!("/statuses/{tip}"),
            json!({"context": context, "state": state}),
        );
    }
    let counted = || states(&project.forge.base_checks("main", &tip).unwrap());
    assert_eq!(counted(), [Passed, Failed]);

    github.set(json!({"required_checks": ["test"]}));
    assert_eq!(counted(), [Passed]);
    let parameters = json!({"required_status_checks": [{"context": "test"}], "strict_required_status_checks_policy": false});
    github.set(json!({"required_checks": [], "rules": [{"type": "required_status_checks", "parameters": parameters}]}));
    assert_eq!(counted(), [Passed]);
}

#[test]
fn a_repository_that_forbids_squashing_gets_a_merge_commit() {
    let github = GitHub::start();
    let project = project(&github);
    project.api("PATCH", "", json!({"allow_squash_merge": false}));
    let pull = project.open("fix", "fix\n");
    assert_eq!(project.forge.merge(&pull, "Fix", "").unwrap(), Merge::Done);
    assert_eq!(github.git("app", &["rev-parse", "main^2"]), pull.head);
}

#[test]
fn a_base_with_a_merge_queue_is_merged_through_it_at_the_head_that_was_seen() {
    let github = GitHub::start();
    let project = project(&github);
    let forge = &project.forge;
    github.set(json!({"merge_queue": true}));
    let pull = project.open("fix", "fix\n");
    let mut stale = pull.clone();
    stale.head = project.git(&["rev-parse", "main"]);
    fails(
        forge.merge(&stale, "Fix", ""),
        ErrorKind::Refused,
        "merge queue",
    );

    assert_eq!(forge.merge(&pull, "Fix", "").unwrap(), Merge::Queued);
    assert!(forge.is_queued(&pull).unwrap());
    github.end_queues(true);
    assert_eq!(forge.pull(pull.number).unwrap().state, PullState::Merged);
}

#[test]
fn a_renamed_repository_takes_writes_at_its_old_name() {
    let github = GitHub::start();
    let project = project(&github);
    project.api("PATCH", "", json!({"name": "renamed"}));
    let pull = project.open("fix", "fix\n");
    assert!(pull.url.contains("/renamed/"), "{pull:?}");
    assert_eq!(
        project
            .forge
            .pull_from("fix", "main")
            .unwrap()
            .unwrap()
            .number,
        pull.number
    );
}

#[test]
fn a_poll_that_finds_no_change_costs_no_rate_limit() {
    let github = GitHub::start();
    let project = project(&github);
    let pull = project.open("fix", "fix\n");
    let cache = tempfile::tempdir().unwrap();
    // Each poll may be a new process.
    let poll = || {
        let cache = Some(cache.path().into());
        let forge = project.connect_with(Settings {
            cache,
            ..Settings::default()
        });
        forge.pull(pull.number).unwrap().title
    };
    poll();
    github.requests();
    assert_eq!(poll(), "fix");
    assert_eq!(github.requests(), ["GET /repos/ada/app/pulls/1 304"]);

    project.forge.edit_pull(&pull, "New", "").unwrap();
    assert_eq!(poll(), "New");
}
