//! Colonies that the server starts for labelled issues.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::forges::GitHub;
use crate::hosted::Hosted;

/// Runs a server until it has said something of the issue `last`, and returns all that it said. It has
/// no kernel, so each launch fails.
fn serve_until(hosted: &Hosted, last: u64) -> String {
    let mut command = hosted
        .scene
        .prefixed(&["SKEP_CACHE=../no-cache"], "serve --listen 127.0.0.1:0");
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    for line in BufReader::new(server.stderr.take().unwrap()).lines() {
        said += &(line.unwrap() + "\n");
        if said.contains(&format!("/issues/{last}")) || said.contains("the issues of") {
            break;
        }
    }
    server.kill().unwrap();
    server.wait().unwrap();
    said
}

#[test]
fn an_issue_is_taken_up_once_and_only_if_an_allowed_person_labelled_it() {
    let github = GitHub::start();
    let config = "issues = { label = 'skep', allow = ['ada'], repositories = ['~/repo'] }";
    let hosted = Hosted::new(&github, "github", "app", config);
    for (number, login) in [(1, "ada"), (2, "mallory")] {
        github.set(json!({ "login": login }));
        hosted.call("POST", "/issues", json!({ "title": "Do it" }));
        hosted.call(
            "POST",
            &format!("/issues/{number}/labels"),
            json!({ "labels": ["skep"] }),
        );
    }

    let first = serve_until(&hosted, 2);
    assert!(first.contains("Label it again"), "{first}");
    assert!(
        first.contains("mallory labelled it, and is not in `issues.allow`"),
        "{first}"
    );
    let second = serve_until(&hosted, 2);
    assert!(!second.contains("/issues/1"), "{second}");
}
