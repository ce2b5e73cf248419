//! A link that is cut, a hub that is killed, and a member that is drained.

use std::io::{Read, Write};

use crate::hub::wait_until;
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};
use crate::{HOLD, fleet};

#[test]
fn a_colony_that_is_cut_off_goes_on_elsewhere_and_its_old_attempt_leaves_nothing() {
    let fleet = fleet();
    let id = fleet.give_task("", &format!("echo turn >> log.txt; say begun; {HOLD}"));
    fleet.await_words(&id, "begun", 1);
    let old = &fleet.members[fleet.member_of(&id)];
    fleet
        .hub
        .does(&format!("exec {id} -- touch from-the-old-attempt"))
        .ok();

    old.link.cut();
    fleet.await_words(&id, "begun", 2);
    assert_has(&old.attempts(), &id);
    old.link.mend();
    wait_until("the old attempt is removed", || {
        !old.attempts().contains(&id)
    });

    fleet.let_go_on(&id);
    assert_eq!(fleet.hub.await_end(&id)["status"], "done");
    let diff = fleet.diff(&id);
    assert_has(&diff, "@@ -0,0 +1 @@\n+turn");
    assert_lacks(&diff, "from-the-old-attempt");
}

#[test]
fn a_guest_that_is_cut_off_is_paused_before_its_colony_goes_on_elsewhere() {
    let fleet = fleet();
    let clock = "while sleep 0.2; do echo >> /harness/out/ticks; done > /dev/null 2>&1 &";
    let id = fleet.give_task("", &format!("{clock} say begun; {HOLD}"));
    fleet.await_words(&id, "begun", 1);
    let old = &fleet.members[fleet.member_of(&id)];
    let ticks = format!("cat ../.local/state/skep/member/attempts/{id}-*/colonies/*/out/ticks");

    old.link.cut();
    fleet.await_words(&id, "begun", 2);
    let when_replaced = old.user.sh(&ticks);
    fleet.let_go_on(&id);
    fleet.hub.await_end(&id);
    assert_eq!(old.user.sh(&ticks).len(), when_replaced.len());
}

#[test]
fn a_hub_that_restarts_loses_none_of_a_commands_input_output_or_work() {
    let mut fleet = fleet();
    let mut command = fleet.hub.command_line("run --on fleet -- sh -ec");
    command.arg("echo ready; tee input.txt; exit 7");
    let mut run = User::hold_command(command);
    let id = fleet.hub.newest("id");
    let mut input = run.stdin.take().unwrap();
    writeln!(input, "before").unwrap();
    run.stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0; 7])
        .unwrap();

    fleet.hub.kill_server();
    writeln!(input, "meanwhile").unwrap();
    fleet.hub.start_server();
    writeln!(input, "after").unwrap();
    drop(input);

    let ran = Ran::from(run.wait_with_output().unwrap()).ends(7, "the hub has stopped");
    assert_eq!(ran.stdout, "meanwhile\nafter\n");
    assert_eq!(fleet.logs(&id), "ready\nbefore\nmeanwhile\nafter\n");
    assert_has(&fleet.diff(&id), "+before\n+meanwhile\n+after");
}

#[test]
fn a_drain_moves_a_colony_with_the_work_of_its_unfinished_turn() {
    let fleet = fleet();
    let id = fleet.give_task("", &format!("echo half done > work.txt; say begun; {HOLD}"));
    fleet.await_words(&id, "begun", 1);
    let old = fleet.members[fleet.member_of(&id)].name;

    fleet
        .hub
        .does(&format!("fleet drain --now {old}"))
        .ends(0, "is empty");
    // The scripted agent ends when it is told to go on.
    let colony = fleet.hub.await_end(&id);
    assert_eq!(colony["status"], "done");
    assert_ne!(colony["member"], old);
    assert_has(&fleet.logs(&id), &format!("{old} was drained"));
    assert_has(&fleet.diff(&id), "+half done");
    let turns = std::fs::read_to_string(fleet.hub.colony_folder().join("home/turns"));
    assert_eq!(turns.unwrap(), "first\nagain\n");
}
