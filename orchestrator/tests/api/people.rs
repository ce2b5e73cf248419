//! People: their sessions, roles, limits and tokens, and the log of what they do.

use serde_json::{Value, json};

use crate::client::{Client, Server, code};
use crate::passkey::{Enrolment, assertion, encode, key};
use crate::user::User;
use crate::{add_row, ids, serve, serve_with_row};

/// The name whose passkey has the credential that [`assertion`] gives.
const ADA: &str = "ada";

/// Adds a person with `--role ROLE…`, and returns the browser in which they have enrolled a passkey.
pub fn sign_in(user: &User, server: &Server, name: &str, role: &[&str]) -> Client {
    set(user, name, role);
    let enrolment = Enrolment::open(server, code(user, &["person", "link", name]));
    let mut body = enrolment.body(&key());
    if name != ADA {
        body["credential"] = encode(name.as_bytes()).into();
    }
    let reply = enrolment.send(body).is(200, name).json();
    browser(server).with("Skep-Session", reply["session"]["secret"].as_str().unwrap())
}

fn set(user: &User, name: &str, role: &[&str]) {
    user.skep(&[&["person", "add", name, "--role"], role].concat())
        .ok();
}

fn browser(server: &Server) -> Client {
    server.nobody().with("Origin", &server.origin())
}

/// A new attempt to sign in, signed with the passkey of [`ADA`].
fn signed_attempt(server: &Server) -> Value {
    let begun = browser(server)
        .post("/api/sign-in/challenge", json!({}))
        .is(200, "")
        .json();
    json!({ "attempt": begun["attempt"], "assertion": assertion(server, &key(), &begun["challenge"]) })
}

fn mint(session: &Client, name: &str, scope: &str) -> Client {
    let minted = session.post("/api/tokens", json!({ "name": name, "scope": scope }));
    session.bearer(minted.is(200, "").json()["secret"].as_str().unwrap())
}

#[test]
fn a_passkey_signs_its_person_in_once_for_each_challenge() {
    let user = User::with(&[]);
    let server = serve(&user);
    sign_in(&user, &server, ADA, &["member"]);
    let attempt = signed_attempt(&server);
    let send = |body: &Value| browser(&server).post("/api/sign-in/passkey", body.clone());
    assert_eq!(send(&attempt).is(200, "").json()["role"], "member");
    send(&attempt).is(401, "has been used");

    let mut replayed = signed_attempt(&server);
    replayed["assertion"] = attempt["assertion"].clone();
    send(&replayed).is(401, "is for something else");
}

#[test]
fn an_approver_who_is_no_person_cannot_sign_in() {
    let user = User::with(&[]);
    let server = serve(&user);
    let enrolment = Enrolment::open(&server, code(&user, &["approver", "add", ADA]));
    assert_eq!(
        enrolment.send(enrolment.body(&key())).is(200, "").json()["session"],
        Value::Null
    );
    browser(&server)
        .post("/api/sign-in/passkey", signed_attempt(&server))
        .is(401, "signs nobody in");
}

#[test]
fn a_session_and_a_token_follow_their_persons_role_and_limits() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    add_row(&user, "b1", "forge.test/acme/one");
    let session = sign_in(&user, &server, ADA, &["member"]);
    let token = mint(&session, "script", "launch");

    set(&user, ADA, &["viewer", "--org", "forge.test/acme"]);
    for client in [&session, &token] {
        assert_eq!(ids(&client.read("/api/colonies")), ["b1"]);
        assert_eq!(client.read("/api/overview")["counts"]["total"], 1);
        client
            .post("/api/colonies/b1/stop", json!({}))
            .is(403, "has the role viewer");
    }
}

#[test]
fn a_person_who_is_removed_and_added_again_has_no_old_session_or_token() {
    let user = User::with(&[]);
    let server = serve(&user);
    let session = sign_in(&user, &server, ADA, &["member"]);
    let token = mint(&session, "script", "read");
    user.skep(&["person", "rm", ADA]).ok();
    set(&user, ADA, &["member"]);
    for client in [session, token] {
        client.get("/api/colonies").is(401, "");
    }
}

