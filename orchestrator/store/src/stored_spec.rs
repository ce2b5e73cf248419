//! What a colony runs, as it is kept from one run to the next. It holds none of skep's secrets, but
//! a person may have put a password in it, so parts of its [file](spec_file) are sealed.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skep_git::Checkout;
use skep_model::agent::Agent;
use skep_model::gateway::Routing;
use skep_model::passwords::Passwords;
use skep_model::publishing::Publishing;
use skep_model::reading::Reading;
use skep_model::settings::{AgentFolders, Settings};
use skep_model::{
    Context, Error, Fault, Folders, RepositoryShare, Result, Spec, Terminal, passwords,
};
use skep_redact::Redactor;
use skep_secrets::Vault;

use crate::{Colony, spec_file, vault};

/// What a node needs to run a colony, as a [`Spec`], together with what stays on this host: where
/// its work came from, and how that is to be published.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredSpec {
    /// The colony's id.
    pub id: String,
    /// skep's config, state and cache folders.
    pub folders: Folders,
    /// The settings that the colony started with.
    pub settings: Settings,
    /// The program and its arguments. They need not be UTF-8.
    pub command: Vec<OsString>,
    /// `None` if the colony runs a plain command.
    pub agent: Option<Agent>,
    /// Its worktree and git objects. `None` if it has no repository.
    pub checkout: Option<Checkout>,
    /// The repository's origin as `host/owner/name`, or else its folder.
    pub repository: Option<String>,
    /// The size of the command's terminal, if it gets one.
    pub terminal: Option<Terminal>,
    /// Whether to publish the work if the command succeeds.
    pub publish: bool,
    /// The operator's own text for the commit and the pull request, redacted. It never enters the
    /// colony.
    pub message: Option<String>,
    /// Runs the command as the guest's true root, with no in-guest control. Only `skep verify` sets
    /// it.
    pub hostile_guest: bool,
    /// `token:NAME`, if an API token launched it.
    pub launcher: Option<String>,
    /// The person who launched it, or whose token did.
    #[serde(default)]
    pub person: Option<String>,
    /// Its branch and its pull request.
    #[serde(default)]
    pub publishing: Publishing,
    /// For a child colony, the id of the colony that it works for.
    pub parent: Option<String>,
    /// For a child colony, what it does. This is shown as its task.
    pub purpose: Option<String>,
    /// Why it only reads, if it does. Every later run and every fork does so too.
    #[serde(default)]
    pub reading: Option<Reading>,
    /// The id of the colony that it began as a copy of.
    #[serde(default)]
    pub forked_from: Option<String>,
    /// The issue that its pull request closes, as `#12` or `owner/name#12`.
    pub issue: Option<String>,
    /// The ids of the review comments that its agent has been given.
    #[serde(default)]
    pub heard: Vec<String>,
    /// The head commits whose failed CI checks its agent was told to fix.
    #[serde(default)]
    pub fixed: Vec<String>,
    /// How its model was chosen, if that was `auto`.
    #[serde(default)]
    pub routing: Option<Routing>,
    /// The passwords that it was given, including those of earlier turns, which the other fields no
    /// longer hold.
    #[serde(default)]
    passwords: Passwords,
    /// Whether it was read without the key. It then has stand-ins for what is sealed, and must not
    /// be saved.
    #[serde(skip)]
    is_partial: bool,
}

impl StoredSpec {
    /// A spec that only runs `command`: no agent, repository, terminal or publishing.
    pub fn new(
        colony: &Colony,
        folders: Folders,
        settings: Settings,
        command: Vec<OsString>,
    ) -> Self {
        Self {
            id: colony.id.clone(),
            folders,
            settings,
            command,
            agent: None,
            checkout: None,
            repository: None,
            terminal: None,
            publish: false,
            message: None,
            hostile_guest: false,
            launcher: None,
            person: None,
            publishing: Publishing::default(),
            parent: None,
            purpose: None,
            reading: None,
            forked_from: None,
            issue: None,
            heard: Vec::new(),
            fixed: Vec::new(),
            routing: None,
            passwords: Passwords::default(),
            is_partial: false,
        }
    }

    /// Makes the folder of a child colony, and returns its spec. It has this one's settings, but
    /// with read-only mounts, and no port, agent, provider, recall or checkout.
    pub fn child(&self, purpose: &str, command: Vec<OsString>) -> Result<Self> {
        let mut settings = self.settings.clone();
        for mount in &mut settings.mounts {
            mount.writable = false;
        }
        settings.egress = self.network()?;
        settings.ports.clear();
        settings.agent_folders = AgentFolders::default();
        settings.gateway.given.clear();
        settings.recall = false;

        let colony = Colony::create(&self.folders)?;
        let mut child = Self::new(&colony, self.folders.clone(), settings, command);
        child.parent = Some(self.id.clone());
        child.purpose = Some(format!("{purpose} for {}", self.id));
        child.launcher = self.launcher.clone();
        child.person = self.person.clone();
        child.repository = self.repository.clone();
        child.passwords.add(Vec::from(self.passwords().clone()));
        Ok(child)
    }

