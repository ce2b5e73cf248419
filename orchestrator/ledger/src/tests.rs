//! Tests of the crate as a whole, with real keys in temporary folders and the real `ssh-keygen`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;
use skep_secrets::Vault;
use tempfile::{TempDir, tempdir};

use crate::envelope::{Envelope, signed_bytes};
use crate::key_format::public_to_der;
use crate::keys::Role;
use crate::*;

/// The keys of an empty ledger, which are made if `config` has none.
fn keys_in(config: &TempDir) -> Keys {
    Keys::open(config.path(), Vault::at(config.path()), true).unwrap()
}

/// Seals the first entry of a ledger.
fn seal(keys: &Keys, candidate: &str, body: Body) -> Result<(Entry, String)> {
    Entry::seal(keys, &Link::START, "amber", candidate, 0, body)
}

/// Seals a chain of entries, each about the candidate beside it.
fn chain(keys: &Keys, bodies: Vec<(&str, Body)>) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut head = Link::START;
    for (candidate, body) in bodies {
        let (entry, _) = Entry::seal(keys, &head, "amber", candidate, 0, body).unwrap();
        head = entry.link();
        entries.push(entry);
    }
    entries
}

/// A grant to push, for the process "1", that expires at the time 9.
fn push_grant(issuer: &str) -> Body {
    Body::Decision(Decision::Grant(Grant {
        permit: Permit::Push,
        issuer: issuer.into(),
        approval: None,
        run: "1".into(),
        expires: 9,
    }))
}

fn consent(approver: &str) -> Consent {
    Consent {
        approver: approver.into(),
        permits: vec![Permit::Merge],
        parent: "p".into(),
        request: "r".into(),
    }
}

#[test]
fn the_hash_tells_where_each_part_ends() {
    assert_ne!(
        candidate_hash("r", "b", "t", "ab", "c"),
        candidate_hash("r", "b", "t", "a", "bc")
    );
    assert_eq!(
        candidate_hash("", "", "", "", "x"),
        sha256(&[&[0; 39][..], b"\x01x"].concat())
    );
}

/// A ledger in which the token `ci` has proposed the candidates "a" and "b", one of them is
/// committed, and a push is granted; and the effect that is then wanted.
struct GrantCase {
    committed: &'static str,
    granted: &'static str,
    issuer: &'static str,
    permit: Permit,
    run: &'static str,
    now: i64,
}

const GRANTED: GrantCase = GrantCase {
    committed: "a",
    granted: "a",
    issuer: "policy",
    permit: Permit::Push,
    run: "1",
    now: 8,
};

impl GrantCase {
    /// The position of the grant that allows the effect on the candidate "a".
    fn check(&self) -> Result<u64, Refusal> {
        let config = tempdir().unwrap();
        let proposal = Body::Proposal(Proposal {
            proposers: vec!["token:ci".into()],
            ..Proposal::default()
        });
        let commit = Body::Execution(Execution {
            grant: None,
            done: Done::Committed { commit: "c".into() },
        });
        let bodies = vec![
            ("a", proposal.clone()),
            ("b", proposal),
            (self.committed, commit),
            (self.granted, push_grant(self.issuer)),
        ];
        let entries = chain(&keys_in(&config), bodies);
        let wanted = Wanted {
            permit: self.permit,
            candidate: "a",
            run: self.run,
            now: self.now,
        };
        check_grant(&entries, wanted).map(|entry| entry.position)
    }
}

#[test]
fn a_grant_allows_its_effect() {
    assert_eq!(GRANTED.check(), Ok(4));
}

