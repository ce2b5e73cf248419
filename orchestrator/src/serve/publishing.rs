//! The routes that take a colony's work somewhere.

use std::io::{self, Read, Seek, Write};
use std::process::Command;
use std::thread;

use bytes::Bytes;
use hyper::Response;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::colonies::{Summary, summary};
use super::http::Body;
use super::job::{self, PATIENCE, Said, command};
use super::problem::Outcome;
use super::route::{Call, Nothing, Reply, described, response};
use super::{launch, lock};
use crate::error::{Context, Error};
use crate::{export, publish};

/// Nobody reads more in a page; `export` has all of it.
const MAX_PATCH: usize = 4 << 20;
const CHUNK: usize = 256 << 10;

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
    candidate.write_patch(&mut patch).map_err(Error::from)?;
    Ok(Diff {
        changes: candidate.changes().iter().map(ToString::to_string).collect(),
        dropped: candidate.dropped().iter().map(ToString::to_string).collect(),
        truncated: patch.0.len() > MAX_PATCH,
        patch: String::from_utf8_lossy(&patch.0).into_owned(),
    })
}

pub(super) struct Archive(mpsc::Receiver<Bytes>);

impl Reply for Archive {
    fn describe(_: &mut SchemaGenerator) -> Value {
        described("application/x-tar", json!({}))
    }

    fn into_response(self) -> Response<Body> {
        response("application/x-tar", Body::Stream(self.0))
    }
}

/// It waits in a file, so that slow clients do not each keep one in memory.
pub(super) fn export(call: &Call, _: Nothing) -> Outcome<Archive> {
    let room = call.room_for_stream()?;
    let mut file = tempfile::tempfile_in(&call.folders().state).cannot("make a file for the archive")?;
    let turn = lock(&call.server.exporting);
    export::write(&call.spec()?, &call.record()?, &file)?;
    drop(turn);
    file.rewind().cannot("read the archive")?;
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let (_room, mut chunk) = (room, vec![0; CHUNK]);
        while let Ok(length @ 1..) = file.read(&mut chunk)
            && sender.blocking_send(Bytes::copy_from_slice(&chunk[..length])).is_ok()
        {}
    });
    Ok(Archive(receiver))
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
    /// If not, it goes on. The colony's `stage` will say how far it came, and the server's log why it failed.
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
        Self::of(call, job::attend(call, command, PATIENCE, None)?)
    }

    /// Runs a job that puts the colony to work again, and publishes after it.
    fn starting(call: &Call, command: Command) -> Outcome<Self> {
        publish::check_write_switch(call.folders())?;
        Self::of(call, launch::start_again(call, command, PATIENCE)?)
    }
}

pub(super) fn apply(call: &Call, Taking { unclean }: Taking) -> Outcome<Progress> {
    Progress::of(call, job::attend(call, command(call, "apply", unclean.then_some("--unclean")), PATIENCE, None)?)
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
