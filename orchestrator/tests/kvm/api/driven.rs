//! Programs drive colonies that stay up: by plain HTTP, through `skep mcp`, and with each client as
//! it is installed from its package.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::Response;
use super::client::{Client, Server};
use super::mcp_client::Mcp;
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

/// Leaves the id of a child in the file `pid`, says so, and waits for that child.
const LINGER: &str = "sleep 9999 & echo $! > /tmp/pid; echo started; wait";
/// Succeeds once that child has come and gone.
const AWAIT_DEATH: &str = "until [ -s /tmp/pid ]; do sleep 1; done
    while [ -e /proc/$(cat /tmp/pid) ]; do sleep 1; done; rm /tmp/pid";
/// Only a process that is never killed takes this long to go.
const PATIENCE_SECONDS: u32 = 120;

struct Observed {
    agent: Agent,
    commands: Commands,
    kills: Kills,
    read_by_guest: Value,
    pinned: Response,
    activity: String,
    status_after_session: Value,
    /// That of a colony whose launch was asked to stop at once.
    status_after_early_stop: Value,
    /// What the story of each client printed.
    python: Value,
    typescript: Value,
}

struct Agent {
    exec: String,
    diff: String,
}

struct Commands {
    script: Value,
    exact: Value,
    missing: Value,
    secret: Value,
    flood: Value,
    timed_out: Value,
}

/// For each cause, the exit code of [`AWAIT_DEATH`].
struct Kills {
    timeout: Value,
    left_stream: Value,
    left_whole_reply: Value,
    revoked: Value,
    cancelled: Value,
}

fn secret() -> String {
    format!("{}_{}", "ghp", "a1B2c3".repeat(6))
}

/// One colony's commands, for one caller.
struct Colony {
    client: Client,
    path: String,
}

impl Colony {
    fn exec(&self, body: Value) -> Value {
        self.client
            .post(&format!("{}/exec", self.path), body)
            .is(200, "")
            .json()
    }

    fn await_death(&self) -> Value {
        let body = json!({ "script": AWAIT_DEATH, "timeout_seconds": PATIENCE_SECONDS });
        self.exec(body)["exit_code"].take()
    }

    fn await_lingering(&self) {
        self.exec(json!({ "script": "until [ -s /tmp/pid ]; do sleep 1; done" }));
    }
}

fn story() -> Observed {
    let user = User::with(&[]);
    user.configure("commands.allow = ['sh']");
    let server = Server::start(&user, |command| command);
    let client = server.token(&user, &["ci", "--scope", "launch"]);

    let mut mcp = Mcp::start(&user, client.bearer_secret());
    let opened = mcp.call("open_colony", json!({ "repository": user.path("repo") }));
    assert_has(&opened, "is running");
    let id = opened.split(' ').nth(1).unwrap();
    let colony = Colony {
        client: client.clone(),
        path: format!("/api/colonies/{id}"),
    };

    let agent = Agent {
        exec: mcp.call(
            "exec",
            json!({ "colony": id, "script": "echo more | tee -a README.md; exit 4" }),
        ),
        diff: mcp.call("diff", json!({ "colony": id })),
    };
    let commands = run_commands(&colony);
    let kills = kill_commands(&user, &server, &colony, &mut mcp, id);

    // The guest has the old text in its cache by now.
    let put = |path: &str| client.send("PUT", &format!("{}/file?path={path}", colony.path), "new");
    put("README.md").is(200, "");
    let read_by_guest = colony.exec(json!({ "command": ["cat", "README.md"] }));
    let pinned = put(".skep/config.toml").into();
    drop(mcp);

    let programs = installed_clients();
    let run_story = |program: &Path, story: &str| {
        let mut command = user.command(program);
        command
            .arg(programs.join(story))
            .env("SKEP_URL", server.origin());
        let ran = Ran::from(
            command
                .env("SKEP_TOKEN", client.bearer_secret())
                .output()
                .unwrap(),
        )
        .ok();
        serde_json::from_str(&ran.stdout).expect(&ran.stdout)
    };
    Observed {
        agent,
        commands,
        kills,
        read_by_guest,
        pinned,
        activity: user.skep(&["activity", "--json"]).ok().stdout,
        status_after_session: client.read(&colony.path)["status"].take(),
        status_after_early_stop: stop_launch_at_once(&client),
        python: run_story(&programs.join("python/bin/python"), "python/story.py"),
        typescript: run_story(Path::new("node"), "typescript/story.js"),
    }
}

