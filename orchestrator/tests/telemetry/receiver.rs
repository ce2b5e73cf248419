//! A `skep serve` as the receiver.

use serde_json::{Value, json};

use crate::client::Server;
use crate::collector::wait_until;
use crate::user::User;
use crate::{Scene, serve};

const HEARTBEAT: &str = "/api/telemetry/heartbeat";
const USAGE: &str = "/api/telemetry/usage";

fn receiver() -> (User, Server) {
    let user = User::with(&[]);
    user.skep(&["telemetry", "on", "receiver"]).ok();
    let server = serve(&user);
    (user, server)
}

fn heartbeat(number: u32) -> Value {
    json!({ "id": format!("{number:032x}"), "version": "1.2.3", "platform": "linux-x86_64", "colonies": 2 })
}

fn batch(number: u32, count: u64) -> Value {
    let names = [
        "colonies",
        "with_agent",
        "succeeded",
        "published",
        "model_requests",
        "tokens",
    ];
    let mut batch = heartbeat(number);
    batch.as_object_mut().unwrap().remove("colonies");
    batch["counts"] = names.into_iter().map(|name| (name, count)).collect();
    batch
}

fn map(server: &Server) -> Value {
    server.operator.read("/api/installs")
}

#[test]
fn one_install_shows_on_anothers_map() {
    let (_user, server) = receiver();
    let sender = Scene::new(200);
    for kind in ["map", "usage"] {
        sender
            .does(&format!("telemetry on {kind} --to {}", server.origin()))
            .ok();
    }
    let _sending = serve(&sender);
    wait_until("both have come", || {
        let map = map(&server);
        map["running"] == 1 && map["batches"] == 1
    });
    assert_eq!(
        map(&server)["installs"][0]["version"],
        env!("CARGO_PKG_VERSION")
    );
}

#[test]
fn a_server_takes_nothing_until_it_is_made_a_receiver() {
    let user = User::with(&[]);
    let server = serve(&user);
    server
        .nobody()
        .post(HEARTBEAT, heartbeat(1))
        .is(404, "on receiver");
    server
        .nobody()
        .post(USAGE, batch(1, 1))
        .is(404, "on receiver");
    user.skep(&["telemetry", "on", "receiver"]).ok();
    server.nobody().post(HEARTBEAT, heartbeat(1)).is(200, "");
}

#[test]
fn a_body_over_the_limit_is_refused() {
    let (_user, server) = receiver();
    let padded = |size| format!("{:size$}", heartbeat(1).to_string());
    server
        .nobody()
        .send("POST", HEARTBEAT, &padded(1025))
        .is(413, "1024 bytes");
    server
        .nobody()
        .send("POST", HEARTBEAT, &padded(1024))
        .is(200, "");
}

#[test]
fn no_field_takes_free_text() {
    let (_user, server) = receiver();
    for field in ["id", "version", "platform", "colonies", "name"] {
        let mut wrong = heartbeat(1);
        wrong[field] = json!("<b>hello</b>");
        server
            .nobody()
            .post(HEARTBEAT, wrong)
            .is(400, "the body is wrong");
    }
    assert_eq!(map(&server)["running"], 0);
}

#[test]
fn an_id_may_not_report_again_at_once() {
    let (_user, server) = receiver();
    for (route, body) in [(HEARTBEAT, heartbeat(1)), (USAGE, batch(1, 1))] {
        server.nobody().post(route, body.clone()).is(200, "");
        server.nobody().post(route, body).is(429, "too recently");
    }
    assert_eq!(map(&server)["batches"], 1);
}

#[test]
fn an_address_that_sends_too_much_is_refused() {
    let (_user, server) = receiver();
    let mut replies = (0..500).map(|number| server.nobody().post(HEARTBEAT, heartbeat(number)));
    let refused = replies.find(|reply| reply.status != 200);
    refused.expect("all were taken").is(429, "this address");
}

#[test]
fn the_largest_counts_do_not_overflow_the_sums() {
    let (_user, server) = receiver();
    for number in [1, 2] {
        server
            .nobody()
            .post(USAGE, batch(number, u64::MAX))
            .is(200, "");
    }
    assert_eq!(map(&server)["usage"]["tokens"], u64::MAX);
}

#[test]
fn the_map_does_not_give_an_id_away() {
    let (_user, server) = receiver();
    server.nobody().post(HEARTBEAT, heartbeat(1)).is(200, "");
    assert_eq!(map(&server)["installs"][0]["id"], "00000000");
}

#[test]
fn the_sums_outlast_a_restart() {
    let (user, server) = receiver();
    server.nobody().post(USAGE, batch(1, 5)).is(200, "");
    drop(server);
    assert_eq!(map(&serve(&user))["usage"]["colonies"], 5);
}

#[test]
fn turning_the_receiver_off_forgets_what_it_took() {
    let (user, server) = receiver();
    server.nobody().post(HEARTBEAT, heartbeat(1)).is(200, "");
    server.nobody().post(USAGE, batch(1, 5)).is(200, "");
    user.skep(&["telemetry", "off"]).ok();
    user.skep(&["telemetry", "on", "receiver"]).ok();
    let map = map(&server);
    assert_eq!([&map["running"], &map["batches"]], [0, 0]);
}
