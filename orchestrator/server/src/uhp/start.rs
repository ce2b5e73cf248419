//! Starts a task: it launches a colony or resumes one, through the checks that `/api` makes.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skep_core::copy::GivenFile;
use skep_core::{Asked, IfQueued, JobOutcome};
use skep_model::Context;
use skep_model::agent::prompt;
use skep_store::{Colony, StoredSpec, now_ms};

use super::harnesses::{self, Harness, OWN_MODEL};
use super::input::Input;
use super::refusal::{Answer, Refusal};
use super::task::{Budget, Task, Verdict};
use super::{follow, responses};
use crate::extract::VisibleColony;
use crate::job::NO_TIMEOUT;
use crate::launch::{self, Launch};
use crate::problem::{Code, Problem};
use crate::request::Request;
use crate::{host, resume, shell};

/// Metadata is stored, and sent with every response. It is meant for a client's own labels.
const MAX_METADATA: usize = 8 << 10;

/// The body of a request for a task.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Order {
    input: Value,
    instructions: Option<String>,
    model: Option<String>,
    metadata: Option<Map<String, Value>>,
    previous_response_id: Option<String>,
    pub(super) stream: Option<bool>,
    pub(super) background: Option<bool>,
    #[serde(flatten)]
    budget: Budget,
    max_output_tokens: Option<u64>,
    tools: Option<Vec<Value>>,
}

impl Order {
    /// A text in the metadata.
    fn label(&self, name: &str) -> Answer<Option<&str>> {
        match self.metadata.as_ref().and_then(|labels| labels.get(name)) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Refusal::invalid(format_args!(
                "`metadata.{name}` is a string"
            ))),
        }
    }

    fn named_model(&self) -> Option<&str> {
        self.model.as_deref().filter(|model| *model != OWN_MODEL)
    }

    /// The client's metadata, with the names of the fields that have no effect.
    fn metadata_to_keep(&self, spec: &StoredSpec) -> Map<String, Value> {
        let mut kept = self.metadata.clone().unwrap_or_default();
        let mut ignored = Vec::new();
        if self.max_output_tokens.is_some() {
            ignored.push("max_output_tokens");
        }
        if self.tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
            ignored.push("tools");
        }
        if !ignored.is_empty() {
            kept.insert("skep_ignored".into(), ignored.into());
        }
        let redactor = spec.redactor();
        redacted_fields(kept, &|text| redactor.redact_str(text))
    }
}

fn redacted_fields(
    fields: Map<String, Value>,
    redact: &dyn Fn(&str) -> String,
) -> Map<String, Value> {
    let each = |(name, value): (String, Value)| (redact(&name), redacted(value, redact));
    fields.into_iter().map(each).collect()
}

fn redacted(value: Value, redact: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => redact(&text).into(),
        Value::Array(items) => {
            Value::from_iter(items.into_iter().map(|item| redacted(item, redact)))
        }
        Value::Object(fields) => redacted_fields(fields, redact).into(),
        other => other,
    }
}

/// A turn that has just been set going.
struct Begun {
    colony: Colony,
    created_ms: u64,
    log_start: u64,
    harness: String,
    /// For what the order leaves open.
    usual_budget: Budget,
}

/// Returns once the task's colony is queued or running.
pub(super) fn start(request: &Request, order: Order) -> Answer<(Colony, Task)> {
    if json!(order.metadata).to_string().len() > MAX_METADATA {
        return Err(Refusal::invalid(
            "`metadata` has at most 8 KiB; put long text in `input`",
        ));
    }
    harnesses::check_model(request, order.model.as_deref())?;
    let input = Input::read(request, &order.input)?;
    let Some(previous) = &order.previous_response_id else {
        let begun = launch(request, &order, input)?;
        return record(request, &order, begun);
    };

    let (colony, earlier) = responses::find(request, previous)?;
    // Of two tasks for one session, the first resumes it and the second finds it busy.
    let _turn = request.server.turns.take(colony.id());
    let begun = resume(request, &order, &input, &colony, earlier.harness)?;
    record(request, &order, begun)
}

fn launch(request: &Request, order: &Order, mut input: Input) -> Answer<Begun> {
    let harness = match order.label("harness_id")? {
        Some(id) => Harness::find(request, id)?,
        None => Harness::usual(request)?,
    };
    let preset = harness.preset.clone().unwrap_or_default();
    preset.add_skills_to(&mut input)?;
    let standing = preset.instructions();
    let task = input.prompt(standing.iter().chain(&order.instructions));

    let repository = order.label("repository")?;
    let base = order.label("base")?;
    let admit = |body: Value| -> Answer<_> {
        let launch: Launch = serde_json::from_value(body).cannot("describe the launch")?;
        launch::admit(request, launch).map_err(|problem| explain(request, problem))
    };
    // A file in a colony is as good as a shell there, so it takes the right to launch one.
    if !input.files.is_empty() && !request.caller.is_operator() {
        admit(json!({ "repository": repository, "base": base, "command": ["sh"] }))?;
    }
    let mut wanted = admit(json!({
        "repository": repository,
        "base": base,
        "agent": harness.agent,
        "task": task,
        "model": order.named_model().or(preset.default_model.as_deref()),
    }))?;
    wanted.files = input.files.clone();

    let created_ms = now_ms();
    let job = launch::start(request, NO_TIMEOUT, || request.skep().launch_as_job(wanted));
    let job = job.map_err(|problem| explain(request, problem))?;
    let Some(JobOutcome::Started(id)) = job.outcome else {
        return Err(Code::Failed
            .because("the launch ended without a colony")
            .into());
    };
    Ok(Begun {
        colony: request.skep().colony(&id),
        created_ms,
        log_start: 0,
        harness: harness.id,
        usual_budget: preset.budget,
    })
}