#[test]
fn a_grant_is_refused_if_missing_mismatched_expired_stale_the_proposers_or_out_of_order() {
    let refusal_if = |change: fn(&mut GrantCase)| {
        let mut case = GRANTED;
        change(&mut case);
        case.check().unwrap_err()
    };
    assert_eq!(refusal_if(|it| it.permit = Permit::Merge), Refusal::Missing);
    assert_eq!(refusal_if(|it| it.granted = "b"), Refusal::Mismatched);
    assert_eq!(refusal_if(|it| it.now = 9), Refusal::Expired);
    assert_eq!(refusal_if(|it| it.run = "2"), Refusal::OtherRun);
    assert_eq!(refusal_if(|it| it.issuer = "token:CI"), Refusal::ByProposer);
    assert_eq!(
        refusal_if(|it| it.committed = "b"),
        Refusal::OutOfOrder(Permit::Commit)
    );
}

/// The stored text of a first entry, which grants a push.
fn sealed_grant(keys: &Keys) -> Result<String> {
    let (_, text) = seal(keys, "a", push_grant("policy"))?;
    Ok(text)
}

#[test]
fn an_entry_that_another_role_signed_does_not_open() {
    let config = tempdir().unwrap();
    let keys = keys_in(&config);
    let envelope = Envelope::parse(&sealed_grant(&keys).unwrap()).unwrap();
    let payload = envelope.decode().unwrap().payload;

    let signature = keys
        .signing_key(Role::Proposer)
        .unwrap()
        .pair
        .sign(&signed_bytes(&payload));
    let forged = Envelope::new(&payload, keys.id(Role::Proposer), signature.as_ref());
    assert!(Entry::open(&keys, &forged.text()).is_err());
}

#[test]
fn a_key_signs_only_entries_of_its_own_kind() {
    let config = tempdir().unwrap();
    let keys = keys_in(&config);
    let envelope = Envelope::parse(&sealed_grant(&keys).unwrap()).unwrap();
    let grant = envelope.decode().unwrap().payload;
    let signs = |role| keys.signing_key(role).unwrap().sign(&grant).is_ok();
    assert_eq!(
        [Role::Proposer, Role::Policy, Role::Executor].map(signs),
        [false, true, false]
    );
}

#[test]
fn an_edited_entry_does_not_open() {
    let config = tempdir().unwrap();
    let keys = keys_in(&config);
    let envelope = Envelope::parse(&sealed_grant(&keys).unwrap()).unwrap();
    let signed = envelope.decode().unwrap();

    let edited = String::from_utf8_lossy(&signed.payload).replace("push", "merge");
    let forged = Envelope::new(edited.as_bytes(), signed.key_id.into(), &signed.signature);
    assert!(Entry::open(&keys, &forged.text()).is_err());
}

#[test]
fn an_entry_in_another_spelling_does_not_open() {
    let config = tempdir().unwrap();
    let keys = keys_in(&config);
    let text = sealed_grant(&keys).unwrap();
    assert!(Entry::open(&keys, &format!("{text} ")).is_err());
}

#[test]
fn no_keys_are_made_for_a_ledger_that_has_entries() {
    let config = tempdir().unwrap();
    assert!(Keys::open(config.path(), Vault::at(config.path()), false).is_err());
}

#[test]
fn a_key_that_has_gone_is_an_error_and_is_not_made_again() {
    let config = tempdir().unwrap();
    let keys = keys_in(&config);
    fs::remove_file(config.path().join("ledger-keys/policy.key")).unwrap();

    let error = sealed_grant(&keys).unwrap_err();
    assert!(error.to_string().contains("policy.key"));
    assert_eq!(keys_in(&config).ledger_id(), keys.ledger_id());
}

#[test]
fn new_private_keys_are_sealed_and_only_signing_needs_the_vaults_key() {
    let config = tempdir().unwrap();
    let state = tempdir().unwrap();
    let vault = Vault::at(state.path());
    let keys = Keys::open(config.path(), vault.clone(), true).unwrap();
    let envelope = sealed_grant(&keys).unwrap();

    fs::remove_file(vault.key_file()).unwrap();
    let error = sealed_grant(&keys).unwrap_err();
    assert!(error.to_string().contains("vault.key is missing"));
    assert!(Entry::open(&keys, &envelope).is_ok());
}