/// Returns the status that its colony comes to.
fn stop_launch_at_once(client: &Client) -> Value {
    // If nothing stops it, it ends with another status.
    let body = json!({ "command": ["sh", "-c", format!("sleep {PATIENCE_SECONDS}")] });
    let path = format!(
        "/api/launches/{}",
        client.post("/api/launches", body).json()["job"]
    );
    client.post(&format!("{path}/stop"), json!({})).is(200, "");
    loop {
        let launch = client.read(&path);
        assert!(launch["error"].is_null(), "{launch}");
        if let Some(id) = launch["colony"].as_str() {
            let mut stream = client.get(&format!("/api/colonies/{id}/stream?until=end"));
            while stream.event().is_some() {}
            return client.read(&format!("/api/colonies/{id}"))["status"].take();
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
}

/// Where `make test` has installed the clients' packages.
fn installed_clients() -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_skep")).with_file_name("clients/installed");
    assert!(
        folder.exists(),
        "run `clients/build.sh` and `clients/install.sh`, as `make test` does"
    );
    folder
}

fn run_commands(colony: &Colony) -> Commands {
    Commands {
        script: colony.exec(json!({ "script": "cat; echo oops >&2; exit 3", "stdin": "né\n" })),
        exact: colony.exec(json!({ "command": ["echo", "$HOME;", "a  b"] })),
        missing: colony.exec(json!({ "command": ["no-such-program"] })),
        secret: colony.exec(json!({ "command": ["cat"], "stdin": secret() })),
        flood: colony.exec(json!({ "script": "yes 'a line of output' | head -c 1100000; exit 5" })),
        timed_out: colony.exec(json!({ "script": "sleep 9999", "timeout_seconds": 1 })),
    }
}

fn kill_commands(user: &User, server: &Server, colony: &Colony, mcp: &mut Mcp, id: &str) -> Kills {
    // It never reads this input, which is the most that it can be given.
    let stdin = "x".repeat(256 << 10);
    let mut seconds = 2;
    // On a slow host, the time may be up before the child is started.
    while colony.exec(json!({ "script": LINGER, "stdin": stdin, "timeout_seconds": seconds }))["stdout"]
        == ""
    {
        seconds *= 2;
    }
    let timeout = colony.await_death();

    let linger = json!({ "script": LINGER });
    let stream_path = format!("{}/exec/stream", colony.path);
    let mut stream = colony.client.post(&stream_path, linger.clone());
    stream.event().unwrap();
    drop(stream);
    let left_stream = colony.await_death();

    let mut connection = colony.client.connect();
    let body = linger.to_string();
    let request = format!(
        "POST {}/exec HTTP/1.1\r\nHost: {}\r\nAuthorization: {}\r\nContent-Length: {}\r\n\r\n{body}",
        colony.path,
        colony.client.header("Host"),
        colony.client.header("Authorization"),
        body.len()
    );
    std::io::Write::write_all(&mut connection, request.as_bytes()).unwrap();
    colony.await_lingering();
    drop(connection);
    let left_whole_reply = colony.await_death();

    let brief = server.token(user, &["brief", "--scope", "operate"]);
    let mut stream = brief.post(&stream_path, linger);
    stream.event().unwrap();
    user.skep(&["token", "revoke", "brief"]).ok();
    let revoked = colony.await_death();

    let arguments = json!({ "colony": id, "script": LINGER });
    mcp.begin(
        "tools/call",
        json!({ "name": "exec", "arguments": arguments }),
    );
    colony.await_lingering();
    mcp.cancel();
    Kills {
        timeout,
        left_stream,
        left_whole_reply,
        revoked,
        cancelled: colony.await_death(),
    }
}

#[test]
fn a_script_gets_its_input_and_gives_its_outputs_and_its_code() {
    let expected = json!({
        "exit_code": 3, "stdout": "né\n", "stderr": "oops\n", "timed_out": false, "truncated": false, "reason": null,
    });
    assert_eq!(STORY.commands.script, expected);
}

#[test]
fn a_commands_arguments_meet_no_shell() {
    assert_eq!(STORY.commands.exact["stdout"], "$HOME; a  b\n");
}

#[test]
fn a_program_that_is_missing_is_named() {
    assert_has(
        &STORY.commands.missing["reason"].to_string(),
        "no-such-program",
    );
}

#[test]
fn a_commands_output_is_redacted() {
    let reply = STORY.commands.secret.to_string();
    assert_has(&reply, "REDACTED");
    assert_lacks(&reply, &secret());
}

#[test]
fn output_past_the_limit_is_discarded_and_the_command_goes_on() {
    let flood = &STORY.commands.flood;
    assert_eq!(flood["stdout"].as_str().unwrap().len(), 1 << 20);
    assert!(flood["truncated"] == true && flood["exit_code"] == 5);
}

#[test]
fn a_command_that_runs_out_of_time_says_so() {
    let reply = &STORY.commands.timed_out;
    assert!(
        reply["timed_out"] == true && reply["exit_code"].is_null(),
        "{reply}"
    );
}

#[test]
fn a_timeout_kills_the_commands_children() {
    assert_eq!(STORY.kills.timeout, 0);
}

#[test]
fn a_command_is_killed_when_its_client_leaves() {
    assert_eq!(STORY.kills.left_stream, 0);
    assert_eq!(STORY.kills.left_whole_reply, 0);
}

#[test]
fn a_command_is_killed_when_its_token_is_revoked() {
    assert_eq!(STORY.kills.revoked, 0);
}

#[test]
fn the_activity_log_has_each_exec_but_no_command() {
    assert_has(&STORY.activity, "\"exec\"");
    assert_lacks(&STORY.activity, "oops");
}

#[test]
fn a_live_colony_sees_an_upload_at_once() {
    assert_eq!(STORY.read_by_guest["stdout"], "new");
}

#[test]
fn an_upload_cannot_change_what_is_pinned() {
    STORY.pinned.assert_is(409, "pinned");
}

#[test]
fn an_agent_gets_a_commands_output_marked_as_untrusted() {
    assert!(
        STORY.agent.exec.starts_with("Exit code 4."),
        "{}",
        STORY.agent.exec
    );
    assert_has(&STORY.agent.exec, ">\nmore\n</untrusted-");
}

#[test]
fn an_agent_gets_the_diff_marked_as_untrusted() {
    assert_has(&STORY.agent.diff, "+more\n</untrusted-");
}

#[test]
fn an_agents_cancelled_call_kills_its_command() {
    assert_eq!(STORY.kills.cancelled, 0);
}

#[test]
fn an_agents_colony_is_stopped_when_its_session_ends() {
    assert_eq!(STORY.status_after_session, "stopped");
}

#[test]
fn a_launch_that_is_stopped_while_under_way_leaves_no_colony_running() {
    assert_eq!(STORY.status_after_early_stop, "stopped");
}

#[track_caller]
fn assert_both_clients_saw(what: &str, expected: Value) {
    assert_eq!(STORY.python[what], expected, "Python");
    assert_eq!(STORY.typescript[what], expected, "TypeScript");
}

#[test]
fn each_client_runs_a_command() {
    assert_both_clients_saw("run", json!([3, "né"]));
}

#[test]
fn each_client_streams_output_before_the_command_ends() {
    assert_both_clients_saw("first_streamed", json!("early\n"));
}

#[test]
fn each_client_ends_a_stream_with_the_exit_code() {
    assert_both_clients_saw("streamed_exit", json!(7));
}

#[test]
fn each_client_reads_back_the_bytes_that_it_wrote() {
    assert_both_clients_saw("bytes", json!([0, 255, 10]));
}

#[test]
fn each_client_raises_a_refusal_with_its_code() {
    assert_both_clients_saw("refusal", json!("conflict"));
}

#[test]
fn each_client_forks_into_two_colonies_that_go_their_own_ways() {
    assert_both_clients_saw("forked", json!(["one\n", "one\ntwo\n"]));
}

#[test]
fn each_client_stops_its_colonies_after_an_error() {
    assert_both_clients_saw("statuses", json!(["stopped", "stopped"]));
}

#[test]
fn no_client_sends_its_token_in_the_clear() {
    let refusal = "the token would travel in the clear; give a URL that is HTTPS or on loopback";
    assert_both_clients_saw("in_the_clear", json!(refusal));
}
