//! What goes on by itself once it is set up.

use crate::relay::{self, FIRST_TUNNEL_PORT, Relay, await_state, wait_until};
use crate::{Scene, await_problem, in_own_network, start_server, while_serving};

#[test]
fn it_reconnects_when_the_relay_is_back() {
    while_serving(|mut scene| {
        scene.relay.kill_sshd();
        await_problem(&scene.user, "check that its sshd runs");
        scene.relay.start_sshd();
        await_state(&scene.user, "serving");
        scene.operator.get("/api/session").is(200, "");
    });
}

#[test]
fn a_relay_with_another_key_is_refused_until_that_is_pinned() {
    while_serving(|mut scene| {
        scene.relay.kill_sshd();
        let key = scene.relay.new_host_key();
        scene.relay.start_sshd();
        scene.remote(&["enable"]);
        await_problem(&scene.user, "does not have the pinned key");

        scene.remote(&["enable", "--relay-key", &key]);
        await_state(&scene.user, "serving");
    });
}

#[test]
fn ssh_dies_with_the_server() {
    while_serving(|scene| {
        drop(scene.server);
        wait_until("the port is free", || {
            !relay::is_listening(FIRST_TUNNEL_PORT)
        });
    });
}

#[test]
fn a_server_that_restarts_keeps_its_certificate() {
    while_serving(|mut scene| {
        let before = scene.certificate();
        scene.server.process.kill().unwrap();
        await_state(&scene.user, "no-server");
        scene.server = start_server(&scene.user, &scene.relay);
        await_state(&scene.user, "serving");
        assert_eq!(scene.certificate(), before);
    });
}

#[test]
fn without_the_vaults_key_it_does_not_claim_to_serve() {
    while_serving(|mut scene| {
        scene.server.process.kill().unwrap();
        await_state(&scene.user, "no-server");
        scene.user.sh("rm ~/.local/state/skep/vault.key");
        scene.server = start_server(&scene.user, &scene.relay);
        await_problem(&scene.user, "vault.key is missing");
        assert_eq!(relay::status(&scene.user)["state"], "certifying");
    });
}

#[test]
fn a_certificate_that_nears_its_end_is_replaced() {
    in_own_network(|| {
        let scene = Scene::on(Relay::with_certificates_for(6));
        let expires = || relay::status(&scene.user)["certificate_expires"].as_i64();
        let first = expires().unwrap();
        // The client refuses a certificate that has ended.
        wait_until("the first has ended", || skep_store::now() > first);
        wait_until("another is shown", || scene.stranger.connect().is_ok());
    });
}
