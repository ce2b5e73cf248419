//! The routes that run one command in a colony, with a whole reply or a streamed one.

use std::cell::RefCell;
use std::convert::Infallible;
use std::thread;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::stream;
use schemars::transform::RemoveRefSiblings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_core::{ExecEnd, ExecOutcome, ExecRequest, Execution, OutputStream};
use skep_model::text;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::extract::VisibleColony;
use crate::problem::{Code, Outcome};
use crate::reply::{Reply, described, response};
use crate::request::Request;
use crate::stream::EventStream;
use crate::{shell, wording};

/// Long enough for most builds, and short enough that a command that hangs is noticed.
const USUAL_SECONDS: u32 = 600;
/// Longer work belongs in a colony's own command, which no broken connection ends.
const MAX_SECONDS: u32 = 3600;
/// The most of each output in a whole reply, which is kept in memory.
const MAX_WHOLE_OUTPUT: usize = 1 << 20;
/// The most of each output in a stream. It keeps a command that loops from flooding its client.
const MAX_STREAMED_OUTPUT: usize = 64 << 20;
/// Linux passes a program no longer argument.
const MAX_ARGUMENT: usize = (128 << 10) - 1;
/// A whole reply sends a space this often while it waits, as clients and reverse proxies close a
/// silent connection.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Give either `script` or `command`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    /// A script for `sh -c`.
    script: Option<String>,
    /// A program and its exact arguments, with no shell.
    command: Option<Vec<String>>,
    /// All of its standard input, up to 256 KiB.
    stdin: Option<String>,
    /// It is killed after this long. By default, 600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    timeout_seconds: Option<u32>,
}

impl Exec {
    fn into_request(self, max_output: usize) -> Outcome<ExecRequest> {
        let command = match (self.script, self.command) {
            (Some(script), None) => vec!["sh".to_owned(), "-c".to_owned(), script],
            (None, Some(words)) if words.first().is_some_and(|name| !name.is_empty()) => words,
            _ => {
                return Err(Code::BadRequest
                    .because("give either a `script`, or a `command` that names a program"));
            }
        };
        if command.iter().any(|word| word.contains('\0')) {
            return Err(Code::BadRequest.because("no command can hold a NUL character"));
        }
        if command.iter().any(|word| word.len() > MAX_ARGUMENT) {
            return Err(Code::BadRequest
                .because("a script or an argument must be under 128 KiB; upload it as a file"));
        }
        let seconds = self.timeout_seconds.unwrap_or(USUAL_SECONDS);
        if !(1..=MAX_SECONDS).contains(&seconds) {
            return Err(Code::BadRequest
                .because(format_args!("`timeout_seconds` is from 1 to {MAX_SECONDS}")));
        }
        Ok(ExecRequest {
            command,
            stdin: self.stdin.unwrap_or_default(),
            timeout: Duration::from_secs(seconds.into()),
            max_output,
        })
    }
}

/// How a command ended.
#[derive(Serialize, JsonSchema)]
struct Exit {
    /// Null if skep killed it, or its colony ended first.
    exit_code: Option<u8>,
    timed_out: bool,
    /// Whether it wrote more than was sent.
    truncated: bool,
    /// Why it ended, if that was not its own doing.
    reason: Option<String>,
}

impl From<ExecOutcome> for Exit {
    fn from(outcome: ExecOutcome) -> Self {
        let reason = match &outcome.end {
            ExecEnd::Exited(ending) => ending.message().map(wording::of),
            ExecEnd::TimedOut => Some("it ran out of time; raise `timeout_seconds`".to_owned()),
            ExecEnd::Abandoned => Some("the caller's access has ended".to_owned()),
            ExecEnd::ColonyEnded => Some("the colony ended before the command did".to_owned()),
        };
        let exit_code = match &outcome.end {
            ExecEnd::Exited(ending) => Some(ending.code),
            _ => None,
        };
        Self {
            exit_code,
            timed_out: matches!(outcome.end, ExecEnd::TimedOut),
            truncated: outcome.is_truncated,
            reason,
        }
    }
}

