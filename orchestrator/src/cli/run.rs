//! `skep run`: turns the flags into a request to launch a colony, and attends that colony.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;
use skep_config::{Config, Layers, Overrides, Spelling};
use skep_core::{LaunchRequest, Skep, Work};
use skep_model::{Error, Folders, Result, Terminal, text};

use super::network::NetworkArgs;
use super::untrusted;
use super::work::PullFlags;
use crate::foreground::{Foreground, Style, streams};
use crate::wording;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The agent to run: claude, codex, gemini, opencode, or one from the config
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    agent: Option<String>,
    /// What the agent is to do [default: open its own screen]
    task: Option<String>,
    /// Add this file's text to the task, marked as someone else's; - is stdin
    #[arg(long, value_name = "FILE", requires = "task")]
    untrusted: Vec<PathBuf>,
    /// Have the agent resolve this issue of the repository's forge [default agent: `colony.agent`]
    #[arg(long, value_name = "URL|NUMBER", conflicts_with_all = ["command", "no_repo"])]
    issue: Option<String>,
    /// Add this chat's transcript to the task, and work on its repository [default agent: the chat's]
    #[arg(long, value_name = "ID", requires = "task", conflicts_with_all = ["command", "repo", "no_repo", "after", "issue"])]
    from_chat: Option<String>,
    #[command(flatten)]
    colony: ColonyFlags,
    /// Start on this colony's published work, once there is some, and stack the pull request on its one
    #[arg(long, value_name = "ID", conflicts_with_all = ["repo", "no_repo", "base", "dirty"])]
    after: Option<String>,
    #[command(flatten)]
    pull: PullFlags,
    /// Take uncommitted changes along
    #[arg(long, conflicts_with = "no_repo")]
    dirty: bool,
    /// If the command succeeds, push its work as skep/<colony>, and on a forge open a pull request
    #[arg(long, conflicts_with = "no_repo")]
    publish: bool,
    /// The text of the commit and the pull request [default: the colony's /harness/out/pr.md, else the task]
    #[arg(long, short, value_name = "TEXT", conflicts_with = "no_repo", value_parser = super::work::message)]
    message: Option<String>,
    /// Print the colony's id once it runs, and leave it running
    #[arg(long, short)]
    detach: bool,
    /// Print skep's own lines and an agent's events as JSON, the colony's record last
    #[arg(long)]
    json: bool,
    /// Give the command pipes even when skep runs on a terminal
    #[arg(long, short = 'T')]
    no_tty: bool,
    /// Print how long each phase of the start took
    #[arg(long)]
    timings: bool,
    /// Run as the guest's true root with every in-guest control off, to test the boundaries
    #[arg(long, hide = true)]
    hostile_guest: bool,
    /// The command to run in /workspace
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

// The flags that decide what a colony is and may do. `skep config effective` takes them too.
#[derive(clap::Args)]
pub(super) struct ColonyFlags {
    /// The repository to work on [default: that of the current folder]
    #[arg(long, value_name = "PATH|URL")]
    pub(super) repo: Option<OsString>,
    /// Start with an empty workspace
    #[arg(long, conflicts_with_all = ["repo", "base"])]
    pub(super) no_repo: bool,
    /// The branch, tag or commit to start from [default: HEAD]
    #[arg(long, value_name = "BRANCH")]
    pub(super) base: Option<String>,
    /// Where to run: local, fleet, or a member's name [default: local]
    #[arg(long, value_name = "fleet|MEMBER")]
    on: Option<String>,
    /// What contains the colony; only vm needs KVM, and the others trust the host's kernel or a platform [default: vm]
    #[arg(long, value_name = "vm|native|oci|external")]
    sandbox: Option<String>,
    /// The model that the agent asks for; `auto` picks one from its ladder [default: the agent's own choice]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The root image: a name such as python:3.13, or the path of an OCI or `docker save` archive [default: base]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Run a Docker engine in the colony; `skep setup --docker` builds what it needs
    #[arg(long)]
    docker: bool,
    /// Start without running the set-up commands
    #[arg(long)]
    no_setup: bool,
    /// Forward this port of the host's loopback to a server in the colony
    #[arg(long, value_name = "PORT[:GUEST_PORT]")]
    port: Vec<String>,
    /// The number of vCPUs [default: the host's, up to 4]
    #[arg(long, value_name = "N")]
    cpus: Option<String>,
    /// The guest's memory, which the host backs as it is used [default: 2G]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Stop the command after this long [default: 2h]
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// Run as this user, who is added if the image lacks them, and may use sudo [default: root]
    #[arg(long, value_name = "NAME|UID")]
    user: Option<String>,
    /// Set a variable, or pass on the host's; use --secret for credentials
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Share a folder of the host, read-only unless :rw follows
    #[arg(long, value_name = "HOST:GUEST[:rw]")]
    mount: Vec<String>,
    /// Let the colony use a model provider through the gateway: anthropic, openai, google, or one from the config
    #[arg(long, value_name = "NAME")]
    provider: Vec<String>,
    /// The most that the colony may spend on models: dollars as '$5', or tokens as 2M
    #[arg(long, value_name = "AMOUNT")]
    budget: Option<String>,
    #[command(flatten)]
    network: NetworkArgs,
}

