//! The routes that start, read and cancel a task, and the response object that they return.

use serde_json::{Value, json};
use skep_model::Result;
use skep_store::Colony;

use super::delivery::{self, Delivery, Form};
use super::follow::{self, Follower};
use super::output::Output;
use super::refusal::{Answer, Refusal, error_object};
use super::start::{self, Order};
use super::task::{self, Task, Verdict};
use super::{Ignored, InPath, artifacts, sessions};
use crate::extract::VisibleColony;
use crate::request::Request;

/// A task's response, as far as it has been read.
pub(super) struct Reading {
    follower: Follower,
    output: Output,
    /// The server's own, for links to files.
    origin: String,
}

impl Reading {
    fn new(request: &Request, colony: Colony, task: Task) -> Result<Self> {
        Ok(Self {
            follower: Follower::new(request.skep(), colony, task)?,
            output: Output::default(),
            origin: request.origin.clone(),
        })
    }

    /// Reads what is new, and returns it as the events of a stream.
    pub(super) fn catch_up(&mut self) -> Result<Vec<Value>> {
        self.follower.catch_up(|event| self.output.add(event))?;
        if let Some(ending) = &self.follower.ending {
            let cite = |path| artifacts::citation(&self.origin, &self.follower.colony, path);
            let paths = ending.files.iter().map(String::as_str);
            self.output.finish(&Vec::from_iter(paths.map(cite)));
        }
        Ok(self.output.take_events())
    }

    pub(super) fn verdict(&self) -> Option<&Verdict> {
        Some(&self.follower.ending.as_ref()?.verdict)
    }

    /// The protocol's response object.
    pub(super) fn object(&self) -> Value {
        let Follower { colony, task, .. } = &self.follower;
        let ending = self.follower.ending.as_ref();
        let model = ending.and_then(|ending| ending.model.as_ref());
        let usage = ending.and_then(|ending| ending.tokens).map(|tokens| {
            json!({
                "input_tokens": tokens.total() - tokens.output,
                "output_tokens": tokens.output,
                "total_tokens": tokens.total(),
                "cache_read_tokens": tokens.cache_read,
                "cache_write_tokens": tokens.cache_write,
            })
        });

        let mut object = json!({
            "id": task.id(colony),
            "object": "response",
            "created_at": task.created(),
            "status": task::status(ending),
            "error": null,
            "incomplete_details": null,
            "previous_response_id": task.previous,
            "model": model.unwrap_or(&task.model),
            "output": self.output.items(),
            "store": true,
            "usage": usage,
            "metadata": task.metadata,
        });
        object["metadata"]["session_id"] = sessions::id_of(colony).into();
        object["metadata"]["harness_id"] = task.harness.clone().into();
        object["metadata"]["colony"] = colony.id.clone().into();
        if let Some(named) = &task.other_model
            && object["model"] != *named
        {
            object["metadata"]["requested_model"] = named.clone().into();
            object["metadata"]["model_fallback"] = true.into();
            object["metadata"]["model_fallback_reason"] =
                "a session keeps the model that it began with".into();
        }
        if self.output.is_truncated() {
            object["metadata"]["skep_truncated"] = true.into();
        }
        match self.verdict() {
            Some(Verdict::Failed { code, message }) => {
                object["error"] = error_object("harness_error", code, message, Value::Null);
            }
            Some(Verdict::Incomplete { reason }) => {
                object["incomplete_details"] = json!({ "reason": reason });
            }
            _ => {}
        }
        object
    }
}

/// The task with this response id. One of a colony that the caller may not see does not exist.
pub(super) fn find(request: &Request, id: &str) -> Answer<(VisibleColony, Task)> {
    if let Some((colony, number)) = task::split_id(id)
        && let Some(colony) = sessions::visible(request, colony)?
        && let Some(task) = Task::load(&colony.files(), number)?
    {
        return Ok((colony, task));
    }
    let message = "there is no such response; a session's turns list them";
    Err(Refusal::not_found("response_not_found", message))
}

pub(super) fn create(request: &Request, order: Order) -> Answer<Delivery> {
    // The place is taken first, so that no colony is started for a request that is then refused.
    let permit = request.stream_permit()?;
    let form = match (order.stream, order.background) {
        (Some(true), _) => Form::Stream,
        (_, Some(true)) => Form::AtOnce,
        _ => Form::AtEnd,
    };
    let (colony, task) = start::start(request, order)?;
    follow::watch(request.skep(), &colony, &task, request.server.log)?;
    let reading = Reading::new(request, colony, task)?;
    Ok(delivery::begin(request, reading, form, permit))
}

pub(super) fn show(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let (colony, task) = find(request, &id)?;
    let _permit = request.stream_permit()?;
    read(request, &colony, task)
}

fn read(request: &Request, colony: &VisibleColony, task: Task) -> Answer<Value> {
    let mut reading = Reading::new(request, colony.files(), task)?;
    reading.catch_up()?;
    Ok(reading.object())
}

pub(super) fn input_items(
    request: &Request,
    InPath(id): InPath<String>,
    _: Ignored,
) -> Answer<Value> {
    let (colony, task) = find(request, &id)?;
    let mut follower = Follower::new(request.skep(), colony.files(), task)?;
    follower.catch_up(drop)?;
    let message = follower.prompt.map(|text| {
        let content = json!([{ "type": "input_text", "text": text }]);
        json!({ "type": "message", "role": "user", "content": content })
    });
    Ok(json!({ "object": "list", "data": Vec::from_iter(message) }))
}

pub(super) fn cancel(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let (colony, task) = find(request, &id)?;
    // No later task may start between this look and the stop, or that one would be stopped.
    let _turn = request.server.turns.take(colony.id());
    if follow::ending_of(request.skep(), &colony.files(), &task)?.is_none() {
        sessions::stop(request, &colony)?;
    }
    read(request, &colony, task)
}
