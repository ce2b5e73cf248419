//! The gateway, the budgets and the freeze are the hub's.

use skep_fleet::protocol::Purpose;
use skep_model::Status;

use crate::collector::Collector;
use crate::hub::wait_until;
use crate::story::{assert_has, assert_lacks};
use crate::{Scene, provider_key};

#[test]
fn a_model_call_gets_its_key_on_the_hub_and_the_member_never_sees_it() {
    let scene = Scene::new("");
    let keeper = scene.launch("--provider anthropic");
    // The provider answers 200 only to its key, and repeats that key in its answer.
    let reply = keeper.ask_model().unwrap();
    assert_has(&reply, "HTTP/1.1 200");
    assert_lacks(&reply, &provider_key());
    assert_lacks(&format!("{:?}", keeper.environment), &provider_key());
    assert_lacks(
        &serde_json::to_string(&keeper.brief()).unwrap(),
        &provider_key(),
    );
    assert_eq!(keeper.secrets.named().count(), 0);
}

#[test]
fn a_member_reaches_no_other_origin_through_the_hub() {
    let scene = Scene::new("");
    let keeper = scene.launch("--provider anthropic --allow models.test");
    let hub = keeper.dialer.dial(Purpose::Models).unwrap();
    assert_eq!(
        keeper.ask_model_on(hub, "models.test").unwrap_or_default(),
        ""
    );
}

#[test]
fn the_days_budget_holds_across_colonies() {
    // A call reserves about 1,560 tokens, and uses 1,100.
    let scene = Scene::new("budget.day = 3000");
    let first = scene.launch("--provider anthropic");
    let second = scene.launch("--provider anthropic");
    assert_has(&first.ask_model().unwrap(), "HTTP/1.1 200");
    assert_has(&second.ask_model().unwrap(), "HTTP/1.1 200");
    assert_has(&first.ask_model().unwrap(), "budget");
}

#[test]
fn a_members_colony_has_a_trace_with_its_model_calls() {
    let scene = Scene::new("");
    let collector = Collector::answering(200);
    let switch = format!("telemetry on otlp --to {}", collector.url);
    scene.hub.does(&switch).ok();
    let keeper = scene.launch("--provider anthropic");
    keeper.ask_model().unwrap();
    keeper.end(Status::Done, 0);
    wait_until("the trace has come", || {
        let spans = collector.spans();
        spans
            .iter()
            .any(|span| span["name"] == "chat claude-haiku-4-5")
    });
}

#[test]
fn a_freeze_holds_a_members_work_back() {
    let scene = Scene::new("");
    let mut keeper = scene.launch("--publish");
    scene.hub.does("freeze").ok();
    keeper
        .upload(&keeper.worktree(), &[], "work.txt", "work\n")
        .unwrap();
    keeper.end(Status::Done, 0);
    let status = format!("status {}", keeper.id());
    wait_until("the freeze stops the job", || {
        scene.hub.does(&status).stdout.contains("freeze")
    });
    let branches = "git -C ../origin.git branch --list 'skep/*'";
    assert_eq!(scene.hub.sh(branches), "");

    scene.hub.does("freeze --lift").ok();
    scene.hub.does(&format!("publish {}", keeper.id())).ok();
    assert_has(&scene.hub.sh(branches), keeper.id());
}
