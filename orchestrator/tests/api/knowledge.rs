//! Recall, and the review of notes for a vault, through the API and the command line.

#[path = "../user/conversation.rs"]
mod conversation;

use std::fs;

use serde_json::Value;

use crate::sample::Sample;
use crate::user::User;
use crate::{people, serve, store};

fn user_with_two_repositories() -> User {
    let user = User::with(&[]);
    user.add_conversation("a1", "forge.test/acme/app", "One walrus among others");
    user.add_conversation("b2", "forge.test/other/app", "Walrus, walrus \u{1b}[2J");
    user
}

fn colonies(found: &Value) -> Vec<&str> {
    let items = found.as_array().unwrap().iter();
    items.map(|item| item["colony"].as_str().unwrap()).collect()
}

#[test]
fn recall_keeps_to_the_repositories_of_a_token_or_a_person() {
    let user = user_with_two_repositories();
    let server = serve(&user);
    let path = "/api/recall?words=walrus";
    assert_eq!(colonies(&server.operator.read(path)["items"]), ["b2", "a1"]);

    let token = server.token(
        &user,
        &["acme", "--scope", "read", "--org", "forge.test/acme"],
    );
    let person = people::sign_in(
        &user,
        &server,
        "ada",
        &["viewer", "--org", "forge.test/acme"],
    );
    for caller in [token, person] {
        assert_eq!(colonies(&caller.read(path)["items"]), ["a1"]);
    }
}

#[test]
fn a_bad_search_through_the_api_is_told_its_fix() {
    let user = User::with(&[]);
    let server = serve(&user);
    let api = &server.operator;
    api.get("/api/recall?words=%22*").is(400, "give a word");
    api.get("/api/recall?words=a&limit=51").is(400, "1 to 50");
}

#[test]
fn recall_on_the_command_line_takes_a_part_of_a_repositorys_name() {
    let user = user_with_two_repositories();
    let ran = user.skep(&["recall", "walrus", "--repository", "ACME", "--json"]);
    let found = serde_json::from_str(&ran.ok().stdout).unwrap();
    assert_eq!(colonies(&found), ["a1"]);
}

#[test]
fn a_recalled_conversation_cannot_act_on_the_terminal() {
    let shown = user_with_two_repositories()
        .skep(&["recall", "walrus"])
        .ok();
    assert!(
        shown.stdout.contains("agent  Walrus, walrus [2J"),
        "{shown:?}"
    );
}

#[test]
fn recall_finds_a_conversation_of_the_last_release() {
    let sample = Sample::restored();
    let listed = sample.listed_then();
    let with_agent = listed.iter().find(|colony| colony["agent"].is_string());
    let colony = with_agent.unwrap();
    let found = sample.json(&["recall", colony["task"].as_str().unwrap()]);
    assert!(
        found.iter().any(|item| item["colony"] == colony["id"]),
        "{found:?}"
    );
}

/// A user with a vault, and one note that waits for review.
fn user_with_note() -> User {
    let user = User::with(&[]);
    user.configure("vault.folder = '~/notes'");
    user.colonies();
    let statement = "INSERT INTO notes VALUES (1, 'all', '', 'a1', '\"pending\"', 'Use make.')";
    store(&user).execute(statement, []).unwrap();
    user
}

#[test]
fn a_note_that_is_approved_through_the_api_reaches_the_vault() {
    let user = user_with_note();
    user.write("notes/.keep", "");
    let server = serve(&user);
    let approval = r#"{"review": "approved"}"#;
    server
        .operator
        .send("PUT", "/api/memory/1", approval)
        .is(200, "approved");
    let copy = fs::read_to_string(user.path("notes/skep/a1-1.md")).unwrap();
    assert!(copy.ends_with("Use make."), "{copy}");
}

#[test]
fn a_review_holds_though_the_vault_is_out_of_reach() {
    let user = user_with_note();
    user.skep(&["memory", "reject", "1"])
        .ends(2, "is not a folder");
    let listed = user.skep(&["memory", "list", "--all"]).ok();
    assert!(listed.stdout.contains("rejected"), "{listed:?}");
}
