//! The operator's agents and a caller's presets, as harnesses.

use serde_json::{Value, json};

use super::serve_with_session;
use crate::client::{Client, Reply};
use crate::user::User;

fn create(client: &Client, mut fields: Value) -> Reply {
    fields["base"] = "mine".into();
    client.post("/v1/harnesses", fields)
}

fn path_of(harness: &Value) -> String {
    format!("/v1/harnesses/{}", harness["id"].as_str().unwrap())
}

#[test]
fn an_agent_that_needs_no_missing_key_is_listed_first() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let listed = server.operator.read("/v1/harnesses");
    assert_eq!(listed["harnesses"][0]["id"], "chrn_mine");
    assert_eq!(listed["harnesses"][1]["id"], "chrn_claude");
}

#[test]
fn no_model_is_available_on_a_host_that_runs_no_colony() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "colony.model = 'small'");
    let model = &server.operator.read("/v1/models")["backends"]["mine"]["models"][0];
    assert_eq!(model["id"], "small");
    assert_eq!(model["available"], false);
}

#[test]
fn a_preset_that_is_read_and_sent_back_loses_nothing() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let files = json!([
        { "path": "SKILL.md", "content": "Sweep" },
        { "path": "assets/a.bin", "content_b64": "AAEC" },
    ]);
    let fields = json!({
        "name": "Tidy", "default_model": "small", "system_prompt": "Be brief", "max_step": 3,
        "disabled_tools": ["WebSearch"], "skills": [{ "name": "tidy", "files": files }],
    });
    let created = create(&server.operator, fields)
        .is(200, r#""maxStep":3"#)
        .json();
    let path = path_of(&created);
    let replaced = server.operator.send("PUT", &path, &created.to_string());
    assert_eq!(replaced.json(), created);
    let skill = server.operator.read(&format!("{path}/skills/tidy/files"));
    assert_eq!(skill["files"], files);
}

#[test]
fn a_preset_is_only_its_creators() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let preset = create(&server.operator, json!({})).json();
    let other = server.token(&user, &["other", "--scope", "launch"]);
    for method in ["GET", "PUT", "DELETE"] {
        let reply = other.send(method, &path_of(&preset), "");
        reply.is(404, "harness_not_found");
    }
    server
        .operator
        .send("DELETE", &path_of(&preset), "")
        .is(200, "");
    server.operator.get(&path_of(&preset)).is(404, "");
}

#[test]
fn no_request_changes_an_agent() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    for method in ["PUT", "DELETE"] {
        let reply = server.operator.send(method, "/v1/harnesses/chrn_mine", "");
        reply.is(403, "config.toml");
    }
}

#[test]
fn a_preset_gives_a_colony_no_mcp_server_and_no_credential() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    for mut mcp in [json!({}), json!({ "enabled": false, "auth": "made-up" })] {
        mcp["name"] = "docs".into();
        mcp["url"] = "https://docs.test/mcp".into();
        create(&server.operator, json!({ "mcp_servers": [mcp] })).is(422, "[mcp.NAME]");
    }
}

#[test]
fn a_skill_that_could_not_be_laid_out_is_refused() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let with_paths = |paths: &[String]| {
        let files = paths
            .iter()
            .map(|path| json!({ "path": path, "content": "" }));
        let skill = json!({ "name": "tidy", "content": "", "files": Vec::from_iter(files) });
        create(&server.operator, json!({ "skills": [skill] }))
    };
    with_paths(&["../../pr.md".into()]).is(400, "`..`");
    with_paths(&["/etc/a".into()]).is(400, "1 to 255 bytes");
    with_paths(&["a/".repeat(512) + "a"]).is(400, "at most 1024 bytes");
    with_paths(&["a".into(), "a/b".into()]).is(400, "another's folder");
    let many = Vec::from_iter((0..256).map(|number| number.to_string()));
    with_paths(&many).is(400, "at most 256 files");
    create(&server.operator, json!({ "skills": [{ "name": "tidy" }] })).is(400, "no SKILL.md");
}

#[test]
fn a_caller_has_only_so_many_presets() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    for _ in 0..32 {
        create(&server.operator, json!({})).is(200, "");
    }
    create(&server.operator, json!({})).is(409, "at most 32");
}
