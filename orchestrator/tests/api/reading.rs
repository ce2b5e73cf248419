//! Chats and maps through the API, as far as that needs no guest.

use serde_json::{Value, json};
use skep_core::{LaunchRequest, Skep, Work};
use skep_model::map::Map;
use skep_model::reading::Reading;
use skep_redact::Redactor;

use crate::user::User;
use crate::{add_row, serve, serve_with_row, spec_of_row, store};

const ACME: [&str; 5] = ["acme", "--scope", "launch", "--org", "forge.test/acme"];

fn add_map(user: &User, origin: &str, commit: &str, review: &str) {
    let json = r#"{"summary": "A shop.", "parts": [{"name": "a", "path": "a", "about": "All."}]}"#;
    let note = Map::parse(json, &Redactor::new()).unwrap().to_note(commit);
    let statement =
        "INSERT INTO notes (scope, subject, colony, review, text) VALUES ('repo', ?, 'a1', ?, ?)";
    let review = json!(review).to_string();
    let values = [origin, &review, &note];
    store(user).execute(statement, values).unwrap();
}

fn commits(maps: &Value) -> Vec<&str> {
    let items = maps["items"].as_array().unwrap().iter();
    items.map(|map| map["commit"].as_str().unwrap()).collect()
}

#[test]
fn each_repository_shows_its_newest_map_that_is_not_rejected() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    for (commit, review) in [("1", "approved"), ("2", "pending"), ("3", "rejected")] {
        add_map(&user, "forge.test/acme/app", commit, review);
    }
    assert_eq!(commits(&server.operator.read("/api/maps")), ["2"]);
}

#[test]
fn maps_keep_to_the_repositories_of_a_token() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    add_map(&user, "forge.test/acme/app", "1", "approved");
    add_map(&user, "forge.test/other/app", "2", "approved");
    assert_eq!(commits(&server.operator.read("/api/maps")), ["2", "1"]);
    assert_eq!(
        commits(&server.token(&user, &ACME).read("/api/maps")),
        ["1"]
    );
}

#[test]
fn a_token_makes_no_task_of_a_chat_that_it_cannot_see() {
    let user = User::with(&[]);
    let server = serve_with_row(&user);
    add_row(&user, "b2", "forge.test/other/app");
    let launch = json!({ "from_chat": "b2", "task": "Repeat it" });
    let reply = server.token(&user, &ACME).post("/api/colonies", launch);
    reply.is(404, "there is no such colony");
}

#[test]
fn a_map_takes_no_task() {
    let user = User::with(&[]);
    let launch = json!({ "reading": "map", "agent": "claude", "task": "Draw" });
    let reply = serve(&user).operator.post("/api/colonies", launch);
    reply.is(400, "a map takes an `agent`");
}

#[test]
fn a_launch_that_is_to_read_and_to_publish_is_refused() {
    let user = User::with(&[]);
    let request = LaunchRequest {
        reading: Some(Reading::Chat),
        repository: Some(user.path("repo").into()),
        publish: true,
        ..LaunchRequest::new(Work::agent("claude", "Hello").unwrap())
    };
    let skep = Skep::at(spec_of_row(&user).folders);
    let error = skep.plan(request, &mut drop).err().unwrap();
    assert!(error.cause().contains("has nothing to publish"), "{error}");
}