/// A command that has ended, with its redacted output.
#[derive(Serialize, JsonSchema)]
struct Executed {
    #[serde(flatten)]
    exit: Exit,
    stdout: String,
    stderr: String,
}

/// The data of one event. The last is the `exit`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
// Generators of clients would drop the `type` that stands beside a reference to `Exit`.
#[schemars(transform = RemoveRefSiblings::default())]
enum ExecEvent {
    Stdout { text: String },
    Stderr { text: String },
    Exit(Exit),
}

/// Makes every check, and starts the command.
fn start(
    request: &Request,
    colony: &VisibleColony,
    wanted: ExecRequest,
) -> Outcome<(Execution, OwnedSemaphorePermit)> {
    request.caller.check_may_set_to_work(colony)?;
    shell::check_allowed(request, colony)?;
    let permit = request.stream_permit()?;
    Ok((request.skep().exec(colony.id(), wanted)?, permit))
}

/// A reply whose head goes out at once, and whose JSON follows when the command has ended. The
/// server would not otherwise learn that the client has left.
pub(super) struct WholeReply(oneshot::Receiver<Executed>);

impl Reply for WholeReply {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Executed::describe(schemas)
    }

    fn respond(self) -> Response {
        let pieces = stream::unfold(Some(self.0), |awaited| async {
            let mut awaited = awaited?;
            let Ok(executed) = tokio::time::timeout(HEARTBEAT, &mut awaited).await else {
                return Some((Ok::<_, Infallible>(" ".to_owned()), Some(awaited)));
            };
            Some((Ok(text::json(&executed.ok()?) + "\n"), None))
        });
        response("application/json", Body::from_stream(pieces))
    }
}

pub(super) fn whole(request: &Request, colony: VisibleColony, exec: Exec) -> Outcome<WholeReply> {
    let (execution, permit) = start(request, &colony, exec.into_request(MAX_WHOLE_OUTPUT)?)?;
    let request = request.clone();
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || {
        let stdout = RefCell::new(String::new());
        let stderr = RefCell::new(String::new());
        let outcome = execution.follow(
            || !sender.is_closed() && request.is_still_allowed(),
            |stream, text| match stream {
                OutputStream::Stdout => stdout.borrow_mut().push_str(text),
                OutputStream::Stderr => stderr.borrow_mut().push_str(text),
            },
        );
        drop(permit);
        // It fails only if the client has left.
        let _ = sender.send(Executed {
            exit: outcome.into(),
            stdout: stdout.into_inner(),
            stderr: stderr.into_inner(),
        });
    });
    Ok(WholeReply(receiver))
}

/// Server-sent events, each with an [`ExecEvent`] as its data.
pub(super) struct StreamedReply(EventStream);

impl Reply for StreamedReply {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        described(
            "text/event-stream",
            json!(schemas.subschema_for::<ExecEvent>()),
        )
    }

    fn respond(self) -> Response {
        self.0.respond()
    }
}

pub(super) fn streamed(
    request: &Request,
    colony: VisibleColony,
    exec: Exec,
) -> Outcome<StreamedReply> {
    let (execution, permit) = start(request, &colony, exec.into_request(MAX_STREAMED_OUTPUT)?)?;
    let request = request.clone();
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        // It fails only if the client has left, which `follow` learns by itself.
        let send = |event: ExecEvent| {
            let _ = sender.blocking_send(vec![Event::default().data(text::json(&event))]);
        };
        let outcome = execution.follow(
            || !sender.is_closed() && request.is_still_allowed(),
            |stream, text| {
                let text = text.to_owned();
                send(match stream {
                    OutputStream::Stdout => ExecEvent::Stdout { text },
                    OutputStream::Stderr => ExecEvent::Stderr { text },
                });
            },
        );
        send(ExecEvent::Exit(outcome.into()));
        drop(permit);
    });
    Ok(StreamedReply(EventStream(receiver)))
}
