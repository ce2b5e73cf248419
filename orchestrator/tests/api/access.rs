//! Signing in, and the limits on a client.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::client::code;
use crate::serve;
use crate::user::User;

#[test]
fn a_link_signs_in_once_and_a_session_ends_with_its_time_its_owner_or_the_installs_token() {
    let user = User::with(&[]);
    user.configure("serve.hosts = ['skep.example.com']");
    user.skep(&["open"]).ends(2, "skep serve");
    let server = serve(&user);
    user.skep(&["serve", "--listen", "127.0.0.1:0"]).ends(2, "runs already");
    let token_file = user.path(".config/skep/api-token");
    assert_eq!(token_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let status = server.nobody().read("/api/status");
    assert_eq!(Vec::from_iter(status.as_object().unwrap().keys()), ["capacity", "counts", "healthy", "version"]);
    assert!(
        server.nobody().get("/").is(200, "<html").header("content-security-policy").contains("trusted-types 'none'")
    );

    let remote = server.nobody().with("Host", "skep.example.com").with("Origin", "https://skep.example.com");
    let once = json!({ "code": code(&user, &["open", "--print", "--host", "skep.example.com"]) });
    remote.with("Origin", "http://skep.example.com").post("/api/session", once.clone()).is(403, "Origin");
    remote.post("/api/enrolment/options", once.clone()).is(401, "skep approver add");
    let cookie = remote.post("/api/session", once.clone()).is(200, "operator").header("set-cookie").to_owned();
    assert!(cookie.ends_with("; HttpOnly; SameSite=Strict; Secure"), "{cookie}");
    remote.post("/api/session", once).is(401, "has been used");
    let (pair, named) = (cookie.split(';').next().unwrap(), server.token(&user, &["ci", "--scope", "read"]));
    let stored =
        String::from_utf8_lossy(&std::fs::read(user.path(".local/state/skep/access.sqlite")).unwrap()).into_owned();
    assert!(!stored.contains(pair.split('=').nth(1).unwrap()) && !stored.contains(&named.headers[1].1[7..]));
    user.skep(&["token", "create", "CI", "--scope", "read"]).ends(2, "already");
    assert!(user.skep(&["token", "list"]).ok().stdout.contains("ci     read"));
    server.operator.post("/api/tokens", json!({ "name": "all", "scope": "operator" })).is(400, "read, operate or");

    let remote = remote.with("Cookie", &format!("other=1; {pair}"));
    let mut silent = remote.get("/api/stream").is(200, "");
    remote.send("DELETE", "/api/session", "").is(200, "");
    assert_eq!(silent.event(), None);
    remote.get("/api/session").is(401, "skep open");
    let aging = server.session(&user);
    aging.get("/api/session").is(200, "operator");
    let passes = rusqlite::Connection::open(user.path(".local/state/skep/access.sqlite")).unwrap();
    passes.execute("UPDATE passes SET expires = expires - 12 * 3600", []).unwrap();
    aging.get("/api/session").is(401, "");
    let (last, new) = (server.session(&user), "made-up-".repeat(5));
    std::fs::write(token_file, format!("\u{feff}{new}\r\n")).unwrap();
    let replies = [last, server.operator.clone(), named.bearer(&new), named].map(|one| one.get("/api/session").status);
    assert_eq!(replies, [401, 401, 200, 200]);
}

#[test]
fn hosts_bodies_heads_streams_and_failed_sign_ins_have_limits() {
    let user = User::with(&[]);
    let server = serve(&user);
    let (api, mut slow) = (&server.operator, server.operator.connect());
    slow.write_all(b"GET /api/status HTTP/1.1\r\nHo").unwrap();
    for path in ["/", "/api/status"] {
        api.with("Host", &format!("rebound.test:{}", server.port)).get(path).is(421, "serve.hosts");
    }
    api.send("POST", "/api/tokens", &" ".repeat((1 << 20) + 1)).is(413, "1 MiB");
    api.send("POST", "/api/tokens", "\u{feff}{\"name\": \"a\",\r\n\"scope\": \"read\"}\r\n").is(200, "skep_");
    assert_eq!(api.send("PATCH", "/api/tokens", "").is(405, "").header("allow"), "GET, POST");

    let streams = Vec::from_iter((0..64).map(|_| api.get("/api/stream").is(200, "")));
    api.get("/api/stream").is(429, "close one");
    drop(streams);
    while api.get("/api/stream").status != 200 {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }

    // The count starts again each minute, so a slow host needs more tries.
    let tries = |attempt: &dyn Fn() -> u16| (0..200).position(|_| attempt() == 429).unwrap();
    assert!(tries(&|| api.bearer("wrong").get("/api/session").status) >= 20);
    server.session(&user).get("/api/session").is(200, "");
    assert!(tries(&|| server.nobody().post("/api/session", json!({ "code": "wrong" })).status) >= 20);
    api.get("/api/session").is(200, "");
    slow.read_to_end(&mut Vec::new()).expect("the server closes a connection whose head does not come");
}
