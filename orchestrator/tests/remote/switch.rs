//! `disable` and `reset`, and turning it on again.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use skep_config::Config;
use skep_model::Folders;
use skep_store::{Colony, StoredSpec};
use tungstenite::WebSocket;
use tungstenite::client::IntoClientRequest;
use tungstenite::http::HeaderName;

use crate::relay::{self, FIRST_TUNNEL_PORT, Stream, await_state, wait_until};
use crate::{NAME, Scene, while_serving};

/// Returns once the other side has closed `stream`, whatever it sends until then.
#[track_caller]
fn await_end(stream: &mut Stream) {
    stream.sock.set_nonblocking(true).unwrap();
    wait_until("the stream ends", || match stream.read(&mut [0; 4096]) {
        Ok(length) => length == 0,
        Err(cause) => cause.kind() != ErrorKind::WouldBlock,
    });
}

/// Runs `disable`, and then suspends the server, which can then cut nothing that it has not yet.
fn disable_and_suspend(scene: &Scene) {
    scene.remote(&["disable"]);
    kill_process(Pid::from_child(&scene.server.process), Signal::STOP).unwrap();
}

#[test]
fn disable_returns_once_an_open_stream_is_cut() {
    while_serving(|scene| {
        let mut events = scene.operator.get("/api/stream").is(200, "");
        disable_and_suspend(&scene);
        await_end(events.rest.get_mut());
    });
}

#[test]
fn disable_returns_once_an_open_terminal_is_cut() {
    while_serving(|scene| {
        let (mut terminal, _keeper) = open_terminal(&scene);
        disable_and_suspend(&scene);
        await_end(terminal.get_mut());
    });
}

#[test]
fn a_request_on_an_open_connection_is_refused_as_soon_as_the_switch_is_off() {
    while_serving(|scene| {
        let stream = scene.operator.connect().unwrap();
        // This is the first step of `disable`, which the server has had no time to notice.
        fs::remove_file(scene.user.path(".local/state/skep/remote/on.json")).unwrap();
        let reply = scene.operator.send_on(stream, "GET", "/api/session", "");
        let status = reply.ok().map(|reply| reply.status);
        assert!(matches!(status, Some(403) | None), "{status:?}");
    });
}

#[test]
fn disable_leaves_the_relay() {
    while_serving(|scene| {
        scene.remote(&["disable"]);
        wait_until("the port is free", || {
            !relay::is_listening(FIRST_TUNNEL_PORT)
        });
    });
}

#[test]
fn links_lead_to_localhost_again_after_disable() {
    while_serving(|scene| {
        scene.remote(&["disable"]);
        let link = scene.user.skep(&["approver", "add", "ada"]).ok().stdout;
        assert!(link.starts_with(&scene.server.origin()), "{link}");
    });
}

#[test]
fn a_bare_enable_after_disable_serves_with_the_same_certificate() {
    while_serving(|scene| {
        let before = scene.certificate();
        scene.remote(&["disable"]);
        scene.remote(&["enable"]);
        await_state(&scene.user, "serving");
        assert_eq!(scene.certificate(), before);
    });
}

#[test]
fn enabling_again_cuts_nothing() {
    while_serving(|scene| {
        let stream = scene.operator.connect().unwrap();
        scene.remote(&["enable", NAME]);
        let reply = scene.operator.send_on(stream, "GET", "/api/session", "");
        reply.unwrap().is(200, "");
    });
}

#[test]
fn a_new_name_takes_the_place_of_the_old_one() {
    while_serving(|mut scene| {
        let printed = scene.remote(&["enable", "new.example.com"]).stdout;
        scene.relay.add_backend(&printed);
        // The first order may have come before the backend.
        wait_until("it serves", || {
            scene.remote(&["enable"]);
            relay::status(&scene.user)["state"] == "serving"
        });
        scene.relay.client("new.example.com").get("/").is(200, "");
        assert!(scene.stranger.connect().is_err());
    });
}

#[test]
fn the_status_does_not_say_off_while_the_switch_is_on() {
    while_serving(|scene| {
        scene.user.sh("rm ~/.local/state/skep/remote/settings.json");
        let ran = scene.user.skep(&["remote", "status"]);
        ran.ends(125, "is on, but its settings are gone");
    });
}

#[test]
fn reset_leaves_no_key_and_no_certificate() {
    while_serving(|scene| {
        scene.remote(&["reset"]);
        let left = scene.user.sh("ls -A ~/.local/state/skep/remote");
        assert_eq!(left, "changing.lock\nserving.lock\n");
    });
}

#[test]
fn after_reset_a_server_that_still_runs_shows_a_new_certificate() {
    while_serving(|mut scene| {
        let before = scene.certificate();
        scene.remote(&["reset"]);
        scene.relay.remove_installs();
        scene.relay.serve(&scene.user, NAME);
        assert_ne!(scene.certificate(), before);
    });
}

/// Opens a terminal through the relay. Returns it, and the end of the colony's keeper.
fn open_terminal(scene: &Scene) -> (WebSocket<Stream>, UnixStream) {
    let listener = become_keeper(scene);
    let url = format!("wss://{NAME}/api/colonies/a1/terminal");
    let mut request = url.into_client_request().unwrap();
    for (name, value) in &scene.operator.headers {
        let name: HeaderName = name.parse().unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    let stream = scene.operator.connect().unwrap();
    let mut terminal = tungstenite::client(request, stream).unwrap().0;

    // A frame is a tag, a length and bytes. These accept the call, and then print.
    let mut keeper = listener.accept().unwrap().0;
    for (tag, bytes) in [(0, &br#"{"Ok": true}"#[..]), (1, b"$ ")] {
        let length = (bytes.len() as u32).to_le_bytes();
        let frame = [&[tag][..], &length, bytes].concat();
        keeper.write_all(&frame).unwrap();
    }
    while terminal.read().unwrap().into_data() != "$ " {}
    (terminal, keeper)
}

/// Records a running colony `a1` whose keeper is this process, and returns the keeper's socket.
fn become_keeper(scene: &Scene) -> UnixListener {
    let folders = Folders {
        config: scene.user.path(".config/skep"),
        state: scene.user.path(".local/state/skep"),
        cache: scene.user.path("no-cache"),
    };
    let colony = Colony::at(&folders, "a1");
    fs::create_dir_all(&colony.folder).unwrap();
    let settings = Config::general(&folders).unwrap().settings().unwrap();
    let spec = StoredSpec::new(&colony, folders.clone(), settings, Vec::new());
    spec.save().unwrap();

    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let started: u64 = after_name.split(' ').nth(19).unwrap().parse().unwrap();
    let process = json!({ "pid": std::process::id(), "boot": boot.trim(), "started": started });
    let keeper = json!({ "process": process, "socket": "keeper" });

    // The first read creates the store.
    scene.operator.read("/api/colonies");
    let store = rusqlite::Connection::open(folders.state.join("store.sqlite")).unwrap();
    let statement = "INSERT INTO colonies (id, created, task, status, keeper) \
        VALUES ('a1', 1, 'Task', 'running', ?)";
    store.execute(statement, [keeper.to_string()]).unwrap();
    UnixListener::bind_addr(&SocketAddr::from_abstract_name("keeper").unwrap()).unwrap()
}
