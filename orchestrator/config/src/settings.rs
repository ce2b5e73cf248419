//! Builds a colony's [`Settings`] from the keys of the config.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use skep_assets::{BASE_IMAGE, DOCKER_IMAGE};
use skep_model::settings::{Mount, Settings, SetupPlan};
use skep_model::{Error, Fix, Result, SandboxOptions};

use crate::{Config, NetworkFlags, named, real};

impl Config {
    /// The settings for a new colony. Its image's digest and its set-up are filled in later.
    pub fn settings(&self) -> Result<Settings> {
        let network = NetworkFlags {
            allow: self.network.allow.clone(),
            deny: self.network.deny.clone(),
            secret: self.network.secrets.clone(),
            upstream_ca: self.network.upstream_ca.clone(),
            resolve: self.network.resolve.clone(),
        };
        let mut mounts = Vec::new();
        for mount in &self.colony.mounts {
            mounts.push(self.resolve_mount(mount.clone())?);
        }
        let programs = if self.colony.programs.is_empty() {
            None
        } else {
            Some(self.colony.programs.clone())
        };
        if self.colony.docker && programs.is_some() {
            return Err(Error::usage(
                "`colony.programs` cannot hold in a colony with Docker, as a container runs any program; \
                 do without one of the two",
            ));
        }
        Ok(Settings {
            on: self.colony.on.clone(),
            sandbox: self.sandbox.backend,
            sandbox_options: self.sandbox_options(),
            image: self.image_name(),
            docker: self.colony.docker,
            image_digest: None,
            setup: Default::default(),
            ports: self.colony.ports.clone(),
            cpus: self.colony.cpus,
            memory: self.colony.memory,
            kernel_args: self.colony.kernel_args.clone(),
            user: self.colony.user.clone(),
            environment: self.colony.env.clone(),
            repository_variables: Vec::new(),
            mounts,
            agent_folders: Default::default(),
            programs,
            timeout: self.limits.timeout,
            disk: self.limits.disk,
            files: self.limits.files,
            processes: self.limits.processes,
            output: self.limits.output,
            stall: self.limits.stall,
            queue_colonies: self.queue.colonies,
            queue_memory: self.queue.memory,
            retention: self.retention.time,
            review_repository_notes: self.memory.review_repo,
            recall: self.recall.colonies,
            egress: network
                .settings()
                .map_err(|wrong| Error::usage(wrong.cause))?
                .reserving(vec![self.serve.listen.port()]),
            gateway: self.gateway_policy()?,
            forges: self.forges()?,
            rules: self.rules()?,
            jail_without: self.jail.without.clone(),
        })
    }

    /// The keys of `[sandbox]` beside `backend`.
    pub fn sandbox_options(&self) -> SandboxOptions {
        let sandbox = &self.sandbox;
        let words = |line: &str| shlex::split(line).unwrap_or_default();
        SandboxOptions {
            engine: words(&sandbox.engine),
            image: sandbox.image.clone(),
            command: words(sandbox.command.as_deref().unwrap_or_default()),
            trust_platform: sandbox.trust_platform,
            folder: sandbox.folder.clone(),
        }
    }

    /// The base image has no Docker, so a colony with Docker gets the one that adds it.
    fn image_name(&self) -> String {
        let named = &self.colony.image.value;
        if self.colony.docker && named.trim().eq_ignore_ascii_case(BASE_IMAGE) {
            return DOCKER_IMAGE.to_owned();
        }
        named.clone()
    }

    /// The plan for set-up. Fails if a command of the repository's is not allowed.
    pub fn setup_plan(&self) -> Result<SetupPlan> {
        let commands = if self.setup.skip {
            Vec::new()
        } else {
            self.setup.commands.clone()
        };
        for line in &commands {
            if line.is_from_repository()
                && let Err(error) = self.check_line(&line.value)
            {
                return Err(error
                    .map_cause(|cause| format!("the repository's set-up: {cause}"))
                    .with_fix(Fix::SkipSetup));
            }
        }

        Ok(SetupPlan {
            commands: commands.into_iter().map(|line| line.value).collect(),
            inputs: self.setup.inputs.clone(),
            cache_bytes: self.setup.cache.0,
            key: None,
        })
    }

    /// Finds the real folder for `host`, which a setting shares with colonies. An error starts with
    /// `label`, which tells the user what to correct.
    pub fn shared_folder(&self, host: Option<&Path>, label: &str) -> Result<Option<PathBuf>> {
        let Some(host) = host else {
            return Ok(None);
        };
        // The folder must pass the same checks as a mount's.
        let mount = Mount {
            host: host.to_owned(),
            guest: String::new(),
            writable: false,
        };
        match self.resolve_mount(mount) {
            Ok(mount) => Ok(Some(mount.host)),
            Err(error) => Err(Error::usage(named(label, error))),
        }
    }

    /// The masks, pins and denied paths. `files.unpin` and `files.undeny` lift only defaults, so
    /// that what any layer adds stays.
    pub fn rules(&self) -> Result<skep_git::Rules> {
        let mut rules = skep_git::Rules::default();
        let same = |a: &str, b: &str| {
            a.trim_matches('/')
                .eq_ignore_ascii_case(b.trim_matches('/'))
        };
        let files = &self.files;
        for (list, added, lifted, label) in [
            (&mut rules.pins, &files.pin, &files.unpin, "files.unpin"),
            (
                &mut rules.denied,
                &files.deny,
                &files.undeny,
                "files.undeny",
            ),
        ] {
            if let Some(stray) = lifted
                .iter()
                .find(|name| same(name, ".git") || !list.iter().any(|item| same(item, name)))
            {
                let liftable: Vec<_> = list
                    .iter()
                    .map(String::as_str)
                    .filter(|item| *item != ".git")
                    .collect();
                return Err(Error::usage(format_args!(
                    "{label}: {stray:?} is not one of {}",
                    liftable.join(", ")
                )));
            }
            list.retain(|item| !lifted.iter().any(|name| same(item, name)));
            list.extend_from_slice(added);
        }
        rules.masks.extend_from_slice(&files.mask);
        rules.unmasks.extend_from_slice(&files.unmask);
        rules.allow_missing = files.allow_missing;
        Ok(rules)
    }

    /// Finds the folder that a mount really names. It refuses one that overlaps skep's own folders,
    /// which hold secrets, other colonies and the kernel that the next colony boots.
    fn resolve_mount(&self, mount: Mount) -> Result<Mount> {
        let refuse = |cause: &dyn Display| {
            Error::usage(format_args!(
                "cannot mount {}: {cause}",
                mount.host.display()
            ))
        };
        let host = mount.host.canonicalize().map_err(|cause| refuse(&cause))?;
        if !host.is_dir() {
            return Err(refuse(
                &"it is not a folder; mount the folder that holds it",
            ));
        }
        if let Some(own) = self
            .folders
            .all()
            .into_iter()
            .map(real)
            .find(|own| own.starts_with(&host) || host.starts_with(own))
        {
            return Err(refuse(&format_args!(
                "it overlaps skep's own {}; mount a folder apart from it",
                own.display()
            )));
        }
        if let Some(kernel) = ["/proc", "/sys"]
            .iter()
            .find(|kernel| host.starts_with(kernel))
        {
            return Err(refuse(&format_args!(
                "{kernel} is the host's kernel, not files"
            )));
        }
        Ok(Mount { host, ..mount })
    }
}
