//! Enrolment and approval, with an authenticator that follows WebAuthn's formats. The cockpit's test has a browser's.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::client::{Server, code};
use crate::user::User;

/// What comes before an Ed25519 key in a SubjectPublicKeyInfo.
const KEY_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub fn enrols_and_approves(user: &User, server: &Server, id: &str) {
    let (key, encode) =
        (Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap(), |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes));
    let client_data = |kind: &str, challenge: &Value| {
        json!({ "type": kind, "challenge": challenge, "origin": server.origin() }).to_string().into_bytes()
    };
    let (code, browser) =
        (code(user, &["approver", "add", "reviewer"]), server.nobody().with("Origin", &server.origin()));
    let options = browser.post("/api/enrolment/options", json!({ "code": code })).is(200, "reviewer").json();
    let created = |challenge: &Value| {
        let (public_key, data) =
            ([KEY_START, key.public_key().as_ref()].concat(), client_data("webauthn.create", challenge));
        json!({ "code": code, "credential": "AQID", "public_key": encode(&public_key), "client_data": encode(&data) })
    };
    server.operator.post("/api/enrolment", created(&options["challenge"])).is(403, "no token enrols");
    browser.post("/api/enrolment", created(&json!("other"))).is(400, "not made for this link");
    browser.post("/api/enrolment", created(&options["challenge"])).is(200, "reviewer");
    browser.post("/api/enrolment", created(&options["challenge"])).is(401, "has been used");

    user.configure("publish.approve = 'push'");
    let (session, at) = (server.session(user), |rest: &str| format!("/api/colonies/{id}/{rest}"));
    let freeze =
        |frozen: bool| session.send("PUT", "/api/freeze", &json!({ "frozen": frozen }).to_string()).is(200, "");
    freeze(true);
    for route in ["publish", "merge", "update", "fix", "review"] {
        session.post(&at(route), json!({})).is(409, "freeze");
    }
    freeze(false);
    let reaches = |stage: &str| {
        let mut changes = session.get(&at("stream"));
        while changes.event().unwrap().2["stage"] != stage {}
    };
    let refused = session.post(&at("publish"), json!({}));
    assert!(refused.status == 409 || refused.json()["finished"] == false, "{}", refused.text);
    reaches("needs-approval");
    let nonce = session.post(&at("approvals"), json!({})).is(200, "/#/approve/").json()["nonce"].take();
    let page = format!("/api/approvals/{}", nonce.as_str().unwrap());
    session.get(&page).is(200, "+made");
    let challenge = session.read(&page)["approvers"][0]["challenge"].take();
    let signed = |challenge: &Value| {
        let said = client_data("webauthn.get", challenge);
        let data = [digest(&SHA256, b"localhost").as_ref(), &[0b101, 0, 0, 0, 1]].concat();
        let signature = key.sign(&[&data, digest(&SHA256, &said).as_ref()].concat());
        let [data, said, signature] = [&data, &said, signature.as_ref()].map(encode);
        let assertion =
            json!({ "credential": "AQID", "authenticator_data": data, "client_data": said, "signature": signature });
        json!({ "approver": "reviewer", "assertion": assertion })
    };
    assert!(session.post(&page, signed(&json!("other"))).text.contains("is for something else"));
    assert_eq!(user.sh("git -C ../origin.git branch --list 'skep/*'"), "");
    session.post(&page, signed(&challenge)).is(200, "");
    reaches("pushed");
    assert_eq!(user.sh(&format!("git -C ../origin.git show skep/{id}:made.txt")), "made\n");
    session.post(&page, signed(&challenge)).is(404, "");
    session.get(&at("report")).is(200, r#""signer":"reviewer""#);
    assert_eq!(session.read("/api/ledger/verification")["ok"], true);
}
