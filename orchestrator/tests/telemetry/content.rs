//! What a report holds, and what it never does.

use std::fs;

use serde_json::{Value, json};
use skep_store::StoredSpec;

use crate::collector::{METRICS, SPANS, attribute, items, named};
use crate::{Scene, made_up_token};

/// Adds a model call to the colony's last run.
pub fn add_call(scene: &Scene, model: &str) {
    let folder = scene.state("colonies").join(&scene.id);
    // The run begins when its spec is written, and its command when `boot.json` is.
    scene.sql("UPDATE colonies SET created = 100, ended = 1010 WHERE id = 'ID'");
    scene.sh(&format!(
        "cd {}; touch -d @100 spec.json; touch -d @1005 boot.json",
        folder.display()
    ));
    let call = json!({
        "version": 1, "request": 1, "time": 1_006_000, "provider": "anthropic", "wire": "anthropic", "method": "POST",
        "path": "/v1/messages", "requested_model": model, "status": 200, "total_ms": 1500, "request_bytes": 1,
        "response_bytes": 1, "cost_nanousd": 250_000_000, "charged": { "nanousd": 0, "tokens": 0 }, "estimated": false,
        "tokens": { "input": 100, "output": 7, "cache_read": 20, "cache_write": 3, "cache_write_1h": 0 },
    });
    fs::write(folder.join("gateway.jsonl"), format!("{call}\n")).unwrap();
}

/// The bodies that `show` prints for the colony's last run.
pub fn bodies(scene: &Scene) -> Vec<Value> {
    let shown = scene.shown("otlp --colony ID");
    let requests = shown["requests"].as_array().unwrap();
    requests.iter().map(|one| one["body"].clone()).collect()
}

/// Has the colony's command hand it a password that looks like any word.
fn give_password(scene: &Scene, password: &str) {
    let file = scene.state(&format!("colonies/{}/spec.json", scene.id));
    let mut spec = StoredSpec::load(&file).unwrap();
    spec.command.push(format!("--password={password}").into());
    spec.save().unwrap();
}

#[test]
fn a_planted_secret_never_arrives() {
    let scene = Scene::with_otlp(200, &[]);
    let token = made_up_token();
    give_password(&scene, "marmalade7");
    scene.sql(&format!(
        "UPDATE colonies SET origin = 'forge/{token}/marmalade7' WHERE id = 'ID'"
    ));
    scene.publish();
    assert!(scene.collector.has_seen("forge/[REDACTED"));
    assert!(!scene.collector.has_seen(&token));
    assert!(!scene.collector.has_seen("marmalade7"));
}

#[test]
fn a_secret_as_a_models_name_is_in_no_span_and_no_metric() {
    let scene = Scene::new(200);
    give_password(&scene, "marmalade7");
    add_call(&scene, "marmalade7");
    let all = Value::from(bodies(&scene)).to_string();
    assert!(
        all.contains("chat [REDACTED") && !all.contains("marmalade7"),
        "{all}"
    );
}

#[test]
fn neither_the_task_nor_the_work_is_sent() {
    let scene = Scene::with_otlp(200, &[]);
    scene.sql(
        "UPDATE colonies SET task = 'a private task', reason = 'a private reason' WHERE id = 'ID'",
    );
    scene.publish();
    named(&scene.collector.spans(), "publish");
    let shown = Value::from(bodies(&scene)).to_string();
    for private in ["a private", "done.txt"] {
        assert!(!scene.collector.has_seen(private) && !shown.contains(private));
    }
}

#[test]
fn a_model_call_follows_the_genai_conventions() {
    let scene = Scene::new(200);
    add_call(&scene, "small");
    let spans = items(&bodies(&scene), SPANS);
    let call = named(&spans, "chat small");
    assert_eq!(call["parentSpanId"], named(&spans, "run")["spanId"]);
    assert_eq!(call["endTimeUnixNano"], "1007500000000");
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "small"),
        ("gen_ai.usage.input_tokens", "123"),
        ("gen_ai.usage.output_tokens", "7"),
        ("skep.cost_usd", "0.25"),
    ] {
        assert_eq!(attribute(call, key), value);
    }
}

#[test]
fn an_earlier_runs_calls_are_not_part_of_the_last() {
    let scene = Scene::new(200);
    add_call(&scene, "small");
    scene.sh(&format!(
        "cd ~/.local/state/skep/colonies/{}; sed -i s/1006000/99000/ gateway.jsonl",
        scene.id
    ));
    let spans = items(&bodies(&scene), SPANS);
    named(&spans, "boot");
    assert!(spans.iter().all(|span| span["name"] != "chat small"));
}

#[test]
fn a_flood_of_refusals_is_cut_short_and_hides_no_defeat() {
    let scene = Scene::new(200);
    add_call(&scene, "small");
    let line = |event| {
        format!(
            "{}\n",
            json!({ "version": 1, "time": 1_006_000, "event": event })
        )
    };
    let refusal =
        line(json!({ "share": { "kind": "masked", "share": "workspace", "path": ".env" } }));
    let log = refusal.repeat(300) + &line(json!({ "defeated": "a control" }));
    fs::write(
        scene.state(&format!("colonies/{}/events.jsonl", scene.id)),
        log,
    )
    .unwrap();

    let logs = items(&bodies(&scene), "/resourceLogs/0/scopeLogs/0/logRecords");
    let count = |name| logs.iter().filter(|log| log["eventName"] == name).count();
    assert_eq!(count("skep.file.refused"), 200);
    assert_eq!(count("skep.control.defeated"), 1);
}

#[test]
fn the_metrics_add_up_across_processes() {
    let scene = Scene::with_otlp(200, &[]);
    scene.publish();
    scene.publish();
    let metrics = scene.collector.metrics();
    let jobs = &named(&metrics, "skep.job.duration")["histogram"];
    assert_eq!(jobs["dataPoints"][0]["count"], "2");
}

#[test]
fn a_second_job_repeats_nothing_of_the_first() {
    let scene = Scene::with_otlp(200, &[]);
    scene.publish();
    scene.publish();
    let names = scene
        .collector
        .spans()
        .into_iter()
        .map(|span| span["name"].clone());
    assert_eq!(Vec::from_iter(names), ["publish", "colony", "publish"]);
    let logs = scene.collector.logs();
    let pushes = logs
        .iter()
        .filter(|log| attribute(log, "skep.step") == "push");
    assert_eq!(pushes.count(), 1);
}

#[test]
fn show_works_before_any_colony_has_run() {
    let user = crate::user::User::with(&[]);
    let shown = user
        .skep(&["telemetry", "show", "otlp", "--json"])
        .ok()
        .stdout;
    let shown: Value = serde_json::from_str(&shown).unwrap();
    let metrics = items(&[shown[0]["requests"][0]["body"].clone()], METRICS);
    named(&metrics, "skep.colonies");
}
