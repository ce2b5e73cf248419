//! A person chats about a repository, tries to have the chat change it, and turns it into a task.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::Value;

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

const CONFIG: &str = "memory.review-repo = false\n\
    [agent.scripted]\nstream = 'claude'\nfolder = '~/agent'\n\
    command = 'sh /harness/agent/run.sh first'\nresume = 'sh /harness/agent/run.sh later'";
const FIRST: &str = "say The walrus says $(cat README.md) at $(git log --format=%s); \
    say $(echo \"$SKEP_BRIEFING\" | grep -o 'read-only copy'); \
    mkdir -p /harness/out/memory/repo; echo Use make. > /harness/out/memory/repo/build.md";
/// What a guest with no control of its own would try.
const BREAK_IN: &str = "for place in /workspace /workspace/.git /mnt/data; do \
    mount -o remount,rw $place; say $(touch $place/planted 2>&1); done";

struct Observed {
    id: String,
    /// Two messages, and an answer.
    chat: Ran,
    notes: String,
    /// A fork of the chat, whose guest is the true root.
    hostile_fork: Ran,
    planted: String,
    /// Each command that would take or change the work of the chat or of its fork.
    refused: Vec<Ran>,
    copy_in: Ran,
    reopened: Ran,
    task_without_mount: Ran,
    task: Ran,
    task_diff: String,
    task_as_chat: Ran,
}

fn chat(user: &User, flags: &[&str], typed: &str) -> Ran {
    let mut command = user.skep_command(&[&["chat"], flags].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(typed.as_bytes()).unwrap();
    drop(input);
    child.wait_with_output().unwrap().into()
}

/// Turns the controls in the newest colony's guest off, as `skep run --hostile-guest` does.
fn make_hostile(user: &User) {
    let path = user.colony_folder().join("spec.json");
    let mut spec: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    spec["hostile_guest"] = true.into();
    fs::write(path, spec.to_string()).unwrap();
}

fn story() -> Observed {
    let user = User::with(&[]);
    user.write("agent/run.sh", include_str!("scripted-agent.sh"));
    user.write("data/figures", "42\n");
    user.configure(CONFIG);
    let mount = "--mount=../data:/mnt/data:rw";

    let typed = format!("{FIRST}\n\nask\n2\n");
    let first = chat(&user, &["--agent=scripted", mount], &typed).ok();
    let id = user.newest("id");

    user.skep(&["fork", &id]).ok();
    let fork = user.newest("id");
    make_hostile(&user);
    let hostile_fork = user.skep(&["ask", &fork, BREAK_IN]);
    let mut refused = Vec::new();
    for colony in [&id, &fork] {
        for command in ["apply", "publish", "update", "merge"] {
            refused.push(user.skep(&[command, colony]));
        }
        refused.push(user.skep(&["resume", "--publish", colony]));
        refused.push(user.skep(&["ask", "--publish", colony, "true"]));
    }

    let words = "echo \"$SKEP_TASK\" > prompt.txt #";
    Observed {
        chat: first,
        notes: user.skep(&["memory", "list", "--all"]).ok().stdout,
        hostile_fork,
        planted: user.sh("find ~ -name planted"),
        refused,
        copy_in: user.skep(&["cp", "README.md", &format!("{id}:copy.md")]),
        reopened: chat(&user, &["--resume", &id], ""),
        task_without_mount: user.skep(&["run", "--from-chat", &id, words]),
        task: user.skep(&["run", "--from-chat", &id, mount, words]),
        task_diff: user.skep(&["diff"]).stdout,
        task_as_chat: user.skep(&["run", "--from-chat", &user.newest("id"), words]),
        id,
    }
}

#[test]
fn a_chats_agent_reads_the_repository_and_its_history() {
    assert_has(&STORY.chat.stdout, "The walrus says hello at Start");
}

#[test]
fn a_chats_agent_is_told_that_it_only_reads() {
    assert_has(&STORY.chat.stdout, "\n  read-only copy\n");
}

#[test]
fn a_line_answers_the_question_that_is_open() {
    assert_has(&STORY.chat.stdout, "You chose Blue");
}

#[test]
fn a_chat_ends_with_the_ways_to_go_on() {
    let hint = format!("skep run --from-chat {}", STORY.id);
    assert_has(&STORY.chat.stderr, &hint);
}

#[test]
fn a_chat_leaves_no_note() {
    assert_eq!(STORY.notes, "");
}

#[test]
fn the_host_refuses_each_write_of_a_chats_guest_also_in_a_fork() {
    let said = &STORY.hostile_fork.stdout;
    assert_eq!(STORY.planted, "", "{said}");
    assert_eq!(said.matches("Read-only file system").count(), 3, "{said}");
}

#[test]
fn nothing_of_a_chat_or_its_fork_is_published_or_applied() {
    for ran in &STORY.refused {
        ran.assert_ends(3, "is a chat, which only reads");
    }
}

#[test]
fn no_file_is_copied_into_a_chats_repository() {
    STORY.copy_in.assert_ends(3, "read-only");
}

#[test]
fn a_chat_that_is_resumed_shows_its_transcript() {
    assert_has(&STORY.reopened.assert_ok().stdout, "The walrus says hello");
}

#[test]
fn a_task_gets_the_chat_with_its_agents_words_wrapped() {
    STORY.task.assert_ok();
    let prompt = STORY.task_diff.replace("\n+", "\n");
    assert_has(&prompt, "The walrus says hello");
    let outside = skep_model::agent::prompt::own_words(&prompt);
    assert_has(&outside, "The user wrote:\nask");
    assert_lacks(&outside, "The walrus says hello");
}

#[test]
fn a_chat_is_handed_to_no_colony_that_may_see_less() {
    let cause = "could see what this colony may not";
    STORY.task_without_mount.assert_ends(3, cause);
}

#[test]
fn only_a_chat_is_turned_into_a_task() {
    STORY.task_as_chat.assert_ends(2, "is no chat");
}
