//! The usage batch and the heartbeat, as they leave.

use serde_json::{Value, json};

use crate::collector::{Request, settle};
use crate::{Scene, serve};

fn with_usage(status: u16) -> Scene {
    let scene = Scene::new(status);
    scene.sql("UPDATE colonies SET ended = iif(id = 'ID', unixepoch() - 5, 1)");
    scene.does("telemetry on usage --to URL").ok();
    scene
}

fn body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

fn batches(scene: &Scene) -> Vec<Value> {
    scene.collector.requests().iter().map(body).collect()
}

fn let_a_day_pass(scene: &Scene) {
    scene.edit("telemetry/usage-1.json", |sent| {
        sent["tried"] = json!(sent["tried"].as_i64().unwrap() - 24 * 3600)
    });
}

#[test]
fn usage_is_counts_and_nothing_else() {
    let scene = with_usage(200);
    scene.publish();
    let sent = body(&scene.collector.await_request("/api/telemetry/usage"));
    let counts = json!({ "colonies": 1, "with_agent": 1, "succeeded": 1, "published": 1, "model_requests": 0, "tokens": 0 });
    let id = &scene.shown("usage")["requests"][0]["body"]["id"];
    let version = env!("CARGO_PKG_VERSION");
    let whole =
        json!({ "id": id, "version": version, "platform": "linux-x86_64", "counts": counts });
    assert_eq!(sent, whole);
}

#[test]
fn usage_leaves_once_a_day_however_many_processes_try() {
    let scene = with_usage(200);
    let _server = serve(&scene);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| scene.does("publish ID"));
        }
    });
    scene.publish();
    scene.collector.await_request("usage");
    settle(&scene);
    assert_eq!(batches(&scene).len(), 1);
}

#[test]
fn turning_usage_off_and_on_sends_no_second_batch() {
    let scene = with_usage(200);
    scene.publish();
    scene.does("telemetry off").ok();
    scene.does("telemetry on usage --to URL").ok();
    scene.publish();
    assert_eq!(batches(&scene).len(), 1);
}

#[test]
fn the_next_days_batch_counts_nothing_twice() {
    let scene = with_usage(200);
    scene.publish();
    let_a_day_pass(&scene);
    scene.publish();
    assert_eq!(batches(&scene)[1]["counts"]["colonies"], 0);
}

#[test]
fn a_batch_that_failed_is_part_of_the_next_days() {
    let scene = with_usage(503);
    scene.publish();
    let_a_day_pass(&scene);
    scene.publish();
    let colonies = batches(&scene)
        .into_iter()
        .map(|batch| batch["counts"]["colonies"].clone());
    assert_eq!(Vec::from_iter(colonies), [1, 1]);
}

#[test]
fn the_heartbeat_is_what_show_prints_and_has_four_fields() {
    let scene = Scene::new(200);
    let _server = serve(&scene);
    scene.does("telemetry on map --to URL").ok();
    let sent = body(&scene.collector.await_request("/api/telemetry/heartbeat"));
    assert_eq!(sent, scene.shown("map")["requests"][0]["body"]);
    let fields = Vec::from_iter(sent.as_object().unwrap().keys());
    assert_eq!(fields, ["colonies", "id", "platform", "version"]);
}

#[test]
fn usage_and_the_map_have_different_ids() {
    let scene = with_usage(200);
    scene.does("telemetry on map --to URL").ok();
    let id = |kind| scene.shown(kind)["requests"][0]["body"]["id"].take();
    assert_ne!(id("usage"), id("map"));
}

#[test]
fn an_id_lasts_until_its_receiver_changes() {
    let scene = Scene::new(200);
    let id_after = |to| {
        scene.does(&format!("telemetry on map --to {to}")).ok();
        scene.shown("map")["requests"][0]["body"]["id"].take()
    };
    let first = id_after("URL");
    assert_eq!(id_after("URL/"), first);
    assert_ne!(id_after("URL/other"), first);
}
