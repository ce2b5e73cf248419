//! Starts a colony: checks what can be checked, lays out its folder, and hands it to a keeper.

mod attend;
pub(crate) mod errand;
pub(crate) mod issue;
mod resume;
mod screen;
pub(crate) mod streams;
pub(crate) mod view;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use skep_assets::Assets;
use skep_git::{Checkout, Git, Source};

pub(crate) use self::attend::{Attendant, Style, farewell};
pub(crate) use self::resume::reopen;
pub(crate) use self::screen::Screen;
use crate::agent::Agent;
use crate::colony::{Colony, Spec, Store, Terminal};
use crate::config::{self, Config, Subject};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::forges::Forges;
use crate::settings::Settings;
use crate::{gateway, link, publish, text};

/// What a user asked for.
pub(crate) struct Order {
    /// A path or a URL; `None` for an empty workspace.
    pub(crate) repository: Option<OsString>,
    pub(crate) base: Option<String>,
    pub(crate) dirty: bool,
    pub(crate) work: Work,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) publish: bool,
    pub(crate) message: Option<String>,
    pub(crate) hostile_guest: bool,
    /// `token:NAME`, if an API token asks.
    pub(crate) launcher: Option<String>,
    /// The URL or number of an issue to work on.
    pub(crate) issue: Option<String>,
}

pub(crate) enum Work {
    Command(Vec<OsString>),
    /// Without a task, the agent shows its own screen. The prompt is the task with any untrusted text.
    Agent {
        name: String,
        task: Option<String>,
        prompt: String,
    },
}

/// An order that has passed every check that needs no colony.
pub(crate) struct Plan {
    order: Order,
    folders: Folders,
    source: Option<Source>,
    settings: Settings,
    agent: Option<Agent>,
    /// The issue that its pull request will close.
    closes: Option<String>,
    /// The git that will push, if it is to publish.
    git: Option<Git>,
}

/// A keeper that has just started, with the sockets to it.
pub(crate) struct Started {
    keeper: Child,
    link: UnixStream,
    attachment: UnixStream,
}

/// Finds a repository, and what the config needs to know of it.
pub(crate) fn resolve(
    repository: &OsStr,
    base: Option<&str>,
    folders: &Folders,
    config: &Config,
) -> Result<(Source, Subject)> {
    let git = match repository.to_str().filter(|place| place.contains("://")) {
        Some(url) => {
            let subject = Subject { names: Vec::from_iter(skep_git::repository_name(url)), own_file: None };
            Forges::of(&config.for_subject(&subject)?)?.git_for(url, folders)?
        }
        None => Git::from_env(),
    };
    let source = Source::resolve(&git, repository, base, &folders.cache)?;
    let names = [source.name().to_owned()].into_iter().chain(source.origin()).collect();
    let own_file = source.base_file(config::REPOSITORY_FILE)?;
    Ok((source, Subject { names, own_file }))
}

impl Order {
    pub(crate) fn check(mut self, folders: Folders, config: &Config, say: &mut dyn FnMut(String)) -> Result<Plan> {
        // A mistake of the user's is named before a lack of the host's, unless finding it would take a clone.
        let is_remote = |place: &OsStr| place.as_encoded_bytes().contains(&b':') && !Path::new(place).exists();
        if self.repository.as_deref().is_some_and(is_remote) {
            check_kvm()?;
        }
        let found = self.repository.as_ref().map(|place| resolve(place, self.base.as_deref(), &folders, config));
        let (source, subject) = found.transpose()?.unzip();
        let effective = config.for_subject(&subject.unwrap_or_default())?;
        let mut settings = effective.settings()?;
        let closes = match &self.issue {
            Some(issue) => issue::add(issue, &mut self.work, source.as_ref(), &effective, &folders)?,
            None => None,
        };
        let (mut agent, task) = match &self.work {
            Work::Command(command) => (None, command.join(OsStr::new(" ")).to_string_lossy().into_owned()),
            Work::Agent { name, task, prompt } => (
                Some(Agent::find(name, task.clone(), prompt.clone(), &effective, &mut settings.gateway)?),
                prompt.clone(),
            ),
        };
        let warnings = gateway::admit(&mut settings, &task, source.as_ref(), &folders)?;
        settings.setup = crate::setup::Settings::of(&effective)?;
        check_assets(&folders)?;
        crate::image::choose(&mut settings, (&effective, source.as_ref()), &folders, say)?;
        if let Some(agent) = &mut agent {
            agent.install(&folders)?;
        }
        effective.ignored.iter().cloned().chain(warnings).for_each(&mut *say);
        let publishes = source.as_ref().filter(|_| self.publish);
        let git = publishes.map(|source| publish::check_ahead(effective, source, &folders, say)).transpose()?;
        Ok(Plan { order: self, folders, source, settings, agent, closes, git })
    }
}