#[test]
fn a_person_manages_only_their_own_tokens_and_a_token_none() {
    let user = User::with(&[]);
    let server = serve(&user);
    let ada = sign_in(&user, &server, ADA, &["member"]);
    let viewer = sign_in(&user, &server, "vi", &["viewer"]);
    let token = mint(&ada, "script", "launch");

    assert_eq!(viewer.read("/api/tokens")["items"], json!([]));
    viewer.send("DELETE", "/api/tokens/script", "").is(404, "");
    let wanted = json!({ "name": "more", "scope": "launch" });
    viewer
        .post("/api/tokens", wanted.clone())
        .is(400, "can do no more");
    let for_ada = json!({ "name": "more", "scope": "read", "person": ADA });
    viewer
        .post("/api/tokens", for_ada)
        .is(403, "only an operator");
    token.post("/api/tokens", wanted).is(403, "no named token");
    token.get("/api/tokens").is(403, "no named token");
    ada.send("DELETE", "/api/tokens/script", "").is(200, "");
}

#[test]
fn not_even_the_installs_token_makes_an_approver() {
    let user = User::with(&[]);
    let server = serve(&user);
    let person = json!({ "name": ADA, "role": "approver" });
    server
        .operator
        .post("/api/people", person.clone())
        .is(403, "no token");
    server
        .session(&user)
        .post("/api/people", person)
        .is(200, ADA);
    server
        .operator
        .post("/api/people/ada/link", json!({}))
        .is(403, "no token");
}

#[test]
fn a_member_launches_on_the_operators_terms() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    let member = sign_in(&user, &server, ADA, &["member", "--org", "forge.test/acme"]);
    let url = "https://forge.test/acme/one";
    for (fields, status, words) in [
        (
            json!({ "repository": url, "budget": "none" }),
            403,
            "leave them out",
        ),
        (
            json!({ "repository": url, "options": { "labels": ["deploy"] } }),
            403,
            "only an operator",
        ),
        (
            json!({ "repository": "https://forge.test/other/one" }),
            403,
            "within its limits",
        ),
        (json!({ "after": "a1" }), 404, "no such colony"),
    ] {
        crate::launch(&member, fields).is(status, words);
    }
}

#[test]
fn the_log_names_who_did_it_and_shows_each_person_only_their_part() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    add_row(&user, "b1", "forge.test/acme/one");
    let ada = sign_in(&user, &server, ADA, &["member"]);
    let viewer = sign_in(
        &user,
        &server,
        "vi",
        &["viewer", "--org", "forge.test/acme"],
    );
    ada.post("/api/colonies/a1/stop", json!({})).is(200, "");
    mint(&ada, "script", "operate")
        .post("/api/colonies/b1/stop", json!({}))
        .is(200, "");

    let log = |client: &Client, query: &str| -> Vec<String> {
        let page = client.read(&format!("/api/activity?{query}"));
        let line = |act: &Value| {
            ["person", "via", "action"]
                .map(|name| act[name].as_str().unwrap())
                .join(" ")
        };
        page["items"].as_array().unwrap().iter().map(line).collect()
    };
    assert_eq!(
        log(&server.operator, "action=stop"),
        ["ada token:script stop", "ada cockpit stop"]
    );
    assert_eq!(log(&viewer, "person=ADA"), ["ada token:script stop"]);
    let printed = user.skep(&["activity", "--colony", "a1"]).ok().stdout;
    assert!(
        printed.contains(ADA) && !printed.contains("b1"),
        "{printed}"
    );
}

#[test]
fn an_expiry_needs_its_unit() {
    let user = User::with(&[]);
    user.skep(&[
        "token",
        "create",
        "a",
        "--scope",
        "read",
        "--expires-in",
        "30",
    ])
    .ends(2, "such as 30d");
}
