//! The routes that set a colony to work, and what a token may ask of them.

use std::process::Command;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::colonies::{Summary, Words, reach, summary};
use super::job::{self, Job, Said, TO_THE_END, Turn};
use super::problem::{Code, Outcome, Problem};
use super::route::{Call, Nothing};
use super::{host, lock};
use crate::access::{Scope, name_of};
use crate::agent::{self, prompt};
use crate::colony::{Record, Terminal};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::forges::split_reference;
use crate::run::{self, Order, Work};
use crate::{call, publish};

const RECENT_REPOSITORIES: usize = 20;

/// Egress, mounts, secrets, variables and the mode come from the operator's config alone.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Launch {
    /// A URL, or the whole path of a folder. Without it: the issue's repository, or an empty workspace.
    repository: Option<String>,
    /// The branch, tag or commit to start from.
    base: Option<String>,
    agent: Option<String>,
    task: Option<String>,
    /// The URL or the number of an issue for the agent to work on.
    issue: Option<String>,
    /// A program and its arguments, in place of an agent.
    command: Option<Vec<String>>,
    /// Gives the command, or an agent with no task, a screen.
    #[serde(default)]
    terminal: bool,
    /// Publishes the work if it succeeds.
    #[serde(default)]
    publish: bool,
    model: Option<String>,
    /// Such as `$5` or `2M`. A named token cannot set it.
    budget: Option<String>,
    /// Such as `30m`. A named token cannot set it.
    timeout: Option<String>,
}

impl Launch {
    pub(super) fn config(&self, folders: &Folders) -> Result<Config> {
        let layers = [
            ("colony.model", "model", &self.model),
            ("budget.colony", "budget", &self.budget),
            ("limits.timeout", "timeout", &self.timeout),
        ];
        Config::load(
            folders,
            layers.into_iter().filter_map(|(key, name, text)| Some((key, name, text.clone()?))).collect(),
        )
    }

    pub(super) fn order(self, launcher: Option<String>) -> Result<Order> {
        let Self { repository, base, agent, task, issue, command, terminal, publish, .. } = self;
        let texts = [&repository, &base, &task, &issue].into_iter().flatten();
        if texts.chain(command.iter().flatten()).any(|text| text.contains('\0')) {
            return Err(Error::usage("no field may hold a NUL character"));
        }
        if repository.as_ref().is_some_and(|place| !place.starts_with('/') && !place.contains(':')) {
            return Err(Error::usage("`repository` is a URL, or the whole path of a folder"));
        }
        if repository.is_none() && (publish || base.is_some()) {
            return Err(Error::usage("`publish` and `base` need a `repository`"));
        }
        let has_task = task.is_some() || issue.is_some();
        let work = match (agent, command) {
            (Some(name), None) if has_task != terminal => {
                let prompt = task.as_ref().map(|task| prompt::compose(task, &[])).transpose()?;
                Work::Agent { name, task, prompt: prompt.unwrap_or_default() }
            }
            (None, Some(words)) if !has_task && !words.is_empty() => {
                Work::Command(words.into_iter().map(Into::into).collect())
            }
            _ => return Err(Error::usage("give a `command`, or an `agent` with a `task`, an `issue` or a `terminal`")),
        };
        let (repository, terminal) = (repository.map(Into::into), terminal.then_some(Terminal::USUAL));
        Ok(Order {
            repository,
            base,
            dirty: false,
            work,
            terminal,
            publish,
            message: None,
            hostile_guest: false,
            launcher,
            issue,
        })
    }

    fn issues_repository(&self) -> Option<&str> {
        split_reference(self.issue.as_deref()?)?.0
    }

    /// This comes before anything is fetched, and before git looks at any folder.
    fn check_for_token(&self, call: &Call) -> Outcome<()> {
        let Some(token) = call.caller.token() else { return Ok(()) };
        if self.budget.is_some() || self.timeout.is_some() {
            return Err(
                Code::Forbidden.because("a named token gets the operator's `budget` and `timeout`; leave them out")
            );
        }
        let inside = |place: &str| name_of(place).is_some_and(|name| token.places.cover([&*name]));
        let fits = self.repository.as_deref().map_or(token.places.is_unlimited(), inside)
            && self.issues_repository().is_none_or(inside);
        fits.then_some(()).ok_or_else(outside)
    }
}

