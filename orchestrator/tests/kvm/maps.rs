//! A colony writes a malformed map and mends it, a person approves it, and the repository moves on.

use std::sync::LazyLock;

use crate::story::{assert_has, assert_lacks};
use crate::user::{Ran, User};

static STORY: LazyLock<Observed> = LazyLock::new(story);

const CONFIG: &str = "[agent.mapper]\nfolder = '~/agent'\n\
    command = 'touch planted; cp /harness/agent/map.json /harness/out; echo Written'\n";
const MAP: &str = r#"{"summary": "A shop.", "parts": [
    {"name": "web", "path": "web", "about": "The pages.", "uses": ["ledger"]},
    {"name": "ledger", "path": "./books/", "about": "The accounts."}]}"#;

struct Observed {
    commit: String,
    before: Ran,
    malformed: Ran,
    notes_after_malformed: String,
    made: Ran,
    publish: Ran,
    planted: String,
    removal: Ran,
    /// From here on, the map is approved and there is a new commit.
    shown: Ran,
    listed: Ran,
    /// It has `books` masked, and proposes a note that looks like a map.
    later_colony: Ran,
    notes_at_last: String,
}

fn story() -> Observed {
    let user = User::with(&[]);
    user.configure(CONFIG);
    let commit = user.sh("git rev-parse HEAD").trim().to_owned();
    let before = user.skep(&["map", "--show"]);

    user.write("agent/map.json", &MAP.replace("[\"ledger", "[\"nothing"));
    let malformed = user.skep(&["map", "--agent=mapper"]);
    let notes_after_malformed = user.skep(&["memory", "list", "--all"]).ok().stdout;

    user.write("agent/map.json", MAP);
    let made = user.skep(&["map", "--agent=mapper"]).ok();
    let id = user.newest("id");
    let publish = user.skep(&["publish", &id]);
    let planted = user.sh("find ~ -name planted");
    let removal = user.skep(&["rm", &id]);

    user.skep(&["memory", "approve", "1"]).ok();
    user.sh("git commit -q --allow-empty -m Next");
    user.configure(&format!("files.mask = ['books']\n{CONFIG}"));
    let script = "cat /harness/memory/*; mkdir -p /harness/out/memory/repo; \
        tail -n +3 /harness/memory/map.md > /harness/out/memory/repo/forged.md";
    Observed {
        shown: user.skep(&["map", "--show"]),
        listed: user.skep(&["memory", "list", "--all"]),
        later_colony: user.run(&[], script),
        notes_at_last: user.skep(&["memory", "list"]).ok().stdout,
        commit,
        before,
        malformed,
        notes_after_malformed,
        made,
        publish,
        planted,
        removal,
    }
}

#[test]
fn a_repository_with_no_map_is_told_how_to_get_one() {
    STORY.before.assert_ends(2, "`skep map` makes one");
}

#[test]
fn a_malformed_map_is_refused_with_the_rule_that_it_breaks() {
    let rule = "part 1: it uses \"nothing\", which is no other part";
    STORY.malformed.assert_ends(125, rule);
    assert_eq!(STORY.notes_after_malformed, "");
}

#[test]
fn a_map_is_a_note_for_review_that_names_its_commit() {
    let standing = format!("at commit {} is note 1, and is pending", STORY.commit);
    assert_has(&STORY.made.stdout, &standing);
    assert_lacks(&STORY.made.stdout, "STALE");
}

#[test]
fn a_maps_colony_changes_and_publishes_nothing() {
    assert_eq!(STORY.planted, "");
    STORY.publish.assert_ends(3, "is a map, which only reads");
}

#[test]
fn a_maps_colony_can_be_removed_once_the_note_is_stored() {
    STORY.removal.assert_ok();
}

#[test]
fn a_map_is_marked_as_stale_after_a_new_commit() {
    for ran in [&STORY.shown, &STORY.listed, &STORY.later_colony] {
        assert_has(&ran.assert_ok().stdout, "STALE");
    }
}

#[test]
fn a_colony_gets_an_approved_map_without_the_parts_that_are_masked_from_it() {
    assert_has(&STORY.later_colony.stdout, "The pages.");
    assert_lacks(&STORY.later_colony.stdout, "ledger");
}

#[test]
fn no_other_note_can_pose_as_a_map() {
    assert_has(&STORY.later_colony.stderr, "poses as the repository's map");
    assert_eq!(STORY.notes_at_last, "");
}
