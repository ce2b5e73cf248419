//! A colony that builds on another's pull request.

use serde_json::{Value, json};

use crate::forges::{GitHub, eventually};
use crate::hosted::Hosted;
use crate::scene::{Scene, gitea};

const TRAIN: &str = "mode = 'guarded'\ntrain.enabled = true";

/// Publishes the scene's colony and then one on top of it, and returns that one's id.
fn stack(hosted: &Hosted) -> String {
    hosted.scene.does("publish ID").ok();
    let script = "grep -q work README.md; echo above > above.txt";
    let above = hosted.boots(&[
        "run",
        "--after",
        &hosted.scene.id,
        "--",
        "sh",
        "-ec",
        script,
    ]);
    hosted
        .scene
        .does(&format!("publish {above}"))
        .ends(0, "pull request: ");
    above
}

fn base_of_second(hosted: &Hosted) -> Value {
    hosted.call("GET", "/pulls/2", Value::Null)["base"]["ref"].take()
}

#[test]
fn a_stack_merges_from_the_bottom_and_the_top_moves_to_the_base_under_a_grant() {
    let gitea = gitea();
    let hosted = Hosted::new(&gitea, "gitea", "stack", TRAIN);
    let scene = &hosted.scene;
    let above = stack(&hosted);
    let below = format!("skep/{}", scene.id);
    assert_eq!(base_of_second(&hosted), below);
    hosted.report_ci(&format!("skep/{above}"), "success");
    scene
        .does(&format!("merge {above}"))
        .ends(3, "which must be merged first");

    hosted.merge(&scene.id);
    assert_eq!(base_of_second(&hosted), "main");
    assert_eq!(
        hosted
            .call("GET", "/branches", Value::Null)
            .as_array()
            .unwrap()
            .len(),
        2,
        "{below} is deleted"
    );
    hosted.merge(&above);
    assert_eq!(hosted.files_on("main"), "CODEOWNERS README.md above.txt");
    scene.does("ledger reconcile").ok();
}

#[test]
fn the_top_of_a_stack_says_when_the_bottom_changes_or_closes_and_can_go_on_alone() {
    let github = GitHub::start();
    let hosted = Hosted::new(&github, "github", "app", TRAIN);
    let scene = &hosted.scene;
    let above = stack(&hosted);
    let note = || hosted.record(&above)["stage_note"].to_string();

    scene.as_guest("echo more > more.txt");
    scene.does("publish ID").ok();
    assert!(note().contains("which has changed since"), "{}", note());
    scene.does(&format!("update {above}")).ok();
    assert!(
        hosted
            .files_on(&format!("skep/{above}"))
            .contains("more.txt")
    );

    hosted.call("PATCH", "/pulls/1", json!({ "state": "closed" }));
    scene.does("train");
    eventually("the note", || {
        note().contains("which was closed").then_some(())
    });
    scene.does(&format!("update {above}")).ok();
    assert_eq!(base_of_second(&hosted), "main");
    let text = hosted.call("GET", "/pulls/2", json!(null))["body"].to_string();
    assert!(!text.contains("Builds on"), "{text}");
    assert_eq!(
        hosted.files_on(&format!("skep/{above}")),
        "CODEOWNERS README.md above.txt"
    );
}

#[test]
fn nothing_waits_for_a_colony_that_nothing_will_publish() {
    Scene::new("")
        .does("run --after ID -- true")
        .ends(2, "is not published");
}