    /// The part that a node is given.
    pub fn for_node(&self) -> Result<Spec> {
        let settings = self.settings.clone();
        settings.sandbox.check(&settings)?;
        Ok(Spec {
            id: self.id.clone(),
            is_child: self.parent.is_some(),
            parent: self.parent.clone(),
            launcher: self.launcher.clone(),
            person: self.person.clone(),
            origin: self.repository.clone(),
            command: self.command.clone(),
            agent: self.agent.clone(),
            terminal: self.terminal,
            passwords: self.passwords().clone(),
            image: settings.image_id(),
            user: settings.user,
            environment: settings.environment,
            repository_variables: settings.repository_variables,
            sandbox: settings.sandbox,
            sandbox_options: settings.sandbox_options,
            docker: settings.docker,
            cpus: settings.cpus,
            memory: settings.memory,
            kernel_args: settings.kernel_args,
            repository: self.repository_shares()?,
            rules: settings.rules,
            withheld: self
                .checkout
                .iter()
                .flat_map(|checkout| checkout.withheld())
                .cloned()
                .collect(),
            mounts: settings.mounts,
            agent_folders: settings.agent_folders,
            egress: settings.egress,
            gateway: settings.gateway,
            ports: settings.ports,
            programs: settings.programs,
            timeout: settings.timeout,
            stall: settings.stall,
            disk: settings.disk,
            files: settings.files,
            processes: settings.processes,
            output: settings.output,
            jail_without: settings.jail_without,
            hostile_guest: self.hostile_guest,
            recall: settings.recall,
        })
    }

    fn repository_shares(&self) -> Result<Vec<RepositoryShare>> {
        let Some(checkout) = &self.checkout else {
            return Ok(Vec::new());
        };
        let colony = self.colony();
        let mut shares = Vec::new();
        for share in checkout.shares() {
            let folder = share
                .host
                .strip_prefix(&colony.folder)
                .cannot("find the checkout in the colony's folder")?;
            shares.push(RepositoryShare {
                name: share.name.to_owned(),
                folder: folder.to_owned(),
                guest: share.guest.to_owned(),
                writable: share.writable && self.reading.is_none(),
                pins: share.pins,
            });
        }
        Ok(shares)
    }

    /// Fails for a colony that only reads.
    pub fn check_may_have_work(&self) -> Result<()> {
        let Some(reading) = self.reading else {
            return Ok(());
        };
        let cause = format_args!(
            "colony {} is a {reading}, which only reads, so nothing of it is published or applied; make the change in a new colony",
            self.id
        );
        Err(Error::new(Fault::Policy, cause))
    }

    /// The colony's folder.
    pub fn colony(&self) -> Colony {
        Colony::at(&self.folders, &self.id)
    }

    /// The name of its branch, without the prefix.
    pub fn branch_name(&self) -> &str {
        self.publishing.options.branch.as_ref().unwrap_or(&self.id)
    }

    /// The branch that its work is pushed to.
    pub fn branch(&self) -> String {
        skep_git::branch_of(self.branch_name())
    }

    /// The names by which the config knows the colony's repository: its folder and its origin.
    pub fn repository_names(&self) -> Vec<String> {
        let folder = self
            .checkout
            .as_ref()
            .map(|checkout| checkout.source().to_owned());
        folder.into_iter().chain(self.repository.clone()).collect()
    }

    /// The checkout, or an error that says where the files of a colony without a repository are.
    pub fn checkout(&self) -> Result<&Checkout> {
        self.checkout.as_ref().ok_or_else(|| {
            let patch = self.colony().imported_patch();
            if patch.exists() {
                return Error::usage(format_args!(
                    "colony {} was imported, and has its work only as {}",
                    self.id,
                    patch.display()
                ));
            }
            let workspace = self.colony().plain_workspace();
            Error::usage(format_args!(
                "colony {} has no repository; its files are in {}",
                self.id,
                workspace.display()
            ))
        })
    }

    /// Sets the text for the commit and the pull request, and learns the passwords in it.
    pub fn set_message(&mut self, text: &str) {
        self.passwords.add(passwords::in_words(text));
        self.message = Some(self.redactor().redact_str(text));
    }

    /// Every password that a person has handed to this colony. Each call searches the spec's fields
    /// again, since they may have changed.
    pub fn passwords(&self) -> &Passwords {
        self.learn_passwords_in_variables();
        self.learn_passwords_in_texts();
        &self.passwords
    }

    fn learn_passwords_in_variables(&self) {
        for variable in &self.settings.environment {
            // A variable without a value of its own takes the host's.
            let value = variable
                .value
                .clone()
                .or_else(|| std::env::var(&variable.name).ok());
            if let Some(value) = value {
                self.passwords
                    .add(passwords::in_variable(&variable.name, &value));
            }
        }
    }

