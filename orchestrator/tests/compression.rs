//! What `agent.NAME.compress` refuses. None of this needs Headroom, which `make test-agents` runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use skep_config::Config;
use skep_model::agent::Agent;
use skep_model::{Folders, Result};

const OWN_AGENT: &str = "[agent.mine]\ncommand = 'echo \"ran $ANTHROPIC_BASE_URL\"'";

fn find_agent(name: &str, toml: &str) -> Result<Agent> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), toml).unwrap();
    let config = Config::general(&Folders {
        config: home.path().into(),
        state: home.path().into(),
        cache: home.path().into(),
    })?;
    let task = Some("Fix it.".to_owned());
    config.find_agent(name, task, String::new(), &mut config.settings()?)
}

#[track_caller]
fn assert_refused(name: &str, toml: &str, words: &str) {
    let message = find_agent(name, toml).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// Runs a compressed agent's turn where the only program is a `python3` with this shell script.
fn turn_with_python(script: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let python = folder.path().join("python3");
    // A file that this process had open for writing could be busy in another test's child.
    let written = Command::new("sh")
        .args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$0\" > \"$1\"", script])
        .arg(&python)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(python, PermissionsExt::from_mode(0o755)).unwrap();

    let toml = format!("{OWN_AGENT}\ncompress = 'headroom'\nproviders = ['anthropic']");
    Command::new("/bin/sh")
        .args(&find_agent("mine", &toml).unwrap().command(false)[1..])
        .env_clear()
        .env("PATH", folder.path())
        .env("ANTHROPIC_API_KEY", "placeholder")
        .output()
        .unwrap()
}

#[track_caller]
fn assert_never_ran(turn: &Output, words: &str) {
    let said = String::from_utf8_lossy(&turn.stderr);
    assert!(said.contains(words), "{said}");
    assert!(said.contains("unset agent.mine.compress"), "{said}");
    assert!(!turn.status.success());
    assert_eq!(turn.stdout, b"");
}

#[test]
fn compression_is_off_by_default() {
    assert_eq!(find_agent("claude", "").unwrap().compressor, None);
}

#[test]
fn an_unknown_compressor_is_refused() {
    assert_refused(
        "claude",
        "agent.claude.compress = 'zip'",
        "not a compressor",
    );
}

#[test]
fn an_agent_whose_requests_would_pass_it_by_is_refused() {
    for name in ["gemini", "opencode"] {
        let toml = format!("agent.{name}.compress = 'headroom'");
        assert_refused(name, &toml, "cannot put Headroom in front of");
    }
}

#[test]
fn an_agent_with_no_provider_that_headroom_serves_is_refused() {
    let toml = format!("{OWN_AGENT}\ncompress = 'headroom'\nproviders = ['google']");
    assert_refused("mine", &toml, "agent.mine.providers");
}

#[test]
fn without_a_fitting_python_the_agent_does_not_run() {
    let turn = turn_with_python("[ \"$3\" != -c ] && echo 4321");
    assert_never_ran(&turn, "needs Python 3.13");
}

#[test]
fn if_headroom_does_not_start_the_agent_does_not_run() {
    assert_never_ran(&turn_with_python("[ \"$3\" = -c ]"), "did not start");
}

#[test]
fn the_agent_is_pointed_at_headrooms_port() {
    let turn = turn_with_python("[ \"$3\" = -c ] || echo 4321");
    assert_eq!(turn.stdout, b"ran http://127.0.0.1:4321\n");
}
