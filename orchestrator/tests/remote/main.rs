//! Remote access, through a real relay. Each test has a network of its own.

mod admission;
#[path = "../api/client.rs"]
mod client;
mod recovery;
#[path = "../relay/mod.rs"]
mod relay;
mod secrecy;
mod setting_up;
mod switch;
#[path = "../user/mod.rs"]
mod user;

use std::process::Command;

use crate::client::Server;
use crate::relay::{Https, Relay};
use crate::user::{Ran, User};

const NAME: &str = "skep.example.com";

/// Set in the process that has the namespaces.
const INSIDE: &str = "SKEP_TEST_HAS_OWN_NETWORK";

/// Runs the calling test again in new namespaces, where it has only loopback and where all that it
/// starts ends with it. A process with threads cannot enter a user namespace itself.
fn in_own_network(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let thread = std::thread::current();
    let mut command = Command::new("unshare");
    command
        // As root, tcpdump would try to change its groups, which no such namespace allows.
        .args(["--map-user=nobody", "--map-group=65534", "--keep-caps"])
        .args([
            "--net",
            "--pid",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-ec",
        ])
        .arg(r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; "$@"; exit"#)
        .arg("sh")
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap()])
        .env(INSIDE, "1");
    let ran = Ran::from(command.output().unwrap()).ok();
    assert!(ran.stdout.contains(" 1 passed;"), "{}", ran.stdout);
}

/// A server that trusts the relay's CA. With no kernel in its cache, it starts no VM.
fn start_server(user: &User, relay: &Relay) -> Server {
    Server::start(user, |command| {
        command
            .env("SKEP_CACHE", user.path("no-cache"))
            .env("SSL_CERT_FILE", relay.ca_file())
    })
}

/// An install that serves at [`NAME`].
struct Scene {
    server: Server,
    relay: Relay,
    /// A client with no credential.
    stranger: Https,
    /// A client with the install's token.
    operator: Https,
    user: User,
}

impl Scene {
    fn on(mut relay: Relay) -> Self {
        let user = User::with(&[]);
        let server = start_server(&user, &relay);
        let stranger = relay.serve(&user, NAME);
        Self {
            operator: stranger.operator(&user),
            server,
            relay,
            stranger,
            user,
        }
    }

    /// Runs `skep remote ARGS`, which must succeed.
    #[track_caller]
    fn remote(&self, args: &[&str]) -> Ran {
        self.user.skep(&[&["remote"], args].concat()).ok()
    }

    /// The certificate that a visitor is shown.
    fn certificate(&self) -> Vec<u8> {
        let stream = self.stranger.connect().unwrap();
        stream.conn.peer_certificates().unwrap()[0].to_vec()
    }
}

fn while_serving(test: impl FnOnce(Scene)) {
    in_own_network(|| test(Scene::on(Relay::start())));
}

/// Returns once the status has a problem that says `text`.
#[track_caller]
fn await_problem(user: &User, text: &str) {
    relay::wait_until(&format!("the problem says {text:?}"), || {
        let problem = &relay::status(user)["problem"];
        problem.as_str().is_some_and(|said| said.contains(text))
    });
}
