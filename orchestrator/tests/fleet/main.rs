//! A hub with a real Nomad, and members whose keepers the tests play. `lab_fleet` has real keepers.
//!
//! `scripts/cargo-runner` gives this program a network of its own.

mod admission;
#[path = "../telemetry/collector.rs"]
mod collector;
mod fencing;
#[path = "../hub/mod.rs"]
mod hub;
mod lies;
mod models;
#[path = "../kvm/gateway/provider.rs"]
mod provider;
mod restart;
mod secrecy;
mod setting_up;
#[path = "../kvm/story.rs"]
mod story;
mod transfer;
#[path = "../user/mod.rs"]
mod user;

use crate::hub::Hub;
use crate::hub::keeper::Keeper;
use crate::hub::stand_in::StandIn;
use crate::user::User;

fn provider_key() -> String {
    ["made", "up", &"k".repeat(30)].join("-")
}

fn secret_value() -> String {
    ["made", "up", &"s".repeat(30)].join("-")
}

/// A hub with a provider's key and the secret `DEPLOY`, and its one member `a`.
struct Scene {
    member: StandIn,
    hub: Hub,
}

impl Scene {
    fn new(config: &str) -> Self {
        let user = User::with(&[]);
        let (models, _) = provider::provider(&user, &provider_key());
        user.configure(&format!("{models}{config}"));
        let variables = [
            ("CLAUDE_CODE_OAUTH_TOKEN", provider_key().into()),
            ("DEPLOY", secret_value().into()),
        ];
        let hub = Hub::start(user, &variables);
        Self {
            member: StandIn::join(&hub, "a"),
            hub,
        }
    }

    /// A running colony, from `skep run -d --on fleet FLAGS`.
    fn launch(&self, flags: &str) -> Keeper {
        self.member
            .launch(&self.hub, &format!("--on fleet {flags} -- true"))
    }

    fn logs(&self, keeper: &Keeper) -> String {
        self.hub.does(&format!("logs {}", keeper.id())).ok().stdout
    }
}
