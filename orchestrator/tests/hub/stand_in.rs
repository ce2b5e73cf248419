//! A member with a real Nomad client, whose keepers the test plays. So it needs no KVM, and can say
//! what no honest keeper would.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use skep_fleet::Membership;
use skep_fleet::member::Dialer;

use super::keeper::Keeper;
use super::{Daemon, Hub, wait_for, with_nomad};
use crate::user::User;

/// What Nomad starts in place of skep. It leaves its identity in a file, and ends when that goes.
const PROGRAM: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
printf %s "$NOMAD_TOKEN_skep" > "draft-$4"
mv "draft-$4" "started/$3-$4"
while [ -e "started/$3-$4" ]; do sleep 0.1; done
"#;

pub struct StandIn {
    _nomad: Daemon,
    user: User,
}

impl Deref for StandIn {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

/// An attempt that Nomad has started on a member.
pub struct Allocation {
    pub colony: String,
    pub attempt: String,
    pub identity: String,
    file: PathBuf,
}

impl Allocation {
    /// Ends the process that Nomad has started.
    pub fn exit(&self) {
        fs::remove_file(&self.file).unwrap();
    }
}

impl StandIn {
    /// Returns once the member is ready.
    pub fn join(hub: &Hub, name: &str) -> Self {
        let user = hub.invite(name);
        user.write("keeper", PROGRAM);
        user.sh("chmod +x ../keeper; mkdir ../started ../seen");

        let file = user.path(".local/state/skep/member/nomad.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        config["client"]["meta"]["skep_program"] = json!(user.path("keeper"));
        config["client"]["memory_total_mb"] = json!(4096);
        // Members share this machine, and so cannot have the same port.
        config["ports"]["http"] =
            json!(hub.port + 4 + hub.status()["members"].as_array().unwrap().len() as u16);
        fs::write(&file, config.to_string()).unwrap();

        let mut nomad = with_nomad(user.command("nomad"));
        nomad.args(["agent", "-config"]).arg(file);
        let nomad = Daemon::start(nomad, hub.path(&format!("{name}.log")));
        hub.await_health(name, "ready");
        Self {
            _nomad: nomad,
            user,
        }
    }

    /// Waits for an attempt that this has not returned before.
    #[track_caller]
    pub fn next_allocation(&self) -> Allocation {
        let name = wait_for("Nomad starts a keeper", || {
            let started = fs::read_dir(self.path("started")).unwrap();
            let mut names = started.map(|entry| entry.unwrap().file_name().into_string().unwrap());
            names.find(|name| fs::File::create_new(self.path("seen").join(name)).is_ok())
        });
        let file = self.path("started").join(&name);
        let (colony, attempt) = name.split_once('-').unwrap();
        Allocation {
            colony: colony.to_owned(),
            attempt: attempt.to_owned(),
            identity: fs::read_to_string(&file).unwrap(),
            file,
        }
    }

    /// A keeper with this member's certificate and a new key, which claims to be `allocation`.
    pub fn dialer(&self, allocation: &Allocation) -> Dialer {
        let membership = Membership::in_folder(&self.path(".local/state/skep/member")).unwrap();
        let identity = allocation.identity.clone();
        Dialer::new(
            &membership,
            &allocation.colony,
            &allocation.attempt,
            identity,
        )
        .unwrap()
    }

    /// Plays the next keeper that Nomad starts here, up to the start of its command.
    pub fn next_keeper(&self) -> Keeper {
        let allocation = self.next_allocation();
        Keeper::start(self.dialer(&allocation), allocation)
    }

    /// Runs `skep run -d ARGS` on the hub, for a colony that must come here.
    pub fn launch(&self, hub: &Hub, args: &str) -> Keeper {
        let starter = begin_launch(hub, args);
        let keeper = self.next_keeper();
        crate::user::Ran::from(starter.wait_with_output().unwrap()).ok();
        keeper
    }
}

/// Starts `skep run -d ARGS`, which ends once the colony runs.
pub fn begin_launch(hub: &Hub, args: &str) -> Child {
    let mut command = hub.command_line(&format!("run -d {args}"));
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}
