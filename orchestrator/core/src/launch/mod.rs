//! Launches a colony: checks what can be checked, lays out its folder, and hands it to a node.

mod issue;
pub(crate) mod providers;
mod reading;
mod repository;
mod request;
mod stack;

use skep_assets::Assets;
use skep_config::{Config, Layers, Subject};
use skep_git::{Checkout, Git, Source};
use skep_model::agent::Agent;
use skep_model::publishing::Below;
use skep_model::settings::Settings;
use skep_model::{Error, Fix, Progress, Result, text};
use skep_node::native::probe;
use skep_store::access::People;
use skep_store::activity::Action;
use skep_store::server_address::ServerAddress;
use skep_store::{Colony, Store, StoredSpec};

pub use self::request::{LaunchRequest, Work};
use crate::devcontainer::Devcontainer;
use crate::routing::Ladder;
use crate::run::Undo;
use crate::{Prepared, Run, Skep, agent, fleet, image, mem0, publishing, recall, setup, vault};

/// A request that has passed every check, with the empty folder of its colony.
pub struct Plan {
    skep: Skep,
    store: Store,
    colony: Colony,
    request: LaunchRequest,
    source: Option<Source>,
    config: Config,
    settings: Settings,
    devcontainer: Option<Devcontainer>,
    agent: Option<Agent>,
    /// The models to choose from, if the agent's is `auto`.
    ladder: Option<Ladder>,
    /// The issue that its pull request will close.
    closes: Option<String>,
    below: Option<Below>,
    /// The git that will push, if it is to publish.
    git: Option<Git>,
}

impl Skep {
    /// Starts a new colony. It returns once the colony is in the queue, which is after the
    /// repository's set-up if that has to run.
    ///
    /// This is [`Self::plan`], [`Plan::prepare`] and [`Prepared::start`] in one call.
    pub fn launch(&self, request: LaunchRequest, progress: &mut dyn Progress) -> Result<Run> {
        self.plan(request, progress)?.prepare(progress)?.start()
    }

    /// Checks a request against the config and the host, and gets its image and its agent ready.
    #[tracing::instrument(skip_all)]
    pub fn plan(&self, mut request: LaunchRequest, progress: &mut dyn Progress) -> Result<Plan> {
        let folders = &self.folders;
        let layers = Layers::load(folders, &request.overrides)?;

        // A mistake of the user's is reported before a lack of the host's, such as KVM. The
        // exception is where finding the mistake would take a clone.
        if request
            .repository
            .as_deref()
            .is_some_and(repository::is_remote)
        {
            let general = layers.for_repository(&Subject::default())?;
            // The repository's own section of the config may name another place.
            let ready = self.check_ready_for(general.sandbox.backend, &general.colony.on);
            ready.or_else(|error| self.check_ready().map_err(|_| error))?;
        }
        let mut source = None;
        let mut subject = Subject::default();
        let mut below = None;
        request.options = publishing::checked(request.options)?;
        if let Some(id) = &request.after {
            let start = self.start_after(id, progress)?;
            source = Some(start.source);
            subject = start.subject;
            below = start.below;
        } else if let Some(place) = &request.repository {
            let (found, about) = self.find_repository(place, request.base.as_deref(), &layers)?;
            source = Some(found);
            subject = about;
        }

        let config = layers.for_repository(&subject)?;
        let actor = self.actor_under(&config);
        let mut settings = config.settings()?;
        // For the checks below. Each start reads it again, so it is not stored.
        let general_budget = settings.gateway.person_budget;
        if let Some(person) = &actor.person
            && let Some(budget) = People::budget_of(folders, person)?
        {
            settings.gateway.person_budget = budget;
        }
        if let Some(server) = ServerAddress::last(folders) {
            settings.egress.reserved_ports.push(server.address.port());
        }
        let closes = match &request.issue {
            Some(issue) => issue::add(issue, &mut request.work, source.as_ref(), &config, folders)?,
            None => None,
        };
        reading::restrict(&request, source.as_ref(), &mut settings)?;
        let chat = request.from_chat.as_ref().map(|id| self.chat(id));
        let chat = chat.transpose()?;
        if let Some(chat) = &chat {
            chat.add_to(&mut request.work, source.as_ref())?;
        }
        let work = &request.work;
        let ladder = Ladder::plan(&config, work, &settings, source.as_ref(), folders, progress)?;
        let agent = match (work, &ladder) {
            (Work::Command(_), _) => None,
            (_, Some(ladder)) => Some(ladder.provisional_agent(&mut settings)?),
            (Work::Agent { name, task, prompt }, None) => {
                Some(config.find_agent(name, task.clone(), prompt.clone(), &mut settings)?)
            }
        };
        let warnings = providers::admit(
            &mut settings,
            &request.work.text(),
            source.as_ref(),
            folders,
        )?;
        if let Some(chat) = &chat {
            chat.check_open_to(&settings)?;
        }
        settings.gateway.person_budget = general_budget;
        settings.setup = config.setup_plan()?;
        fleet::make_portable(&mut settings, request.terminal)?;

        settings.sandbox.check(&settings)?;
        self.check_ready_for(settings.sandbox, &settings.on)?;
        probe::check_ahead(&settings, request.publish, folders)?;
        if settings.docker {
            Assets::new(&folders.cache).docker_kernel()?;
        }
        let devcontainer = match &source {
            Some(source) => Devcontainer::read(&mut settings, &config, source, folders, progress)?,
            None => None,
        };
        image::choose(&mut settings, &config, folders, progress)?;
        if let Some(agent) = &agent {
            agent::install(agent, folders, progress)?;
        }
        for warning in config.ignored.iter().chain(&warnings) {
            progress.say(warning);
        }
        let git = match &source {
            Some(source) if request.publish => Some(skep_publish::check_ahead(
                layers.for_repository(&subject)?,
                source,
                folders,
                progress,
            )?),
            _ => None,
        };

        Ok(Plan {
            skep: self.acting_as(actor),
            store: self.store()?,
            colony: Colony::create(folders)?,
            request,
            source,
            config,
            settings,
            devcontainer,
            agent,
            ladder,
            closes,
            below,
            git,
        })
    }
}

