//! What `exec`, an upload and `stay_up` refuse, and uploads into a colony that has ended.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::client::{Client, Reply, Server};
use crate::user::User;
use crate::{serve_with_row, spec_of_row};

const EXEC: &str = "/api/colonies/a1/exec";
const FILE: &str = "/api/colonies/a1/file";
const MAX_UPLOAD: usize = 64 << 20;

/// A server with the colony `a1`, which has ended and has an empty workspace.
pub fn serve_with_colony(user: &User, config: &str) -> Server {
    user.configure(config);
    let server = serve_with_row(user);
    spec_of_row(user).save().unwrap();
    server
}

fn put(client: &Client, path: &str, content: &str) -> Reply {
    client.send("PUT", &format!("{FILE}?path={path}"), content)
}

/// Asks for all that is as good as a shell. `make` is on the allow-list.
fn shell_like(client: &Client) -> [Reply; 3] {
    let make = json!({ "command": ["make"] });
    [
        client.post(EXEC, make.clone()),
        client.post(&format!("{EXEC}/stream"), make),
        put(client, "Makefile", "all:"),
    ]
}

#[test]
fn in_hardened_mode_a_token_runs_and_writes_nothing_unless_sh_is_allowed() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    for reply in shell_like(&server.token(&user, &["ci", "--scope", "launch"])) {
        reply.is(403, "`sh` is not an allowed command");
    }
}

#[test]
fn a_token_with_a_cap_runs_and_writes_nothing_in_anothers_colony() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "commands.allow = ['sh']");
    let capped = server.token(&user, &["ci", "--scope", "launch", "--max-colonies", "1"]);
    for reply in shell_like(&capped) {
        reply.is(403, "only to its own colonies");
    }
}

#[test]
fn commands_and_uploads_count_against_the_limit_on_streams() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let _open = Vec::from_iter((0..64).map(|_| server.operator.get("/api/stream")));
    for reply in shell_like(&server.operator) {
        reply.is(429, "too many streams");
    }
}

#[test]
fn a_command_for_a_colony_that_has_ended_is_a_conflict() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    server
        .operator
        .post(EXEC, json!({ "script": "true" }))
        .is(409, "has ended");
}

#[test]
fn a_malformed_command_is_refused_with_its_cause() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    for (body, cause) in [
        (json!({}), "either a `script`"),
        (
            json!({ "script": "a", "command": ["a"] }),
            "either a `script`",
        ),
        (json!({ "command": [] }), "names a program"),
        (json!({ "script": "a\0" }), "NUL"),
        (json!({ "script": "a".repeat(128 << 10) }), "128 KiB"),
        (
            json!({ "script": "a", "stdin": "a".repeat((256 << 10) + 1) }),
            "256 KiB",
        ),
        (
            json!({ "script": "a", "timeout_seconds": 0 }),
            "from 1 to 3600",
        ),
        (
            json!({ "script": "a", "timeout_seconds": 3601 }),
            "from 1 to 3600",
        ),
    ] {
        server.operator.post(EXEC, body).is(400, cause);
    }
}

#[test]
fn a_colony_that_stays_up_takes_no_work_of_its_own() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let launch = json!({ "stay_up": true, "command": ["curl"] });
    server
        .operator
        .post("/api/colonies", launch)
        .is(400, "`stay_up` runs nothing");
}

#[test]
fn an_upload_may_be_larger_than_any_other_body() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let content = "line\n".repeat(1 << 20);
    put(&server.operator, "new/big", &content).is(200, "5242880");
    assert!(server.operator.get(&format!("{FILE}?path=new/big")).text == content);
}

#[test]
fn a_second_upload_replaces_the_file_and_its_mode() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    put(&server.operator, "a", "first").is(200, "");
    put(&server.operator, "a&executable=true", "").is(200, "");
    let file = spec_of_row(&user).colony().plain_workspace().join("a");
    let metadata = file.metadata().unwrap();
    assert!(metadata.len() == 0 && metadata.permissions().mode() & 0o100 != 0);
}

#[test]
fn an_upload_goes_only_to_a_file_among_the_colonys_work() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    put(&server.operator, "folder/a", "").is(200, "");
    for (path, status, cause) in [
        ("/harness/memory/a", 400, "only to /workspace"),
        ("../etc/a", 400, "only to /workspace"),
        ("folder/", 400, "a folder's"),
        ("folder", 400, "folder"),
        ("a%00", 400, "no file has"),
        (".env", 409, "masked"),
        (".git/config", 409, ".git"),
    ] {
        put(&server.operator, path, "x").is(status, cause);
    }
}

/// Sends the head of an upload, with `framing` as its last header.
fn begin_upload(client: &Client, framing: &str) -> TcpStream {
    let mut stream = client.connect();
    let mut head = format!("PUT {FILE}?path=a HTTP/1.1\r\n");
    for (name, value) in &client.headers {
        head += &format!("{name}: {value}\r\n");
    }
    write!(stream, "{head}{framing}\r\n\r\n").unwrap();
    stream
}

fn status_line(stream: &TcpStream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
fn a_strangers_upload_is_refused_before_its_body_is_asked_for() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let stream = begin_upload(
        &server.nobody(),
        "Expect: 100-continue\r\nContent-Length: 9",
    );
    assert_eq!(status_line(&stream), "HTTP/1.1 401 Unauthorized");
}

#[test]
fn an_upload_that_says_it_is_too_large_is_refused_at_once() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let stream = begin_upload(
        &server.operator,
        &format!("Content-Length: {}", MAX_UPLOAD + 1),
    );
    assert!(status_line(&stream).contains("413"));
}

#[test]
fn an_upload_of_no_stated_length_is_refused_at_the_limit() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let mut stream = begin_upload(&server.operator, "Transfer-Encoding: chunked");
    write!(stream, "{:x}\r\n", MAX_UPLOAD + 1).unwrap();
    stream.write_all(&vec![0; MAX_UPLOAD + 1]).unwrap();
    assert!(status_line(&stream).contains("413"));
}

#[test]
fn an_upload_that_breaks_off_writes_no_file() {
    let user = User::with(&[]);
    let server = serve_with_colony(&user, "");
    let mut stream = begin_upload(&server.operator, "Transfer-Encoding: chunked");
    write!(stream, "4\r\nhalf\r\nno chunk\r\n").unwrap();
    assert!(status_line(&stream).contains("400"));
    assert!(
        !spec_of_row(&user)
            .colony()
            .plain_workspace()
            .join("a")
            .exists()
    );
}
