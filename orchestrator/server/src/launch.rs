//! The routes that launch a colony, and the limits that all but operators have in doing so.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_config::{Config, Layers, Overrides, Spelling};
use skep_core::{Job, JobOutcome, LaunchRequest, Work};
use skep_model::agent::prompt;
use skep_model::forges::split_reference;
use skep_model::publishing::PullOptions;
use skep_model::reading::Reading;
use skep_model::{Error, Result, Terminal};
use skep_store::access::name_of;

use crate::colonies::{Summary, summary};
use crate::extract::{Nothing, VisibleColony};
use crate::job::{LaunchLock, NO_TIMEOUT, SoFar};
use crate::problem::{Code, Outcome, Problem};
use crate::request::Request;
use crate::{host, job, publishing};

/// How many repositories the launch options offer.
const RECENT_REPOSITORIES: usize = 20;

/// Egress, mounts, secrets, variables and the mode come from the operator's config alone.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Launch {
    /// A URL, or the whole path of a folder. Without it: the issue's repository, or an empty workspace.
    repository: Option<String>,
    /// The branch, tag or commit to start from.
    base: Option<String>,
    /// The id of the colony on whose published work to start, in place of `repository` and `base`.
    after: Option<String>,
    /// Its branch, and what its pull request is given.
    #[serde(default)]
    options: PullOptions,
    agent: Option<String>,
    task: Option<String>,
    /// The URL or the number of an issue for the agent to work on.
    issue: Option<String>,
    /// Makes it a colony that only reads the repository. A chat's `task` is its first message, and a map has none.
    reading: Option<Reading>,
    /// The id of a chat whose transcript is added to the task. Its repository and agent are the defaults.
    from_chat: Option<String>,
    /// A program and its arguments, in place of an agent.
    command: Option<Vec<String>>,
    /// Runs nothing, in place of an agent or a command, and stays up for `exec` until it is stopped.
    #[serde(default)]
    stay_up: bool,
    /// Gives the command, or an agent with no task, a screen.
    #[serde(default)]
    terminal: bool,
    /// Publishes the work if it succeeds.
    #[serde(default)]
    publish: bool,
    /// Runs a Docker engine in the colony. Only an operator sets it.
    #[serde(default)]
    docker: bool,
    model: Option<String>,
    /// Such as `$5` or `2M`. Only an operator sets it.
    budget: Option<String>,
    /// Such as `30m`. Only an operator sets it.
    timeout: Option<String>,
    /// The name or id of the user that runs commands. Only an operator sets it.
    user: Option<String>,
    /// Where it runs: `local`, `fleet`, or a member's name. Only an operator sets it.
    on: Option<String>,
}

impl Launch {
    /// The few settings that a request may override.
    fn overrides(&self) -> Overrides {
        Overrides {
            spelling: Spelling::Field,
            docker: self.docker,
            model: self.model.clone(),
            budget: self.budget.clone(),
            timeout: self.timeout.clone(),
            user: self.user.clone(),
            on: self.on.clone(),
            ..Overrides::default()
        }
    }

    /// Checks that the fields make sense together, and turns them into a request to launch.
    pub(super) fn into_request(self, launcher: Option<String>) -> Result<LaunchRequest> {
        self.check_no_nul()?;
        self.check_repository()?;

        let overrides = self.overrides();
        let has_task = self.task.is_some() || self.issue.is_some();
        let is_map = self.reading == Some(Reading::Map);
        let work = match (self.agent, self.command) {
            (None, None) if self.stay_up && !has_task && !self.terminal && !self.publish => {
                Work::stay_up()
            }
            _ if self.stay_up => {
                return Err(Error::usage(
                    "`stay_up` runs nothing; leave out `command`, `agent`, `task`, `issue`, `terminal` and `publish`",
                ));
            }
            (Some(name), None) if is_map && !has_task && !self.terminal => Work::map(&name),
            _ if is_map => {
                return Err(Error::usage(
                    "a map takes an `agent`; leave out `command`, `task`, `issue` and `terminal`",
                ));
            }
            // An agent has either a task or a terminal, never both.
            (Some(name), None) if has_task != self.terminal => {
                let prompt = match &self.task {
                    Some(task) => prompt::compose(task)?,
                    None => String::new(),
                };
                Work::Agent {
                    name,
                    task: self.task,
                    prompt,
                }
            }
            (None, Some(words)) if !has_task && !words.is_empty() => {
                Work::Command(words.into_iter().map(Into::into).collect())
            }
            _ => {
                return Err(Error::usage(
                    "give a `command`, or an `agent` with a `task`, an `issue` or a `terminal`; or set `stay_up`",
                ));
            }
        };

        Ok(LaunchRequest {
            repository: self.repository.map(Into::into),
            base: self.base,
            dirty: false,
            work,
            terminal: if self.terminal {
                Some(Terminal::USUAL)
            } else {
                None
            },
            publish: self.publish,
            message: None,
            hostile_guest: false,
            files: Vec::new(),
            launcher,
            overrides,
            issue: self.issue,
            after: self.after,
            reading: self.reading,
            from_chat: self.from_chat,
            options: self.options,
        })
    }

