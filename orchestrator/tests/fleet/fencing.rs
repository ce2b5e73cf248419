//! A colony whose keeper is gone goes on with another, and the old one has no more say.

use skep_fleet::protocol::{Purpose, Refusal};
use skep_model::Status;

use crate::Scene;
use crate::hub::keeper::Keeper;
use crate::story::{assert_has, assert_lacks};

const SHORT_GRACE: &str = "fleet.grace = '10s'";

/// Ends the keeper as a killed one ends: Nomad sees its process go, and the hub its connection.
fn kill(keeper: &mut Keeper) {
    keeper
        .fall_silent()
        .shutdown(std::net::Shutdown::Both)
        .unwrap();
    keeper.allocation.exit();
}

#[test]
fn a_silent_keepers_colony_goes_on_with_the_work_that_the_hub_has() {
    let scene = Scene::new(SHORT_GRACE);
    let mut old = scene.launch("");
    old.upload(&old.worktree(), &[], "first.txt", "kept\n")
        .unwrap();
    old.fall_silent();

    let new = scene.member.next_keeper();
    assert_eq!(new.id(), old.id());
    new.end(Status::Done, 0);
    assert_eq!(scene.hub.await_end(new.id())["status"], "done");
    assert_has(
        &scene.hub.does(&format!("diff {}", new.id())).ok().stdout,
        "+kept",
    );
}

#[test]
fn a_replaced_keeper_can_neither_report_nor_spend() {
    let scene = Scene::new(SHORT_GRACE);
    let mut old = scene.launch("--provider anthropic");
    let worktree = old.worktree();
    assert_has(&old.ask_model().unwrap(), "HTTP/1.1 200");
    let open_call = old.dialer.dial(Purpose::Models).unwrap();
    old.fall_silent();
    let new = scene.member.next_keeper();

    // Neither a connection that it had open nor a new one is of use.
    let _ = old.print("from the old one\n");
    assert_eq!(
        old.ask_model_on(open_call, "api.anthropic.com")
            .unwrap_or_default(),
        ""
    );
    assert!(old.upload(&worktree, &[], "late.txt", "late\n").is_err());
    for purpose in [Purpose::Control, Purpose::Models, Purpose::Secrets] {
        assert!(matches!(old.dialer.dial(purpose), Err(Refusal::Final(_))));
    }

    new.print("from the new one\n").unwrap();
    new.end(Status::Done, 0);
    scene.hub.await_end(new.id());
    assert_has(&scene.logs(&new), "from the new one");
    assert_lacks(&scene.logs(&new), "from the old one");
}

#[test]
fn a_colony_that_loses_three_keepers_is_lost_and_can_be_resumed() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("");
    for _ in 0..2 {
        kill(&mut keeper);
        keeper = scene.member.next_keeper();
    }
    kill(&mut keeper);
    assert_eq!(scene.hub.await_end(keeper.id())["status"], "lost");
    let status = scene.hub.does(&format!("status {}", keeper.id())).ok();
    assert_has(
        &(status.stdout + &status.stderr),
        "it has lost three members",
    );
}

#[test]
fn a_colony_that_was_started_on_one_member_is_not_moved() {
    let scene = Scene::new("");
    let mut keeper = scene.member.launch(&scene.hub, "--on a -- true");
    kill(&mut keeper);
    assert_eq!(scene.hub.await_end(keeper.id())["status"], "lost");
}