#[test]
fn plain_keys_sign_the_same_once_they_are_sealed() {
    let config = tempdir().unwrap();
    let vault = Vault::at(config.path());
    Keys::make_plain(config.path()).unwrap();
    let keys = Keys::open(config.path(), vault.clone(), true).unwrap();
    let sign = || {
        [Role::Proposer, Role::Policy, Role::Clerk, Role::Executor].map(|role| {
            keys.signing_key(role)
                .unwrap()
                .pair
                .sign(b"x")
                .as_ref()
                .to_vec()
        })
    };
    let before = sign();
    assert!(Keys::any_plain(config.path()));

    Keys::seal_plain(config.path(), &vault).unwrap();
    assert!(!Keys::any_plain(config.path()));
    assert_eq!(sign(), before);
}

/// A config folder in which "operator" may approve with a new SSH key.
struct SshApprover {
    config: TempDir,
    approvers: Approvers,
    private_file: PathBuf,
    public: String,
}

impl SshApprover {
    fn new() -> Self {
        let config = tempdir().unwrap();
        let private_file = config.path().join("key");
        let status = Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&private_file)
            .status()
            .unwrap();
        assert!(status.success());
        let public = fs::read_to_string(private_file.with_extension("pub")).unwrap();

        // The key is added as an editor on Windows would have saved it.
        let approvers = Approvers::at(config.path());
        let saved = format!("\u{feff}{}\r\n", public.trim());
        approvers.add_ssh_key("operator", &saved).unwrap();
        Self {
            config,
            approvers,
            private_file,
            public,
        }
    }

    /// Signs the consent of `name` to `candidate`, and offers that as an approval of "a".
    fn approve(&self, name: &str, candidate: &str) -> Result<Approval> {
        let message = consent(name).message("amber", candidate);
        let proof = sign_with_ssh(&self.private_file, &message).unwrap();
        self.approvers.accept("amber", "a", consent(name), proof, 9)
    }
}

#[test]
fn a_private_key_is_not_taken_for_a_public_one() {
    let ssh = SshApprover::new();
    let private = fs::read_to_string(&ssh.private_file).unwrap();
    assert!(ssh.approvers.add_ssh_key("operator", &private).is_err());
}

#[test]
fn an_approver_has_a_persons_name() {
    let ssh = SshApprover::new();
    for name in ["skep", "*", "token:ci", "a b"] {
        let added = ssh.approvers.add_ssh_key(name, &ssh.public);
        assert!(added.is_err(), "{name}");
    }
}

#[test]
fn an_ssh_approval_needs_the_named_persons_key() {
    let ssh = SshApprover::new();
    assert!(ssh.approve("operator", "a").is_ok());
    assert!(ssh.approve("other", "a").is_err());
}

#[test]
fn an_ssh_approval_holds_only_for_the_candidate_that_was_signed() {
    let ssh = SshApprover::new();
    assert!(ssh.approve("operator", "b").is_err());

    let approval = ssh.approve("operator", "a").unwrap();
    assert!(seal(&keys_in(&ssh.config), "b", Body::Approval(approval)).is_err());
}

#[test]
fn a_removed_approver_loses_a_key_that_is_listed_for_several() {
    let ssh = SshApprover::new();
    let line = format!("ada,operator {}", ssh.public);
    fs::write(ssh.config.path().join("allowed-signers"), line).unwrap();
    assert!(ssh.approvers.remove("operator").unwrap());
    assert!(ssh.approve("operator", "a").is_err());
    assert!(ssh.approve("ada", "a").is_ok());
}

#[test]
fn an_ssh_approval_outlasts_its_keys_removal_only_as_a_record() {
    let ssh = SshApprover::new();
    let approval = ssh.approve("operator", "a").unwrap();
    assert!(ssh.approvers.remove("operator").unwrap());
    assert!(ssh.approvers.still_allow(&approval).is_err());

    let (entry, _) = seal(&keys_in(&ssh.config), "a", Body::Approval(approval)).unwrap();
    assert_eq!(entry.signer, "operator");
}

