//! Each way in which publishing stops and goes on again, in a browser and against the real Gitea. The
//! steps are in `cockpit/test/stops.js`.

use serde_json::json;

use crate::browser::drive;
use crate::client::Server;
use crate::hosted::Hosted;
use crate::scene::gitea;

#[test]
fn the_cockpit_offers_a_way_on_wherever_publishing_stops() {
    let gitea = gitea();
    let hosted = Hosted::new(
        &gitea,
        "gitea",
        "stops",
        "publish.approve = ['pull-request']",
    );
    let scene = &hosted.scene;
    hosted.push_to_fork();
    scene.sql("UPDATE colonies SET synced = 0");
    let server = Server::start(scene, |command| command.env("FORGE", &gitea.token));
    let settings =
        json!({ "port": server.port, "id": scene.id, "forge": gitea.url, "token": gitea.token });
    drive(scene, "stops.js", settings, |script| {
        scene.sh_with_skep(script)
    });
    assert_eq!(
        hosted.files_on("main"),
        "CODEOWNERS README.md hidden large.bin theirs.txt"
    );
}
