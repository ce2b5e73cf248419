//! `skep fleet`, on and off the straight path.

use skep_model::Status;

use crate::Scene;
use crate::hub::stand_in::{StandIn, begin_launch};
use crate::hub::{Hub, fleet_command, wait_until};
use crate::story::assert_has;
use crate::user::{Ran, User};

fn does(user: &User, line: &str) -> Ran {
    fleet_command(user, line).output().unwrap().into()
}

#[test]
fn a_run_on_a_fleet_that_there_is_not_names_the_fix() {
    does(&User::with(&[]), "run --on fleet -- true").ends(2, "`skep fleet init` makes it one");
}

#[test]
fn init_without_nomad_names_the_fix_and_writes_nothing() {
    let user = User::with(&[]);
    let mut init = user.skep_command(&["fleet", "init", "--address", "127.0.0.1"]);
    let ran = Ran::from(init.env("PATH", user.path("empty")).output().unwrap());
    ran.ends(2, "put `nomad` 1.11 or later on PATH");
    assert!(!user.path(".local/state/skep/fleet").exists());
}

#[test]
fn init_again_keeps_the_members() {
    let scene = Scene::new("");
    scene.hub.does("fleet init").ok();
    scene.launch("");
}

#[test]
fn init_at_another_address_is_refused() {
    let hub = Hub::start(User::with(&[]), &[]);
    hub.does("fleet init --address 127.0.0.2")
        .ends(2, "this is the hub of a fleet at 127.0.0.1");
}

#[test]
fn a_name_is_invited_once() {
    let hub = Hub::start(User::with(&[]), &[]);
    hub.does("fleet invite a").ok();
    hub.does("fleet invite a")
        .ends(2, "`skep fleet remove a` first");
}

#[test]
fn an_invitation_that_a_mail_has_folded_is_taken() {
    let hub = Hub::start(User::with(&[]), &[]);
    let member = User::with(&[]);
    member.write("line", &hub.does("fleet invite a").ok().stdout);
    member.sh(r"{ printf '\357\273\277'; fold -w 72 ../line | sed 's/$/\r/'; } > ../folded");
    does(&member, "fleet join ../folded").ends(0, "this is the member a");
}

#[test]
fn an_invitation_that_is_cut_short_is_refused() {
    let hub = Hub::start(User::with(&[]), &[]);
    let member = User::with(&[]);
    member.write("line", &hub.does("fleet invite a").ok().stdout[..900]);
    does(&member, "fleet join ../line").ends(2, "not a whole invitation");
}

#[test]
fn the_status_shows_what_each_member_has_promised() {
    let scene = Scene::new("");
    scene.hub.invite("b");
    let keeper = scene.launch("--memory 1G");
    let member = scene.hub.member("a");
    assert_eq!(member["colonies"][0], keeper.id());
    assert_eq!(member["memory_promised"], (1024 + 128) << 20);
    assert_eq!(scene.hub.member("b")["health"], "absent");
}

#[test]
fn a_colony_that_no_member_could_hold_is_refused() {
    let scene = Scene::new("");
    assert_has(
        &scene.hub.does("run --on fleet --memory 8G -- true").stderr,
        "lower `colony.memory`",
    );
}

#[test]
fn a_colony_waits_until_a_member_has_room() {
    let scene = Scene::new("");
    let first = scene.launch("--memory 2G");
    let starter = begin_launch(&scene.hub, "--on fleet --memory 2G -- true");
    Ran::from(starter.wait_with_output().unwrap()).ok();
    assert_eq!(scene.hub.status()["queued"], 1);

    first.end(Status::Done, 0);
    let second = scene.member.next_keeper();
    wait_until("it runs", || {
        scene.hub.colony(second.id())["status"] == "running"
    });
}

#[test]
fn a_drained_member_gets_no_colony_until_that_is_lifted() {
    let scene = Scene::new("");
    let other = StandIn::join(&scene.hub, "b");
    scene.hub.does("fleet drain a").ends(0, "a is empty");
    assert_has(
        &scene.hub.does("run --on a -- true").stderr,
        "the member a is not ready",
    );
    other.launch(&scene.hub, "--on fleet -- true");

    scene.hub.does("fleet drain --lift a").ok();
    scene.member.launch(&scene.hub, "--on a -- true");
}
