//! What comes through the relay, and what does not.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpStream};

use serde_json::json;

use crate::relay::{FIRST_TUNNEL_PORT, Https, Passkey, wait_until};
use crate::user::User;
use crate::{NAME, start_server, while_serving};

/// How many connections the manual says may come through the relay at once.
const MAX_VISITORS: usize = 128;

#[test]
fn a_browser_signs_in_and_writes_through_the_relay() {
    while_serving(|scene| {
        scene.stranger.get("/").is(200, "<html");
        let browser = scene.stranger.signed_in(&scene.user);
        let reply = browser.send("PUT", "/api/freeze", r#"{"frozen": true}"#);
        reply.is(200, "");
        assert_eq!(scene.server.operator.read("/api/overview")["frozen"], true);
    });
}

#[test]
fn a_person_enrols_a_passkey_and_signs_in_with_it_through_the_relay() {
    while_serving(|scene| {
        let add = ["person", "add", "grace", "--role", "approver"];
        scene.user.skep(&add).ok();
        let passkey = Passkey::enrol(&scene.stranger, &scene.user, &["person", "link", "grace"]);
        assert_eq!(passkey.sign_in().read("/api/session")["person"], "grace");
    });
}

#[test]
fn two_installs_share_one_relay() {
    while_serving(|mut scene| {
        let other = User::with(&[]);
        let _server = start_server(&other, &scene.relay);
        let second = scene.relay.serve(&other, "other.example.com");

        // Each token is known only to its own install.
        scene.operator.get("/api/session").is(200, "");
        second.operator(&other).get("/api/session").is(200, "");
    });
}

#[test]
fn the_status_needs_a_sign_in_through_the_relay() {
    while_serving(|scene| {
        scene.stranger.get("/api/status").is(401, "not signed in");
        scene.operator.get("/api/status").is(200, "version");
    });
}

#[test]
fn a_tunnelled_request_for_another_host_is_refused() {
    while_serving(|scene| {
        let local = format!("localhost:{}", scene.server.port);
        for host in [&local, "other.example.com", "skep.example.com:8443", ""] {
            let reply = scene.operator.with("Host", host).get("/api/session");
            reply.is(421, "goes only by skep.example.com");
        }
    });
}

/// Connects to the tunnel's port on the relay, as HAProxy does.
fn past_haproxy() -> TcpStream {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, FIRST_TUNNEL_PORT)).unwrap();
    let line = b"PROXY TCP4 127.0.0.1 127.0.0.1 50000 443\r\n";
    socket.write_all(line).unwrap();
    socket
}

#[test]
fn a_handshake_for_another_name_is_shown_no_certificate() {
    while_serving(|scene| {
        scene.stranger.shake_hands(past_haproxy()).unwrap();
        let other = scene.relay.client("other.example.com");
        let error = other.shake_hands(past_haproxy()).unwrap_err();
        assert!(!error.to_string().contains("certificate"), "{error}");
    });
}

#[test]
fn a_tunnelled_write_needs_the_exact_origin_even_with_a_token() {
    while_serving(|scene| {
        let freeze = |client: &Https| client.send("PUT", "/api/freeze", r#"{"frozen": true}"#);
        let wanted = format!("Origin: https://{NAME}");
        freeze(&scene.operator.without("Origin")).is(403, &wanted);
        for origin in [
            "http://skep.example.com",
            "https://skep.example.com:8443",
            "https://other.example.com",
            &scene.server.origin(),
        ] {
            freeze(&scene.operator.with("Origin", origin)).is(403, &wanted);
        }
        freeze(&scene.operator).is(200, "");
    });
}

#[test]
fn a_browser_is_told_never_to_use_plain_http() {
    while_serving(|scene| {
        let head = scene.stranger.get("/").head;
        assert!(
            head.contains("strict-transport-security: max-age="),
            "{head}"
        );
    });
}

fn guess_until_blocked(stranger: &Https) {
    wait_until("the guesses are blocked", || {
        let reply = stranger.post("/api/session", json!({ "code": "wrong" }));
        reply.status == 429
    });
}

#[test]
fn a_strangers_guesses_lock_no_local_user_out() {
    while_serving(|scene| {
        // The stranger's address is 127.0.0.1 too.
        guess_until_blocked(&scene.stranger);
        let local = scene.server.session(&scene.user);
        local.get("/api/session").is(200, "");
    });
}

#[test]
fn a_strangers_guesses_lock_no_other_address_out() {
    while_serving(|scene| {
        guess_until_blocked(&scene.stranger);
        let mut elsewhere = scene.stranger.clone();
        elsewhere.address = Ipv6Addr::LOCALHOST.into();
        let browser = elsewhere.signed_in(&scene.user);
        browser.get("/api/session").is(200, "");
    });
}

fn is_closed(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    matches!(socket.read(&mut [0]), Ok(0))
}

#[test]
fn a_visitor_over_the_limit_waits_until_a_silent_one_is_dropped() {
    while_serving(|scene| {
        let silent = Vec::from_iter((0..MAX_VISITORS).map(|_| past_haproxy()));
        let stream = scene.stranger.shake_hands(past_haproxy()).unwrap();
        let reply = scene.stranger.send_on(stream, "GET", "/", "");
        reply.unwrap().is(200, "");
        assert!(silent.iter().any(is_closed));
    });
}

#[test]
fn a_connection_that_never_shakes_hands_is_closed() {
    while_serving(|_scene| {
        let silent = past_haproxy();
        wait_until("it is closed", || is_closed(&silent));
    });
}
