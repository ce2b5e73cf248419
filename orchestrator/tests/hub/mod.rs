//! The hub of a fleet, with a real Nomad server, as `skep fleet init` sets it up.
#![allow(dead_code, reason = "each test binary uses a part of this")]

mod daemon;
pub mod keeper;
pub mod stand_in;

use std::ffi::OsString;
use std::ops::Deref;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;

pub use self::daemon::{Daemon, wait_for, wait_until};
use crate::user::{Ran, User};

/// Each hub takes five ports, and the next five are for a test's own use.
static NEXT_PORT: AtomicU16 = AtomicU16::new(7430);

pub struct Hub {
    server: Option<Daemon>,
    _nomad: Daemon,
    /// The first of its ports.
    pub port: u16,
    /// What each of its commands has in its environment, `skep serve` included.
    variables: Vec<(String, OsString)>,
    user: User,
}

impl Deref for Hub {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Hub {
    /// Makes `user`'s install a hub, and starts its Nomad server and `skep serve`.
    pub fn start(user: User, variables: &[(&str, OsString)]) -> Self {
        assert_has_no_way_out();
        let port = NEXT_PORT.fetch_add(10, Ordering::SeqCst);
        let init = format!("fleet init --address 127.0.0.1 --port {port}");
        fleet_command(&user, &init)
            .output()
            .map(Ran::from)
            .unwrap()
            .ok();

        let mut nomad = with_nomad(user.command("nomad"));
        nomad.args(["agent", "-config"]);
        nomad.arg(user.path(".local/state/skep/fleet/nomad.json"));
        let variables = variables.iter();
        let mut hub = Self {
            server: None,
            _nomad: Daemon::start(nomad, user.path("nomad.log")),
            port,
            variables: variables
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            user,
        };
        wait_until("Nomad answers", || hub.does("fleet status").code == Some(0));
        hub.start_server();
        hub
    }

    /// Starts `skep serve`, and returns once it is the hub.
    pub fn start_server(&mut self) {
        let command = self.command_line("serve --listen 127.0.0.1:0");
        self.server = Some(Daemon::start(command, self.path("serve.log")));
        wait_until("the hub runs", || self.status()["hub"]["trouble"].is_null());
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn server(&self) -> &Daemon {
        self.server.as_ref().unwrap()
    }

    /// `skep LINE`, which is split as a shell would.
    pub fn command_line(&self, line: &str) -> Command {
        let mut command = fleet_command(&self.user, line);
        command.envs(self.variables.clone());
        command
    }

    pub fn does(&self, line: &str) -> Ran {
        self.command_line(line).output().unwrap().into()
    }

    /// What `skep fleet status --json` prints.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.does("fleet status --json").ok().stdout).unwrap()
    }

    /// One member's part of that.
    pub fn member(&self, name: &str) -> Value {
        let status = self.status();
        let mut members = status["members"].as_array().unwrap().iter();
        members
            .find(|member| member["name"] == name)
            .expect(name)
            .clone()
    }

    /// A colony's record.
    pub fn colony(&self, id: &str) -> Value {
        serde_json::from_str(&self.does(&format!("status --json {id}")).ok().stdout).unwrap()
    }

    /// Returns a colony's record once it has ended.
    #[track_caller]
    pub fn await_end(&self, id: &str) -> Value {
        wait_for("the colony ends", || {
            Some(self.colony(id)).filter(|colony| !colony["exit_code"].is_null())
        })
    }

    /// A new install that has joined as `name`. Its Nomad client does not run yet.
    pub fn invite(&self, name: &str) -> User {
        let member = User::with(&[]);
        member.write(
            "invitation",
            &self.does(&format!("fleet invite {name}")).ok().stdout,
        );
        fleet_command(&member, "fleet join ../invitation")
            .output()
            .map(Ran::from)
            .unwrap()
            .ok();
        member
    }

    #[track_caller]
    pub fn await_health(&self, name: &str, health: &str) {
        wait_until(&format!("{name} is {health}"), || {
            self.member(name)["health"] == health
        });
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.user.sh("tail -n 5 ../*.log"));
        }
    }
}

/// `skep LINE` of a user who has Nomad.
pub fn fleet_command(user: &User, line: &str) -> Command {
    let mut command = with_nomad(user.skep_command(&[]));
    command.args(shlex::split(line).unwrap());
    command
}

/// Puts the Nomad of `scripts/install-test-tools` on the command's `PATH`.
pub fn with_nomad(mut command: Command) -> Command {
    let cache = std::env::var("SKEP_CACHE").unwrap();
    let path = std::env::var("PATH").unwrap();
    command.env("PATH", format!("{cache}/test-tools/bin:{path}"));
    command
}

/// With a wrong config, Nomad would look for a cloud's metadata service and for updates.
fn assert_has_no_way_out() {
    let devices = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        devices.lines().skip(1).count(),
        0,
        "run this through scripts/cargo-runner"
    );
}
