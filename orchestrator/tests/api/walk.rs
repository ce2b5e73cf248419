//! Every route in the OpenAPI document, with every kind of caller.

use serde_json::{Value, json};

use crate::client::{Client, Server};
use crate::user::User;

/// What each route needs. It is written out again here, so that a change of scope in the server fails the test.
fn needs(method: &str, path: &str) -> usize {
    let last = path.rsplit('/').next().unwrap();
    match (method, last) {
        ("GET", "status") | ("POST", "session" | "enrolment" | "options") => 0,
        ("POST", "answer" | "ask" | "stop" | "publish" | "merge") | ("GET", "terminal") => 2,
        ("POST", "colonies" | "resume" | "update" | "fix" | "review") | ("GET", "launch-options") => 3,
        ("GET", "doctor" | "tokens" | "approvers" | "{nonce}") => 4,
        ("GET", _) | ("DELETE", "session") => 1,
        _ => 4,
    }
}

pub fn operations(server: &Server) -> Vec<(String, String, Value)> {
    let document = server.operator.read("/api/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    let all = paths.flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |one| (path, one)));
    all.map(|(path, (method, operation))| (method.to_uppercase(), path.clone(), operation.clone())).collect()
}

pub fn every_route_with_every_caller(user: &User, server: &Server, id: &str) {
    let token =
        |name: &str, scope: &str, more: &[&str]| server.token(user, &[&[name, "--scope", scope], more].concat());
    let [repo, other] = ["repo", "else"].map(|name| user.path(name).display().to_string());
    let (revoked, session) = (token("revoked", "launch", &[]), server.session(user));
    user.skep(&["token", "revoke", "revoked"]).ok();
    let cookie = &session.headers.last().unwrap().1;
    let (name, secret) = cookie.split_once('=').unwrap();
    let as_cookie = |client: &Client| session.with("Cookie", &format!("{name}={}", &client.headers[1].1[7..]));
    let read = token("read", "read", &[]);
    let callers = [
        ("nobody", 0, server.nobody()),
        ("an unknown token", 0, server.operator.bearer("unknown")),
        ("a revoked token", 0, revoked),
        ("an expired token", 0, token("expired", "launch", &["--expires-in", "1ms"])),
        ("a session as a token", 0, server.operator.bearer(secret)),
        ("a token as a cookie", 0, as_cookie(&read)),
        ("the install's token as a cookie", 0, as_cookie(&server.operator)),
        ("read", 1, read),
        ("operate", 2, token("operate", "operate", &[])),
        ("launch", 3, token("launch", "launch", &[])),
        ("inside", 3, token("inside", "launch", &["--repo", &repo])),
        ("outside", 3, token("outside", "launch", &["--org", &other])),
        ("operator", 4, server.operator.clone()),
        ("session", 4, session.clone()),
        ("no origin", 4, session.without("Origin")),
        ("another origin", 4, session.with("Origin", &format!("http://localhost:{}", server.port - 1))),
        ("another host", 4, server.operator.with("Host", &format!("rebound.test:{}", server.port))),
    ];
    let all = operations(server);
    assert!(all.len() > 40);
    for (method, path, operation) in all {
        let needed = needs(&method, &path);
        let scope = [json!(null), json!("read"), json!("operate"), json!("launch"), json!("operator")];
        assert_eq!(operation["security"][0]["token"][0], scope[needed], "{method} {path}");
        // No route takes this field, so a caller who passes every guard gets a 400, and changes nothing.
        let target = path.replace("{id}", id).replace(['{', '}'], "") + "?stray=1";
        for (who, has, client) in &callers {
            let is_terminal = path.ends_with("/terminal");
            let client = if is_terminal { client.with("Upgrade", "websocket") } else { client.clone() };
            let wanted: &[u16] = match *who {
                "another host" => &[421],
                "an unknown token" | "a revoked token" | "an expired token" | "a session as a token" if needed > 0 => {
                    &[401, 429]
                }
                _ if needed > 0 && *has == 0 => &[401],
                _ if *has < needed => &[403],
                "no origin" | "another origin" if method != "GET" || is_terminal => &[403],
                "outside" if path.contains("{id}") => &[404],
                _ => &[400],
            };
            let reply = client.send(&method, &target, r#"{"stray": 1}"#);
            assert!(wanted.contains(&reply.status), "{who}: {method} {path}: {} {}", reply.status, reply.text);
            let error = &reply.json()["error"];
            assert!(error["code"].is_string() && error["message"].is_string(), "{error}");
            assert!(reply.status != 400 || reply.text.contains("stray"), "{who}: {method} {path}: {error}");
        }
    }
}
