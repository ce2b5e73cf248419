use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use crate::envelope::{Envelope, signed_bytes};
use crate::keys::{PUBLIC_START, Role};
use crate::*;

fn chain(keys: &Keys, bodies: Vec<(&str, Body)>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for (candidate, body) in bodies {
        let after = entries.last().map_or(Link::START, Entry::link);
        entries.push(Entry::seal(keys, &after, "amber", candidate, 0, body).unwrap().0);
    }
    entries
}

fn grant(permit: Permit, issuer: &str) -> Body {
    Body::Decision(Decision::Grant(Grant {
        permit,
        issuer: issuer.into(),
        approval: None,
        run: "1".into(),
        expires: 9,
    }))
}

fn consent(approver: &str) -> Consent {
    Consent { approver: approver.into(), permits: vec![Permit::Merge], parent: "p".into(), request: "r".into() }
}

#[test]
fn the_hash_tells_where_each_part_ends() {
    assert_ne!(candidate_hash("r", "b", "t", "ab", "c"), candidate_hash("r", "b", "t", "a", "bc"));
    assert_eq!(candidate_hash("", "", "", "", "x"), sha256(&[&[0; 39][..], b"\x01x"].concat()));
}

#[test]
fn a_grant_is_refused_if_missing_mismatched_expired_stale_the_proposers_or_out_of_order() {
    let config = tempfile::tempdir().unwrap();
    let keys = Keys::open(config.path(), true).unwrap();
    let proposal = Body::Proposal(Proposal { proposers: vec!["token:ci".into()], ..Proposal::default() });
    let committed = Body::Execution(Execution { grant: None, done: Done::Committed { commit: "c".into() } });
    let push = Wanted { permit: Permit::Push, candidate: "a", run: "1", now: 8 };
    let judge = |committed_for, granted_for, issuer, wanted| {
        let proposals = ["a", "b"].map(|candidate| (candidate, proposal.clone()));
        let rest = [(committed_for, committed.clone()), (granted_for, grant(Permit::Push, issuer))];
        check_grant(&chain(&keys, [proposals, rest].concat()), wanted).map(|entry| entry.position)
    };
    assert_eq!(judge("a", "a", "policy", push), Ok(4));
    assert_eq!(judge("a", "a", "policy", Wanted { permit: Permit::Merge, ..push }), Err(Refusal::Missing));
    assert_eq!(judge("a", "b", "policy", push), Err(Refusal::Mismatched));
    assert_eq!(judge("a", "a", "policy", Wanted { now: 9, ..push }), Err(Refusal::Expired));
    assert_eq!(judge("a", "a", "policy", Wanted { run: "2", ..push }), Err(Refusal::OtherRun));
    assert_eq!(judge("a", "a", "token:CI", push), Err(Refusal::ByProposer));
    assert_eq!(judge("b", "a", "policy", push), Err(Refusal::OutOfOrder(Permit::Commit)));
}

#[test]
fn an_entry_opens_only_unchanged_and_signed_by_its_own_role() {
    let config = tempfile::tempdir().unwrap();
    let keys = Keys::open(config.path(), true).unwrap();
    let (_, text) = Entry::seal(&keys, &Link::START, "amber", "a", 0, grant(Permit::Push, "policy")).unwrap();
    let envelope: Envelope = serde_json::from_str(&text).unwrap();
    let (payload, keyid, signature) = envelope.parts().unwrap();
    let by_proposer = keys.sign(Role::Proposer, &signed_bytes(&payload)).unwrap();
    let edited = String::from_utf8_lossy(&payload).replace("push", "merge");
    let forged = [
        Envelope::new(&payload, keys.id(Role::Proposer), &by_proposer).text(),
        Envelope::new(edited.as_bytes(), keyid.into(), &signature).text(),
        format!("{text} "),
    ];
    assert!(forged.iter().all(|text| Entry::open(&keys, text).is_err()));
}

#[test]
fn a_key_that_has_gone_is_an_error_and_is_not_made_again() {
    let config = tempfile::tempdir().unwrap();
    assert!(Keys::open(config.path(), false).is_err());
    let keys = Keys::open(config.path(), true).unwrap();
    std::fs::remove_file(config.path().join("ledger-keys/policy.key")).unwrap();
    let sealed = Entry::seal(&keys, &Link::START, "amber", "a", 0, grant(Permit::Push, "policy"));
    assert!(sealed.unwrap_err().to_string().contains("policy.key"));
    assert_eq!(Keys::open(config.path(), true).unwrap().ledger_id(), keys.ledger_id());
}