fn check_assets(folders: &Folders) -> Result<()> {
    check_kvm()?;
    Ok(Assets::new(&folders.cache).kernel().map(drop)?)
}

pub(crate) fn check_kvm() -> Result<()> {
    skep_vmm::check_kvm().map_err(|cause| {
        Error::failed(format_args!("{cause}\nTo try skep without KVM, use the emulated lab: skep lab -- skep run …"))
    })
}

impl Plan {
    pub(crate) fn folders(&self) -> &Folders {
        &self.folders
    }

    /// Fills the colony's folder, and adds the colony to the store.
    pub(crate) fn prepare(self, colony: &Colony, store: &Store, say: &mut dyn FnMut(String)) -> Result<Spec> {
        let Self { order, folders, source, settings, agent, closes, git } = self;
        let command = match &order.work {
            Work::Command(command) => command.clone(),
            Work::Agent { .. } => agent.iter().flat_map(|agent| agent.command(false)).collect(),
        };
        let mut spec = Spec::new(colony, folders, settings, command);
        spec.agent = agent;
        spec.issue = closes;
        spec.launcher = order.launcher.clone();
        spec.terminal = order.terminal;
        spec.publish = order.publish;
        spec.hostile_guest = order.hostile_guest;
        if let Some(text) = &order.message {
            spec.set_message(text);
        }
        if let Some(source) = &source {
            let checkout = check_out(source, &order, &spec, say)?;
            if let Some(git) = &git {
                checkout.check_publish(git, &colony.id)?.warnings().into_iter().for_each(&mut *say);
            }
            spec.repository = source.origin().or_else(|| Some(source.name().to_owned()));
            spec.checkout = Some(checkout);
        }
        crate::setup::apply(&mut spec, source.as_ref(), store, say)?;
        spec.save()?;
        store.insert(&spec)?;
        Ok(spec)
    }
}

/// Makes the colony's worktree, and says what is not in it.
fn check_out(source: &Source, order: &Order, spec: &Spec, say: &mut dyn FnMut(String)) -> Result<Checkout> {
    let uncommitted = if order.dirty || order.base.is_some() { Vec::new() } else { source.uncommitted()? };
    if !uncommitted.is_empty() {
        say(text::listed("uncommitted changes are left out (--dirty takes them along)", &uncommitted));
    }
    let checkout = source.prepare(&spec.colony().repository(), &spec.settings.rules, order.dirty)?;
    if !checkout.withheld().is_empty() {
        say(text::listed("withheld from the colony", checkout.withheld()));
        gateway::explain_masks(&spec.settings, checkout.withheld()).into_iter().for_each(say);
    }
    Ok(checkout)
}

/// The keeper inherits this process's environment and working folder, from which it fetches secrets and publishes.
pub(crate) fn start_keeper(colony: &Colony) -> Result<Started> {
    let pair = || UnixStream::pair().cannot("create a socket pair");
    let ((link, far_link), (attachment, far_attachment)) = (pair()?, pair()?);
    let keeper = link::this_program("keeper")
        .arg(colony.spec_file())
        .stdin(OwnedFd::from(far_attachment))
        .stdout(OwnedFd::from(far_link))
        .stderr(File::create(colony.keeper_log()).cannot("create the keeper's log")?)
        .spawn();
    Ok(Started { keeper: keeper.cannot("start the keeper")?, link, attachment })
}
