//! How a turn in a colony's log reads as a response, and what a request for a task must have.

use serde_json::{Value, json};

use super::{
    COLONIES, RESPONSE, add_task, assert_admitted, go_on, inline_file, log_turn,
    serve_with_session, set_status, start,
};
use crate::add_row;
use crate::user::User;

fn said(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

#[test]
fn a_response_has_its_turns_text_and_tool_calls() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let call = json!({ "type": "tool", "name": "Bash", "input": "ls" });
    let result = json!({ "type": "tool-result", "output": "a b", "failed": false });
    log_turn(&user, &[call, result, said("Two"), said("files")]);

    let response = server.operator.read(RESPONSE);
    let output = &response["output"];
    assert_eq!(output[0]["name"], "Bash");
    assert_eq!(output[0]["arguments"], r#"{"input":"ls"}"#);
    assert_eq!(output[1]["call_id"], output[0]["call_id"]);
    assert_eq!(output[1]["output"], "a b");
    assert_eq!(output[2]["content"][0]["text"], "Two\nfiles");
    assert_eq!(response["metadata"]["session_id"], "hsessa1");
    assert_eq!(response["metadata"]["ticket"], "7");
    assert_eq!(response["usage"], Value::Null);
    let input = server.operator.read(&format!("{RESPONSE}/input_items"));
    assert_eq!(input["data"][0]["content"][0]["text"], "Tidy up");
}

#[test]
fn each_ending_of_a_colony_has_the_protocols_status() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let ending = user.path(COLONIES).join("a1/uhp/1.ending.json");
    for (colony, status, code) in [
        ("done", "completed", None),
        ("stopped", "cancelled", None),
        ("timed-out", "incomplete", None),
        ("budget-spent", "incomplete", None),
        ("rate-limited", "failed", Some("provider_error")),
        ("flagged", "failed", Some("harness_error")),
    ] {
        set_status(&user, colony);
        let response = server.operator.read(RESPONSE);
        assert_eq!(response["status"], status, "{colony}");
        assert_eq!(response["error"]["code"].as_str(), code, "{colony}");
        std::fs::remove_file(&ending).unwrap();
    }
}

#[test]
fn a_task_that_was_stopped_over_its_steps_is_incomplete() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    add_task(&user, "a1", json!({ "max_step": 1 }));
    let call = json!({ "type": "tool", "name": "Bash", "input": "ls" });
    log_turn(&user, &[call.clone(), call]);
    set_status(&user, "stopped");
    let response = server.operator.read(RESPONSE);
    assert_eq!(response["incomplete_details"]["reason"], "max_step");
}

#[test]
fn a_response_that_has_ended_never_changes() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    log_turn(&user, &[said("One")]);
    let ended = server.operator.read(RESPONSE);

    log_turn(&user, &[said("One"), said("Late")]);
    set_status(&user, "failed");
    let cancel = format!("{RESPONSE}/cancel");
    assert_eq!(server.operator.post(&cancel, json!({})).json(), ended);
    assert_eq!(server.operator.read(RESPONSE), ended);
}

#[test]
fn a_later_turn_from_elsewhere_is_no_part_of_a_response() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let result = json!({ "type": "result", "failed": false, "text": "" });
    let follow_up = json!({ "type": "prompt", "text": "More" });
    log_turn(&user, &[said("One"), result, follow_up, said("Two")]);
    set_status(&user, "failed");

    let response = server.operator.read(RESPONSE);
    assert_eq!(response["status"], "completed");
    assert_eq!(response["output"][0]["content"][0]["text"], "One");
}

#[test]
fn a_task_from_a_later_release_is_refused() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let later = r#"{"version": 2, "content": []}"#;
    user.write(&format!("{COLONIES}/a1/uhp/1.task.json"), later);
    server.operator.get(RESPONSE).is(500, "upgrade skep");
}

#[test]
fn a_session_keeps_its_harness() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    assert_admitted(go_on(&server.operator, json!("More")));
    let other = json!({
        "input": "More", "previous_response_id": "resp_a1_1", "metadata": { "harness_id": "chrn_codex" },
    });
    let refused = server.operator.post("/v1/responses", other);
    refused.is(409, "harness_mismatch");
}

#[test]
fn sessions_come_in_pages_without_other_colonies() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    add_row(&user, "a2", "forge.test/acme/app");
    add_row(&user, "a3", "forge.test/acme/app");
    add_task(&user, "a3", json!({}));

    let api = &server.operator;
    let first = api.read("/v1/sessions?limit=1&cursor=");
    let cursor = first["next_cursor"].as_str().unwrap();
    let second = api.read(&format!("/v1/sessions?limit=1&cursor={cursor}"));
    assert_eq!(first["sessions"][0]["id"], "hsessa3");
    assert_eq!(second["sessions"][0]["id"], "hsessa1");
    assert_eq!(second["next_cursor"], Value::Null);
    let of_codex = api.read("/v1/sessions?harness=chrn_codex");
    assert_eq!(of_codex["sessions"], json!([]));
    api.get("/v1/sessions/hsessa2").is(404, "session_not_found");
}

#[test]
fn a_session_with_unpublished_work_is_deleted_only_by_force() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    user.write(&format!("{COLONIES}/a1/workspace/report.md"), "");
    let delete = |path| server.operator.send("DELETE", path, "");
    delete("/v1/traces/hsessa1").is(400, "report.md");
    delete("/v1/traces/hsessa1?force=true").is(200, "");
    server.operator.get(RESPONSE).is(404, "response_not_found");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let link = json!({ "type": "input_image", "image_url": "https://images.test/a.png" });
    let many = Vec::from_iter((0..17).map(|number| inline_file(&number.to_string())));
    for (input, cause) in [
        (json!(" "), "is empty"),
        (json!(7), "a string or a list"),
        (json!([{ "type": "input_audio" }]), "unknown variant"),
        (
            json!([{ "role": "assistant", "content": "Hi" }]),
            "previous_response_id",
        ),
        (json!([link]), "fetches no URL"),
        (json!([inline_file("../pr.md")]), "no slash"),
        (json!([inline_file("a\nb")]), "control character"),
        (
            json!([inline_file("a"), inline_file("a")]),
            "the same `filename`",
        ),
        (json!(many), "at most 16 files"),
    ] {
        start(&server.operator, input).is(400, cause);
    }
    let long_label = json!({ "input": "Do it", "metadata": { "a": "x".repeat(8 << 10) } });
    let refused = server.operator.post("/v1/responses", long_label);
    refused.is(400, "at most 8 KiB");
    let odd_model = json!({ "input": "More", "previous_response_id": "resp_a1_1", "model": "a b" });
    let refused = server.operator.post("/v1/responses", odd_model);
    refused.is(400, "a model's name");
}

#[test]
fn an_unknown_field_is_ignored() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let body = json!({ "input": "Do it", "temperature": 1, "previous_response_id": null });
    assert_admitted(server.operator.post("/v1/responses", body));
}