impl ColonyFlags {
    /// The user's config, with these flags as its last layer.
    pub(super) fn config(&self, folders: &Folders) -> Result<Layers> {
        Layers::load(folders, &self.overrides())
    }

    pub(super) fn overrides(&self) -> Overrides {
        Overrides {
            spelling: Spelling::Flag,
            on: self.on.clone(),
            sandbox: self.sandbox.clone(),
            docker: self.docker,
            no_setup: self.no_setup,
            image: self.image.clone(),
            port: self.port.clone(),
            model: self.model.clone(),
            cpus: self.cpus.clone(),
            memory: self.memory.clone(),
            timeout: self.timeout.clone(),
            user: self.user.clone(),
            env: self.env.clone(),
            mount: self.mount.clone(),
            provider: self.provider.clone(),
            budget: self.budget.clone(),
            allow: self.network.allow.clone(),
            deny: self.network.deny.clone(),
            secret: self.network.secret.clone(),
            upstream_ca: self.network.upstream_ca.clone(),
            resolve: self.network.resolve.clone(),
        }
    }
}

/// Runs a colony. With `--json`, an error is printed as JSON too.
pub(super) fn run(args: Args) -> Result<u8> {
    let json = args.json;
    match start(args) {
        Err(error) if json => {
            let fault = error.fault();
            let error = json!({ "fault": fault, "message": wording::of(error) });
            eprintln!("{}", text::json(&json!({ "error": error })));
            Ok(fault.exit_code())
        }
        outcome => outcome,
    }
}

fn start(mut args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    if let Some(id) = &args.from_chat {
        let chat = skep.chat(id)?;
        args.colony.repo = Some(chat.repository.into());
        args.agent.get_or_insert(chat.agent);
    }
    let overrides = args.colony.overrides();
    let work = choose_work(&args, &skep)?;
    let terminal = choose_terminal(&args, &work)?;
    let repository = match (args.colony.repo, &args.issue) {
        (Some(named), _) => named,
        (None, Some(issue)) => skep.repository_for_issue(issue)?,
        (None, None) => ".".into(),
    };

    let request = LaunchRequest {
        repository: if args.colony.no_repo {
            None
        } else {
            Some(repository)
        },
        base: args.colony.base,
        dirty: args.dirty,
        work,
        terminal,
        publish: args.publish,
        message: args.message,
        hostile_guest: args.hostile_guest,
        files: Vec::new(),
        launcher: None,
        overrides,
        issue: args.issue,
        after: args.after,
        reading: None,
        from_chat: args.from_chat,
        options: args.pull.into(),
    };
    let style = Style {
        detach: args.detach,
        json: args.json,
        timings: args.timings,
    };
    Foreground::new(&skep, style)?.launch(request)
}

/// Decides whether the colony runs an agent or a command.
fn choose_work(args: &Args, skep: &Skep) -> Result<Work> {
    // Only `--issue` implies an agent when none is named.
    let mut default_agent = None;
    if args.issue.is_some() {
        default_agent = Some(Config::general(skep.folders())?.colony.agent);
    }

    if let Some(name) = args.agent.clone().or(default_agent) {
        let prompt = match &args.task {
            Some(task) => untrusted::compose(task, &args.untrusted)?,
            None => String::new(),
        };
        return Ok(Work::Agent {
            name,
            task: args.task.clone(),
            prompt,
        });
    }

    if args.task.is_some() || args.command.is_empty() {
        return Err(Error::usage(
            "say what to run: skep run --agent claude \"TASK\", or skep run -- CMD",
        ));
    }
    Ok(Work::Command(args.command.clone()))
}

/// The size of the terminal that the colony's command gets, or `None` if it gets pipes.
fn choose_terminal(args: &Args, work: &Work) -> Result<Option<Terminal>> {
    let mut own_terminal = streams::terminal();
    if args.detach || args.no_tty {
        own_terminal = None;
    }

    match work {
        // An agent with a task or an issue runs headless.
        Work::Agent { task: Some(_), .. } => Ok(None),
        _ if args.issue.is_some() => Ok(None),
        // Any other agent shows its own screen, even while nobody is attached.
        Work::Agent { .. } if args.detach => Ok(Some(Terminal::USUAL)),
        Work::Agent { .. } if own_terminal.is_none() => Err(Error::usage(
            "an agent's own screen needs a terminal; give the agent a task instead",
        )),
        _ => Ok(own_terminal),
    }
}
