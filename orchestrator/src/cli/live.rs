//! The commands that talk to a colony: `attach`, `exec`, `ask`, `answer` and `resume`.

use std::ffi::OsString;
use std::path::PathBuf;

use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use skep_core::question::{Delivery, Target};
use skep_core::{Asked, IfQueued, ResumeRequest, RuleChange};
use skep_model::network::Action;
use skep_model::units::TimeSpan;
use skep_model::{Context, Error, Fault, Fix, Result};
use skep_node::call;
use skep_node::call::Call;
use skep_node::link::Request;
use skep_store::{StoredSpec, Viewer};

use super::colonies::{Chosen, Format, Which};
use super::untrusted;
use crate::foreground::replies::Replies;
use crate::foreground::streams::{Manner, Streams};
use crate::foreground::view::{Subject, View};
use crate::foreground::{Foreground, Style, streams, view};
use crate::output;

#[derive(clap::Args)]
pub(super) struct Exec {
    /// A colony's id, or the start of it
    colony: String,
    /// Give the command pipes even when skep runs on a terminal
    #[arg(long, short = 'T')]
    no_tty: bool,
    /// A program and its arguments, or one string for the shell [default: a shell]
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "CMD"
    )]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(super) struct Ask {
    #[command(flatten)]
    resume: NextRun,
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
    /// The question's id; the answer is refused if another is open [default: the last that you were shown]
    #[arg(long, short, value_name = "ID")]
    question: Option<u64>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct Resume {
    #[command(flatten)]
    run: NextRun,
    /// The command to run from now on, in a colony with no agent [default: as before]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

// What `skep resume` and `skep ask` both take.
#[derive(clap::Args)]
struct NextRun {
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
    timeout: Option<TimeSpan>,
    /// The guest's memory [default: as before]
    #[arg(long, value_name = "SIZE", value_parser = skep_config::memory)]
    memory: Option<skep_model::units::Size>,
    /// What the colony may spend on models in all, such as '$5' or 2M tokens [default: as before]
    #[arg(long)]
    budget: Option<String>,
    /// Allow an origin too, from now on; the same form as in `skep run`
    #[arg(long, value_name = "ORIGIN")]
    allow: Vec<String>,
    /// Deny an origin, from now on
    #[arg(long, value_name = "ORIGIN")]
    deny: Vec<String>,
    /// Give it a placeholder for one more secret, from now on; the same form as in `skep run`
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<String>,
    /// Run somewhere else from now on: local, fleet, or a member's name
    #[arg(long, value_name = "fleet|MEMBER")]
    on: Option<skep_model::Place>,
}

impl NextRun {
    /// Takes out `--allow` and `--deny`.
    fn take_rules(&mut self) -> Result<RuleChange> {
        RuleChange::default()
            .and(Action::Allow, &std::mem::take(&mut self.allow))?
            .and(Action::Deny, &std::mem::take(&mut self.deny))
    }
}

/// Joins a running colony until it ends, and returns its exit code.
pub(super) fn attach(which: Which, format: Format) -> Result<u8> {
    let chosen = which.find()?;
    let spec = chosen.skep.spec(chosen.id())?;
    if spec.headless_agent().is_some() {
        let view = View {
            replies: Replies::take(&spec),
            ..chosen.view(Subject::Conversation, format)
        };
        chosen.show(view, true)?;
    } else {
        attach_to_streams(&chosen, &spec)?;
    }

    let record = chosen.skep.await_end(chosen.id())?;
    if let Some(reason) = record.reason_message() {
        output::tell(reason);
    }
    output::say(format_args!("colony {} {}", record.id, record.status));
    Ok(record.exit_code.unwrap_or(Fault::Failed.exit_code()))
}

/// Connects this process's input and output to those of the colony's own command.
fn attach_to_streams(chosen: &Chosen, spec: &StoredSpec) -> Result<()> {
    let streams = connect(chosen, &Call::Attach)?;

    // The screen is shared only if both this process and the command have a terminal.
    let mut shares_screen = false;
    if let Some(size) = streams::terminal()
        && spec.terminal.is_some()
    {
        shares_screen = true;
        call::redraw(size, |request| streams.ask(request));
    }
    forward_signals(&[SIGWINCH], &streams)?;

    let manner = Manner {
        raw: shares_screen,
        owns_stdin: false,
        farewell: Some(crate::foreground::farewell(&chosen.record.id)),
        on_insist: Box::new(|| ()),
    };
    let on_broken_pipe = |_| std::process::exit(0);
    streams.join(manner, on_broken_pipe);
    Ok(())
}

/// Runs another command in a running colony, and returns that command's exit code.
pub(super) fn exec(args: Exec) -> Result<u8> {
    let words = args
        .command
        .strip_prefix(&["--".into()])
        .unwrap_or(&args.command);
    let command = match words {
        [] => call::shell(),
        [script] => vec!["sh".into(), "-c".into(), script.clone()],
        _ => words.to_vec(),
    };
    let mut terminal = streams::terminal();
    if args.no_tty {
        terminal = None;
    }

    let call = Call::Exec { command, terminal };
    let streams = connect(&Chosen::named(&args.colony)?, &call)?;
    forward_signals(&[SIGINT, SIGTERM, SIGWINCH], &streams)?;

    let streams_for_kill = streams.clone();
    let manner = Manner {
        raw: terminal.is_some(),
        owns_stdin: true,
        farewell: None,
        on_insist: Box::new(move || streams_for_kill.ask(Request::Signal(libc::SIGKILL))),
    };
    let Some(ending) = streams.join(manner, |request| streams.ask(request)) else {
        return Err(Error::failed("the colony ended before the command did"));
    };
    if let Some(reason) = ending.message() {
        output::tell(reason);
    }
    Ok(ending.code)
}

/// Gives the agent a follow-up. A colony that has ended is resumed for it.
pub(super) fn ask(mut args: Ask) -> Result<u8> {
    let chosen = Chosen::named(&args.resume.colony)?;
    let prompt = untrusted::compose(&args.text, &args.untrusted)?;
    if chosen.record.status.is_live() {
        if !args.resume.secret.is_empty() {
            let cause = "a secret is added only as a colony starts";
            return Err(Error::usage(cause).with_fix(Fix::Stop(chosen.record.id)));
        }
        let rules = args.resume.take_rules()?;
        chosen.skep.amend(chosen.id(), &rules, &mut output::tell)?;
    }
    match chosen
        .skep
        .ask(chosen.id(), prompt, IfQueued::Wait, &mut output::tell)?
    {
        Asked::Delivered => {
            let format = Format {
                json: args.resume.json,
            };
            chosen.report(format, "the agent gets that when this turn ends")
        }
        Asked::NeedsResume(request) => resume_with(&chosen, args.resume, request),
    }
}

pub(super) fn answer(args: Answer) -> Result<u8> {
    let chosen = Chosen::named(&args.colony)?;
    let id = &chosen.record.id;
    let target = match args.question {
        Some(question) => Target::Named(question),
        None => Target::LastShownTo(Viewer::of_this_command()),
    };

    let answer = args.answer.join(" ");
    match chosen.skep.answer(id, &target, answer)? {
        Delivery::Taken => chosen.report(args.format, "answered"),
        Delivery::Stale { open } => {
            // The open question is printed, but not recorded as shown. Otherwise a script that
            // tries again would answer a question that it has not read.
            let open = view::with_hint(&open, &chosen.colony);
            Err(Error::usage(format_args!(
                "nothing was sent, as that answer was for another question. The agent now asks:\n{open}"
            )))
        }
        Delivery::NothingAsked if chosen.record.status.is_live() => Err(Error::usage(
            "the agent has asked nothing, or has its answer already; `skep ask` gives it a follow-up",
        )),
        Delivery::NothingAsked => Err(Error::HasEnded(id.clone())),
    }
}

pub(super) fn resume(args: Resume) -> Result<u8> {
    let request = ResumeRequest {
        command: Some(args.command).filter(|words| !words.is_empty()),
        ..ResumeRequest::default()
    };
    resume_with(&Chosen::named(&args.run.colony)?, args.run, request)
}

/// Adds the flags to `request`, and starts the colony again.
fn resume_with(chosen: &Chosen, mut args: NextRun, mut request: ResumeRequest) -> Result<u8> {
    request.rules = args.take_rules()?;
    request.on = args.on.take();
    for text in &args.secret {
        let secret = text
            .parse()
            .map_err(|error: Error| error.map_cause(|cause| format!("--secret: {cause}")))?;
        request.secrets.push(secret);
    }
    request.review = args.review;
    request.publish = args.publish;
    request.timeout = args.timeout;
    request.memory = args.memory;
    request.terminal = streams::terminal();
    if let Some(text) = args.budget {
        let budget = text
            .parse()
            .map_err(|cause| Error::usage(format_args!("--budget: {cause}")))?;
        request.budget = Some(budget);
    }

    let style = Style {
        detach: args.detach,
        json: args.json,
        timings: false,
    };
    Foreground::new(&chosen.skep, style)?.resume(chosen.id(), request)
}

/// Makes a call that is followed by a command's streams. It is an error if the colony has ended.
fn connect(chosen: &Chosen, call: &Call) -> Result<Streams> {
    match chosen
        .skep
        .call(chosen.id(), call, IfQueued::Wait, &mut output::tell)?
    {
        Some(stream) => Ok(Streams::new(stream)),
        None => Err(Error::HasEnded(chosen.record.id.clone())),
    }
}

/// Starts a thread that passes `signals` on to the command. `SIGWINCH` is passed on as the
/// terminal's new size.
fn forward_signals(signals: &[i32], streams: &Streams) -> Result<()> {
    let mut signals = Signals::new(signals).cannot("handle signals")?;
    let streams = streams.clone();
    std::thread::spawn(move || {
        for signal in signals.forever() {
            if signal != SIGWINCH {
                streams.ask(Request::Signal(signal));
            } else if let Some(size) = streams::terminal() {
                streams.ask(Request::Resize(size));
            }
        }
    });
    Ok(())
}
