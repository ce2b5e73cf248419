//! The Unified Harness Protocol, on a host that cannot run colonies. `tests/kvm/api/uhp.rs` has
//! the parts that need a live colony.

mod access;
mod files;
mod harnesses;
mod responses;

use serde_json::{Value, json};
use skep_config::Config;

use crate::client::{Client, Reply, Server};
use crate::user::User;
use crate::{serve_with_row, spec_of_row, store};

const COLONIES: &str = ".local/state/skep/colonies";
const RESPONSE: &str = "/v1/responses/resp_a1_1";
/// An agent that needs no key.
const AGENT: &str = "[agent.mine]\ncommand = 'true'\nresume = 'true'\nstream = 'claude'";

/// A server with the colony `a1`, which has ended and has one task. Nobody has read that yet.
fn serve_with_session(user: &User, config: &str) -> Server {
    user.configure(&format!("{config}\n{AGENT}"));
    let server = serve_with_row(user);
    let mut spec = spec_of_row(user);
    let config = Config::general(&spec.folders).unwrap();
    let task = Some("Tidy up".to_owned());
    let agent = config.find_agent("mine", task, String::new(), &mut spec.settings);
    spec.agent = Some(agent.unwrap());
    spec.save().unwrap();
    add_task(user, "a1", json!({}));
    server
}

/// Stores a colony's first task. This also holds the file's format still.
fn add_task(user: &User, colony: &str, budget: Value) {
    let task = json!({
        "number": 1, "created_ms": 1000, "log_start": 0, "harness": "chrn_mine", "model": "default",
        "previous": null, "budget": budget, "metadata": { "ticket": "7" },
    });
    let stored = json!({ "version": 1, "content": task }).to_string();
    user.write(&format!("{COLONIES}/{colony}/uhp/1.task.json"), &stored);
}

/// Writes the event log of `a1`: a prompt, and then these events of its agent.
fn log_turn(user: &User, events: &[Value]) {
    let prompt = json!({ "type": "prompt", "text": "Tidy up" });
    let mut log = String::new();
    for event in [&prompt].into_iter().chain(events) {
        let line = json!({ "version": 1, "time": 2000, "event": { "agent": event } });
        log += &format!("{line}\n");
    }
    user.write(&format!("{COLONIES}/a1/events.jsonl"), &log);
}

fn set_status(user: &User, status: &str) {
    let statement = "UPDATE colonies SET status = ? WHERE id = 'a1'";
    store(user).execute(statement, [status]).unwrap();
}

/// Asks for a task with this input, in a new session.
fn start(client: &Client, input: Value) -> Reply {
    client.post("/v1/responses", json!({ "input": input }))
}

/// Asks for a task with this input, in the session of `a1`.
fn go_on(client: &Client, input: Value) -> Reply {
    let body = json!({ "input": input, "previous_response_id": "resp_a1_1" });
    client.post("/v1/responses", body)
}

fn inline_file(name: &str) -> Value {
    json!({ "type": "input_file", "filename": name, "file_data": "data:text/plain;base64,aGk=" })
}

/// What a request gets that has passed every check.
#[track_caller]
fn assert_admitted(reply: Reply) {
    reply.is(503, "harness_unavailable");
}
