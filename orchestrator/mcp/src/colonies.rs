//! The tools that list, start, stop and copy colonies.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_model::{Error, Result, Status};

use crate::api::{Api, of_colony};
use crate::tools::Call;
use crate::untrusted;

/// How often the server is asked whether a colony has started.
const POLL: Duration = Duration::from_millis(100);
/// How many colonies are listed. With their tasks, they fit one result.
const LISTED: usize = 30;

/// What this session has started and not stopped. A colony that stays up would
/// otherwise keep its place in the queue long after the agent has gone.
#[derive(Default)]
pub(crate) struct Started(Mutex<BTreeSet<Running>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Running {
    Launch(u64),
    Colony(String),
}

impl Running {
    fn stop(&self, api: &Api) -> Result<()> {
        let path = match self {
            Self::Colony(id) => of_colony(id, "/stop")?,
            Self::Launch(job) => format!("/launches/{job}/stop"),
        };
        api.post::<Value>(&path, &json!({})).map(drop)
    }
}

impl Started {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<Running>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stops each, even after one has failed to stop.
    pub(crate) fn stop_all(&self, api: &Api) -> Result<()> {
        let all = std::mem::take(&mut *self.lock());
        // All at once, as a client gives its server only a moment to exit. The server carries a
        // request out even if this process is killed meanwhile.
        let outcomes: Vec<_> = thread::scope(|scope| {
            let stops = Vec::from_iter(all.iter().map(|one| scope.spawn(|| one.stop(api))));
            stops.into_iter().flat_map(|stop| stop.join()).collect()
        });
        outcomes
            .into_iter()
            .collect::<Result<()>>()
            .map_err(|error| {
                error.map_cause(|cause| format!("a colony of this session may still run: {cause}"))
            })
    }
}

#[derive(Deserialize)]
struct Launch {
    job: u64,
    colony: Option<String>,
    error: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Colony {
    id: String,
    status: Status,
    repository: Option<String>,
    task: String,
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Which {
    /// The colony's id.
    pub(crate) colony: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

pub(crate) fn list(call: &Call, _: Nothing) -> Result<String> {
    #[derive(Deserialize)]
    struct Page {
        items: Vec<Colony>,
    }
    let page: Page = call.api.get(&format!("/colonies?limit={LISTED}"))?;
    let lines = Vec::from_iter(page.items.iter().map(|colony| json!(colony).to_string()));
    let count = skep_model::text::counted(lines.len(), "colony", "colonies");
    untrusted::after(&format!("{count}, the newest first."), &lines.join("\n"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Open {
    /// A URL, or the whole path of a folder on skep's host. Without it, the workspace is empty.
    repository: Option<String>,
    /// The branch, tag or commit to start from.
    base: Option<String>,
}

pub(crate) fn open(call: &Call, Open { repository, base }: Open) -> Result<String> {
    let wanted = json!({ "stay_up": true, "repository": repository, "base": base });
    let launch: Launch = call.api.post("/launches", &wanted)?;
    let running = Running::Launch(launch.job);
    call.started.lock().insert(Running::Launch(launch.job));

    let opened = await_launch(call, launch).and_then(|id| {
        call.started.lock().insert(Running::Colony(id.clone()));
        await_running(call, &id)
    });
    if opened.is_err() {
        // The agent gets no id to stop it by. The first error is the one to tell.
        let _ = running.stop(call.api);
    }
    call.started.lock().remove(&running);
    opened
}

/// Returns the id of the launch's colony.
fn await_launch(call: &Call, mut launch: Launch) -> Result<String> {
    loop {
        if let Some(id) = launch.colony {
            return Ok(id);
        }
        if let Some(error) = launch.error {
            // It may quote the repository, or what its set-up printed.
            return Err(Error::failed(untrusted::after(
                "The launch failed.",
                &error,
            )?));
        }
        call.check_wanted()?;
        thread::sleep(POLL);
        launch = call.api.get(&format!("/launches/{}", launch.job))?;
    }
}

fn await_running(call: &Call, id: &str) -> Result<String> {
    loop {
        let colony: Colony = call.api.get(&of_colony(id, "")?)?;
        match colony.status {
            Status::Queued | Status::Starting => {}
            status if status.is_live() => return Ok(format!("Colony {id} is running.")),
            status => {
                let words = format!("Colony {id} has ended with the status {status}.");
                let reason = colony.reason.unwrap_or_default();
                return Err(Error::failed(untrusted::after(&words, &reason)?));
            }
        }
        call.check_wanted()?;
        thread::sleep(POLL);
    }
}

pub(crate) fn resume(call: &Call, Which { colony }: Which) -> Result<String> {
    let resumed: Colony = call.api.post(&of_colony(&colony, "/resume")?, &json!({}))?;
    call.started.lock().insert(Running::Colony(resumed.id));
    await_running(call, &colony)
}

pub(crate) fn stop(call: &Call, Which { colony }: Which) -> Result<String> {
    let stopped: Colony = call.api.post(&of_colony(&colony, "/stop")?, &json!({}))?;
    call.started.lock().remove(&Running::Colony(stopped.id));
    Ok(format!(
        "Colony {colony} has the status {}.",
        stopped.status
    ))
}

pub(crate) fn fork(call: &Call, Which { colony }: Which) -> Result<String> {
    let copy: Colony = call.api.post(&of_colony(&colony, "/fork")?, &json!({}))?;
    Ok(format!(
        "Colony {} is the copy. resume_colony starts it.",
        copy.id
    ))
}
