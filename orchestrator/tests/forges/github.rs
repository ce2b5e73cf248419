//! Steers `github.py`.

use serde_json::{Value, json};

use super::{StandIn, tool};

/// A stand-in that is held to GitHub's OpenAPI description.
///
/// Beyond what skep calls, `api` can close a pull request, add labels, and post reviews, statuses and
/// check runs. The `output.text` of a check run is its job's log.
pub struct GitHub(StandIn);

impl GitHub {
    /// The id of the one App.
    pub const APP: &str = "4711";

    pub fn start() -> Self {
        Self(StandIn::start(
            "github.py",
            Some(&tool("github-openapi.json")),
            "/api/v3",
        ))
    }

    /// Changes any of `Settings` in `github_state.py`.
    pub fn set(&self, settings: Value) {
        self.control("set", settings);
    }

    /// Answers the next `times` API requests whose "METHOD /path" holds `on` with `status`, `headers` and `message`.
    /// With `after`, each takes effect first. Status 0 closes the connection instead.
    pub fn fail(&self, fault: Value) {
        self.control("fail", fault);
    }

    /// Has Actions show the runs that events have started since the last call, and returns how many those are.
    pub fn start_runs(&self) -> u64 {
        self.control("start_runs", json!({})).as_u64().unwrap()
    }

    /// Ends every check run that is under way.
    pub fn finish_runs(&self, conclusion: &str) {
        self.control("finish_runs", json!({ "conclusion": conclusion }));
    }

    /// "METHOD /path" of each API request since the last call, and " 304" after one that cost nothing.
    pub fn requests(&self) -> Vec<String> {
        serde_json::from_value(self.control("requests", json!({}))).unwrap()
    }

    /// Has each merge queue merge what is in it, or drop it.
    pub fn end_queues(&self, merges: bool) {
        self.control("end_queues", json!({ "merges": merges }));
    }

    /// What each token of the App was asked to be good for.
    pub fn minted(&self) -> Value {
        self.control("minted", json!({}))
    }

    /// Gives the App a new key, and returns it as PKCS#1 (as GitHub does) and as PKCS#8.
    pub fn app_key(&self) -> [String; 2] {
        serde_json::from_value(self.control("app_key", json!({}))).unwrap()
    }
}

impl std::ops::Deref for GitHub {
    type Target = StandIn;

    fn deref(&self) -> &StandIn {
        &self.0
    }
}