/// What a browser and an authenticator put into an assertion.
struct Ceremony {
    approver: &'static str,
    candidate: &'static str,
    origin: &'static str,
    relying_party: &'static str,
    flags: u8,
    /// Further bytes under the signature, which make it wrong.
    extra_signed: &'static [u8],
}

const GENUINE: Ceremony = Ceremony {
    approver: "operator",
    candidate: "a",
    origin: "http://localhost:1",
    relying_party: "localhost",
    flags: 0b101,
    extra_signed: b"",
};

impl Ceremony {
    fn assertion(&self, pair: &Ed25519KeyPair) -> Assertion {
        let message = consent(self.approver).message("amber", self.candidate);
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, &message));
        let client =
            json!({ "type": "webauthn.get", "challenge": challenge, "origin": self.origin });
        let client = client.to_string();

        let party_hash = digest(&SHA256, self.relying_party.as_bytes());
        let data = [party_hash.as_ref(), &[self.flags, 0, 0, 0, 0]].concat();
        let client_hash = digest(&SHA256, client.as_bytes());
        let signature = pair.sign(&[&data, client_hash.as_ref(), self.extra_signed].concat());
        Assertion {
            credential: "id".into(),
            authenticator_data: URL_SAFE_NO_PAD.encode(data),
            client_data: URL_SAFE_NO_PAD.encode(client),
            signature: URL_SAFE_NO_PAD.encode(signature),
        }
    }
}

/// Whether the candidate "a" is approved by [`GENUINE`] with this change, when "operator" has
/// enrolled the passkey.
fn passkey_approves_if(change: fn(&mut Ceremony)) -> bool {
    let config = tempdir().unwrap();
    let approvers = Approvers::at(config.path());
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let passkey = Passkey {
        name: "operator".into(),
        credential: "id".into(),
        public_key: URL_SAFE_NO_PAD.encode(public_to_der(pair.public_key().as_ref()).unwrap()),
        origin: GENUINE.origin.into(),
    };
    approvers.add_passkey(passkey).unwrap();

    let mut ceremony = GENUINE;
    change(&mut ceremony);
    let proof = Proof::Passkey(ceremony.assertion(&pair));
    approvers
        .accept("amber", "a", consent(ceremony.approver), proof, 9)
        .is_ok()
}

#[test]
fn a_passkey_approves_on_any_port_of_its_site() {
    assert!(passkey_approves_if(|it| it.origin = "http://localhost:2"));
}

#[test]
fn a_passkey_approves_only_for_its_owner() {
    assert!(!passkey_approves_if(|it| it.approver = "other"));
}

#[test]
fn a_passkey_approves_only_the_candidate_that_was_signed() {
    assert!(!passkey_approves_if(|it| it.candidate = "b"));
}

#[test]
fn a_passkey_approves_only_on_its_own_site() {
    assert!(!passkey_approves_if(
        |it| it.origin = "http://localhost.test"
    ));
    assert!(!passkey_approves_if(|it| it.relying_party = "other.test"));
}

#[test]
fn a_passkey_approves_only_with_its_user_verified() {
    assert!(!passkey_approves_if(|it| it.flags = 0b001));
}

#[test]
fn a_passkey_approves_only_with_a_signature_that_holds() {
    assert!(!passkey_approves_if(|it| it.extra_signed = b"x"));
}

#[test]
fn only_the_last_line_of_a_message_is_an_anchor() {
    let anchor = Anchor {
        ledger: "l".into(),
        head: Link {
            position: 3,
            hash: STANDARD.encode("h"),
        },
    };
    let at_the_end = format!("Title\n\nSkep-Ledger: x 1 y\n\n{anchor}\n");
    let before_the_end = format!("Title\n\n{anchor}\nmore");
    assert_eq!(Anchor::in_message(&at_the_end), Some(anchor));
    assert_eq!(Anchor::in_message(&before_the_end), None);
}
