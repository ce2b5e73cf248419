//! The routes that take a colony's work somewhere.

use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use hyper::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::colonies::{Summary, summary};
use super::http::Body;
use super::job::{self, Said};
use super::launch;
use super::problem::Outcome;
use super::route::{Call, Nothing, Reply, described, response};
use crate::{export, link, publish};

/// Nobody reads more in a page; `export` has all of it.
const MAX_PATCH: usize = 4 << 20;
/// Checks may take hours, and proxies give up on a request after a minute.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, JsonSchema)]
pub(super) struct Diff {
    changes: Vec<String>,
    /// What would be left out of a commit, and why.
    dropped: Vec<String>,
    patch: String,
    truncated: bool,
}

/// Keeps the start of what is written to it, and a byte more.
struct Start(Vec<u8>);

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(&bytes[..bytes.len().min(MAX_PATCH + 1 - self.0.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn diff(call: &Call, _: Nothing) -> Outcome<Diff> {
    let (candidate, mut patch) = (publish::candidate(&call.spec()?, &mut drop)?, Start(Vec::new()));
    candidate.write_patch(&mut patch).map_err(crate::error::Error::from)?;
    Ok(Diff {
        changes: candidate.changes().iter().map(ToString::to_string).collect(),
        dropped: candidate.dropped().iter().map(ToString::to_string).collect(),
        truncated: patch.0.len() > MAX_PATCH,
        patch: String::from_utf8_lossy(&patch.0).into_owned(),
    })
}

pub(super) struct Archive(Vec<u8>);

impl Reply for Archive {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("application/x-tar", json!({}))
    }

    fn into_response(self) -> Response<Body> {
        response("application/x-tar", self.0.into())
    }
}

pub(super) fn export(call: &Call, _: Nothing) -> Outcome<Archive> {
    let mut archive = Vec::new();
    export::write(&call.spec()?, &call.record()?, &mut archive)?;
    Ok(Archive(archive))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Taking {
    /// Takes the work even though the colony did not stop cleanly.
    #[serde(default)]
    unclean: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Progress {
    /// If not, it goes on, and the colony's `stage` will say how it went.
    finished: bool,
    messages: Vec<String>,
    colony: Summary,
}

impl Progress {
    fn of(call: &Call, said: Said) -> Outcome<Self> {
        let Said { code, messages, .. } = said.unless_failed()?;
        Ok(Self { finished: code.is_some(), messages, colony: summary(call, call.record()?)? })
    }

    /// Runs a job that writes to a remote.
    pub(super) fn writing(call: &Call, command: Command) -> Outcome<Self> {
        publish::check_write_switch(call.folders())?;
        Self::of(call, job::attend(call, command, PATIENCE)?)
    }

    /// Runs a job that puts the colony to work again, and publishes after it.
    fn starting(call: &Call, command: Command) -> Outcome<Self> {
        publish::check_write_switch(call.folders())?;
        Self::of(call, launch::start_again(call, command)?)
    }
}

/// `skep NAME ID FLAGS`.
fn command(call: &Call, name: &str, flags: impl IntoIterator<Item = &'static str>) -> Command {
    let mut command = link::this_program(name);
    command.arg(&call.parameter).args(flags).stdin(std::process::Stdio::null());
    command
}

pub(super) fn apply(call: &Call, Taking { unclean }: Taking) -> Outcome<Progress> {
    Progress::of(call, job::attend(call, command(call, "apply", unclean.then_some("--unclean")), PATIENCE)?)
}

pub(super) fn publish(call: &Call, Taking { unclean }: Taking) -> Outcome<Progress> {
    Progress::writing(call, command(call, "publish", unclean.then_some("--unclean")))
}

pub(super) fn merge(call: &Call, _: Nothing) -> Outcome<Progress> {
    Progress::writing(call, command(call, "merge", []))
}

pub(super) fn update(call: &Call, _: Nothing) -> Outcome<Progress> {
    Progress::starting(call, command(call, "update", ["--detach"]))
}

pub(super) fn fix(call: &Call, _: Nothing) -> Outcome<Progress> {
    Progress::starting(call, command(call, "fix", ["--detach"]))
}

pub(super) fn review(call: &Call, _: Nothing) -> Outcome<Progress> {
    Progress::starting(call, command(call, "resume", ["--review", "--detach"]))
}
