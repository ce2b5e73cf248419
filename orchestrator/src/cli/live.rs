//! The commands that talk to a colony: `attach`, `exec`, `ask`, `answer` and `resume`.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::colonies::{Chosen, Format, Which};
use crate::agent::prompt;
use crate::call::{self, Call};
use crate::colony::{Ending, Status};
use crate::error::{Context, Error, Fault, Result};
use crate::link::Request;
use crate::run::streams::{self, Manner, Streams};
use crate::run::view::{self, Subject};
use crate::run::{self, Attendant, Style};
use crate::text;
use crate::units::Span;

#[derive(clap::Args)]
pub(super) struct Exec {
    /// A colony's id, or the start of it
    colony: String,
    /// Give the command pipes even when skep runs on a terminal
    #[arg(long, short = 'T')]
    no_tty: bool,
    /// A program and its arguments, or one string for the shell [default: a shell]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(super) struct Ask {
    #[command(flatten)]
    resume: Resume,
    /// What to tell the agent
    text: String,
    /// Add this file's text, marked as someone else's; - is stdin
    #[arg(long, value_name = "FILE")]
    untrusted: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Answer {
    /// A colony's id, or the start of it
    colony: String,
    /// The number of an option, or your own words
    #[arg(required = true)]
    answer: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Resume {
    /// A colony's id, or the start of it
    colony: String,
    /// Print the colony's id once it runs, and leave it running
    #[arg(long, short)]
    detach: bool,
    /// Print skep's own lines, and an agent's events, as JSON
    #[arg(long)]
    json: bool,
    /// If it succeeds, commit its work and push the branch skep/<colony> [default: as before]
    #[arg(long)]
    publish: bool,
    /// Give the agent the new comments on its pull request, and publish what it makes of them
    #[arg(long)]
    review: bool,
    /// Stop it after this long [default: as before]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// The guest's memory [default: as before]
    #[arg(long, value_name = "SIZE", value_parser = crate::config::memory)]
    memory: Option<crate::units::Size>,
    /// What the colony may spend on models in all, such as '$5' or 2M tokens [default: as before]
    #[arg(long)]
    budget: Option<String>,
}

pub(super) fn attach(which: Which, format: Format) -> Result<u8> {
    let mut chosen = which.find()?;
    let (spec, id) = (chosen.spec()?, chosen.record.id.clone());
    if spec.headless_agent().is_some() {
        view::take_replies(spec.folders, id);
        chosen.show(Subject::Conversation, format, true)?;
    } else {
        let streams = connect(&mut chosen, &Call::Attach)?;
        let size = streams::terminal().filter(|_| spec.terminal.is_some());
        if let Some(size) = size {
            call::redraw(size, |request| streams.ask(request));
        }
        forward(&[SIGWINCH], &streams)?;
        let (raw, farewell) = (size.is_some(), Some(run::farewell(&id)));
        streams
            .join(Manner { raw, owns_stdin: false, farewell, on_insist: Box::new(|| ()) }, |_| std::process::exit(0));
    }
    let record = chosen.await_change(Status::is_live)?;
    if let Some(reason) = &record.reason {
        text::say(reason);
    }
    text::say(format_args!("colony {} {}", record.id, record.status));
    Ok(record.exit_code.unwrap_or(Fault::Failed.exit_code()))
}

pub(super) fn exec(args: Exec) -> Result<u8> {
    let words = args.command.strip_prefix(&["--".into()]).unwrap_or(&args.command);
    let command = match words {
        [] => call::shell(),
        [script] => vec!["sh".into(), "-c".into(), script.clone()],
        _ => words.to_vec(),
    };
    let terminal = streams::terminal().filter(|_| !args.no_tty);
    let streams = connect(&mut Chosen::named(&args.colony)?, &Call::Exec { command, terminal })?;
    forward(&[SIGINT, SIGTERM, SIGWINCH], &streams)?;
    let insisted = streams.clone();
    let on_insist = Box::new(move || insisted.ask(Request::Signal(libc::SIGKILL)));
    let manner = Manner { raw: terminal.is_some(), owns_stdin: true, farewell: None, on_insist };
    let ending = streams.join(manner, |request| streams.ask(request));
    let Ending { code, reason, .. } = ending.ok_or_else(|| Error::failed("the colony ended before the command did"))?;
    if let Some(reason) = reason {
        text::say(reason);
    }
    Ok(code)
}

pub(super) fn ask(args: Ask) -> Result<u8> {
    let (mut chosen, prompt) = (Chosen::named(&args.resume.colony)?, prompt::compose(&args.text, &args.untrusted)?);
    let id = chosen.record.id.clone();
    if chosen.spec()?.headless_agent().is_none() {
        return Err(Error::usage(format_args!("colony {id} has no agent with a task; `skep attach {id}` joins it")));
    }
    if try_call(&mut chosen, &Call::Ask(prompt.clone()))?.is_some() {
        return chosen.report(Format { json: args.resume.json }, "the agent gets that when this turn ends");
    }
    chosen.await_change(Status::is_live)?;
    crate::gateway::check_follow_up(&chosen.spec()?.settings, &prompt)?;
    resume(args.resume, Some(prompt))
}

pub(super) fn answer(args: Answer) -> Result<u8> {
    let mut chosen = Chosen::named(&args.colony)?;
    connect(&mut chosen, &Call::Answer(args.answer.join(" ")))?;
    chosen.report(args.format, "answered")
}

pub(super) fn resume(args: Resume, follow_up: Option<String>) -> Result<u8> {
    let chosen = Chosen::named(&args.colony)?;
    let mut spec = chosen.spec()?;
    spec.settings.timeout = args.timeout.unwrap_or(spec.settings.timeout);
    spec.settings.memory = args.memory.unwrap_or(spec.settings.memory);
    if let Some(budget) = args.budget {
        spec.settings.gateway.budget =
            budget.parse().map_err(|cause| Error::usage(format_args!("--budget: {cause}")))?;
    }
    spec.publish |= args.publish || args.review;
    let comments = args.review.then(|| crate::publish::follow::review(&mut spec, &chosen.store)).transpose()?;
    let follow_up =
        [follow_up, comments].into_iter().flatten().reduce(|words, comments| format!("{words}\n\n{comments}"));
    spec.terminal = spec.terminal.map(|size| streams::terminal().unwrap_or(size));
    Attendant::new(Style { detach: args.detach, json: args.json, timings: false })?.resume(spec, follow_up)
}

/// Waits for a colony that has not begun to run. `None` if it has ended.
fn try_call(chosen: &mut Chosen, call: &Call) -> Result<Option<UnixStream>> {
    if chosen.record.status == Status::Queued {
        text::say("the colony is in the queue; waiting for it to start");
    }
    chosen.record = chosen.await_change(|status| matches!(status, Status::Queued | Status::Starting))?;
    call::make(&chosen.record, call)
}

fn connect(chosen: &mut Chosen, call: &Call) -> Result<Streams> {
    let (stream, id) = (try_call(chosen, call)?, &chosen.record.id);
    let ended = || Error::usage(format_args!("colony {id} has ended; `skep resume {id}` starts it again"));
    stream.map(Streams::new).ok_or_else(ended)
}

fn forward(signals: &[i32], streams: &Streams) -> Result<()> {
    let (mut signals, streams) = (Signals::new(signals).cannot("handle signals")?, streams.clone());
    let request = |signal| match signal {
        SIGWINCH => streams::terminal().map(Request::Resize),
        _ => Some(Request::Signal(signal)),
    };
    std::thread::spawn(move || signals.forever().filter_map(request).for_each(|request| streams.ask(request)));
    Ok(())
}