impl Plan {
    /// The new colony's folder. A program that is interrupted before the start removes it.
    pub fn colony(&self) -> &Colony {
        &self.colony
    }

    /// Makes the colony's worktree, gives it the result of set-up, and puts it in the queue.
    #[tracing::instrument(skip_all, fields(colony = self.colony.id))]
    pub fn prepare(self, progress: &mut dyn Progress) -> Result<Prepared> {
        match self.fill_folder(progress) {
            Ok(spec) => Ok(Prepared::new(self.skep, self.store, spec, Undo::Remove)),
            Err(error) => {
                self.store.remove(&self.colony.id)?;
                self.colony.remove()?;
                Err(error)
            }
        }
    }

    fn fill_folder(&self, progress: &mut dyn Progress) -> Result<StoredSpec> {
        let request = &self.request;
        let command = match (&request.work, &self.agent) {
            (Work::Command(command), _) => command.clone(),
            (Work::Agent { .. }, Some(agent)) => agent.command(false),
            (Work::Agent { .. }, None) => Vec::new(),
        };
        let mut spec = StoredSpec::new(
            &self.colony,
            self.skep.folders.clone(),
            self.settings.clone(),
            command,
        );
        spec.agent = self.agent.clone();
        spec.issue = self.closes.clone();
        spec.launcher = request.launcher.clone();
        spec.person = self.skep.actor().person;
        spec.publishing.options.add(request.options.clone());
        spec.publishing.after = self.below.clone();
        spec.terminal = request.terminal;
        spec.publish = request.publish;
        spec.reading = request.reading;
        spec.hostile_guest = request.hostile_guest;
        if let Some(text) = &request.message {
            spec.set_message(text);
        }
        for file in &request.files {
            file.place(&spec)?;
        }

        if let Some(source) = &self.source {
            spec.repository = source.origin().or_else(|| Some(source.name().to_owned()));
        }
        if let Some(ladder) = &self.ladder {
            ladder.choose(&mut spec, &self.config, progress)?;
        }
        if let Some(source) = &self.source {
            let checkout = check_out(source, request, &spec, progress)?;
            if let Some(git) = &self.git {
                if request.options.branch.is_some() {
                    check_branch_is_free(&checkout, git, &spec.branch())?;
                }
                for warning in checkout.check_publish(git, spec.branch_name())?.warnings() {
                    progress.say(warning);
                }
            }
            spec.checkout = Some(checkout);
            if let Some(devcontainer) = &self.devcontainer {
                devcontainer.furnish(&self.skep, &mut spec, &self.config, source, progress)?;
            }
        }

        vault::select(&spec, &self.config, progress)?.stage(&self.colony)?;
        mem0::select(&spec, &self.config, progress)?.stage(&self.colony)?;
        recall::allow(&mut spec, self.config.recall.colonies);
        setup::apply(&self.skep, &mut spec, self.source.as_ref(), progress)?;
        spec.save()?;
        self.store.insert(&spec)?;
        let record = self.store.find(&spec.id)?;
        self.skep.record_for(&record, Action::Launch, "");
        Ok(spec)
    }
}

fn check_branch_is_free(checkout: &Checkout, git: &Git, branch: &str) -> Result<()> {
    let remote = checkout.destination(git)?;
    if remote.tip(branch)?.is_some() {
        return Err(Error::usage(format_args!(
            "{} has a branch {branch} already; pick another name",
            remote.url()
        )));
    }
    Ok(())
}

/// Makes the colony's worktree, and says what is not in it.
fn check_out(
    source: &Source,
    request: &LaunchRequest,
    spec: &StoredSpec,
    progress: &mut dyn Progress,
) -> Result<Checkout> {
    let uncommitted = if request.dirty || request.base.is_some() || request.after.is_some() {
        Vec::new()
    } else {
        source.uncommitted()?
    };
    if !uncommitted.is_empty() {
        progress.advise(
            text::listed("uncommitted changes are left out", &uncommitted),
            Fix::TakeUncommitted,
        );
    }

    let checkout = source.prepare(
        &spec.colony().repository(),
        &spec.settings.rules,
        request.dirty,
    )?;
    if !checkout.withheld().is_empty() {
        progress.say(text::listed(
            "withheld from the colony",
            checkout.withheld(),
        ));
        if let Some(explanation) =
            skep_model::gateway::explain_masks(&spec.settings, checkout.withheld())
        {
            progress.say(explanation);
        }
    }
    Ok(checkout)
}
