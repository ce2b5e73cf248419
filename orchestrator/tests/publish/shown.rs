//! An approval, a release and an Apply act on what was shown, or are refused.

use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::client::Server;
use crate::scene::{Scene, with_kvm};
use crate::user::Ran;

const CHANGED: &str = "has changed";

/// A scene that is held for hidden text, and the nonce of a request to release it.
fn held() -> (Scene, String) {
    let scene = Scene::new("").enrol();
    scene.as_guest("echo '\u{202e}' > hidden");
    scene.does("publish ID").ends(3, "screening: hold");
    let nonce = scene
        .does("approve --release --request ID")
        .ok()
        .stdout
        .trim()
        .to_owned();
    (scene, nonce)
}

fn has_signature(scene: &Scene) -> bool {
    scene
        .ledger()
        .iter()
        .any(|entry| entry.contains(" approved "))
}

#[test]
fn a_link_from_before_a_resume_signs_and_publishes_nothing() {
    let (scene, nonce) = held();
    scene.as_guest("rm hidden");
    Ran::from(with_kvm(&scene, &["resume", &scene.id]).output().unwrap()).ok();
    for subject in [&nonce, "--release ID"] {
        scene
            .does(&format!("approve --yes {subject}"))
            .ends(3, CHANGED);
    }
    assert!(!has_signature(&scene));
    assert_eq!(scene.published(), "");
    scene.does("publish ID").ends(0, "pushed");
}

#[test]
fn nothing_is_approved_while_the_colony_runs() {
    let (scene, nonce) = held();
    // This process stands in for the keeper. Its start time is field 22 of its `stat`.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let started: u64 = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .nth(19)
        .unwrap()
        .parse()
        .unwrap();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let keeper = json!({ "process": { "pid": std::process::id(), "boot": boot.trim(), "started": started } });
    scene.sql(&format!(
        "UPDATE colonies SET status = 'running', stage = NULL, keeper = '{}'",
        keeper.to_string().replace('"', "\\\"")
    ));
    scene
        .does(&format!("approve --yes {nonce}"))
        .ends(3, "still running");
    assert!(!has_signature(&scene));
}

#[test]
fn work_that_changes_after_the_signature_is_not_published() {
    let (scene, nonce) = held();
    // The approver waits for the colony's lock once it has recorded the signature.
    let lock = std::fs::File::create(scene.colony_folder().join("publishing")).unwrap();
    lock.lock().unwrap();
    let mut approve = scene.prefixed(&[], &format!("approve --yes {nonce}"));
    let approver = approve
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    crate::forges::eventually("the signature", || has_signature(&scene).then_some(()));
    scene.as_guest("echo unseen > hidden");
    lock.unlock().unwrap();
    Ran::from(approver.wait_with_output().unwrap()).ends(3, CHANGED);
    assert_eq!(scene.published(), "");
}

#[test]
fn a_new_text_or_finding_is_a_change_too() {
    let github = crate::forges::GitHub::start();
    let scene = Scene::new("publish.approve = ['pull-request']")
        .on(&github, "github", &github.url, "app")
        .enrol();
    scene.as_guest("mkdir $OUT/findings; echo First > $OUT/findings/a.md");
    for script in [
        "echo Second > $OUT/findings/a.md",
        "echo Title > $OUT/pr.md",
    ] {
        scene.does("publish ID").ends(3, "the pull-request waits");
        scene.as_guest(script);
        scene.does("approve --yes ID").ends(3, CHANGED);
    }
    scene.does("publish ID").ends(3, "the pull-request waits");
    scene
        .does("approve --yes --no-merge ID")
        .ends(0, ": Second");
    scene.as_guest("echo Third > $OUT/findings/a.md");
    scene.does("publish ID").ends(3, "the pull-request waits");
}

#[test]
fn an_apply_takes_the_diff_that_was_shown_or_nothing() {
    let scene = Scene::new("");
    let server = Server::start(&scene, |command| command);
    let route = |last: &str| format!("/api/colonies/{}/{last}", scene.id);
    let shown = server.operator.read(&route("diff"))["tree"].take();
    scene.as_guest("echo unseen > later");
    server
        .operator
        .post(&route("apply"), json!({ "tree": "--unclean" }))
        .is(400, "the whole `tree`");
    let refusal = server
        .operator
        .post(&route("apply"), json!({ "tree": shown }));
    assert!(
        refusal.text.contains(CHANGED) || refusal.json()["finished"] == false,
        "{}",
        refusal.text
    );
    scene
        .does(&format!("apply ID --tree {}", shown.as_str().unwrap()))
        .ends(3, CHANGED);
    assert_eq!(scene.sh("git status --short"), "");

    let now: Value = serde_json::from_str(&scene.does("diff --json ID").ok().stdout).unwrap();
    scene
        .does(&format!(
            "apply ID --tree {}",
            now["tree"].as_str().unwrap()
        ))
        .ends(0, "A later");
}

