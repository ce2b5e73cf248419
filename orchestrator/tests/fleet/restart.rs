//! A hub that is killed and started again.

use skep_fleet::protocol::Log;
use skep_model::Status;

use crate::Scene;
use crate::hub::stand_in::begin_launch;
use crate::hub::wait_until;
use crate::story::assert_has;
use crate::user::Ran;

#[test]
fn a_restarted_hub_takes_a_log_up_where_it_ends() {
    let mut scene = Scene::new("");
    let mut keeper = scene.launch("");
    keeper.print("before\n").unwrap();
    wait_until("the hub has the line", || scene.logs(&keeper) == "before\n");

    scene.hub.kill_server();
    assert_eq!(scene.hub.colony(keeper.id())["status"], "running");
    scene.hub.start_server();
    assert_eq!(keeper.reconnect().logs[Log::Output as usize], 7);
    keeper.print("after\n").unwrap();
    keeper.end(Status::Done, 0);
    assert_eq!(scene.hub.await_end(keeper.id())["status"], "done");
    assert_eq!(scene.logs(&keeper), "before\nafter\n");
}

#[test]
fn a_restarted_hub_serves_a_guests_model_calls_and_knows_what_it_has_spent() {
    // A call reserves about 1,560 tokens, and uses 1,100. A kill may leave the reservation standing.
    let mut scene = Scene::new("");
    let mut keeper = scene.launch("--provider anthropic --budget 3200");
    assert_has(&keeper.ask_model().unwrap(), "HTTP/1.1 200");
    scene.hub.kill_server();
    scene.hub.start_server();
    keeper.reconnect();
    assert_has(&keeper.ask_model().unwrap(), "HTTP/1.1 200");
    assert_has(&keeper.ask_model().unwrap(), "budget");
}

#[test]
fn a_launch_waits_for_a_hub_that_restarts() {
    let mut scene = Scene::new("");
    let starter = begin_launch(&scene.hub, "--on fleet -- true");
    let allocation = scene.member.next_allocation();
    scene.hub.kill_server();
    scene.hub.start_server();
    let keeper = crate::hub::keeper::Keeper::start(scene.member.dialer(&allocation), allocation);
    let ran = Ran::from(starter.wait_with_output().unwrap()).ok();
    assert_eq!(ran.stdout.trim(), keeper.id());
}

#[test]
fn a_launch_with_no_hub_names_the_fix_and_leaves_no_colony() {
    let mut scene = Scene::new("");
    scene.hub.kill_server();
    assert_has(
        &scene.hub.does("run --on fleet -- true").stderr,
        "start `skep serve`",
    );
    assert_eq!(scene.hub.colonies().len(), 0);
}
