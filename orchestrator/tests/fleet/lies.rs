//! A member's work and reports are untrusted output.

use serde_json::json;
use skep_fleet::protocol::Purpose;
use skep_model::Status;
use skep_node::link;

use crate::Scene;
use crate::story::assert_has;

#[test]
fn a_member_cannot_write_through_a_link_that_it_has_made() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("");
    let link = json!({ "Link": ["escape", scene.hub.path(".config/skep")] });
    let _ = keeper.upload(&keeper.worktree(), &[link], "escape/planted", "x");
    assert!(!scene.hub.path(".config/skep/planted").exists());
}

#[test]
fn a_member_cannot_write_what_its_guest_may_only_read() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("");
    let mut shares = keeper.brief().spec.repository.into_iter();
    let read_only = shares.find(|share| !share.writable).unwrap();
    assert!(keeper.upload(&read_only.name, &[], "planted", "x").is_err());
    assert_eq!(scene.hub.sh("find ../.local/state -name planted"), "");
    assert_eq!(scene.hub.await_end(keeper.id())["status"], "error");
}

#[test]
fn a_member_cannot_replace_its_colonys_spec() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("");
    let spec = scene.hub.colony_folder().join("spec.json");
    let before = std::fs::read(&spec).unwrap();
    assert!(keeper.upload("disk", &[], "spec.json", "{}").is_err());
    assert_eq!(std::fs::read(&spec).unwrap(), before);
}

#[test]
fn a_members_work_passes_the_gates_on_the_hub() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("");
    let token = ["ghp", &"a1B2".repeat(9)].join("_");
    keeper
        .upload(&keeper.worktree(), &[], "notes.txt", &token)
        .unwrap();
    keeper.end(Status::Done, 0);
    scene.hub.await_end(keeper.id());
    scene
        .hub
        .does(&format!("publish {}", keeper.id()))
        .ends(3, "notes.txt");
    assert_eq!(
        scene.hub.sh("git -C ../origin.git branch --list 'skep/*'"),
        ""
    );
}

#[test]
fn a_member_cannot_recall_for_a_colony_that_may_not() {
    let scene = Scene::new("");
    let hub = scene.launch("").dialer.dial(Purpose::Recall).unwrap();
    link::send(&hub, &"walrus").unwrap();
    let answer: skep_model::Result<String> = link::receive(&hub).unwrap();
    assert_has(&answer.unwrap_err().to_string(), "recall is off");
}

#[test]
fn an_ending_that_no_keeper_gives_is_an_error() {
    let scene = Scene::new("");
    let keeper = scene.launch("");
    keeper.end(Status::Done, 7);
    let colony = scene.hub.await_end(keeper.id());
    assert_eq!(colony["status"], "error");
    assert_has(
        &colony.to_string(),
        "its member said that it ended as done, with code 7",
    );
}
