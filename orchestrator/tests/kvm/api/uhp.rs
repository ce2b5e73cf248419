//! One session of the Unified Harness Protocol, which outlives its clients and its server.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::Response;
use super::client::{Client, Reply, Server};
use crate::story::{assert_has, assert_lacks};
use crate::user::User;

static STORY: LazyLock<Observed> = LazyLock::new(story);

const FIRST_TASK: &str = "cd /harness/out; say $(cat input/a.txt skills/tidy/SKILL.md); \
    echo made > /workspace/made.txt; say $(echo \"$SKEP_TASK\" | grep -c /input/a.txt$)";
const SECOND_TASK: &str = "say begun; until [ -e go ]; do sleep 1; done; say later; sleep 9999";

struct Observed {
    masked_file: Response,
    first_events: Vec<Value>,
    first_read_back: Value,
    made_file: Response,
    /// The next event of a stream whose token was revoked before the agent spoke again.
    after_revocation: Option<Value>,
    while_busy: Response,
    after_restart: Value,
    cancels: [Value; 2],
    over_budget: Value,
    /// What the agent was sent after a task that was cancelled before its first word.
    last_input: Value,
}

fn story() -> Observed {
    let user = User::with(&[]);
    user.write("agent/run.sh", include_str!("../scripted-agent.sh"));
    user.configure(
        "[agent.scripted]\nstream = 'claude'\nfolder = '~/agent'\n\
         command = 'sh /harness/agent/run.sh first'\nresume = 'sh /harness/agent/run.sh again'",
    );
    let server = Server::start(&user, |command| command);
    let api = &server.operator;

    let masked = json!({ "input": [file(".env")] });
    let masked_file = api.post("/v1/responses", masked).into();
    let first_events = rest_of(
        api.post("/v1/responses", first_task(&user, api))
            .is(200, ""),
    );
    let first = &first_events.last().unwrap()["response"];
    let link = first["output"][0]["content"][0]["annotations"][0]["download_url"].as_str();
    let made_file = api
        .get(link.unwrap().trim_start_matches(&server.origin()))
        .into();

    let go_on = |client: &Client, mut body: Value| {
        body["previous_response_id"] = first["id"].clone();
        client.post("/v1/responses", body)
    };
    let token = server.token(&user, &["ci", "--scope", "launch"]);
    let long_task = json!({ "input": SECOND_TASK, "stream": true });
    let mut stream = go_on(&token, long_task).is(200, "");
    let second = path_of(&stream.event().unwrap().2["response"]);
    while stream.event().unwrap().2["delta"] != "begun" {}
    user.skep(&["token", "revoke", "ci"]).ok();
    let colony = first["metadata"]["colony"].as_str().unwrap();
    user.skep(&["exec", colony, "--", "touch", "go"]).ok();
    let after_revocation = stream.event().map(|(_, _, event)| event);

    drop(server);
    let server = Server::start(&user, |command| command);
    let api = &server.operator;
    let while_busy = go_on(api, json!({ "input": "say more" })).into();
    let after_restart = api.read(&second);
    let cancels = [(); 2].map(|()| api.post(&format!("{second}/cancel"), json!({})).json());
    let silent_task = json!({ "input": "sleep 9998", "background": true });
    let silent = path_of(&go_on(api, silent_task).json());
    api.post(&format!("{silent}/cancel"), json!({})).is(200, "");
    let last_task = json!({ "input": "sleep 9999", "timeout_seconds": 1, "model": "other" });
    let over_budget = go_on(api, last_task).json();
    Observed {
        masked_file,
        first_read_back: api.read(&path_of(first)),
        first_events,
        made_file,
        after_revocation,
        while_busy,
        after_restart,
        cancels,
        last_input: api.read(&format!("{}/input_items", path_of(&over_budget))),
        over_budget,
    }
}

