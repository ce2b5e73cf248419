//! One task, from its launch to its merge.

use serde_json::{Value, json};

use crate::hub::wait_until;
use crate::relay::Passkey;
use crate::story::assert_has;
use crate::{HOLD, fleet};

#[test]
fn a_task_outlives_its_member_and_is_merged_on_a_passkeys_word_through_the_relay() {
    let fleet = &mut *fleet();
    fleet.configure("mode = 'guarded'\ntrain.quiet = '1s'");
    let id = fleet.give_task("--publish", &format!("echo first turn > first.txt; {HOLD}"));
    let second_turn = format!("cat /proc/sys/kernel/random/uuid >> second.txt; say begun; {HOLD}");
    fleet.follow_up(&id, &second_turn);
    fleet.let_go_on(&id);
    fleet.await_words(&id, "begun", 1);

    let first = fleet.member_of(&id);
    println!(
        "\nkilling member {} during the second turn of colony {id}",
        fleet.members[first].name
    );
    fleet.members[first].kill();
    fleet.await_words(&id, "begun", 2);
    assert_ne!(fleet.member_of(&id), first);
    fleet.let_go_on(&id);

    wait_until("the pull request is open", || {
        fleet.hub.colony(&id)["stage"] == "open-for-approval"
    });
    let repository = fleet.gitea.repository_path("garden");
    let pull_request = || {
        fleet
            .gitea
            .api("GET", &format!("{repository}/pulls/1"), Value::Null)
    };
    println!("{}\nopened {}", fleet.logs(&id), pull_request()["html_url"]);
    assert_eq!(pull_request()["merged"], false);

    let stranger = fleet.relay.serve(&fleet.hub, "skep.example.com");
    fleet.hub.does("person add grace --role approver").ok();
    let passkey = Passkey::enrol(&stranger, &fleet.hub, &["person", "link", "grace"]);
    let browser = passkey.sign_in();
    let asked = browser.post(&format!("/api/colonies/{id}/approvals"), json!({}));
    let page = format!(
        "/api/approvals/{}",
        asked.is(200, "").json()["nonce"].as_str().unwrap()
    );
    let shown = browser.get(&page).is(200, "+first turn").json();
    let assertion = passkey.assertion(&shown["approvers"][0]["challenge"]);
    browser
        .post(
            &page,
            json!({ "approver": "grace", "assertion": assertion }),
        )
        .is(200, "");

    wait_until("the pull request is merged", || {
        pull_request()["merged"] == true
    });
    println!("approved by passkey at {}, and merged", stranger.origin());
    let push_url = fleet.gitea.push_url("garden");
    let merged = fleet.hub.sh(&format!(
        "git fetch -q {push_url} main; git diff HEAD FETCH_HEAD"
    ));
    assert_has(&merged, "+first turn");
    // The turn that was lost has left no line.
    assert_has(&merged, "+++ b/second.txt\n@@ -0,0 +1 @@");
    fleet.hub.does("ledger verify").ok();
}
