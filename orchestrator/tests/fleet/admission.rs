//! Whom a hub serves.

use skep_fleet::member::Dialer;
use skep_fleet::protocol::{Purpose, Refusal};

use crate::Scene;
use crate::hub::stand_in::{Allocation, StandIn, begin_launch};
use crate::story::assert_has;
use crate::user::Ran;

#[track_caller]
fn assert_is_refused(dialer: &Dialer) {
    let answer = dialer.dial(Purpose::Brief);
    assert!(matches!(answer, Err(Refusal::Final(_))), "{answer:?}");
}

/// Launches a colony whose keeper has not dialled yet.
fn placed(scene: &Scene) -> Allocation {
    let mut starter = begin_launch(&scene.hub, "--on a -- true");
    std::thread::spawn(move || starter.wait());
    scene.member.next_allocation()
}

#[test]
fn a_keeper_gets_its_own_colonys_spec_and_secrets() {
    let scene = Scene::new("");
    let keeper = scene.launch("--secret DEPLOY@deploy.test");
    assert_eq!(keeper.brief().spec.id, keeper.id());
    let secrets = keeper
        .secrets
        .named()
        .map(|(name, value)| (name, value.expose().to_owned()));
    assert_eq!(Vec::from_iter(secrets), [("DEPLOY", crate::secret_value())]);
}

#[test]
fn a_keeper_gets_no_secret_of_another_colony() {
    let scene = Scene::new("");
    let _other = scene.launch("--secret DEPLOY@deploy.test");
    assert_eq!(scene.launch("").secrets.named().count(), 0);
}

#[test]
fn an_identity_that_nomad_has_not_signed_is_refused() {
    let scene = Scene::new("");
    let allocation = placed(&scene);
    let mut forger = scene.member.dialer(&allocation);
    let other = placed(&scene);
    let (claims, _) = allocation.identity.rsplit_once('.').unwrap();
    let (_, other_signature) = other.identity.rsplit_once('.').unwrap();
    forger.hello.identity = format!("{claims}.{other_signature}");
    assert_is_refused(&forger);
    scene
        .member
        .dialer(&allocation)
        .dial(Purpose::Brief)
        .unwrap();
}

#[test]
fn one_colonys_identity_does_not_open_another_colony() {
    let scene = Scene::new("");
    let own = placed(&scene);
    let mut intruder = scene.member.dialer(&placed(&scene));
    intruder.hello.identity = own.identity;
    assert_is_refused(&intruder);
}

#[test]
fn an_identity_is_of_no_use_to_another_member() {
    let scene = Scene::new("");
    let thief = StandIn::join(&scene.hub, "b");
    assert_is_refused(&thief.dialer(&placed(&scene)));
}

#[test]
fn an_identity_is_of_no_use_once_its_keeper_has_come() {
    let scene = Scene::new("");
    let keeper = scene.launch("");
    assert_is_refused(&scene.member.dialer(&keeper.allocation));
}

#[test]
fn a_member_of_another_fleet_cannot_shake_hands() {
    let scene = Scene::new("");
    let other = Scene::new("");
    let identity = ".local/state/skep/member/identity.pem";
    let allocation = placed(&scene);
    std::fs::copy(other.member.path(identity), scene.member.path(identity)).unwrap();
    let answer = scene.member.dialer(&allocation).dial(Purpose::Brief);
    assert!(matches!(answer, Err(Refusal::Later(_))), "{answer:?}");
}

#[test]
fn a_removed_member_is_refused() {
    let scene = Scene::new("");
    let keeper = scene.launch("");
    scene.hub.does("fleet remove a").ok();
    let answer = keeper.dialer.dial(Purpose::Secrets);
    assert_has(&format!("{answer:?}"), "has been removed from the fleet");
}

#[test]
fn a_member_of_another_version_is_refused_with_the_fix() {
    let scene = Scene::new("");
    let starter = begin_launch(&scene.hub, "--on fleet -- true");
    let mut dialer = scene.member.dialer(&scene.member.next_allocation());
    dialer.hello.version = "9.9.9".to_owned();
    assert_is_refused(&dialer);

    let ran = Ran::from(starter.wait_with_output().unwrap());
    assert_ne!(ran.code, Some(0));
    assert_has(&ran.stderr, "a cannot run the colony: it runs skep 9.9.9");
    assert_has(
        &scene.hub.does("fleet status").stderr,
        "install the same on both",
    );
}
