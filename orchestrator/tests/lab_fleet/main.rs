//! A fleet of two members, each a lab with real guests. `make test-fleet` runs this.
//!
//! `scripts/cargo-runner` gives this program a network of its own. A lab is slow to start, so the
//! tests take turns on one fleet.

#[path = "../forges/mod.rs"]
mod forges;
#[path = "../hub/mod.rs"]
mod hub;
mod link;
mod member;
mod mishaps;
#[path = "../kvm/gateway/provider.rs"]
mod provider;
mod pull_request;
mod reaching;
#[path = "../relay/mod.rs"]
mod relay;
mod runs;
#[path = "../kvm/story.rs"]
mod story;
#[path = "../user/mod.rs"]
mod user;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::forges::{Gitea, Options};
use crate::hub::{Hub, wait_for, wait_until};
use crate::member::Member;
use crate::relay::Relay;
use crate::user::{Ran, User};

/// A script that waits until [`Fleet::let_go_on`].
const HOLD: &str = "until rm /tmp/go 2>/dev/null; do sleep 1; done";

struct Fleet {
    hub: Hub,
    members: [Member; 2],
    gitea: Gitea,
    relay: Relay,
    /// The config that every test starts with.
    config: String,
}

fn provider_key() -> String {
    ["made", "up", &"k".repeat(30)].join("-")
}

/// The fleet, with both members ready and no colony on them, whatever the last test has left.
fn fleet() -> MutexGuard<'static, Fleet> {
    static FLEET: LazyLock<Mutex<Fleet>> = LazyLock::new(|| Mutex::new(Fleet::start()));
    let mut fleet = FLEET.lock().unwrap_or_else(PoisonError::into_inner);
    fleet.restore();
    fleet
}

impl Fleet {
    fn start() -> Self {
        let gitea = Gitea::start(Options::default());
        let relay = Relay::start();
        let user = User::with(&[]);
        let remote = gitea.create_repository("garden");
        let push_url = gitea.push_url("garden");
        user.sh(&format!(
            "git push -q {push_url} main; git remote set-url origin {remote}"
        ));

        user.write("agent/run.sh", include_str!("../kvm/scripted-agent.sh"));
        let (models, _) = provider::provider(&user, &provider_key());
        let config = format!(
            "{models}fleet.grace = '30s'\n\
             forge.'127.0.0.1' = {{ kind = 'gitea', url = '{}', secret = 'FORGE' }}\n\
             agent.scripted = {{ stream = 'claude', folder = '~/agent', \
             command = 'sh /harness/agent/run.sh first', resume = 'sh /harness/agent/run.sh again' }}\n",
            gitea.url
        );
        user.configure(&config);
        let variables = [
            ("CLAUDE_CODE_OAUTH_TOKEN", provider_key().into()),
            ("DEPLOY", runs::secret_value().into()),
            ("FORGE", gitea.token.clone().into()),
            ("SSL_CERT_FILE", relay.ca_file().into()),
        ];
        let hub = Hub::start(user, &variables);
        Self {
            members: ["a", "b"].map(|name| Member::join(&hub, name)),
            hub,
            gitea,
            relay,
            config,
        }
    }

    fn restore(&mut self) {
        self.configure("");
        if self.hub.status()["hub"]["trouble"].is_string() {
            self.hub.start_server();
        }
        for member in &mut self.members {
            member.link.mend();
            member.start_if_dead();
        }
        for colony in self.hub.colonies() {
            if colony["exit_code"].is_null() {
                self.hub.does(&format!("stop {}", colony["id"]));
            }
        }
        for member in &self.members {
            if self.hub.member(member.name)["health"] == "drained" {
                self.hub
                    .does(&format!("fleet drain --lift {}", member.name))
                    .ok();
            }
            self.hub.await_health(member.name, "ready");
            member.await_boot();
        }
    }

    fn configure(&self, more: &str) {
        self.hub.configure(&format!("{}{more}", self.config));
    }

    /// `skep ARGS SCRIPT`, where the script is one word.
    fn does_with(&self, args: &str, script: &str) -> Ran {
        self.hub
            .command_line(args)
            .arg(script)
            .output()
            .unwrap()
            .into()
    }

    /// Gives the scripted agent a task on the fleet, and returns its colony's id.
    fn give_task(&self, flags: &str, script: &str) -> String {
        let args = format!("run -d --on fleet --agent scripted {flags}");
        let ran = self.does_with(&args, &format!("{script} #")).ok();
        ran.stdout.trim().to_owned()
    }

    fn follow_up(&self, id: &str, script: &str) {
        self.does_with(&format!("ask -d {id}"), &format!("{script} #"))
            .ok();
    }

    /// Ends the colony's wait in [`HOLD`].
    fn let_go_on(&self, id: &str) {
        wait_until("the colony takes a command", || {
            self.hub.does(&format!("exec {id} -- touch /tmp/go")).code == Some(0)
        });
    }

    fn logs(&self, id: &str) -> String {
        self.hub.does(&format!("logs {id}")).ok().stdout
    }

    /// Returns once the agent has said `words`, for at least the `times`th time.
    #[track_caller]
    fn await_words(&self, id: &str, words: &str, times: usize) {
        wait_until(&format!("the agent says {words:?}"), || {
            let has_ended = !self.hub.colony(id)["exit_code"].is_null();
            let logs = self.logs(id);
            let has_said = logs.lines().filter(|line| line.trim() == words).count() >= times;
            assert!(has_said || !has_ended, "{logs}\n{}", self.hub.colony(id));
            has_said
        });
    }

    /// The index of the member that runs the colony.
    fn member_of(&self, id: &str) -> usize {
        wait_for("a member has the colony", || {
            let name = self.hub.colony(id)["member"].take();
            self.members.iter().position(|member| name == member.name)
        })
    }

    fn diff(&self, id: &str) -> String {
        self.hub.does(&format!("diff {id}")).ok().stdout
    }
}