#[test]
fn an_ssh_approval_needs_the_named_persons_key_and_outlasts_its_removal_only_as_a_record() {
    let config = tempfile::tempdir().unwrap();
    let (approvers, key) = (Approvers::at(config.path()), config.path().join("key"));
    let mut keygen = std::process::Command::new("ssh-keygen");
    assert!(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key).status().unwrap().success());
    let public = std::fs::read_to_string(key.with_extension("pub")).unwrap();
    assert!(approvers.add_ssh_key("operator", &std::fs::read_to_string(&key).unwrap()).is_err());
    assert!(["skep", "*", "token:ci", "a b"].iter().all(|name| approvers.add_ssh_key(name, &public).is_err()));
    approvers.add_ssh_key("operator", &format!("\u{feff}{}\r\n", public.trim())).unwrap();

    let accept = |name, signed_for| {
        let proof = sign_with_ssh(&key, &consent(name).message("amber", signed_for)).unwrap();
        approvers.accept("amber", "a", consent(name), proof, 9)
    };
    assert!(accept("other", "a").is_err() && accept("operator", "b").is_err());
    let approval = accept("operator", "a").unwrap();
    assert!(approvers.remove("operator").unwrap() && approvers.still_allow(&approval).is_err());
    let keys = Keys::open(config.path(), true).unwrap();
    let seal = |candidate| Entry::seal(&keys, &Link::START, "amber", candidate, 0, Body::Approval(approval.clone()));
    assert_eq!(seal("a").unwrap().0.signer, "operator");
    assert!(seal("b").is_err());
}

#[test]
fn a_passkey_approves_only_this_message_on_its_own_site_with_its_user_verified() {
    let config = tempfile::tempdir().unwrap();
    let (approvers, pair) = (Approvers::at(config.path()), Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
    let public_key = URL_SAFE_NO_PAD.encode([PUBLIC_START, pair.public_key().as_ref()].concat());
    let origin = "http://localhost:1".into();
    approvers.add_passkey(Passkey { name: "operator".into(), credential: "id".into(), public_key, origin }).unwrap();
    let accept = |name, candidate, origin: &str, party: &str, flags: u8, spoil: &[u8]| {
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, &consent(name).message("amber", candidate)));
        let client = json!({ "type": "webauthn.get", "challenge": challenge, "origin": origin }).to_string();
        let data = [digest(&SHA256, party.as_bytes()).as_ref(), &[flags, 0, 0, 0, 0]].concat();
        let signature = pair.sign(&[&data, digest(&SHA256, client.as_bytes()).as_ref(), spoil].concat());
        let [authenticator_data, client_data, signature] =
            [&data, client.as_bytes(), signature.as_ref()].map(|bytes| URL_SAFE_NO_PAD.encode(bytes));
        let assertion = Assertion { credential: "id".into(), authenticator_data, client_data, signature };
        approvers.accept("amber", "a", consent(name), Proof::Passkey(assertion), 9).is_ok()
    };
    assert!(accept("operator", "a", "http://localhost:2", "localhost", 5, b""));
    assert!(!accept("other", "a", "http://localhost:1", "localhost", 5, b""));
    assert!(!accept("operator", "b", "http://localhost:1", "localhost", 5, b""));
    assert!(!accept("operator", "a", "http://localhost.test", "localhost", 5, b""));
    assert!(!accept("operator", "a", "http://localhost:1", "other.test", 5, b""));
    assert!(!accept("operator", "a", "http://localhost:1", "localhost", 1, b""));
    assert!(!accept("operator", "a", "http://localhost:1", "localhost", 5, b"x"));
}

#[test]
fn only_the_last_line_of_a_message_is_an_anchor() {
    let anchor = Anchor { ledger: "l".into(), head: Link { position: 3, hash: STANDARD.encode("h") } };
    assert_eq!(Anchor::in_message(&format!("Title\n\nSkep-Ledger: x 1 y\n\n{anchor}\n")), Some(anchor.clone()));
    assert_eq!(Anchor::in_message(&format!("Title\n\n{anchor}\nmore")), None);
}