    fn learn_passwords_in_texts(&self) {
        let command = self.command.join(" ".as_ref());
        let mut texts = vec![command.to_string_lossy()];
        texts.extend(self.settings.kernel_args.iter().map(Into::into));
        for command in &self.settings.setup.commands {
            texts.push(command.into());
        }
        if let Some(agent) = &self.agent {
            texts.extend(agent.task.iter().chain([&agent.prompt]).map(Into::into));
            texts.extend(agent.variables.iter().map(|(_, value)| value.into()));
        }

        let found = texts.iter().flat_map(|text| passwords::in_words(text));
        self.passwords.add(found);
    }

    /// The redactor for all that is shown of this colony.
    pub fn redactor(&self) -> Redactor {
        self.passwords().redactor()
    }

    /// The agent, if it was given a task. It then reports in events, and draws no screen.
    pub fn headless_agent(&self) -> Option<&Agent> {
        self.agent.as_ref().filter(|agent| agent.task.is_some())
    }

    /// Replaces the colony's `spec.json` in one step.
    pub fn save(&self) -> Result<()> {
        let path = self.colony().spec_file();
        let bytes = self.encode(&vault::of(&self.folders))?;
        let draft = path.with_extension("draft");
        fs::write(&draft, bytes)
            .and_then(|()| fs::rename(&draft, &path))
            .cannot(format_args!("write {}", path.display()))
    }

    /// The content of the spec's file.
    pub(super) fn encode(&self, vault: &Vault) -> Result<Vec<u8>> {
        if self.is_partial {
            return Err(Error::failed(format_args!(
                "cannot change colony {} without the key of its spec",
                self.id
            )));
        }
        let redactor = self.redactor();
        let spec = serde_json::to_value(self).cannot("encode the colony's spec")?;
        spec_file::encode(spec, &redactor, vault)
    }

    /// Reads and unseals the spec at `path`. That needs the vault's key, unless skep 0.1 wrote it.
    pub fn load(path: &Path) -> Result<Self> {
        let mut spec = spec_file::read(path)?;
        let state = state_folder(path);
        if spec.get("sealed").is_none() {
            vault::note_plain_spec(state);
        }
        spec_file::unseal(&mut spec, &vault::at(state))?;
        Self::decode(spec, path)
    }

    /// Like [`Self::load`], but if that fails it settles for the part that is not sealed. It is for
    /// commands that only read a colony's work or logs, which a lost key must not put out of reach.
    pub fn load_to_read(path: &Path) -> Result<Self> {
        let error = match Self::load(path) {
            Ok(spec) => return Ok(spec),
            Err(error) => error,
        };
        match spec_file::read(path).and_then(|spec| Self::decode(spec, path)) {
            Ok(partial) => Ok(Self {
                is_partial: true,
                ..partial
            }),
            Err(_) => Err(error),
        }
    }

    fn decode(mut spec: serde_json::Value, path: &Path) -> Result<Self> {
        spec_file::move_agent_folders(&mut spec);
        let mut spec: Self =
            serde_json::from_value(spec).cannot(format_args!("read {}", path.display()))?;
        if spec.folders.state != state_folder(path) {
            spec.follow_move(state_folder(path))?;
        }
        Ok(spec)
    }

    /// Points the spec at `state`, to which the state folder was copied or restored. Nothing may
    /// then act on the place where it was before.
    fn follow_move(&mut self, state: &Path) -> Result<()> {
        if let Some(checkout) = &mut self.checkout {
            checkout.follow_move(&self.folders.state, state);
        }
        self.folders = Folders {
            state: state.to_owned(),
            ..Folders::from_env()?
        };
        Ok(())
    }

    /// What to show as the colony's task: a child colony's purpose, the agent's task, or else the
    /// command as one line for a shell. The last two are redacted.
    pub fn task(&self) -> String {
        if let Some(purpose) = &self.purpose {
            return purpose.clone();
        }

        let passwords = self.passwords();
        let task = match &self.agent {
            Some(agent) => match &agent.task {
                Some(task) => task.clone(),
                None => format!("a session with {}", agent.name),
            },
            None => self.command_line(passwords),
        };
        let task = passwords.redactor().redact_str(&task);
        match self.reading {
            Some(reading) => format!("{reading}: {task}"),
            None => task,
        }
    }

    /// The command as a shell would take it, with the known passwords hidden.
    fn command_line(&self, passwords: &Passwords) -> String {
        let mut words = Vec::new();
        for word in &self.command {
            // Hide first, because quoting would change a password that has a quotation mark.
            let word = passwords.hide(&word.to_string_lossy());
            words.push(quote_for_shell(word));
        }
        words.join(" ")
    }
}

/// Puts `word` in single quotes, unless a shell would take it as it is.
fn quote_for_shell(word: String) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "_-./=:,+@%".contains(c));
    if is_plain {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The state folder that holds a spec's file, which is `STATE/colonies/ID/spec.json`.
fn state_folder(spec_file: &Path) -> &Path {
    spec_file.ancestors().nth(3).unwrap_or(spec_file)
}
