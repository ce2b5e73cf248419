//! A caller can do nothing under `/v1` that they could not do under `/api`.

use serde_json::{Value, json};

use super::{RESPONSE, assert_admitted, go_on, inline_file, serve_with_session, start};
use crate::user::User;

const SCOPES: [&str; 4] = ["read", "operate", "launch", "operator"];
/// `report.md` in the colony `a1`.
const CONTENT: &str = "/v1/containers/cntr_a1/files/file_cmVwb3J0Lm1k/content";

/// Each route with the scope that it needs. The one that removes the session is the last.
const ROUTES: [(&str, &str, &str); 21] = [
    ("launch", "GET", "/v1/harnesses"),
    ("launch", "POST", "/v1/harnesses"),
    ("launch", "GET", "/v1/harnesses/chrn_mine"),
    ("launch", "PUT", "/v1/harnesses/chrn_none"),
    ("launch", "DELETE", "/v1/harnesses/chrn_none"),
    ("launch", "GET", "/v1/harnesses/chrn_mine/models"),
    ("launch", "GET", "/v1/harnesses/chrn_mine/skills/a/files"),
    ("launch", "GET", "/v1/models"),
    ("launch", "POST", "/v1/responses"),
    ("launch", "POST", "/v1/files"),
    ("read", "GET", "/v1/sessions"),
    ("read", "GET", "/v1/containers/cntr_a1/files/a/pdf"),
    ("read", "GET", RESPONSE),
    ("read", "GET", "/v1/responses/resp_a1_1/input_items"),
    ("read", "GET", "/v1/sessions/hsessa1"),
    ("read", "GET", "/v1/sessions/hsessa1/turns"),
    ("read", "GET", "/v1/sessions/hsessa1/files"),
    ("read", "GET", CONTENT),
    ("operate", "POST", "/v1/responses/resp_a1_1/cancel"),
    ("operate", "POST", "/v1/sessions/hsessa1/cancel"),
    ("operator", "DELETE", "/v1/traces/hsessa1"),
];
/// Those that read or stop the session.
const ABOUT_SESSION: std::ops::Range<usize> = 12..20;

#[test]
fn every_route_needs_the_scope_of_its_counterpart() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let callers = SCOPES.map(|scope| match scope {
        "operator" => server.operator.clone(),
        _ => server.token(&user, &[scope, "--scope", scope]),
    });
    for (needed, method, path) in ROUTES {
        let anonymous = server.nobody().send(method, path, "");
        anonymous.is(401, "missing_credential");
        let needed = SCOPES.iter().position(|scope| *scope == needed).unwrap();
        for (rank, caller) in callers.iter().enumerate() {
            let reply = caller.send(method, path, "");
            let is_refused = reply.status == 403;
            assert_eq!(is_refused, rank < needed, "{method} {path}: {}", reply.text);
        }
    }
}

#[test]
fn a_session_outside_a_tokens_limits_does_not_exist() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    user.write(&format!("{}/a1/workspace/report.md", super::COLONIES), "");
    let acme = server.token(
        &user,
        &["a", "--scope", "launch", "--org", "forge.test/acme"],
    );
    for (_, method, path) in &ROUTES[ABOUT_SESSION] {
        server.operator.send(method, path, "").is(200, "");
        acme.send(method, path, "").is(404, "_not_found");
    }
    go_on(&acme, json!("More")).is(404, "response_not_found");
    assert_eq!(acme.read("/v1/sessions")["sessions"], json!([]));
}

#[test]
fn a_token_starts_a_session_only_within_its_limits() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let acme = server.token(
        &user,
        &["a", "--scope", "launch", "--org", "forge.test/acme"],
    );
    let on = |repository: &str| {
        let body = json!({ "input": "Do it", "metadata": { "repository": repository } });
        acme.post("/v1/responses", body)
    };
    start(&acme, json!("Do it")).is(403, "within its limits");
    on("https://forge.test/other/app").is(403, "within its limits");
    assert_admitted(on("https://forge.test/acme/app"));
}

#[test]
fn a_token_with_a_cap_gives_anothers_session_neither_a_task_nor_a_file() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "commands.allow = ['sh']");
    let capped = server.token(&user, &["ci", "--scope", "launch", "--max-colonies", "1"]);
    go_on(&capped, json!([inline_file("a.txt")])).is(403, "only to its own colonies");
    assert!(!user.path(super::COLONIES).join("a1/out/input").exists());
}

#[test]
fn in_hardened_mode_a_token_sends_no_file_unless_sh_is_allowed() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let token = server.token(&user, &["ci", "--scope", "launch"]);
    let file = json!([inline_file("Makefile")]);
    let skills = json!([{ "name": "tidy", "content": "Sweep" }]);
    let preset = token.post("/v1/harnesses", json!({ "base": "mine", "skills": skills }));
    let start_with = |input: &Value, harness: &Value| {
        let metadata = json!({ "harness_id": harness, "repository": user.path("repo") });
        token.post(
            "/v1/responses",
            json!({ "input": input, "metadata": metadata }),
        )
    };
    let text = json!("Do it");
    let send_files = || {
        [
            start_with(&file, &Value::Null),
            start_with(&text, &preset.json()["id"]),
            go_on(&token, file.clone()),
        ]
    };

    assert_admitted(start_with(&text, &Value::Null));
    for reply in send_files() {
        reply.is(403, "`sh` is not an allowed command");
    }
    user.configure(&format!("commands.allow = ['sh']\n{}", super::AGENT));
    send_files().into_iter().for_each(assert_admitted);
}

#[test]
fn a_wrong_host_origin_or_token_is_refused_in_the_protocols_words() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let rebound = server.operator.with("Host", "evil.test").get("/v1/uhp");
    let foreign_page = server.session(&user).with("Origin", "http://evil.test");
    let forged = start(&foreign_page, json!("Do it"));
    let guessed = server.operator.bearer("wrong").get(RESPONSE);
    for (reply, status, kind, code) in [
        (rebound, 421, "invalid_request_error", "skep_wrong_host"),
        (forged, 403, "permission_error", "insufficient_scope"),
        (guessed, 401, "authentication_error", "invalid_credential"),
    ] {
        let reply = reply.is(status, code);
        assert_eq!(reply.json()["error"]["type"], kind);
        assert_eq!(reply.header("uhp-version"), "2026-08-11");
    }
}

#[test]
fn anyone_learns_the_version_and_no_other_is_served() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let versions = server.nobody().read("/v1/uhp")["versions"].take();
    let asking_for = |version| server.operator.with("UHP-Version", version);
    asking_for(versions[0].as_str().unwrap()).read(RESPONSE);
    let refused = asking_for("1999-01-01").get(RESPONSE);
    let refused = refused.is(400, "unsupported_protocol_version").json();
    assert_eq!(refused["error"]["detail"]["supported"], versions);
    asking_for("1999-01-01").read("/api/colonies");
}

#[test]
fn tasks_count_against_the_limit_on_streams() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let _streams = Vec::from_iter((0..64).map(|_| server.operator.get("/api/stream")));
    start(&server.operator, json!("Do it")).is(429, "rate_limited");
}