fn resume(
    request: &Request,
    order: &Order,
    input: &Input,
    colony: &VisibleColony,
    harness: String,
) -> Answer<Begun> {
    request.caller.check_may_set_to_work(colony)?;
    if order.label("harness_id")?.is_some_and(|id| id != harness) {
        let message =
            "that session has another harness; leave `harness_id` out, or start a new one";
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "harness_mismatch",
            message,
        ));
    }
    if colony.record()?.is_at_work() {
        return Err(busy("the session is still at work; wait, or cancel it"));
    }
    let skep = request.skep();
    let files = colony.files();
    // The colony's status is about to change, so the last task's ending must be on record.
    let last_ending = match Task::last(&files)? {
        Some(last) => follow::ending_of(skep, &files, &last)?,
        None => None,
    };
    let was_cancelled = last_ending.is_some_and(|ending| ending.verdict == Verdict::Cancelled);

    // The preset may be another caller's, or deleted.
    let found = Harness::find(request, &harness).ok();
    let preset = found.and_then(|found| found.preset).unwrap_or_default();
    // They came with the first task, which the agent may never get if that was cancelled.
    let has_begun = colony.spec()?.agent.is_some_and(|agent| agent.begun);
    let standing = if was_cancelled && !has_begun {
        preset.instructions()
    } else {
        Vec::new()
    };

    let follow_up = prompt::compose(&input.prompt(standing.iter().chain(&order.instructions)))?;
    let asked = skep.ask(colony.id(), follow_up, IfQueued::Refuse, &mut drop)?;
    let Asked::NeedsResume(mut wanted) = asked else {
        return Err(busy(
            "the session was just resumed from elsewhere, and got this text as a follow-up; do not send it again",
        ));
    };
    wanted.withdraws_prompt = was_cancelled;
    for file in &input.files {
        upload(request, colony, file)?;
    }

    let created_ms = now_ms();
    let log_start = fs::metadata(files.event_log()).map_or(0, |log| log.len());
    let submit = || skep.resume_as_job(colony.id(), wanted);
    resume::start_again(request, colony, NO_TIMEOUT, submit)
        .map_err(|problem| explain(request, problem))?;
    Ok(Begun {
        colony: files,
        created_ms,
        log_start,
        harness,
        usual_budget: preset.budget,
    })
}

fn upload(request: &Request, colony: &VisibleColony, file: &GivenFile) -> Answer<()> {
    const COPYING: &str = "copy the task's file";
    shell::check_allowed(request, colony)?;
    let path = Path::new(GivenFile::FOLDER).join(&file.path);
    let upload = request.skep().upload(colony.id(), &path)?;
    let mut source = File::open(&file.source).cannot(COPYING)?;
    io::copy(&mut source, &mut upload.file()).cannot(COPYING)?;
    upload.finish(0o644)?;
    Ok(())
}

fn record(request: &Request, order: &Order, begun: Begun) -> Answer<(Colony, Task)> {
    let spec = request.skep().spec(&begun.colony.id)?;
    let model = spec.agent.as_ref().map_or(OWN_MODEL, harnesses::model_of);
    let other_model = order.named_model().filter(|named| *named != model);
    let redactor = spec.redactor();
    let usual = begun.usual_budget;
    let task = Task {
        number: Task::count(&begun.colony) + 1,
        created_ms: begun.created_ms,
        log_start: begun.log_start,
        harness: begun.harness,
        model: redactor.redact_str(model),
        other_model: other_model.map(|named| redactor.redact_str(named)),
        previous: order.previous_response_id.clone(),
        budget: Budget {
            max_step: order.budget.max_step.or(usual.max_step),
            timeout_seconds: order.budget.timeout_seconds.or(usual.timeout_seconds),
        },
        metadata: order.metadata_to_keep(&spec),
    };
    task.save(&begun.colony)?;
    Ok((begun.colony, task))
}

fn busy(message: &str) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, "session_busy", message)
}

/// The protocol has a status of its own for a host that can run nothing.
fn explain(request: &Request, problem: Problem) -> Refusal {
    if problem.error.code == Code::Conflict && host::check_ready(request).is_err() {
        let status = StatusCode::SERVICE_UNAVAILABLE;
        return Refusal::new(status, "harness_unavailable", problem.error.message);
    }
    problem.into()
}
