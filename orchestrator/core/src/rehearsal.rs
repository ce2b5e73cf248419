//! Finds out what a run would do, and what would stop it, without starting a colony.

use skep_assets::Assets;
use skep_config::Config;
use skep_git::Source;
use skep_model::settings::Settings;
use skep_model::{Error, Folders, Progress, Result};
use skep_node::egress::Supply;
use skep_node::gateway::Keys;

use crate::Skep;
use crate::devcontainer::Devcontainer;

/// What a colony would get from a config.
pub struct Rehearsal {
    /// What it could and could not do. Each line completes "The colony …".
    pub authority: Vec<String>,
    /// What the repository asked for and did not get.
    pub ignored: Vec<String>,
    /// What in the config or the repository would stop the run.
    pub errors: Vec<Error>,
    /// What the run would lack in this environment and on this host.
    pub missing: Vec<Error>,
}

impl Skep {
    /// Tries `config` on the repository `source`, or on an empty workspace.
    pub fn rehearse(&self, config: &Config, source: Option<&Source>) -> Result<Rehearsal> {
        let mut settings = config.settings()?;
        let mut ignored = config.ignored.clone();
        let errors = rehearse(
            config,
            &mut settings,
            source,
            &self.folders,
            &mut |message| ignored.push(message.text),
        );
        Ok(Rehearsal {
            missing: find_missing(config, &settings, &self.folders)?,
            authority: describe_authority(&settings),
            ignored,
            errors,
        })
    }
}

/// Tries each step of a run that the config or the repository can make fail, and returns every
/// error.
fn rehearse(
    config: &Config,
    settings: &mut Settings,
    source: Option<&Source>,
    folders: &Folders,
    progress: &mut dyn Progress,
) -> Vec<Error> {
    let mut errors = Vec::new();
    errors.extend(config.setup_plan().err());
    if let Some(source) = source {
        errors.extend(crate::launch::providers::check_classes(source).err());
        match Devcontainer::read(settings, config, source, folders, progress) {
            // The image is not fetched, so its variables are not known.
            Ok(Some(devcontainer)) => devcontainer.apply(settings, config, Vec::new(), progress),
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
        errors.extend(source.rehearse(&settings.rules).err().map(Error::from));
    }
    for line in &config.checks.run {
        if line.is_from_repository()
            && let Err(error) = config.check_line(&line.value)
        {
            errors.push(error.map_cause(|cause| format!("the repository's checks: {cause}")));
        }
    }
    errors
}

/// Lists the secrets, keys, variables and image that a run would lack in this shell and on this
/// host. These do not mean that the config is wrong.
fn find_missing(config: &Config, settings: &Settings, folders: &Folders) -> Result<Vec<Error>> {
    let mut errors = Supply::missing(&settings.egress, folders)?;
    errors.extend(settings.sandbox.check(settings).err());
    errors.extend(Keys::fetch(&settings.gateway, folders).err());
    for variable in &settings.environment {
        errors.extend(variable.resolve().err());
    }
    errors.extend(crate::image::check_present(settings, config, folders).err());
    if settings.docker {
        let kernel = Assets::new(&folders.cache).docker_kernel();
        errors.extend(kernel.err().map(Error::from));
    }
    Ok(errors)
}

/// Lists what a colony with these settings can and cannot do. Each line completes "The colony …".
fn describe_authority(settings: &Settings) -> Vec<String> {
    let mut lines = settings.egress.authority();
    lines.extend(settings.gateway.authority());

    for mount in &settings.mounts {
        let verb = if mount.writable {
            "reads and writes"
        } else {
            "reads"
        };
        lines.push(format!(
            "{verb} {} at {}",
            mount.host.display(),
            mount.guest
        ));
    }
    for variable in &settings.environment {
        if variable.value.is_none() {
            lines.push(format!("sees the host's variable {}", variable.name));
        }
    }
    match &settings.programs {
        Some(allowed) => lines.push(format!("runs only {}", allowed.join(", "))),
        None => lines.push("runs any program".to_owned()),
    }
    let sandbox = settings.sandbox;
    lines.push(format!(
        "runs in the sandbox `{sandbox}`, which {}",
        sandbox.trust()
    ));
    if settings.docker {
        lines.push("runs Docker, and so can become its guest's true root".to_owned());
    }

    let rules = &settings.rules;
    lines.push(format!(
        "never sees {}, but for {}",
        rules.masks.join(", "),
        rules.unmasks.join(", ")
    ));
    lines.push(format!("cannot change {}", rules.pins.join(", ")));
    if !rules.denied.is_empty() {
        lines.push(format!(
            "cannot publish a change to {}",
            rules.denied.join(", ")
        ));
    }

    for layer in &settings.jail_without {
        lines.push(format!(
            "has host processes WITHOUT the jail's {layer} layer"
        ));
    }
    lines
}
