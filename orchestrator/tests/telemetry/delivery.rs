//! The outbox and the reporter, with collectors that are down.

use crate::collector::{Collector, HANG, decode, named, settle, wait_until};
use crate::{Scene, serve};

/// With this the reporter waits for an answer for longer than any test runs.
const NO_TIMEOUT: (&str, &str) = ("OTEL_EXPORTER_OTLP_TIMEOUT", "86400000");

#[test]
fn a_collector_that_hangs_holds_no_command_up() {
    let scene = Scene::with_otlp(HANG, &[NO_TIMEOUT]);
    scene.does("publish ID").ok();
    scene.collector.await_request("traces");
    for words in ["publish ID", "telemetry show", "telemetry off"] {
        scene.does(words).ok();
    }
    assert_eq!(scene.collector.requests().len(), 1);
}

#[test]
fn what_a_collector_could_not_take_is_sent_again_and_once() {
    let scene = Scene::with_otlp(503, &[]);
    scene.does("publish ID").ok();
    scene.collector.await_request("metrics");
    scene.collector.answer(200);
    settle(&scene);
    assert_eq!(scene.collector.taken("traces").len(), 1);
    assert_eq!(scene.waiting(), 0);
}

#[test]
fn a_request_that_times_out_is_sent_again() {
    let scene = Scene::with_otlp(HANG, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")]);
    scene.does("publish ID").ok();
    scene.collector.await_request("traces");
    scene.collector.answer(200);
    settle(&scene);
    named(&scene.collector.spans(), "publish");
}

#[test]
fn what_a_collector_refuses_is_dropped_and_show_says_why() {
    let scene = Scene::with_otlp(401, &[]);
    scene.publish();
    assert_eq!(scene.collector.requests().len(), 3);
    let shown = scene.does("telemetry show otlp").ok().stdout;
    assert!(shown.contains(&format!("traces: {} answered 401", scene.collector.url)));
}

#[test]
fn what_waits_goes_to_a_corrected_address() {
    let scene = Scene::with_otlp(503, &[]);
    scene.does("publish ID").ok();
    let right = Collector::answering(200);
    scene
        .does(&format!("telemetry on otlp --to {}", right.url))
        .ok();
    settle(&scene);
    named(&right.spans(), "publish");
}

#[test]
fn off_drops_what_waits() {
    let scene = Scene::with_otlp(503, &[]);
    scene.does("publish ID").ok();
    assert_eq!(scene.waiting(), 3);
    scene.does("telemetry off").ok();
    settle(&scene);
    assert_eq!(scene.waiting(), 0);
}

#[test]
fn a_freeze_holds_telemetry_back_until_it_is_lifted() {
    let scene = Scene::with_otlp(503, &[]);
    scene.does("publish ID").ok();
    scene.does("freeze").ok();
    scene.collector.answer(200);
    settle(&scene);
    assert_eq!(scene.shown("otlp")["source"], "outbox");

    scene.does("freeze --lift").ok();
    settle(&scene);
    named(&scene.collector.spans(), "publish");
}

#[test]
fn show_prints_exactly_what_is_then_sent() {
    let scene = Scene::with_otlp(503, &[]);
    scene.does("publish ID").ok();
    let shown = scene.shown("otlp");
    scene.collector.answer(200);
    settle(&scene);

    let requests = shown["requests"].as_array().unwrap();
    assert_eq!(requests.len(), 3);
    for request in requests {
        let (_, signal) = request["url"].as_str().unwrap().rsplit_once('/').unwrap();
        let body = request["body"].to_string();
        let body = decode(signal, "application/json", body.as_bytes());
        assert_eq!(scene.collector.taken(signal), [body]);
    }
}

#[test]
fn a_server_sends_the_gauges_again_and_again() {
    let scene = Scene::with_otlp(200, &[("OTEL_METRIC_EXPORT_INTERVAL", "1")]);
    let _server = serve(&scene);
    wait_until("a second request has come", || {
        let mut requests = scene.collector.requests();
        requests.retain(|request| request.path == "/v1/metrics");
        requests.len() > 1
    });
    named(&scene.collector.metrics(), "skep.colonies");
}
