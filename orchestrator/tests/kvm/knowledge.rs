//! An agent reads the vault and proposes a note, and a later colony recalls its conversation.

use std::fs;
use std::sync::LazyLock;

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

const CONFIG: &str = "vault.folder = '~/notes'\nmemory.review-repo = false\n\
    agent.shell.command = 'eval \"$SKEP_TASK\"'\nagent.shell.resume = 'eval \"$SKEP_TASK\"'";
/// The value of a provider's key that the colonies have no use for.
const KEY: &str = "marzipan";

struct Observed {
    first_id: String,
    /// It has the vault's folder `work`, and no recall.
    first: Ran,
    vault_before_review: String,
    copy: String,
    /// It has recall.
    second: Ran,
    /// The second colony again, when neither recall nor any note is chosen.
    resumed: Ran,
    on_host: Ran,
}

fn story() -> Observed {
    let user = User::with(&[]);
    user.write(
        "notes/work/deploy.md",
        &format!("Deploy on Tuesdays with {KEY}.\n"),
    );
    user.write("notes/diary.md", "Dear diary\n");
    let run = |task: &str| -> Ran {
        let mut command = user.skep_command(&["run", "--agent", "shell", task]);
        command.env("OPENAI_API_KEY", KEY).output().unwrap().into()
    };

    user.configure(&format!("{CONFIG}\nvault.share = 'work'"));
    let first = run(
        "grep -r . /harness/memory; touch /harness/memory/vault/new.md; \
         echo \"$SKEP_BRIEFING\" | grep -c skep.internal | sed s/^/briefed=/; curl -s skep.internal/recall -d walrus; \
         mkdir -p /harness/out/memory/repo; echo Use make. > /harness/out/memory/repo/build.md; \
         echo The walrus needs $((6 * 7)) fish.",
    );
    let first_id = user.newest("id");
    let vault_before_review = user.sh("ls ~/notes");
    user.skep(&["memory", "approve", "1"]).ok();
    let copy = fs::read_to_string(user.path(&format!("notes/skep/{first_id}-1.md")));

    user.configure(&format!(
        "{CONFIG}\nvault.share = 'work'\nrecall.colonies = true"
    ));
    let second = run(
        "eval \"$(echo \"$SKEP_BRIEFING\" | grep -o 'curl.*-d')\" '\"walrus fish\"'; \
         head -c 100000 /dev/zero | tr '\\0' x | curl -s skep.internal/recall -d @-; curl -s skep.internal; \
         for n in 1 2 3; do curl -s skep.internal/recall -d otter$n & done; wait",
    );

    user.configure(CONFIG);
    let again = "ls /harness/memory; curl -s skep.internal/recall -d walrus";
    Observed {
        resumed: user.skep(&["ask", &user.newest("id"), again]),
        on_host: user.skep(&["recall", "42", "fish"]),
        copy: copy.unwrap_or_default(),
        first_id,
        first,
        vault_before_review,
        second,
    }
}

fn all_output(ran: &Ran) -> String {
    format!("{}{}", ran.assert_ok().stdout, ran.stderr)
}

#[test]
fn a_colony_reads_the_chosen_notes_without_their_secrets() {
    let output = all_output(&STORY.first);
    assert_has(
        &output,
        "/harness/memory/vault/work/deploy.md:Deploy on Tuesdays with [REDACTED:known].",
    );
    assert_lacks(&output, "Dear diary");
}

#[test]
fn a_colony_cannot_write_to_the_vaults_notes() {
    assert_has(&all_output(&STORY.first), "Read-only file system");
}

#[test]
fn a_note_that_needs_no_review_reaches_the_vault_only_with_one() {
    assert_eq!(STORY.vault_before_review, "diary.md\nwork\n");
    assert_has(&STORY.copy, "Use make.");
}

#[test]
fn a_colony_has_no_recall_until_the_operator_turns_it_on() {
    let output = all_output(&STORY.first);
    assert_has(&output, "recall is off in this colony");
    assert_has(&output, "briefed=0");
}

#[test]
fn the_command_in_an_agents_briefing_recalls_an_earlier_colony() {
    let output = all_output(&STORY.second);
    assert_has(&output, &format!("Colony {} (done", STORY.first_id));
    assert_has(&output, "From the agent: The walrus needs 42 fish.");
}

#[test]
fn a_guests_bad_search_is_told_its_fix() {
    let output = all_output(&STORY.second);
    assert_has(&output, "the search is over 512 bytes");
    assert_has(&output, "search with: curl");
}

#[test]
fn searches_at_the_same_time_are_all_answered() {
    let output = all_output(&STORY.second);
    assert_eq!(
        output.matches("No earlier conversation").count(),
        3,
        "{output}"
    );
}

#[test]
fn a_resumed_colony_follows_the_present_config() {
    let output = all_output(&STORY.resumed);
    assert_has(&output, "recall is off in this colony");
    assert_has(&output, "repo-1.md");
    assert_lacks(&output, "vault");
}

#[test]
fn a_person_recalls_a_conversation_on_the_command_line() {
    let output = &STORY.on_host.assert_ok().stdout;
    assert_has(output, &format!("{}  done", STORY.first_id));
    assert_has(output, "agent  The walrus needs 42 fish.");
}