/// An enrolled authenticator.
struct Passkey {
    key: Ed25519KeyPair,
    origin: String,
}

impl Passkey {
    fn enrol(scene: &Scene, server: &Server) -> Self {
        let key = Ed25519KeyPair::from_seed_unchecked(&[9; 32]).unwrap();
        let info = [
            b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00",
            key.public_key().as_ref(),
        ]
        .concat();
        let passkey = json!({
            "name": "ada", "credential": "AQID", "public_key": URL_SAFE_NO_PAD.encode(info), "origin": server.origin(),
        });
        scene.write(
            ".config/skep/passkeys.json",
            &json!({ "version": 1, "passkeys": [passkey] }).to_string(),
        );
        Self {
            key,
            origin: server.origin(),
        }
    }

    /// The body of an approval.
    fn answer(&self, challenge: &Value) -> Value {
        let client_data =
            json!({ "type": "webauthn.get", "challenge": challenge, "origin": self.origin })
                .to_string();
        let data = [digest(&SHA256, b"localhost").as_ref(), &[0b101, 0, 0, 0, 1]].concat();
        let signature = self
            .key
            .sign(&[&data, digest(&SHA256, client_data.as_bytes()).as_ref()].concat());
        let [data, client_data, signature] = [&data, client_data.as_bytes(), signature.as_ref()]
            .map(|it| URL_SAFE_NO_PAD.encode(it));
        let assertion = json!({ "credential": "AQID", "authenticator_data": data, "client_data": client_data, "signature": signature });
        json!({ "approver": "ada", "assertion": assertion })
    }
}

/// Asks for an approval, and returns its route and the one approver's challenges.
fn open_page(scene: &Scene, server: &Server) -> (String, Value) {
    let asked = server
        .operator
        .post(&format!("/api/colonies/{}/approvals", scene.id), json!({}))
        .is(200, "")
        .json();
    let route = format!("/api/approvals/{}", asked["nonce"].as_str().unwrap());
    let challenges = server.operator.read(&route)["approvers"][0].take();
    (route, challenges)
}

#[test]
fn an_open_approval_page_is_refused_once_the_work_has_changed() {
    let (scene, _) = held();
    let server = Server::start(&scene, |command| command);
    let passkey = Passkey::enrol(&scene, &server);
    let (route, challenges) = open_page(&scene, &server);
    scene.as_guest("echo unseen > hidden");
    server
        .operator
        .post(&route, passkey.answer(&challenges["challenge"]))
        .is(409, CHANGED);
    server.operator.get(&route).is(409, CHANGED);
    assert!(!has_signature(&scene));
    assert_eq!(scene.published(), "");
}

#[test]
fn a_passkey_accepts_workflows_only_by_signing_for_them() {
    let scene = crate::workflows::with_secret_in_ci();
    scene.does("publish ID").ends(3, "the push waits");
    let server = Server::start(&scene, |command| command);
    let passkey = Passkey::enrol(&scene, &server);
    let (route, challenges) = open_page(&scene, &server);
    let accept = |challenge: &str| {
        let mut body = passkey.answer(&challenges[challenge]);
        body["accept_workflows"] = true.into();
        server.operator.post(&route, body)
    };
    accept("challenge").is(409, "is for something else");
    accept("workflows_challenge").is(200, "");
    crate::forges::eventually("the push", || {
        (scene.newest("stage") == "pushed").then_some(())
    });

    server
        .operator
        .post(&format!("/api/colonies/{}/withdraw", scene.id), json!({}))
        .is(200, "");
    scene.as_guest("echo more >> README.md");
    scene.does("publish ID").ends(3, "the push waits");
}

#[test]
fn the_cockpit_acts_on_what_its_page_shows() {
    let scene = crate::workflows::with_secret_in_ci();
    let server = Server::start(&scene, |command| command);
    let settings = json!({ "port": server.port, "id": scene.id });
    crate::browser::drive(&scene, "shown.js", settings, |script| {
        scene.sh_with_skep(script)
    });
}
