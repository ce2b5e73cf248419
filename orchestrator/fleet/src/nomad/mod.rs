//! Nomad, through its HTTP API. skep has none of its code.

pub(crate) mod agent;
pub(crate) mod identity;
pub(crate) mod job;

use std::io::{BufReader, Read};
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use skep_http::{Client, Response};
use skep_model::{Context, Error, Result};

/// The list of allocations has about a KiB for each.
const MAX_ANSWER: u64 = 256 << 20;
const MAX_ERROR: u64 = 4 << 10;

/// The hub's own Nomad server.
pub(crate) struct Nomad {
    client: Client,
    origin: String,
    token: String,
}

/// A machine that runs a Nomad client.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Node {
    #[serde(rename = "ID")]
    id: String,
    /// It picks this itself.
    pub(crate) name: String,
    status: String,
    scheduling_eligibility: String,
    #[serde(default)]
    node_resources: Value,
    #[serde(default)]
    reserved_resources: Value,
}

impl Node {
    pub(crate) fn is_up(&self) -> bool {
        self.status == "ready"
    }

    pub(crate) fn is_eligible(&self) -> bool {
        self.scheduling_eligibility == "eligible"
    }

    pub(crate) fn cpus(&self) -> usize {
        let cores = self.node_resources["Processors"]["Topology"]["Cores"].as_array();
        cores.map_or(0, Vec::len)
    }

    /// The bytes that Nomad may promise.
    pub(crate) fn memory(&self) -> u64 {
        let mib = |resources: &Value| resources["Memory"]["MemoryMB"].as_u64().unwrap_or(0);
        let free = mib(&self.node_resources).saturating_sub(mib(&self.reserved_resources));
        free.saturating_mul(1 << 20)
    }
}

/// A job's place on a node.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    #[serde(rename = "JobID")]
    pub(crate) job: String,
    pub(crate) node_name: String,
    client_status: String,
    #[serde(default)]
    task_states: Value,
}

impl Allocation {
    /// Whether its keeper has exited. That says nothing of how the colony ended.
    pub(crate) fn has_exited(&self) -> bool {
        matches!(self.client_status.as_str(), "complete" | "failed")
    }

    /// What Nomad says of how its keeper ended, if it has been asked for that.
    pub(crate) fn last_words(&self) -> Option<&str> {
        let events = self.task_states[job::TASK]["Events"].as_array()?;
        let is_end =
            |event: &&Value| event["Type"] == "Driver Failure" || event["Type"] == "Terminated";
        events.iter().rfind(is_end)?["DisplayMessage"].as_str()
    }
}

impl Nomad {
    pub(crate) fn new(client: Client, port: u16, token: String) -> Self {
        Self {
            client,
            origin: format!("https://127.0.0.1:{port}"),
            token,
        }
    }

    pub(crate) fn nodes(&self) -> Result<Vec<Node>> {
        self.call("GET", "/v1/nodes?resources=true", None)
    }

    pub(crate) fn allocations(&self) -> Result<Vec<Allocation>> {
        self.call("GET", "/v1/allocations?task_states=false", None)
    }

    /// `id` must be one that Nomad has given.
    pub(crate) fn allocation(&self, id: &str) -> Result<Allocation> {
        self.call("GET", &format!("/v1/allocation/{id}"), None)
    }

    /// Submitting a job again changes nothing.
    pub(crate) fn submit(&self, job: Value) -> Result<()> {
        self.change("POST", "/v1/jobs", Some(json!({ "Job": job })))
    }

    /// Ends a job and its keeper, and forgets it.
    pub(crate) fn withdraw(&self, job: &str) -> Result<()> {
        self.change("DELETE", &format!("/v1/job/{job}?purge=true"), None)
    }

    /// Drains a node `within` that time. With `None`, it takes jobs again.
    pub(crate) fn drain(&self, node: &Node, within: Option<Duration>) -> Result<()> {
        // To Nomad, a deadline of zero is none at all.
        let spec = within.map(|time| json!({ "Deadline": time.as_nanos().max(1) as u64 }));
        let body = json!({ "DrainSpec": spec, "MarkEligible": within.is_none() });
        self.change("POST", &format!("/v1/node/{}/drain", node.id), Some(body))
    }

    fn change(&self, method: &str, path: &str, body: Option<Value>) -> Result<()> {
        self.call::<IgnoredAny>(method, path, body).map(drop)
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let token = [("X-Nomad-Token", self.token.as_str())];
        let mut response = self.send(method, path, &token, &body)?;
        // A new server has no token yet, and takes the first one that it is given.
        if response.status == 403 {
            let first = Some(json!({ "BootstrapSecret": self.token }));
            self.send("POST", "/v1/acl/bootstrap", &[], &first)?;
            response = self.send(method, path, &token, &body)?;
        }

        let status = response.status;
        if status != 200 {
            let words = response.bytes(MAX_ERROR).unwrap_or_default();
            return Err(Error::failed(format_args!(
                "Nomad answered {status}: {}",
                String::from_utf8_lossy(&words).trim()
            )));
        }
        let answer = BufReader::new(response.reader().take(MAX_ANSWER));
        serde_json::from_reader(answer).cannot("read Nomad's answer")
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &Option<Value>,
    ) -> Result<Response> {
        let body = body.as_ref().map(Value::to_string).unwrap_or_default();
        let url = format!("{}{path}", self.origin);
        let sent = self.client.send(method, &url, headers, body.as_bytes());
        sent.map_err(|cause| {
            Error::failed(format_args!(
                "the fleet's Nomad server does not answer ({cause}); `systemctl --user start {}` starts it",
                agent::SERVER_UNIT
            ))
        })
    }
}
