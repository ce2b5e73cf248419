//! Work that is pushed to a fork, and how its branch and pull request are named and dressed.

use serde_json::{Value, json};

use crate::forges::{GitHub, Server, StandIn};
use crate::hosted::Hosted;
use crate::scene::gitea;

fn candidate(hosted: &Hosted) -> Value {
    let entries: Vec<Value> =
        serde_json::from_str(&hosted.scene.does("ledger show --json").ok().stdout).unwrap();
    entries.last().unwrap()["candidate"].clone()
}

fn goes_to_the_parent_once_that_is_chosen(forge: &Server, kind: &str) {
    let hosted = Hosted::new(forge, kind, "forked", "");
    let scene = &hosted.scene;
    hosted.push_to_fork();
    scene.does("publish ID").ends(3, "`skep target parent");
    scene.does("target parent").ok();
    scene.does("publish ID").ends(0, "/ada/forked/");
    let pushed_to = scene.newest("publication");
    assert!(pushed_to.contains("/ours/forked.git"), "{pushed_to}");
}

#[test]
fn a_forks_pull_request_goes_to_the_parent_once_that_is_chosen() {
    goes_to_the_parent_once_that_is_chosen(&gitea(), "gitea");
    goes_to_the_parent_once_that_is_chosen(&GitHub::start(), "github");
    goes_to_the_parent_once_that_is_chosen(&StandIn::gitlab(), "gitlab");
}

#[test]
fn an_approval_for_one_target_does_not_hold_for_the_other() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "publish.approve = ['push']");
    let scene = &hosted.scene;
    hosted.push_to_fork();
    scene.does("target fork").ok();
    scene.does("publish ID").ends(3, "the push waits");
    let for_fork = candidate(&hosted);
    let nonce = scene.does("approve --request ID").ok().stdout;

    scene.does("target parent").ok();
    scene
        .does(&format!("approve --yes {}", nonce.trim()))
        .ends(3, "has changed");
    scene.does("publish ID").ends(3, "the push waits");
    assert_ne!(candidate(&hosted), for_fork);
}

#[test]
fn a_remote_called_upstream_decides_nothing() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    hosted.scene.sh(&format!(
        "git remote add upstream {}",
        github.create_repository("other")
    ));
    hosted.scene.does("publish ID").ends(0, "/ada/app/pull/1");
}

#[test]
fn a_pull_request_gets_its_branch_reviewers_labels_and_assignees() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "publish.labels = ['bot']");
    hosted
        .scene
        .does("publish ID --branch fix/tax --reviewer grace --reviewer nobody --label tax --assignee ada")
        .ends(0, "nobody was not asked to review");
    let ledger = hosted.scene.does("ledger show").ok().stdout;
    assert!(ledger.contains("but nobody was not asked"), "{ledger}");
    let pull = hosted.pull();
    let names = |list: &str, field: &str| {
        json!(Vec::from_iter(
            pull[list].as_array().unwrap().iter().map(|it| &it[field])
        ))
    };
    assert_eq!(pull["head"]["ref"], "skep/fix/tax");
    assert_eq!(names("requested_reviewers", "login"), json!(["grace"]));
    assert_eq!(names("labels", "name"), json!(["tax", "bot"]));
    assert_eq!(names("assignees", "login"), json!(["ada"]));
    hosted
        .scene
        .does("publish ID")
        .ends(0, "nobody was not asked to review");
    hosted
        .scene
        .does("publish ID --branch other")
        .ends(2, "keeps that name");
}

#[test]
fn the_repositorys_template_stands_in_for_a_description_that_was_not_written() {
    let scene = crate::scene::Scene::new("");
    scene.move_base("mkdir .github; echo '## Why' > .github/pull_request_template.md; commit");
    let github = GitHub::start();
    let scene = scene.on(&github, "github", &github.url, "app");
    scene.does("publish ID").ok();
    let body = github.api("GET", "/repos/ada/app/pulls/1", Value::Null)["body"].to_string();
    assert!(body.contains("## Why"), "{body}");
}

#[test]
fn the_rest_of_a_change_is_published_without_its_denied_path() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    let scene = &hosted.scene;
    let workflow = ".forgejo/workflows/ci.yml";
    scene.as_guest(&format!(
        "mkdir -p .forgejo/workflows; echo 'on: push' > {workflow}"
    ));
    scene
        .does("publish ID")
        .ends(3, &format!("--without {workflow}"));
    scene
        .does("publish ID --without .forgejo/typo")
        .ends(2, "changes nothing at");
    scene
        .does(&format!("publish ID --without {workflow}"))
        .ends(0, "git apply");
    assert_eq!(
        hosted.files_on(&format!("skep/{}", scene.id)),
        "CODEOWNERS README.md"
    );

    scene.write(
        "part.patch",
        &scene.does(&format!("diff ID -- {workflow}")).ok().stdout,
    );
    assert_eq!(
        scene.sh("git apply ../part.patch; git status --short"),
        "?? .forgejo/\n"
    );
}

#[test]
fn the_launcher_can_be_barred_from_approving() {
    let scene =
        crate::scene::Scene::new("publish.approve = ['push']\napproval.by-launcher = false")
            .enrol();
    scene.does("publish ID").ends(3, "the push waits");
    scene
        .does("approve --yes ID")
        .ends(3, "operator launched this colony");
    assert_eq!(scene.published(), "");
}
