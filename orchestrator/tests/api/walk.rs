//! Every route in the OpenAPI document, with every kind of caller.

use serde_json::{Value, json};

use self::Level::{Anyone, Approve, Launch, Operate, Operator, Read};
use crate::client::{Client, Server};
use crate::serve_with_row;
use crate::user::User;

/// What a caller may do, or what a route needs. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Anyone,
    Read,
    Operate,
    Launch,
    Approve,
    Operator,
}

impl Level {
    /// The scope, as the OpenAPI document gives it.
    fn scope(self) -> Value {
        match self {
            Anyone => json!(null),
            Read => json!("read"),
            Operate => json!("operate"),
            Launch => json!("launch"),
            Approve => json!("approve"),
            Operator => json!("operator"),
        }
    }
}

/// What each route needs. It is written out again here, so that a change of scope in the server
/// fails the test.
fn needs(method: &str, path: &str) -> Level {
    let last = path.rsplit('/').next().unwrap();
    match (method, last) {
        _ if path.starts_with("/api/sign-in") => Anyone,
        _ if path.starts_with("/api/telemetry/") => Anyone,
        _ if path.starts_with("/api/people") => Operator,
        _ if path.starts_with("/api/launches") => Launch,
        _ if path.starts_with("/api/tokens") => Read,
        ("GET", "status") | ("POST", "session" | "enrolment" | "options") => Anyone,
        ("POST", "answer" | "ask" | "stop" | "publish" | "merge") | ("GET", "terminal") => Operate,
        ("POST", "exec" | "stream") | ("PUT", "file") => Operate,
        ("POST", "colonies" | "resume" | "fork" | "update" | "fix" | "review")
        | ("GET", "launch-options") => Launch,
        (_, "approvals" | "{nonce}" | "withdraw") => Approve,
        ("GET", "doctor" | "approvers") => Operator,
        ("GET", _) | ("DELETE", "session") => Read,
        _ => Operator,
    }
}

/// Each route's method, path and description, from the OpenAPI document.
pub fn operations(server: &Server) -> Vec<(String, String, Value)> {
    let document = server.operator.read("/api/openapi.json");
    let mut all = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            all.push((method.to_uppercase(), path.clone(), operation.clone()));
        }
    }
    all
}

/// Every kind of caller: its name, what it may do, and its client.
fn callers(user: &User, server: &Server) -> Vec<(&'static str, Level, Client)> {
    let token = |name: &str, scope: &str, more: &[&str]| {
        server.token(user, &[&[name, "--scope", scope], more].concat())
    };
    let person = |name: &str, role: &[&str]| crate::people::sign_in(user, server, name, role);
    let repo = user.path("repo").display().to_string();
    let other = user.path("else").display().to_string();
    let revoked = token("revoked", "launch", &[]);
    let session = server.session(user);
    user.skep(&["token", "revoke", "revoked"]).ok();
    let secret = session.header("Skep-Session");
    let as_session = |client: &Client| session.with("Skep-Session", client.bearer_secret());
    let read = token("read", "read", &[]);
    let other_origin = format!("http://localhost:{}", server.port - 1);
    let other_host = format!("rebound.test:{}", server.port);

    vec![
        ("nobody", Anyone, server.nobody()),
        (
            "an unknown token",
            Anyone,
            server.operator.bearer("unknown"),
        ),
        ("a revoked token", Anyone, revoked),
        (
            "an expired token",
            Anyone,
            token("expired", "launch", &["--expires-in", "1ms"]),
        ),
        (
            "a session as a token",
            Anyone,
            server.operator.bearer(secret),
        ),
        ("a token as a session", Anyone, as_session(&read)),
        (
            "the install's token as a session",
            Anyone,
            as_session(&server.operator),
        ),
        ("read", Read, read),
        ("operate", Operate, token("operate", "operate", &[])),
        ("launch", Launch, token("launch", "launch", &[])),
        (
            "inside",
            Launch,
            token("inside", "launch", &["--repo", &repo]),
        ),
        (
            "outside",
            Launch,
            token("outside", "launch", &["--org", &other]),
        ),
        ("viewer", Read, person("vi", &["viewer"])),
        ("member", Launch, person("mo", &["member"])),
        ("approver", Approve, person("al", &["approver"])),
        (
            "outside",
            Approve,
            person("ou", &["approver", "--org", &other]),
        ),
        ("named operator", Operator, person("op", &["operator"])),
        ("operator", Operator, server.operator.clone()),
        ("session", Operator, session.clone()),
        ("no origin", Operator, session.without("Origin")),
        (
            "another origin",
            Operator,
            session.with("Origin", &other_origin),
        ),
        (
            "another host",
            Operator,
            server.operator.with("Host", &other_host),
        ),
    ]
}

#[test]
fn every_route_lets_in_only_the_callers_that_it_should() {
    let user = User::with(&[]);
    user.write("else/.keep", "");
    user.skep(&["telemetry", "on", "receiver"]).ok();
    let server = serve_with_row(&user);
    let callers = callers(&user, &server);
    let all = operations(&server);
    assert!(all.len() > 40);

    for (method, path, operation) in all {
        let needed = needs(&method, &path);
        assert_eq!(
            operation["security"][0]["token"][0],
            needed.scope(),
            "{method} {path}"
        );

        // No route takes the field `stray`, so a caller who passes every guard gets a 400, and
        // changes nothing.
        let target = path.replace("{id}", "a1").replace(['{', '}'], "") + "?stray=1";
        for (who, has, client) in &callers {
            let is_terminal = path.ends_with("/terminal");
            let client = if is_terminal {
                client.with("Upgrade", "websocket")
            } else {
                client.clone()
            };
            let wanted: &[u16] = match *who {
                "another host" => &[421],
                "an unknown token"
                | "a revoked token"
                | "an expired token"
                | "a session as a token"
                    if needed > Anyone =>
                {
                    &[401, 429]
                }
                _ if needed > Anyone && *has == Anyone => &[401],
                _ if *has < needed => &[403],
                "no origin" | "another origin" if method != "GET" || is_terminal => &[403],
                "outside" if path.contains("{id}") => &[404],
                _ => &[400],
            };
            let reply = client.send(&method, &target, r#"{"stray": 1}"#);
            assert!(
                wanted.contains(&reply.status),
                "{who}: {method} {path}: {} {}",
                reply.status,
                reply.text
            );
            let error = &reply.json()["error"];
            assert!(
                error["code"].is_string() && error["message"].is_string(),
                "{error}"
            );
            assert!(
                reply.status != 400 || reply.text.contains("stray"),
                "{who}: {method} {path}: {error}"
            );
        }
    }
}
