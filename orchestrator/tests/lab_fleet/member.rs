//! A member whose machine is a lab.

use std::fs;

use crate::hub::{Daemon, Hub, wait_until, with_nomad};
use crate::link::Link;
use crate::user::User;

pub struct Member {
    pub name: &'static str,
    pub link: Link,
    lab: Option<Daemon>,
    /// The lab's flags that lead the hub's two ports through the link.
    routes: [String; 2],
    pub user: User,
}

impl Member {
    pub fn join(hub: &Hub, name: &'static str) -> Self {
        let link = Link::default();
        Self {
            name,
            routes: [hub.port, hub.port + 1]
                .map(|port| format!("--reverse={port}:{}", link.to(port))),
            link,
            lab: None,
            user: hub.invite(name),
        }
    }

    pub fn start_if_dead(&mut self) {
        if self.lab.is_some() {
            return;
        }
        let mut lab = with_nomad(self.user.skep_command(&["lab"]));
        lab.args(["--memory-mib=2048", "--watchdog=600", "--rw=.."]);
        lab.args(&self.routes);
        lab.args(["--", "sh", "-ec"]);
        lab.arg("exec nomad agent -log-level=debug -config ~/.local/state/skep/member/nomad.json");
        let log = self.user.path("lab.log");
        let _ = fs::remove_file(&log);
        self.lab = Some(Daemon::start(lab, log));
    }

    /// Nomad may not have missed a member that was killed, and then calls it ready all along.
    pub fn await_boot(&self) {
        wait_until("the member's Nomad client has registered", || {
            let log = fs::read_to_string(self.user.path("lab.log")).unwrap();
            log.contains("node registration complete")
        });
    }

    /// As if its power had failed.
    pub fn kill(&mut self) {
        self.lab = None;
    }

    /// The folders of the colonies that it has.
    pub fn attempts(&self) -> String {
        self.user.sh("ls ../.local/state/skep/member/attempts")
    }
}
