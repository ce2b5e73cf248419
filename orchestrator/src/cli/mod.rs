//! The command line, with one module for each command or group of commands.
//!
//! A command returns its exit code. If it fails instead, [`main`] prints the error and exits with
//! the code of its fault.
//!
//! The doc comments on clap's types and fields are the text of `--help`.

mod activity;
mod amend;
mod approve;
mod bench;
mod chat;
mod colonies;
mod config;
mod cp;
mod demo;
mod doctor;
mod export;
mod fleet;
mod fork;
mod gc;
mod image;
mod init;
mod lab;
mod ledger;
mod live;
mod login;
mod manual;
mod map;
mod mcp;
mod memory;
mod merge;
mod mode;
mod network;
mod openapi;
mod person;
mod proxy;
mod recall;
mod redact;
mod remote;
mod run;
mod secret;
mod serve;
mod setup;
mod spend;
mod ssh;
mod target;
mod telemetry;
#[cfg(test)]
mod tests;
mod token;
mod untrusted;
mod verify;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use skep_core::Skep;
use skep_model::Result;

use self::colonies::{Format, Which};
use crate::output;

/// Run a coding agent unattended in a microVM that holds no credential and has no network card.
#[derive(Parser)]
// With `defer`, a start builds the arguments of only one command. A doc comment on a struct of
// arguments then takes the place of that command's own.
#[command(name = "skep", version, arg = verbose_flag(), defer = true)]
enum Command {
    /// Run an agent or a command in a new colony, on its own copy of a repository
    Run(Box<run::Args>),
    /// Talk with an agent about a repository, in a colony that can change nothing
    Chat(Box<chat::Args>),
    /// List the colonies, the newest first
    List(Format),
    /// Show how a colony is doing, or how it ended
    Status {
        #[command(flatten)]
        which: Which,
        /// Show the guest's processes even if the colony does not seem stuck
        #[arg(long)]
        processes: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print a colony's output, or its agent's conversation
    Logs(colonies::Logs),
    /// Join a colony that runs
    Attach {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Run another command in a colony that runs
    Exec(live::Exec),
    /// Reach a colony that runs with ssh, scp or an editor; it opens no port and forwards no agent
    Ssh(ssh::Args),
    /// Give a colony's agent a follow-up; a colony that has ended is resumed for it
    Ask(live::Ask),
    /// Answer the question that a colony's agent waits on
    Answer(live::Answer),
    /// Start a colony that has ended again, with the same worktree and conversation
    Resume(live::Resume),
    /// Copy a colony that has ended, with its worktree, disk and conversation, to try another way
    Fork(fork::Args),
    /// Let a colony reach more origins, from its next request
    Allow(amend::Args),
    /// Deny a colony origins, and close its connections to them
    Deny(amend::Deny),
    /// Show a colony's work as a patch
    Diff(work::Diff),
    /// Copy files out of or into a colony, whether it runs or has ended
    Cp(cp::Args),
    /// Bring a colony's work into your checkout
    Apply(work::Apply),
    /// Put a colony's work through the gates, push it as skep/<colony>, and on a forge open a pull request
    Publish(work::Publish),
    /// Show or set where a fork's pull requests go
    Target(target::Args),
    /// Read what a colony would publish, and approve it with your own SSH key
    Approve(approve::Approve),
    /// Add, list and remove the people who may approve
    #[command(subcommand)]
    Approver(approve::Approver),
    /// Merge a colony's pull request, if it meets every condition
    Merge(merge::Merge),
    /// Try once to merge each open pull request; `skep serve` does this every minute
    Train,
    /// Bring a colony's branch up to date with its base; the agent resolves conflicts
    Update(merge::Follow),
    /// Have a colony's agent fix the red CI of its pull request
    Fix(merge::Follow),
    /// Show, verify and reconcile the record of all that was published
    #[command(subcommand)]
    Ledger(ledger::Args),
    /// Show or set how much skep may do without a person
    Mode(mode::Args),
    /// Block every external effect, also for processes that already run
    Freeze {
        /// End the freeze
        #[arg(long)]
        lift: bool,
    },
    /// Stop a colony, and keep its work
    Stop {
        /// A colony's id, or the start of it
        colony: String,
        #[command(flatten)]
        format: Format,
    },
    /// Remove colonies that have ended, with all their files
    Rm(gc::Rm),
    /// Remove old colonies that hold no unpublished work
    Gc(gc::Gc),
    /// Write a colony's record, logs and patch to a tar archive, redacted
    Export(export::Export),
    /// Add the colonies of such an archive to this install, to be read
    Import(export::Import),
    /// Review the notes that agents propose for later colonies
    #[command(subcommand)]
    Memory(memory::Args),
    /// Have a colony write the repository's architecture map, as a note for review
    Map(Box<map::Args>),
    /// Search the conversations of earlier colonies
    Recall(recall::Args),
    /// Set up an agent's key, its provider's mark and a forge, and run a first task
    Init(init::Args),
    /// Serve the cockpit and the API, and run the merge train
    Serve(serve::Serve),
    /// Open the cockpit in a browser, signed in
    Open(serve::Open),
    /// Offer colonies to an agent on this host, as an MCP server on stdin and stdout
    Mcp(mcp::Args),
    /// Print the API's OpenAPI description
    Openapi,
    /// Run colonies on other machines, which Nomad picks
    #[command(subcommand)]
    Fleet(fleet::Args),
    /// Reach the cockpit and the API from anywhere, through a relay of your own
    #[command(subcommand)]
    Remote(remote::Args),
    /// Show what telemetry would be sent, and turn each kind on or off
    #[command(subcommand)]
    Telemetry(telemetry::Args),
    /// Add, list and remove the people who may sign in to the cockpit
    #[command(subcommand)]
    Person(person::Args),
    /// Show who did what, the newest first
    Activity(activity::Args),
    /// Show what was spent on models, by person, repository, model or day
    Spend(spend::Args),
    /// Print the key with which the webhook is signed
    WebhookKey,
    /// Make, list and revoke named tokens for the API
    #[command(subcommand)]
    Token(token::Args),
    /// Store an agent's API key or subscription token, from a prompt or stdin
    Login(login::Args),
    /// Show the settings
    #[command(subcommand)]
    Config(config::Args),
    /// Show a whole run on a sample repository; it needs no account
    Demo,
    /// Attack real colonies from inside, and show that each boundary holds on this host
    Verify(verify::Args),
    /// Build the guest kernel and the root image
    Setup(setup::Args),
    /// Print the script that completes skep's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    Manual { folder: PathBuf },
    /// Pull, list, update and remove OCI images
    #[command(subcommand)]
    Image(image::Args),
    /// Check that this host can run colonies
    Doctor(doctor::Args),
    /// Run a command on an emulated host that has true KVM
    Lab(lab::Args),
    /// Serve the colony's proxy on loopback, as an HTTP CONNECT proxy
    Proxy(proxy::Args),
    /// Store, list and remove secrets
    Secret(secret::Args),
    /// Copy stdin to stdout, with a marker in place of each secret
    Redact(redact::Known),
    /// Look for secrets in files; exit with 1 if there is one
    Scan(redact::Scan),
    /// Measure skep beside its peers
    Bench(bench::Args),
}

impl Command {
    /// Runs the command, and returns its exit code.
    fn run(self) -> Result<u8> {
        if let Ok(skep) = Skep::from_env() {
            skep.tidy(&mut output::tell);
        }

        match self {
            Self::Run(args) => run::run(*args),
            Self::Chat(args) => chat::run(*args).map_err(chat::insist_on_repository),
            Self::List(format) => colonies::list(format),
            Self::Status {
                which,
                processes,
                format,
            } => colonies::status(which, processes, format),
            Self::Logs(args) => colonies::logs(args),
            Self::Attach { which, format } => live::attach(which, format),
            Self::Exec(args) => live::exec(args),
            Self::Ssh(args) => ssh::run(args),
            Self::Ask(args) => live::ask(args),
            Self::Answer(args) => live::answer(args),
            Self::Resume(args) => live::resume(args),
            Self::Fork(args) => fork::run(args),
            Self::Allow(args) => amend::allow(args),
            Self::Deny(args) => amend::deny(args),
            Self::Diff(args) => work::diff(args),
            Self::Cp(args) => cp::run(args),
            Self::Apply(args) => work::apply(args),
            Self::Publish(args) => work::publish(args),
            Self::Approve(args) => approve::approve(args),
            Self::Approver(args) => approve::approver(args),
            Self::Merge(args) => merge::merge(args),
            Self::Train => merge::train(),
            Self::Update(args) => merge::update(args),
            Self::Fix(args) => merge::fix(args),
            Self::Ledger(args) => ledger::run(args),
            Self::Mode(args) => mode::run(args),
            Self::Freeze { lift } => mode::freeze(lift),
            Self::Stop { colony, format } => colonies::stop(&colony, format),
            Self::Rm(args) => gc::remove(args),
            Self::Gc(args) => gc::collect(args),
            Self::Export(args) => export::export(args),
            Self::Import(args) => export::import(args),
            Self::Fleet(args) => fleet::run(args),
            Self::Map(args) => map::run(*args).map_err(chat::insist_on_repository),
            Self::Recall(args) => recall::run(args),
            Self::Memory(args) => memory::run(args),
            Self::Init(args) => init::run(args),
            Self::Serve(args) => serve::serve(args),
            Self::Open(args) => serve::open(args),
            Self::Mcp(args) => mcp::run(args),
            Self::Openapi => openapi::run(),
            Self::Remote(args) => remote::run(args),
            Self::Telemetry(args) => telemetry::run(args),
            Self::Person(args) => person::run(args),
            Self::Activity(args) => activity::run(args),
            Self::Spend(args) => spend::run(args),
            Self::WebhookKey => output::print(Skep::from_env()?.webhook_key()?),
            Self::Target(args) => target::run(args),
            Self::Token(args) => token::run(args),
            Self::Login(args) => login::run(args),
            Self::Config(args) => config::run(args),
            Self::Demo => demo::run(),
            Self::Verify(args) => verify::run(args),
            Self::Setup(args) => setup::run(args),
            Self::Completions { shell } => manual::completions(shell),
            Self::Manual { folder } => manual::pages(&folder),
            Self::Image(args) => image::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Lab(args) => lab::run(args),
            Self::Proxy(args) => proxy::run(args),
            Self::Secret(args) => secret::run(args),
            Self::Redact(known) => redact::redact(known),
            Self::Scan(args) => redact::scan(args),
            Self::Bench(args) => bench::run(args),
        }
    }
}

/// `-v` is taken only before the command, so that it takes nothing from `skep exec ID grep -v x`.
fn verbose_flag() -> Arg {
    Arg::new("verbose")
        .short('v')
        .long("verbose")
        .action(ArgAction::Count)
        .help("Log each phase and its duration to stderr; -vv adds the details")
}

/// Parses this process's arguments, starts the log, and runs the command.
fn parse_and_run() -> Result<u8> {
    let matches = Command::command().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let _log = skep_core::logging::init(matches.get_count("verbose"))?;
    command.run()
}

/// Runs the `skep` command with this process's arguments. Call it first in `main`: skep starts its
/// helper processes by running the same executable again.
pub fn main() -> ExitCode {
    skep_core::run_helper_if_asked();
    skep_lab::run_helper_if_asked();

    match parse_and_run() {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            let code = error.fault().exit_code();
            output::tell(error);
            ExitCode::from(code)
        }
    }
}
