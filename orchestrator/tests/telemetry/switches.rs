//! What turns telemetry on and off, and the standard variables.

use std::fs;

use crate::collector::{Collector, attribute, settle};
use crate::user::User;
use crate::{Scene, made_up_token};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

#[test]
fn nothing_is_sent_by_default_whatever_the_variables_say() {
    let scene = Scene::new(200);
    scene.with(&[(ENDPOINT, "URL")], "publish ID").ok();
    settle(&scene);
    assert!(scene.collector.requests().is_empty());
    assert!(!scene.state("telemetry").exists());
}

#[test]
fn no_kind_has_a_default_address() {
    let user = User::with(&[]);
    for kind in ["otlp", "usage", "map"] {
        user.skep(&["telemetry", "on", kind]).ends(2, "--to URL");
    }
    assert!(!user.path(".local/state/skep/telemetry.json").exists());
}

#[test]
fn a_wrong_setting_is_refused_with_its_fix() {
    let scene = Scene::new(200);
    for (name, value, fix) in [
        (
            "OTEL_EXPORTER_OTLP_PROTOCOL",
            "grpc",
            "does not speak; set it to http/protobuf",
        ),
        (
            "OTEL_EXPORTER_OTLP_TIMEOUT",
            "10s",
            "number of milliseconds",
        ),
        (
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
            "localhost:4318",
            "https://HOST",
        ),
        (
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            "README.md",
            "PEM certificates",
        ),
        ("OTEL_TRACES_EXPORTER", "zipkin", "otlp or none"),
        ("OTEL_SDK_DISABLED", "true", "unset it"),
        (HEADERS, "no-value", "name=value"),
        (HEADERS, "a=b%0Ac", "name=value"),
        (ENDPOINT, "URL/other", "another address than --to"),
        (ENDPOINT, "URL/v1/traces", "leave out that path"),
    ] {
        let ran = scene.with(&[(name, value)], "telemetry on otlp --to URL");
        ran.ends(2, name).ends(2, fix);
    }
    assert_eq!(scene.shown("otlp")["on"], false);
}

#[test]
fn the_variables_name_each_signals_address() {
    let scene = Scene::new(200);
    let variables = [
        (ENDPOINT, "URL/base/"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "URL/own"),
        ("OTEL_METRICS_EXPORTER", "none"),
    ];
    scene.with(&variables, "telemetry on otlp").ok();
    scene.publish();
    let paths = scene.collector.requests().into_iter().map(|one| one.path);
    assert_eq!(Vec::from_iter(paths), ["/base/v1/traces", "/own"]);
}

#[test]
fn the_variables_describe_the_resource() {
    let scene = Scene::with_otlp(
        200,
        &[
            ("OTEL_SERVICE_NAME", "hive"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses, team=a%20b"),
        ],
    );
    scene.publish();
    let resource = &scene.collector.taken("traces")[0]["resourceSpans"][0]["resource"];
    assert_eq!(attribute(resource, "service.name"), "hive");
    assert_eq!(attribute(resource, "team"), "a b");
}

#[test]
fn json_is_sent_if_the_variable_asks_for_it() {
    let scene = Scene::with_otlp(200, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]);
    scene.publish();
    for signal in ["traces", "metrics", "logs"] {
        let request = scene.collector.await_request(signal);
        assert_eq!(request.headers["content-type"], "application/json");
        assert_eq!(scene.collector.taken(signal).len(), 1);
    }
}

#[test]
fn a_header_is_sent_but_neither_shown_nor_stored_in_the_clear() {
    let value = "plain-looking";
    let scene = Scene::with_otlp(200, &[(HEADERS, &format!("x-team={value}"))]);
    scene.publish();
    assert_eq!(
        scene.collector.await_request("traces").headers["x-team"],
        value
    );

    let shown = scene.does("telemetry show").ok().stdout;
    assert!(shown.contains("x-team: (not shown)") && !shown.contains(value));
    assert_eq!(scene.sh(&format!("grep -rl {value} ~/.local || true")), "");
}

#[test]
fn a_secret_in_the_resources_attributes_is_redacted() {
    let attributes = format!("note={},password=correct-horse-9", made_up_token());
    let scene = Scene::with_otlp(200, &[("OTEL_RESOURCE_ATTRIBUTES", &attributes)]);
    scene.publish();
    assert!(scene.collector.has_seen("[REDACTED"));
    assert!(!scene.collector.has_seen(&made_up_token()));
    assert!(!scene.collector.has_seen("correct-horse-9"));
}

#[test]
fn a_later_commands_variables_redirect_nothing() {
    let scene = Scene::with_otlp(200, &[]);
    let other = Collector::answering(200);
    let variables = [(ENDPOINT, &*other.url), (HEADERS, "x-other=1")];
    scene.with(&variables, "publish ID").ok();
    settle(&scene);
    assert!(other.requests().is_empty());
    let request = scene.collector.await_request("traces");
    assert!(!request.headers.contains_key("x-other"));
}

#[test]
fn a_command_under_otel_sdk_disabled_reports_nothing() {
    let scene = Scene::with_otlp(200, &[]);
    scene
        .with(&[("OTEL_SDK_DISABLED", "true")], "publish ID")
        .ok();
    settle(&scene);
    assert!(scene.collector.requests().is_empty());
}

#[test]
fn each_kind_is_turned_off_by_itself() {
    let scene = Scene::with_otlp(200, &[]);
    scene.does("telemetry on map --to URL").ok();
    scene.does("telemetry off otlp").ok();
    assert_eq!(scene.shown("otlp")["on"], false);
    assert_eq!(scene.shown("map")["on"], true);
}

#[test]
fn with_all_off_there_is_no_file_to_read() {
    let scene = Scene::with_otlp(200, &[]);
    scene.does("telemetry off otlp").ok();
    assert!(!scene.state("telemetry.json").exists());
}

#[test]
fn a_damaged_file_fails_no_work_and_off_removes_it() {
    let scene = Scene::with_otlp(200, &[]);
    fs::write(scene.state("telemetry.json"), "{").unwrap();
    scene.publish();
    scene.does("telemetry show").ends(2, "`skep telemetry off`");
    scene.does("telemetry off").ok();
    assert_eq!(scene.shown("otlp")["on"], false);
}

#[test]
fn a_newer_skeps_file_is_refused() {
    let scene = Scene::with_otlp(200, &[]);
    scene.edit("telemetry.json", |file| file["version"] = 2.into());
    scene.does("telemetry show").ends(2, "from a newer skep");
}