fn outside() -> Problem {
    Code::Forbidden.because("this token may launch only on a plain URL or a folder within its limits")
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Launched {
    #[serde(flatten)]
    colony: Summary,
    /// What `skep run` would have warned of.
    messages: Vec<String>,
}

pub(super) fn launch(call: &Call, mut launch: Launch) -> Outcome<Launched> {
    launch.repository = launch.repository.take().or_else(|| launch.issues_repository().map(|url| format!("{url}.git")));
    let (folders, order) = (call.folders(), launch.clone().order(None)?);
    launch.check_for_token(call)?;
    let config = launch.config(folders)?;
    if launch.publish {
        publish::check_write_switch(folders)?;
    }
    let is_folder = launch.repository.as_ref().is_some_and(|place| place.starts_with('/'));
    if !is_folder {
        host::check_ready(folders)?;
    }
    if is_folder || launch.command.is_some() {
        let found = order.repository.map(|place| run::resolve(&place, launch.base.as_deref(), folders, &config));
        let (source, subject) = found.transpose()?.unzip();
        // A folder within the limits may be a part of a repository that is not.
        if is_folder && !call.caller.sees([source.as_ref().map(|source| source.name()), None]) {
            return Err(outside());
        }
        let effective = config.for_subject(&subject.unwrap_or_default())?;
        launch.command.iter().try_for_each(|words| effective.check_command(words))?;
    }
    let job = Job::Launch { launch: launch.into(), launcher: call.caller.launcher() };
    let said = start(call, job.command()?, TO_THE_END)?;
    let Some(record) = call.store()?.get(said.stdout.trim())? else {
        said.unless_failed()?;
        return Err(Code::Conflict.because("the colony was stopped before it began"));
    };
    Ok(Launched { colony: summary(call, record)?, messages: said.messages })
}

/// Runs a command that ends once its colony is queued or runs, if the caller's cap has room for that.
fn start(call: &Call, command: Command, patience: Duration) -> Outcome<Said> {
    host::check_ready(call.folders())?;
    job::attend(call, command, patience, take_turn(call)?)
}

/// `None` for a caller with no cap.
fn take_turn(call: &Call) -> Outcome<Option<Turn>> {
    let cap = call.caller.token().and_then(|token| token.max_colonies).zip(call.caller.launcher());
    let Some((cap, launcher)) = cap else { return Ok(None) };
    let queue = lock(&call.server.turns).entry(launcher.clone()).or_default().clone();
    let turn = queue.blocking_lock_owned();
    let own = |record: &&Record| record.launcher.as_ref() == Some(&launcher) && record.parent.is_none();
    if call.store()?.live()?.iter().filter(own).count() >= cap as usize {
        return Err(
            Code::TooMany.because(format_args!("this token has its {cap} unfinished colonies; wait, or stop one"))
        );
    }
    Ok(Some(turn))
}

/// As [`start`], for the colony in the path.
pub(super) fn start_again(call: &Call, command: Command, patience: Duration) -> Outcome<Said> {
    let record = call.record()?;
    call.caller.check_scope(Scope::Launch)?;
    call.caller.check_may_set_to_work(&record)?;
    if record.status.is_live() {
        return Err(Code::Conflict.because(format_args!("the colony is still {}; wait, or stop it", record.status)));
    }
    Ok(start(call, command, patience)?.unless_failed()?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resume {
    /// Publishes the work if it succeeds, even if the launch did not ask for that.
    #[serde(default)]
    publish: bool,
}

pub(super) fn resume(call: &Call, Resume { publish }: Resume) -> Outcome<Summary> {
    if publish {
        publish::check_write_switch(call.folders())?;
    }
    start_again(call, Job::Resume { id: call.parameter.clone(), follow_up: None, publish }.command()?, TO_THE_END)?;
    summary(call, call.record()?)
}

pub(super) fn ask(call: &Call, Words { text }: Words) -> Outcome<Summary> {
    call.caller.check_may_set_to_work(&call.record()?)?;
    let prompt = prompt::compose(&text, &[])?;
    if call.spec()?.headless_agent().is_none() {
        return Err(Code::Conflict.because("this colony has no agent with a task; use its terminal"));
    }
    if reach(call, &call::Call::Ask(prompt.clone()))?.is_none() {
        crate::gateway::check_follow_up(&call.spec()?.settings, &prompt)?;
        call.store()?.await_change(&call.parameter, |status| status.is_live())?;
        let job = Job::Resume { id: call.parameter.clone(), follow_up: Some(prompt), publish: false };
        start_again(call, job.command()?, TO_THE_END)?;
    }
    summary(call, call.record()?)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LaunchOptions {
    agents: Vec<String>,
    repositories: Vec<String>,
    /// Whether the no-write switch is on.
    frozen: bool,
}

pub(super) fn options(call: &Call, _: Nothing) -> Outcome<LaunchOptions> {
    let config = Config::general(call.folders())?;
    let may_name = |place: &String| call.caller.sees([name_of(place).as_deref(), None]);
    Ok(LaunchOptions {
        agents: agent::names(&config),
        repositories: call.store()?.repositories()?.into_iter().filter(may_name).take(RECENT_REPOSITORIES).collect(),
        frozen: publish::check_write_switch(call.folders()).is_err(),
    })
}