    /// JSON can carry a NUL, which no path or argument can.
    fn check_no_nul(&self) -> Result<()> {
        let fields = [&self.repository, &self.base, &self.task, &self.issue];
        let words = self.command.iter().flatten();
        let mut texts = fields.into_iter().flatten().chain(words);
        if texts.any(|text| text.contains('\0')) {
            return Err(Error::usage("no field may hold a NUL character"));
        }
        Ok(())
    }

    fn check_repository(&self) -> Result<()> {
        match &self.repository {
            _ if self.after.is_some() && (self.repository.is_some() || self.base.is_some()) => Err(
                Error::usage("`after` says where it starts; leave out `repository` and `base`"),
            ),
            None if self.after.is_some() => Ok(()),
            Some(place) if !place.starts_with('/') && !place.contains(':') => Err(Error::usage(
                "`repository` is a URL, or the whole path of a folder",
            )),
            None if self.publish || self.base.is_some() => {
                Err(Error::usage("`publish` and `base` need a `repository`"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the repository is a folder on this host.
    fn is_on_folder(&self) -> bool {
        self.repository
            .as_ref()
            .is_some_and(|place| place.starts_with('/'))
    }

    /// The URL of the issue's repository, if the issue is given by its URL.
    fn issue_repository(&self) -> Option<&str> {
        let (repository, _number) = split_reference(self.issue.as_deref()?)?;
        repository
    }

    /// Checks what a caller asks for who is no operator. It has to come before anything is fetched,
    /// and before git looks at any folder.
    fn check_for_caller(&self, request: &Request) -> Outcome<()> {
        let caller = &request.caller;
        if caller.is_operator() {
            return Ok(());
        }
        let who = match caller.token {
            Some(_) => "a named token gets",
            None => "your role gets",
        };
        let refusal =
            |what| Err(Code::Forbidden.because(format_args!("{who} the operator's {what}")));
        if self.budget.is_some() || self.timeout.is_some() {
            return refusal("`budget` and `timeout`; leave them out");
        }
        if self.docker {
            return refusal("`colony.docker`; leave `docker` out");
        }
        if self.user.is_some() {
            return refusal("`user`; leave it out");
        }
        if self.on.is_some() {
            return refusal("`colony.on`; leave `on` out");
        }
        publishing::check_options(request, &self.options)?;

        let is_inside =
            |place: &str| name_of(place).is_some_and(|name| caller.sees([Some(&name), None]));
        let repository_is_allowed = match &self.repository {
            Some(place) => is_inside(place),
            None => self.after.is_some() || !caller.has_limits(),
        };
        if !repository_is_allowed || !self.issue_repository().is_none_or(is_inside) {
            return Err(outside_limits());
        }
        Ok(())
    }

    /// Checks that the caller may build on the colony `below`, and that its config allows the command.
    fn check_after(&self, request: &Request, below: &VisibleColony) -> Outcome<()> {
        let record = below.record()?;
        let has_cap = request
            .caller
            .token
            .as_ref()
            .is_some_and(|token| token.max_colonies.is_some());
        // Its other launches would wait for as long as this one does.
        if has_cap && (record.is_at_work() || record.publication.is_none()) {
            return Err(Code::Conflict.because(
                "a token with a cap cannot wait for a colony; launch once that is published",
            ));
        }
        if let Some(words) = &self.command {
            Config::for_names(request.folders(), below.spec()?.repository_names())?
                .check_command(words)?;
        }
        Ok(())
    }

    /// Finds the repository, and makes the checks that depend on it: that a folder's repository is
    /// within the caller's limits, and that the repository's config allows the command.
    fn check_with_repository(&self, request: &Request, config: &Layers) -> Outcome<()> {
        let subject = match &self.repository {
            Some(place) => {
                let (source, subject) =
                    request
                        .skep()
                        .find_repository(place.as_ref(), self.base.as_deref(), config)?;
                // A folder within the limits may be part of a repository that is not.
                if self.is_on_folder() && !request.caller.sees([Some(source.name()), None]) {
                    return Err(outside_limits());
                }
                subject
            }
            None => Default::default(),
        };

        let config = config.for_repository(&subject)?;
        if let Some(words) = &self.command {
            config.check_command(words)?;
        }
        Ok(())
    }
}

fn outside_limits() -> Problem {
    Code::Forbidden
        .because("this caller may launch only on a plain URL or a folder within its limits")
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Launched {
    #[serde(flatten)]
    pub(super) colony: Summary,
    /// What `skep run` would have warned of.
    pub(super) messages: Vec<String>,
}

/// Makes every check that needs no job, and returns what to launch.
pub(super) fn admit(request: &Request, mut launch: Launch) -> Outcome<LaunchRequest> {
    if let Some(id) = &launch.from_chat {
        let visible = VisibleColony::find(request, id.clone())?;
        let chat = request.skep().chat(visible.id())?;
        launch.repository.get_or_insert(chat.repository);
        launch.agent.get_or_insert(chat.agent);
    }
    if launch.repository.is_none() && launch.after.is_none() {
        launch.repository = launch.issue_repository().map(|url| format!("{url}.git"));
    }
    let folders = request.folders();

    let wanted = launch.clone().into_request(request.caller.launcher())?;
    launch.check_for_caller(request)?;
    let config = Layers::load(folders, &wanted.overrides)?;
    if launch.publish {
        skep_store::check_write_switch(folders)?;
    }
    if let Some(id) = &launch.after {
        launch.check_after(request, &VisibleColony::find(request, id.clone())?)?;
        return Ok(wanted);
    }
    // No remote is asked for anything if this host cannot run the colony anyway.
    if !launch.is_on_folder() {
        host::check_ready(request)?;
    }
    if launch.is_on_folder() || launch.command.is_some() {
        launch.check_with_repository(request, &config)?;
    }
    Ok(wanted)
}

pub(super) fn launch(request: &Request, launch: Launch) -> Outcome<Launched> {
    let wanted = admit(request, launch)?;
    let SoFar { outcome, messages } =
        start(request, NO_TIMEOUT, || request.skep().launch_as_job(wanted))?;
    let Some(JobOutcome::Started(id)) = outcome else {
        return Err(Code::Failed.because("the launch ended without a colony"));
    };
    Ok(Launched {
        colony: summary(request, request.skep().find(&id)?)?,
        messages,
    })
}

/// Runs a job that starts a colony, if the caller's cap has room for one. The job ends once its
/// colony is queued or running.
pub(super) fn start(
    request: &Request,
    timeout: Duration,
    submit: impl FnOnce() -> Result<Job>,
) -> Outcome<SoFar> {
    host::check_ready(request)?;
    let launch_lock = check_cap(request)?;
    job::run(request, timeout, launch_lock, submit)
}

/// Checks that the caller has fewer unfinished colonies than their cap, and returns the lock that
/// keeps their other launches waiting. `None` for a caller with no cap.
fn check_cap(request: &Request) -> Outcome<Option<LaunchLock>> {
    let Some(cap) = request
        .caller
        .token
        .as_ref()
        .and_then(|token| token.max_colonies)
    else {
        return Ok(None);
    };
    let Some(launcher) = request.caller.launcher() else {
        return Ok(None);
    };

    let launch_lock = request.server.turns.take(&launcher);

    // Child colonies do not count against the cap.
    let live = request.store()?.live()?;
    let unfinished = live
        .iter()
        .filter(|record| record.launcher.as_ref() == Some(&launcher) && record.parent.is_none())
        .count();
    if unfinished >= cap as usize {
        return Err(Code::TooMany.because(format_args!(
            "this token has its {cap} unfinished colonies; wait, or stop one"
        )));
    }
    Ok(Some(launch_lock))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LaunchOptions {
    agents: Vec<String>,
    repositories: Vec<String>,
    /// Whether the no-write switch is on.
    frozen: bool,
}

pub(super) fn options(request: &Request, _: Nothing) -> Outcome<LaunchOptions> {
    let config = Config::general(request.folders())?;
    let may_name = |place: &String| request.caller.sees([name_of(place).as_deref(), None]);
    Ok(LaunchOptions {
        agents: config.agent_names(),
        repositories: request
            .store()?
            .repositories()?
            .into_iter()
            .filter(may_name)
            .take(RECENT_REPOSITORIES)
            .collect(),
        frozen: skep_store::check_write_switch(request.folders()).is_err(),
    })
}
