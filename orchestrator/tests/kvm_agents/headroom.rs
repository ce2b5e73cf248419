//! Claude Code searches some source with and without Headroom, and is then asked to go on.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};
use crate::{log_in, made_up, with_model};

const SEARCH: &str = "Look.\nRUN grep -rn 'def ' /usr/lib/python3.13/logging";
const SHOW_VARIABLES: &str = "RUN env | grep ^ANTHROPIC_";

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    key: String,
    plain_requests: Vec<Value>,
    compressed_requests: Vec<Value>,
    follow_up: Ran,
}

fn story() -> Observed {
    let key = made_up("sk-ant-api03-");
    let (plain, _model) = with_model("anthropic", "", &key, "");
    let plain_requests = search(&plain, &key);
    let (user, _model) = with_model("anthropic", "", &key, "agent.claude.compress = 'headroom'");
    Observed {
        plain_requests,
        compressed_requests: search(&user, &key),
        follow_up: user.skep(&["ask", &user.newest("id"), SHOW_VARIABLES]),
        key,
    }
}

/// Runs the search, and returns the gateway's record of each request that reached the model.
fn search(user: &User, key: &str) -> Vec<Value> {
    log_in(user, "claude", key).ok();
    user.skep(&["run", "--memory", "1500M", "--agent", "claude", SEARCH])
        .ok();
    let log = fs::read_to_string(user.colony_folder().join("gateway.jsonl")).unwrap();
    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|request| request["status"] == 200)
        .collect()
}

/// How many bytes the search and its output added to the first request.
fn growth(requests: &[Value]) -> u64 {
    let bytes = |request: &Value| request["request_bytes"].as_u64().unwrap();
    bytes(requests.last().unwrap()) - bytes(&requests[0])
}

#[test]
fn a_searchs_output_reaches_the_model_a_fifth_shorter_or_more() {
    let plain = growth(&STORY.plain_requests);
    let compressed = growth(&STORY.compressed_requests);
    assert!(compressed * 5 < plain * 4, "{compressed} of {plain} bytes");
}

#[test]
fn the_gateway_still_meters_each_request() {
    assert_eq!(STORY.compressed_requests.len(), STORY.plain_requests.len());
    for request in &STORY.compressed_requests {
        assert_eq!(request["tokens"]["input"], 100, "{request}");
    }
}

#[test]
fn a_follow_up_goes_through_headroom_too() {
    let shown = &STORY.follow_up.assert_ok().stdout;
    assert_has(shown, "ANTHROPIC_BASE_URL=http://127.0.0.1:");
}

#[test]
fn the_agents_key_stays_a_placeholder() {
    let shown = &STORY.follow_up.assert_ok().stdout;
    assert_has(shown, "ANTHROPIC_API_KEY=");
    assert_lacks(shown, &STORY.key);
}
