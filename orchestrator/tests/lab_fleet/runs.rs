//! What a colony is given on a member, and what it keeps.

use crate::hub::{fleet_command, wait_until};
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};
use crate::{fleet, provider_key};

pub fn secret_value() -> String {
    ["made", "up", &"s".repeat(30)].join("-")
}

#[test]
fn a_guest_calls_a_model_through_the_hub_and_no_secret_is_on_its_members_disk() {
    let fleet = fleet();
    let flags = "--on a --provider anthropic --secret DEPLOY@deploy.test";
    let mut command = fleet.hub.command_line(&format!("run {flags} -- sh -ec"));
    command.arg(
        r#"curl -sS --cacert "$NODE_EXTRA_CA_CERTS" https://api.anthropic.com/v1/messages -o answer \
               -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" -d '{"model": "claude-haiku-4-5", "max_tokens": 1000}'
           env > environment; echo ready; cat"#,
    );
    let mut run = User::hold_command(command);

    let member = &fleet.members[0];
    let files_with = |text: &str| {
        member.user.sh(&format!(
            "find .. -type f ! -name '*.ext4' -exec grep -lF {text} {{}} + || true"
        ))
    };
    assert_has(&files_with("message_delta"), "answer");
    for secret in [provider_key(), secret_value(), fleet.gitea.token.clone()] {
        assert_eq!(files_with(&secret), "");
    }

    run.stdin = None;
    Ran::from(run.wait_with_output().unwrap()).ends(0, "1 request");
    let id = fleet.hub.newest("id");
    assert_has(&fleet.diff(&id), "+DEPLOY=");
    assert_lacks(&fleet.diff(&id), &secret_value());
    wait_until("the member has removed the colony", || {
        !member.attempts().contains(&id)
    });
}

#[test]
fn a_colony_that_is_resumed_on_another_member_has_its_scratch_disk() {
    let fleet = fleet();
    let script = "cat ~/runs 2>/dev/null || true; echo run >> ~/runs";
    assert_eq!(
        fleet.does_with("run --on a -- sh -ec", script).ok().stdout,
        ""
    );
    let id = fleet.hub.newest("id");
    assert_eq!(
        fleet.hub.does(&format!("resume --on b {id}")).ok().stdout,
        "run\n"
    );
}

#[test]
fn a_member_fetches_the_kernel_and_the_image_once() {
    let fleet = fleet();
    let member = &fleet.members[1].user;
    let join = || fleet_command(member, "fleet join ../invitation");
    Ran::from(
        join()
            .env("SKEP_CACHE", member.path("empty"))
            .output()
            .unwrap(),
    )
    .ok();
    let first = fleet.hub.does("run --on b -- true");
    let second = fleet.hub.does("run --on b -- true");
    Ran::from(join().output().unwrap()).ok();
    member.sh("rm -r ../empty");

    first.ends(0, "its member is fetching");
    assert_lacks(&second.ok().stderr, "fetching");
}

#[test]
fn a_guest_has_the_vaults_notes_and_recalls_an_earlier_conversation() {
    let fleet = fleet();
    fleet
        .hub
        .write("notes/garden.md", "---\nskep: true\n---\nWater at dusk.\n");
    fleet.configure("recall.colonies = true\nvault.folder = '~/notes'");
    fleet
        .hub
        .await_end(&fleet.give_task("", "say The walrus has left"));
    let script = "cat /harness/memory/vault/garden.md; curl -sS skep.internal/recall -d walrus";
    let ran = fleet.does_with("run --on fleet -- sh -ec", script).ok();
    assert_has(&ran.stdout, "Water at dusk");
    assert_has(&ran.stdout, "has left");
}

#[test]
fn set_up_and_checks_run_on_members_too() {
    let fleet = fleet();
    fleet.configure(
        "setup.commands = ['echo prepared > ~/state']\nchecks.run = ['grep -q wrong result']",
    );
    let ran = fleet.does_with("run --on fleet --publish -- sh -ec", "cp ~/state result");
    assert_ne!(ran.code, Some(0));
    assert_has(&ran.stderr, "grep -q wrong result");
    let colonies = fleet.hub.colonies();
    let parent = colonies
        .iter()
        .find(|colony| colony["parent"].is_null())
        .unwrap();
    assert_has(&fleet.diff(parent["id"].as_str().unwrap()), "+prepared");
}
