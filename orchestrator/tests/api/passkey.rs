//! Enrolment and approval, with an authenticator written here that follows WebAuthn's formats. The
//! cockpit's test uses a browser's authenticator.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::client::{Client, Reply, Server, code};
use crate::serve;
use crate::user::User;

/// What comes before an Ed25519 key in a SubjectPublicKeyInfo.
const KEY_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// The authenticator's flags (user present, user verified), and a signature count of 1.
const FLAGS_AND_COUNT: &[u8] = &[0b101, 0, 0, 0, 1];

pub fn enrols_and_approves(user: &User, server: &Server, id: &str) {
    let enrolment = Enrolment::begin(user, server);
    enrolment.send(enrolment.body(&key())).is(200, "reviewer");
    approves(user, server, &key(), id);
}

pub fn key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap()
}

pub fn encode(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// What a browser tells an authenticator about a request.
fn client_data(server: &Server, kind: &str, challenge: &Value) -> Vec<u8> {
    json!({ "type": kind, "challenge": challenge, "origin": server.origin() })
        .to_string()
        .into_bytes()
}

/// The body of an approval that answers `challenge`.
fn signed_approval(server: &Server, key: &Ed25519KeyPair, challenge: &Value) -> Value {
    json!({ "approver": "reviewer", "assertion": assertion(server, key, challenge) })
}

/// What an authenticator with `key` answers to `challenge`.
pub fn assertion(server: &Server, key: &Ed25519KeyPair, challenge: &Value) -> Value {
    let client_data = client_data(server, "webauthn.get", challenge);
    let authenticator_data = [digest(&SHA256, b"localhost").as_ref(), FLAGS_AND_COUNT].concat();
    let signature =
        key.sign(&[&authenticator_data, digest(&SHA256, &client_data).as_ref()].concat());
    json!({
        "credential": "AQID",
        "authenticator_data": encode(&authenticator_data),
        "client_data": encode(&client_data),
        "signature": encode(signature.as_ref()),
    })
}

/// A browser that has opened a link to enrol a passkey.
pub struct Enrolment<'a> {
    server: &'a Server,
    browser: Client,
    code: String,
    challenge: Value,
}

impl<'a> Enrolment<'a> {
    fn begin(user: &User, server: &'a Server) -> Self {
        Self::open(server, code(user, &["approver", "add", "reviewer"]))
    }

    pub fn open(server: &'a Server, code: String) -> Self {
        let browser = server.nobody().with("Origin", &server.origin());
        let mut options = browser
            .post("/api/enrolment/options", json!({ "code": code }))
            .is(200, "challenge")
            .json();
        Self {
            server,
            browser,
            code,
            challenge: options["challenge"].take(),
        }
    }

    /// The body that enrols `key` with this link.
    pub fn body(&self, key: &Ed25519KeyPair) -> Value {
        let public_key = [KEY_START, key.public_key().as_ref()].concat();
        let data = client_data(self.server, "webauthn.create", &self.challenge);
        json!({
            "code": self.code,
            "credential": "AQID",
            "public_key": encode(&public_key),
            "client_data": encode(&data),
        })
    }

    pub fn send(&self, body: Value) -> Reply {
        self.browser.post("/api/enrolment", body)
    }
}

#[test]
fn no_token_enrols_a_passkey() {
    let user = User::with(&[]);
    let server = serve(&user);
    let body = Enrolment::begin(&user, &server).body(&key());
    let reply = server.operator.post("/api/enrolment", body);
    reply.is(403, "no token enrols");
}

#[test]
fn a_passkey_for_another_challenge_is_refused() {
    let user = User::with(&[]);
    let server = serve(&user);
    let mut enrolment = Enrolment::begin(&user, &server);
    enrolment.challenge = json!("other");
    let reply = enrolment.send(enrolment.body(&key()));
    reply.is(400, "not made for this link");
}

#[test]
fn a_bad_passkey_leaves_the_link_unspent() {
    let user = User::with(&[]);
    let server = serve(&user);
    let enrolment = Enrolment::begin(&user, &server);

    let mut bad = enrolment.body(&key());
    bad["public_key"] = encode(b"no key").into();
    enrolment.send(bad).is(400, "none of ES256");
    enrolment.send(enrolment.body(&key())).is(200, "reviewer");
}

#[test]
fn a_link_enrols_only_one_of_the_passkeys_that_come_at_once() {
    let user = User::with(&[]);
    let server = serve(&user);
    let enrolment = Enrolment::begin(&user, &server);

    let enrol = |credential: u8| {
        let mut body = enrolment.body(&key());
        body["credential"] = encode(&[credential]).into();
        enrolment.send(body).status
    };
    let mut statuses = std::thread::scope(|scope| {
        let attempts = [1, 2, 3, 4].map(|credential| scope.spawn(move || enrol(credential)));
        attempts.map(|attempt| attempt.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [200, 401, 401, 401]);
    let enrolled = server.operator.read("/api/approvers");
    assert_eq!(enrolled["items"].as_array().unwrap().len(), 1);
}

fn approves(user: &User, server: &Server, key: &Ed25519KeyPair, id: &str) {
    user.configure("publish.approve = 'push'");
    let session = server.session(user);
    let at = |rest: &str| format!("/api/colonies/{id}/{rest}");

    let freeze = |frozen: bool| {
        session
            .send(
                "PUT",
                "/api/freeze",
                &json!({ "frozen": frozen }).to_string(),
            )
            .is(200, "")
    };
    freeze(true);
    for route in ["publish", "merge", "update", "fix", "review"] {
        session.post(&at(route), json!({})).is(409, "freeze");
    }
    freeze(false);

    let wait_for_stage = |stage: &str| {
        let mut changes = session.get(&at("stream"));
        while changes.event().unwrap().2["stage"] != stage {}
    };
    let refused = session.post(&at("publish"), json!({}));
    assert!(
        refused.status == 409 || refused.json()["finished"] == false,
        "{}",
        refused.text
    );
    wait_for_stage("needs-approval");

    let nonce = session
        .post(&at("approvals"), json!({}))
        .is(200, "/#/approve/")
        .json()["nonce"]
        .take();
    let page = format!("/api/approvals/{}", nonce.as_str().unwrap());
    session.get(&page).is(200, "+made");
    let challenge = session.read(&page)["approvers"][0]["challenge"].take();
    let signed = |challenge: &Value| signed_approval(server, key, challenge);

    assert!(
        session
            .post(&page, signed(&json!("other")))
            .text
            .contains("is for something else")
    );
    assert_eq!(user.sh("git -C ../origin.git branch --list 'skep/*'"), "");
    session.post(&page, signed(&challenge)).is(200, "");
    wait_for_stage("pushed");
    assert_eq!(
        user.sh(&format!("git -C ../origin.git show skep/{id}:made.txt")),
        "made\n"
    );
    session.post(&page, signed(&challenge)).is(404, "");
    session.get(&at("report")).is(200, r#""signer":"reviewer""#);
    assert_eq!(session.read("/api/ledger/verification")["ok"], true);
}
