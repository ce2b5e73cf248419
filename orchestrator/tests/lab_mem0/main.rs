//! Notes on their way to mem0 and back, with mem0's own package and real colonies.
//!
//! `scripts/cargo-runner` gives this program a network of its own, so that package reaches nobody.

mod mem0;
#[path = "../kvm/story.rs"]
mod story;
#[path = "../user/mod.rs"]
mod user;

use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::mem0::{Mem0, key};
use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

/// The scope of notes for every repository.
const ALL: &str = "skep:all";

/// Notes 1 and 2 are from a colony that sees only standard files, and note 3 from one that sees all.
const PROPOSE: &str = r#"
note='mkdir -p /harness/out/memory/all; for text; do echo "$text" > "/harness/out/memory/all/$text"; done'
skep run --provider anthropic -- sh -ec "$note" sh first second
skep run -- sh -ec "$note" sh sensitive"#;

/// Three colonies show what they have: by default, with `mem0.colonies`, and with mem0 out of reach.
const READ: &str = r#"
show() { skep run --provider anthropic -- sh -c 'cat /harness/memory/mem0/*; env' > "../$1" 2>&1; }
show by-default
echo 'mem0.colonies = true' >> ~/.config/skep/config.toml
show given
sed -i 's/^mem0.url.*/mem0.url = "http:\/\/127.0.0.1:1"/' ~/.config/skep/config.toml
show out-of-reach"#;

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    before_review: Vec<String>,
    with_wrong_key: Ran,
    during_freeze: Ran,
    after_freeze: Vec<String>,
    approved_twice: Vec<String>,
    after_rejection: Vec<String>,
    sensitive: Ran,
    after_sensitive: Vec<String>,
    after_trust: Vec<String>,
    by_default: String,
    given: String,
    out_of_reach: String,
}

fn with_keys(mut command: Command) -> Command {
    command.env("MEM0_KEY", key());
    command.env(
        "CLAUDE_CODE_OAUTH_TOKEN",
        ["made", "up", &"k".repeat(30)].join("-"),
    );
    command
}

/// Runs `script` where KVM works, and where `port` can be reached.
fn with_kvm(user: &User, port: u16, script: &str) {
    let mut command = user.command("sh");
    if skep_vmm::check_kvm().is_err() {
        let reverse = format!("--reverse={port}");
        command = user.skep_command(&["lab", "--watchdog=600", "--rw=..", &reverse, "--", "sh"]);
    }
    let script = format!(
        "skep() {{ '{}' \"$@\"; }}{script}",
        env!("CARGO_BIN_EXE_skep")
    );
    command.args(["-ec", &script]);
    Ran::from(with_keys(command).output().unwrap()).ok();
}

fn story() -> Observed {
    let user = User::with(&[]);
    let mem0 = Mem0::start(&user);
    let config = format!(
        "mem0.url = 'http://127.0.0.1:{}'\nmem0.secret = 'MEM0_KEY'\n",
        mem0.port
    );
    user.configure(&config);
    with_kvm(&user, mem0.port, PROPOSE);

    let command = |line: &str| with_keys(user.skep_command(&Vec::from_iter(line.split(' '))));
    let does = |line: &str| Ran::from(command(line).output().unwrap());
    let texts_after = |line: &str| {
        does(line).ok();
        mem0.texts(ALL)
    };
    let read = |name: &str| std::fs::read_to_string(user.path(name)).unwrap();
    Observed {
        before_review: mem0.texts(ALL),
        with_wrong_key: command("memory approve 1")
            .env("MEM0_KEY", "not the right one")
            .output()
            .unwrap()
            .into(),
        during_freeze: {
            does("freeze").ok();
            does("memory approve 1")
        },
        after_freeze: texts_after("freeze --lift"),
        approved_twice: texts_after("memory approve 1 1"),
        after_rejection: {
            does("memory approve 2").ok();
            texts_after("memory reject 1")
        },
        sensitive: does("memory approve 3"),
        after_sensitive: mem0.texts(ALL),
        after_trust: {
            user.configure(&format!("{config}mem0.mark = 'trusted'\n"));
            texts_after("memory approve 3")
        },
        by_default: {
            add_others_memories(&mem0, &user);
            with_kvm(&user, mem0.port, READ);
            read("by-default")
        },
        given: read("given"),
        out_of_reach: read("out-of-reach"),
    }
}

fn add_others_memories(mem0: &Mem0, user: &User) {
    let own_repository = format!("skep:repo:{}", user.newest("origin"));
    mem0.add(&own_repository, "of this repository", json!({}));
    mem0.add(
        "skep:repo:example.com/other/app",
        "of another repository",
        json!({}),
    );
    mem0.add(ALL, &format!("the key is {}", key()), json!({}));
    let restricted = json!({ "metadata": { "skep_classes": ["standard", "restricted"] } });
    mem0.add(ALL, "of a restricted file", restricted);

    // As if the server had been out of reach when note 1 was rejected.
    let first_colony = &user.colonies()[1]["id"];
    let run_id = format!("skep:{}-1", first_colony.as_str().unwrap());
    mem0.add(ALL, "a rejected note", json!({ "run_id": run_id }));
}

#[test]
fn no_note_reaches_mem0_before_it_is_approved() {
    assert_eq!(STORY.before_review, [""; 0]);
}

#[test]
fn an_approved_note_is_in_mem0_once_and_word_for_word() {
    assert_eq!(STORY.approved_twice, ["first\n"]);
}

#[test]
fn a_rejection_takes_that_one_note_out_of_mem0() {
    assert_eq!(STORY.after_rejection, ["second\n"]);
}

#[test]
fn a_key_that_mem0_refuses_names_the_fix() {
    STORY.with_wrong_key.assert_ends(2, "`mem0.secret`");
}

#[test]
fn a_freeze_keeps_a_note_from_mem0() {
    assert_has(&STORY.during_freeze.stderr, "freeze");
    assert_eq!(STORY.after_freeze, [""; 0]);
}

#[test]
fn a_sensitive_colonys_note_goes_to_mem0_only_if_that_is_trusted() {
    STORY
        .sensitive
        .assert_ends(0, "set `mem0.mark = \"trusted\"`");
    assert_eq!(STORY.after_sensitive, ["second\n"]);
    assert!(STORY.after_trust.contains(&"sensitive\n".to_owned()));
}

#[test]
fn a_colony_gets_nothing_from_mem0_until_the_operator_says_so() {
    assert_lacks(&STORY.by_default, "of this repository");
}

#[test]
fn what_a_colony_gets_from_mem0_is_wrapped_as_untrusted() {
    let (_, contained) = STORY.given.split_once("<untrusted-").expect(&STORY.given);
    assert_has(contained, "of this repository");
}

#[test]
fn a_colony_gets_no_memory_beyond_its_scope_or_its_sensitivity() {
    assert_lacks(&STORY.given, "of another repository");
    assert_lacks(&STORY.given, "of a restricted file");
}

#[test]
fn a_rejected_note_does_not_come_back_through_mem0() {
    assert_lacks(&STORY.given, "a rejected note");
}

#[test]
fn a_colony_never_has_mem0s_key() {
    assert_has(&STORY.given, "the key is [REDACTED");
    assert_lacks(&STORY.given, &key());
}

#[test]
fn a_colony_starts_while_mem0_is_out_of_reach() {
    assert_has(&STORY.out_of_reach, "starts without mem0's memories");
    assert_has(&STORY.out_of_reach, "SKEP_GATEWAY_TOKEN");
}
