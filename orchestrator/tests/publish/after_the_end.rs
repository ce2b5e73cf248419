//! More work for a colony that has a pull request, also one that has ended.

use serde_json::{Value, json};

use crate::forges::GitHub;
use crate::hosted::Hosted;
use crate::scene::{gitea, with_kvm};
use crate::user::Ran;

const TRAIN: &str = "mode = 'guarded'\ntrain.enabled = true";

#[test]
fn a_run_after_the_merge_starts_from_the_present_base_and_gets_a_new_pull_request() {
    let gitea = gitea();
    let hosted = Hosted::new(&gitea, "gitea", "renewed", TRAIN);
    let scene = &hosted.scene;
    scene.does("publish ID").ok();
    hosted.merge(&scene.id);
    scene.sh(&hosted.others_commit("main", "theirs.txt"));

    hosted.boots(&["resume", &scene.id, "--", "cp", "theirs.txt", "copy.txt"]);
    scene.does("publish ID").ends(0, "/pulls/2");
    let files = hosted.call("GET", "/pulls/2/files", Value::Null);
    assert!(
        files[0]["filename"] == "copy.txt" && files[1].is_null(),
        "{files}"
    );
    let status = scene.does("status ID").ok().stdout;
    assert!(status.contains("/pulls/1"), "{status}");
    scene.does("ledger reconcile").ok();
}

#[test]
fn new_work_for_a_closed_pull_request_takes_the_old_along_to_a_new_one() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    let scene = &hosted.scene;
    scene.does("publish ID").ok();
    hosted.call("PATCH", "/pulls/1", json!({ "state": "closed" }));
    scene.as_guest("echo more > more.txt");
    scene.does("publish ID").ends(0, "/pull/2");
    let branch = format!("skep/{}-2", scene.id);
    assert_eq!(
        github.git("app", &["diff", "--name-only", "main", &branch]),
        "README.md\nmore.txt"
    );
}

#[test]
fn newer_work_gets_past_a_branch_that_someone_else_has_pushed_to() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    let scene = &hosted.scene;
    scene.does("publish ID").ok();
    scene.sh(&hosted.others_commit(&format!("skep/{}", scene.id), "theirs.txt"));
    scene.sh(&hosted.others_commit("main", "later.txt"));
    scene.as_guest("echo more > more.txt");
    for command in ["publish ID", "update ID"] {
        scene
            .does(command)
            .ends(3, "merge or close its pull request");
    }
    scene.does("train");
    let note = hosted.record(&scene.id)["stage_note"].to_string();
    assert!(note.contains("someone else has pushed"), "{note}");

    hosted.call("PATCH", "/pulls/1", json!({ "state": "closed" }));
    scene.does("publish ID").ends(0, "/pull/2");
    assert_eq!(hosted.record(&scene.id)["jobs"], json!([]));
}

#[test]
fn a_reopened_pull_request_is_open_again() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    hosted.scene.does("publish ID").ok();
    for (state, stage) in [("closed", "closed"), ("open", "open-for-approval")] {
        hosted.call("PATCH", "/pulls/1", json!({ "state": state }));
        hosted.scene.does("train");
        assert_eq!(hosted.scene.newest("stage"), stage);
    }
}

#[test]
fn a_run_that_fails_keeps_the_stage_and_the_link() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", "");
    let scene = &hosted.scene;
    scene.does("publish ID").ok();
    let before = hosted.record(&scene.id);
    Ran::from(
        with_kvm(scene, &["resume", &scene.id, "--", "false"])
            .output()
            .unwrap(),
    )
    .ends(1, "");
    let after = hosted.record(&scene.id);
    assert_eq!(after["exit_code"], 1);
    for field in ["stage", "publication"] {
        assert_eq!(after[field], before[field]);
    }
}
