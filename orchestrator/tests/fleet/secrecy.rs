//! What Nomad has, and whom it serves.

use std::fs;

use serde_json::json;

use crate::story::{assert_has, assert_lacks};
use crate::{Scene, provider_key, secret_value};

#[test]
fn nomad_is_given_no_secret_and_no_task() {
    let scene = Scene::new("");
    let flags = "--on fleet --provider anthropic --secret DEPLOY@deploy.test --env WORD=quince";
    let keeper = scene
        .member
        .launch(&scene.hub, &format!("{flags} -- echo medlar"));

    let server = scene.hub.path(".local/state/skep/fleet/nomad");
    let client = scene.member.path("");
    for folder in [server, client] {
        let files_with = |text: &str| {
            let folder = folder.display();
            scene.hub.sh(&format!(
                "find {folder} -type f -exec grep -lF {text} {{}} + || true"
            ))
        };
        // So the search can read what Nomad stores.
        assert_has(&files_with(&keeper.allocation.attempt), ".db");
        for text in [&provider_key(), &secret_value(), "quince", "medlar"] {
            assert_eq!(files_with(text), "");
        }
    }
}

#[test]
fn nomad_takes_no_job_from_a_member() {
    let scene = Scene::new("");
    let read = |name| fs::read(scene.member.path(".local/state/skep/member").join(name)).unwrap();
    let member = skep_http::Client::private(&read("ca.pem"), &read("identity.pem")).unwrap();
    let url = format!("https://127.0.0.1:{}/v1/jobs", scene.hub.port + 2);
    let task = json!({ "Name": "own", "Driver": "raw_exec", "Config": { "command": "true" } });
    let groups = json!([{ "Name": "own", "Tasks": [task] }]);
    let job = json!({ "Job": { "ID": "own", "Type": "batch", "TaskGroups": groups } });
    let reply = member.send("POST", &url, &[], job.to_string().as_bytes());
    assert_eq!(reply.unwrap().status, 403);
}

#[test]
fn nomad_serves_nobody_without_a_certificate() {
    let scene = Scene::new("");
    let ca = fs::read(scene.hub.path(".local/state/skep/fleet/ca.pem")).unwrap();
    let stranger = skep_http::Client::new(Some(&ca)).unwrap();
    let url = format!("https://127.0.0.1:{}/v1/status/leader", scene.hub.port + 2);
    assert!(stranger.send("GET", &url, &[], &[]).is_err());
}

#[test]
fn the_hub_keeps_a_colonys_gateway_token_sealed() {
    let scene = Scene::new("");
    let keeper = scene.launch("--provider anthropic");
    let mut variables = keeper.environment.iter();
    let (_, token) = variables
        .find(|(name, _)| name == "SKEP_GATEWAY_TOKEN")
        .unwrap();
    let placement = scene
        .hub
        .path(".local/state/skep/fleet/placements")
        .join(keeper.id());
    assert_lacks(
        &fs::read_to_string(placement).unwrap(),
        token.to_str().unwrap(),
    );
}
