//! Files into a session, and out of it.

use std::fs;
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::{COLONIES, assert_admitted, go_on, inline_file, serve_with_session};
use crate::client::{Client, Reply};
use crate::user::User;

fn upload(client: &Client, name: &str, content: &str) -> Reply {
    let disposition = format!("Content-Disposition: form-data; name=\"file\"; filename=\"{name}\"");
    let form = format!("--edge\r\n{disposition}\r\n\r\n{content}\r\n--edge--\r\n");
    let client = client.with("Content-Type", "multipart/form-data; boundary=edge");
    client.send("POST", "/v1/files", &form)
}

fn download(client: &Client, path: &str) -> Reply {
    let id = URL_SAFE_NO_PAD.encode(path);
    client.get(&format!("/v1/containers/cntr_a1/files/file_{id}/content"))
}

/// Gives `a1` two files that it made, and some that no caller may have.
fn add_files(user: &User) {
    for path in [
        "workspace/docs/a \"b\".html",
        "workspace/.env",
        "out/report.md",
        "out/input/given.txt",
        "home/login",
    ] {
        user.write(&format!("{COLONIES}/a1/{path}"), "content");
    }
    let link = user.path(COLONIES).join("a1/workspace/link");
    symlink(user.path(".config/skep/api-token"), link).unwrap();
}

#[test]
fn an_upload_larger_than_a_request_reaches_the_colony() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    let content = "x".repeat(2 << 20);
    let file = upload(&server.operator, "big.txt", &content).json();
    let input = json!([{ "type": "input_file", "file_id": file["id"] }]);
    assert_admitted(go_on(&server.operator, input));
    let arrived = fs::read_to_string(user.path(COLONIES).join("a1/out/input/big.txt"));
    assert!(arrived.unwrap() == content);
}

#[test]
fn an_upload_is_only_its_senders() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "commands.allow = ['sh']");
    let other = server.token(&user, &["other", "--scope", "launch"]);
    let file = upload(&server.operator, "a.txt", "mine").json();
    upload(&other, "b.txt", "theirs").is(200, "");
    for id in [file["id"].clone(), json!("file_../../../colonies/a1/uhp")] {
        let input = json!([{ "type": "input_file", "file_id": id }]);
        go_on(&other, input).is(404, "file_not_found");
    }
}

#[test]
fn an_upload_with_a_path_for_its_name_is_refused() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    upload(&server.operator, "../a.txt", "").is(400, "no slash");
}

#[test]
fn a_masked_file_does_not_go_into_a_session() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    go_on(&server.operator, json!([inline_file(".env")])).is(409, "is masked");
}

#[test]
fn a_session_lists_only_the_files_that_it_made_and_may_hand_out() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    add_files(&user);
    let listed = server.operator.read("/v1/sessions/hsessa1/files");
    let files = listed["files"].as_array().unwrap().iter();
    let names = Vec::from_iter(files.map(|file| &file["filename"]));
    assert_eq!(names, ["/harness/out/report.md", "docs/a \"b\".html"]);
}

#[test]
fn a_download_is_an_attachment_whatever_its_name() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    add_files(&user);
    let reply = download(&server.operator, "docs/a \"b\".html").is(200, "content");
    assert_eq!(reply.header("content-type"), "application/octet-stream");
    assert_eq!(reply.header("x-content-type-options"), "nosniff");
    let disposition = "attachment; filename*=UTF-8''a%20%22b%22.html";
    assert_eq!(reply.header("content-disposition"), disposition);
}

#[test]
fn a_files_id_reaches_nothing_but_the_colonys_work() {
    let user = User::with(&[]);
    let server = serve_with_session(&user, "");
    add_files(&user);
    for path in ["../spec.json", "/harness/home/login", "link", "docs"] {
        download(&server.operator, path).is(404, "file_not_found");
    }
    download(&server.operator, ".env").is(409, "is masked");
}