/// It has a file, a preset with a skill, a repository, and a key among its labels. The agent runs
/// the preset's prompt, and takes all after the `#` for a comment.
fn first_task(user: &User, api: &Client) -> Value {
    let skills = json!([{ "name": "tidy", "content": " sweep" }]);
    let prompt = format!("{FIRST_TASK} #");
    let preset = json!({ "base": "scripted", "system_prompt": prompt, "skills": skills });
    let metadata = json!({
        "harness_id": api.post("/v1/harnesses", preset).is(200, "").json()["id"],
        "repository": user.path("repo"),
        "labels": [made_up_key()],
    });
    json!({ "input": [file("a.txt")], "metadata": metadata, "stream": true })
}

fn file(name: &str) -> Value {
    json!({ "type": "input_file", "filename": name, "file_data": "data:text/plain;base64,aGk=" })
}

fn made_up_key() -> String {
    format!("sk-{}", "q7zk2mv9x".repeat(4))
}

fn path_of(response: &Value) -> String {
    format!("/v1/responses/{}", response["id"].as_str().unwrap())
}

fn rest_of(mut stream: Reply) -> Vec<Value> {
    std::iter::from_fn(|| Some(stream.event()?.2)).collect()
}

fn text_of(response: &Value) -> &str {
    let text = &response["output"][0]["content"][0]["text"];
    text.as_str().unwrap_or_default()
}

#[test]
fn an_agent_finds_its_files_and_skills_and_is_told_where() {
    assert_eq!(text_of(&STORY.first_read_back), "hi sweep\n1");
}

#[test]
fn a_masked_file_does_not_go_into_a_new_session() {
    STORY.masked_file.assert_is(409, ".env is masked");
}

#[test]
fn a_stream_is_numbered_from_its_creation_to_its_completion() {
    let events = &STORY.first_events;
    for (number, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], number);
    }
    assert_eq!(events[0]["type"], "response.created");
    assert_eq!(events.last().unwrap()["type"], "response.completed");
}

#[test]
fn a_streams_deltas_add_up_to_the_stored_text() {
    let deltas = STORY
        .first_events
        .iter()
        .filter_map(|event| event["delta"].as_str());
    assert_eq!(text_of(&STORY.first_read_back), String::from_iter(deltas));
}

#[test]
fn a_response_stays_completed_though_later_tasks_are_stopped() {
    assert_eq!(STORY.first_read_back["status"], "completed");
}

#[test]
fn a_response_links_to_the_file_that_it_made() {
    STORY.made_file.assert_is(200, "made\n");
}

#[test]
fn metadata_is_redacted() {
    let metadata = STORY.first_read_back["metadata"].to_string();
    assert_has(&metadata, "[REDACTED");
    assert_lacks(&metadata, &made_up_key());
}

#[test]
fn a_stream_closes_when_its_token_is_revoked() {
    assert_eq!(STORY.after_revocation, None);
}

#[test]
fn a_task_outlives_its_client_and_its_server() {
    assert_eq!(STORY.after_restart["status"], "in_progress");
    assert_has(text_of(&STORY.after_restart), "begun");
}

#[test]
fn a_session_runs_one_task_at_a_time() {
    STORY
        .while_busy
        .assert_is(409, "the session is still at work");
}

#[test]
fn a_cancel_keeps_the_output_and_can_be_repeated() {
    let [first, second] = &STORY.cancels;
    assert_eq!(first["status"], "cancelled");
    assert_has(text_of(first), "begun");
    assert_eq!(second, first);
}

#[test]
fn a_task_is_stopped_at_its_timeout() {
    assert_eq!(STORY.over_budget["status"], "incomplete");
    assert_eq!(STORY.over_budget["incomplete_details"]["reason"], "timeout");
}

#[test]
fn a_model_that_did_not_run_is_reported() {
    assert_eq!(STORY.over_budget["model"], "default");
    assert_eq!(STORY.over_budget["metadata"]["requested_model"], "other");
}

#[test]
fn a_cancelled_task_is_not_sent_again_with_the_next() {
    let sent = &STORY.last_input["data"][0]["content"][0]["text"];
    assert_eq!(sent, "sleep 9999");
}
