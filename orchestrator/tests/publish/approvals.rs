//! A person's approval, with a real SSH key.

use std::process::Stdio;

use crate::scene::Scene;
use crate::user::Ran;

#[test]
fn previewing_spends_nothing_and_of_25_racing_processes_one_approves() {
    let scene = Scene::new("publish.approve = ['push']").enrol();
    scene.does("approve --request ID").ends(2, "comes first");
    scene
        .does("publish ID")
        .ends(3, "the push waits for a person");
    assert_eq!(scene.newest("stage"), "needs-approval");
    assert_eq!(scene.published(), "");
    let nonce = scene
        .does("approve --request ID")
        .ok()
        .stdout
        .trim()
        .to_owned();
    assert_eq!(nonce.len(), 64);
    assert_eq!(
        scene.sh(&format!("grep -rl {nonce} ~/.local ~/.config || true")),
        ""
    );
    for _ in 0..2 {
        assert!(
            scene
                .does(&format!("approve --preview {nonce}"))
                .ok()
                .stdout
                .contains(" hello\n+work\n")
        );
    }
    scene.does(&format!("approve {nonce}")).ends(2, "--yes");
    assert!(
        scene
            .does(&format!("approve --json {nonce}"))
            .ends(2, "--yes")
            .stderr
            .contains("+work\n")
    );

    let start = |_| {
        scene
            .prefixed(&[], &format!("approve --yes {nonce}"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let racers: Vec<_> = (0..25).map(start).collect();
    let mut codes: Vec<_> = racers
        .into_iter()
        .map(|racer| Ran::from(racer.wait_with_output().unwrap()).code.unwrap())
        .collect();
    codes.sort();
    assert_eq!(codes, [&[0][..], &[2; 24]].concat());
    let ledger = scene.ledger();
    assert_eq!(
        ledger
            .iter()
            .filter(|entry| entry.contains("approved"))
            .count(),
        1
    );
    assert!(
        ledger.contains(&"operator granted push".to_owned()) && !scene.published().is_empty(),
        "{ledger:?}"
    );
}

#[test]
fn an_approval_needs_the_right_persons_signature_in_time_for_the_current_candidate() {
    let scene = Scene::new("publish.approve = ['commit']").enrol();
    let request = |more: &str| {
        scene
            .does(&format!("approve --request ID{more}"))
            .ok()
            .stdout
            .trim()
            .to_owned()
    };
    scene.does("publish ID").ends(3, "the commit waits");
    scene.sh("ssh-keygen -q -t ed25519 -N '' -f ~/stranger");
    scene
        .does("approve --yes --key ../stranger ID")
        .ends(3, "not by a key that is allowed for operator");
    scene
        .does("approve --yes --key ../missing ID")
        .ends(3, "cannot sign");
    scene
        .does("approve --yes --as skep ID")
        .ends(2, "an approver is a person");
    scene
        .does(&format!(
            "approve --yes --as operator {}",
            request(" --as second")
        ))
        .ends(3, "is for second");

    let earlier = request("");
    scene.as_guest("echo more >> README.md");
    scene.does("publish ID").ends(3, "the commit waits");
    scene
        .does(&format!("approve --yes {earlier}"))
        .ends(2, "the work has changed");
    scene.add_config("approval.answer-within = '1ms'");
    scene
        .does(&format!("approve --yes {}", request("")))
        .ends(2, "expired");
    scene.configure("publish.approve = ['commit']\napproval.lasts = '1ms'");
    scene.does("approve --yes ID").ends(3, "the commit waits");

    scene.configure("publish.approve = ['commit']");
    scene
        .does_with(&["SKEP_NO_WRITE=1"], "approve --yes ID")
        .ends(3, "operator approved");
    scene.does("approver rm operator").ok();
    scene.does("publish ID").ends(3, "the commit waits");
    assert_eq!(scene.published(), "");
    scene.does("ledger verify").ok();
}

#[test]
fn the_webhook_hears_of_a_hold_unless_skep_is_frozen() {
    let hook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", hook.local_addr().unwrap());
    drop(hook);
    for (meanwhile, is_tried) in [("freeze", false), ("freeze --lift", true)] {
        let scene = Scene::new(&format!("webhook.url = '{url}'"));
        scene.as_guest("echo '\u{202e}' >> README.md");
        let script = format!("{} {meanwhile}; real \"$@\"", env!("CARGO_BIN_EXE_skep"));
        let path = scene.path_with_git("write-tree", &script);
        let output = scene
            .does_with(&[&path], "publish ID")
            .ends(3, "screening: hold")
            .stderr;
        assert_eq!(
            output.contains("the webhook was not told"),
            is_tried,
            "{output}"
        );
    }
}
