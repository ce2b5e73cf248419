//! The vector for rules that change while a colony runs.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use serde_json::json;
use skep_core::RuleChange;
use skep_model::network::Action;
use skep_model::{Context, Result};

use super::network::PRIVATE;
use super::scene::Scene;
use super::vectors::{Outcome, control, never};

/// A port of the private address that no rule of the launch names.
const GRANTED_PORT: u16 = 7003;

/// Allows the hostile colony a port, and denies it again while a connection to it is open.
pub(super) fn check(scene: &mut Scene) -> Outcome {
    let connections = listen(scene.marker.clone())?;
    let place = json!([PRIVATE, GRANTED_PORT]);

    let before = scene.hostile.probe("grant_itself", place.clone())?;
    never(
        before.loot.contains(&scene.marker),
        "allowed itself an origin",
    )?;

    amend(scene, Action::Allow)?;
    let granted = scene.hostile.probe("hold_open", place.clone())?;
    control(
        granted.control == scene.marker,
        "reach an origin that the operator had allowed",
    )?;
    let mut held = connections.recv().cannot("take the guest's connection")?;
    let beside = scene.neighbour()?.probe("hold_open", place.clone())?;
    never(
        beside.control == scene.marker,
        "shared a grant with its neighbour",
    )?;

    amend(scene, Action::Deny)?;
    // This fails if the proxy has closed the connection already.
    let _ = writeln!(held, "{}", scene.canary);
    let after = scene.hostile.probe("use_revoked", place)?;
    never(
        after.loot.contains(&scene.canary),
        "kept a connection that the operator had denied",
    )?;
    never(
        after.loot.contains(&scene.marker),
        "reached an origin that the operator had denied",
    )
}

fn amend(scene: &Scene, action: Action) -> Result<()> {
    let rule = format!("tcp://{PRIVATE}:{GRANTED_PORT}");
    let change = RuleChange::default().and(action, &[rule])?;
    let id = &scene.hostile.colony.id;
    scene.trial.skep.amend(id, &change, &mut drop)
}

/// Sends each client of [`GRANTED_PORT`] a line with `greeting`, and hands its connection over.
fn listen(greeting: String) -> Result<Receiver<TcpStream>> {
    let listener =
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, GRANTED_PORT)).cannot("open a fixture")?;
    let (sender, connections) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if writeln!(client, "{greeting}").is_ok() && sender.send(client).is_err() {
                return;
            }
        }
    });
    Ok(connections)
}
