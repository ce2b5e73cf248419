//! Starts a colony: checks what can be checked, lays out its folder, and hands it to a keeper.

mod attend;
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
use skep_git::{Git, Source};

pub(crate) use self::attend::{Attendant, Style, farewell};
pub(crate) use self::resume::reopen;
pub(crate) use self::screen::Screen;
use crate::agent::Agent;
use crate::colony::{Colony, Spec, Store, Terminal};
use crate::config::{self, Config, Subject};
use crate::error::{Context, Error, Result};
use crate::folders::Folders;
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
    pub(crate) hostile_guest: bool,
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
}

/// A keeper that has just started, with the sockets to it.
pub(crate) struct Started {
    keeper: Child,
    link: UnixStream,
    attachment: UnixStream,
}

/// Finds a repository, and what the config needs to know of it.
pub(crate) fn resolve(repository: &OsStr, base: Option<&str>, folders: &Folders) -> Result<(Source, Subject)> {
    let source = Source::resolve(&Git::from_env(), repository, base, &folders.cache)?;
    let names = [source.name().to_owned()].into_iter().chain(source.origin()).collect();
    let own_file = source.base_file(config::REPOSITORY_FILE)?;
    Ok((source, Subject { names, own_file }))
}

impl Order {
    pub(crate) fn check(self, folders: Folders, config: &Config, say: &mut dyn FnMut(String)) -> Result<Plan> {
        // A mistake of the user's is named first, unless finding it would take a clone.
        if self
            .repository
            .as_ref()
            .is_some_and(|place| place.as_encoded_bytes().contains(&b':') && !Path::new(place).exists())
        {
            check_kvm()?;
        }
        let found = self.repository.as_ref().map(|place| resolve(place, self.base.as_deref(), &folders));
        let (source, subject) = found.transpose()?.unzip();
        let effective = config.for_subject(&subject.unwrap_or_default())?;
        let mut settings = effective.settings()?;
        let (mut agent, task) = match &self.work {
            Work::Command(command) => (None, command.join(OsStr::new(" ")).to_string_lossy().into_owned()),
            Work::Agent { name, task, prompt } => (
                Some(Agent::find(name, task.clone(), prompt.clone(), &effective, &mut settings.gateway)?),
                prompt.clone(),
            ),
        };
        let warnings = gateway::admit(&mut settings, &task, source.as_ref(), &folders)?;
        check_assets(&folders, &settings)?;
        agent.iter_mut().try_for_each(|agent| agent.install(&folders, crate::cli::ensure))?;
        if self.publish {
            publish::check_write_switch()?;
        }
        effective.ignored.into_iter().chain(warnings).for_each(say);
        Ok(Plan { order: self, folders, source, settings, agent })
    }
}

fn check_assets(folders: &Folders, settings: &Settings) -> Result<()> {
    check_kvm()?;
    let assets = Assets::new(&folders.cache);
    Ok(assets.image(&settings.image).and_then(|_| assets.kernel()).map(drop)?)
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
        let Self { order, folders, source, settings, agent } = self;
        let command = match order.work {
            Work::Command(command) => command,
            Work::Agent { .. } => agent.iter().flat_map(|agent| agent.command(false)).collect(),
        };
        let mut spec = Spec::new(colony, folders, settings, command);
        spec.agent = agent;
        (spec.terminal, spec.publish, spec.hostile_guest) = (order.terminal, order.publish, order.hostile_guest);
        if let Some(source) = source {
            let uncommitted = if order.dirty || order.base.is_some() { Vec::new() } else { source.uncommitted()? };
            if !uncommitted.is_empty() {
                say(text::listed("uncommitted changes are left out (--dirty takes them along)", &uncommitted));
            }
            let checkout = source.prepare(&colony.repository(), &spec.settings.rules, order.dirty)?;
            if !checkout.withheld().is_empty() {
                say(text::listed("withheld from the colony", checkout.withheld()));
                gateway::explain_masks(&spec.settings, checkout.withheld()).into_iter().for_each(&mut *say);
            }
            if order.publish {
                checkout.check_publish(&Git::from_env(), &colony.id)?.warnings().into_iter().for_each(say);
            }
            spec.repository = source.origin().or_else(|| Some(source.name().to_owned()));
            spec.checkout = Some(checkout);
        }
        spec.save()?;
        store.insert(&spec)?;
        Ok(spec)
    }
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
