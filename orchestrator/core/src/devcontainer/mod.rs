//! Gives a colony what its repository's `devcontainer.json` asks for, as far as the operator allows.
//! The rest is named and left out, and the colony still starts: the file was written for other
//! tools.

mod build;
mod commands;
mod ports;
mod recipe;
#[cfg(test)]
mod tests;
mod variables;

use std::fmt::Display;

use skep_config::Config;
use skep_devcontainer::{Container, FILES, Image, Substitution};
use skep_git::{Reason, Source};
use skep_model::image::is_allowed;
use skep_model::settings::Settings;
use skep_model::{Folders, Progress, Result, text};
use skep_node::Root;
use skep_store::StoredSpec;

use self::recipe::Recipe;
use crate::Skep;

/// How much of a list of the file's own names a message shows.
const SHOWN_CHARACTERS: usize = 400;

/// The file of a repository's base.
pub(crate) struct Devcontainer {
    container: Container,
    /// How to build its image, if that is to be done.
    recipe: Option<Recipe>,
}

impl Devcontainer {
    /// Reads the file, if there is one, and puts its image in `settings` if that is to be used.
    pub(crate) fn read(
        settings: &mut Settings,
        config: &Config,
        source: &Source,
        folders: &Folders,
        progress: &mut dyn Progress,
    ) -> Result<Option<Self>> {
        let Some((path, mut container)) = find(config, source, progress)? else {
            return Ok(None);
        };
        if settings.rules.covering(path.as_bytes()) == Some(Reason::Masked) {
            say(progress, "it is masked, so only its image counts");
            container = Container {
                image: container
                    .image
                    .filter(|image| matches!(image, Image::Named(_))),
                ..Container::default()
            };
        }
        if !container.unsupported.is_empty() {
            let names = list(&container.unsupported);
            say(progress, format_args!("not supported: {names}"));
        }

        let is_native = settings.sandbox != skep_model::Sandbox::Vm;
        if is_native && container.user.take().is_some_and(|user| user != "root") {
            say(progress, "its user is left out: the sandbox has only one");
        }

        let mut recipe = None;
        let has_its_image = match &container.image {
            Some(_) if !settings.sandbox.uses_colony_image() => {
                say(progress, "its image is left out: the sandbox has its own");
                false
            }
            Some(_) if settings.docker && is_image_open(config) => {
                say(
                    progress,
                    "its image is left out, as the colony needs one with Docker",
                );
                false
            }
            Some(Image::Built(_)) if is_native && is_image_open(config) => {
                say(progress, "its image is not built: that takes a VM");
                false
            }
            Some(Image::Built(build)) if is_image_open(config) => {
                let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
                let read = Recipe::read(build, folder, settings, config, source);
                match read.and_then(|read| recipe::check_docker(folders).map(|()| read)) {
                    Ok(read) => recipe = Some(read),
                    Err(cause) => say(progress, format_args!("its image is not built: {cause}")),
                }
                recipe.is_some()
            }
            Some(Image::Named(name)) => take_image(name, settings, config, progress),
            Some(Image::Built(_) | Image::Unsupported) => false,
            None => true,
        };
        if !has_its_image && (container.user.is_some() || !container.commands.is_empty()) {
            say(
                progress,
                "its user and its commands are left out, as they are for another image",
            );
            container.user = None;
            container.commands.clear();
        }
        Ok(Some(Self { container, recipe }))
    }

    /// Gives the colony of `spec`, which has its checkout, all that the file may. This builds its
    /// image if need be.
    pub(crate) fn furnish(
        &self,
        skep: &Skep,
        spec: &mut StoredSpec,
        config: &Config,
        source: &Source,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        if let Some(recipe) = &self.recipe {
            let digest = build::image(skep, recipe, spec, config, source, progress)?;
            spec.settings.image = digest.to_string();
            spec.settings.image_digest = Some(digest);
        }
        let image = Root::of(&spec.settings.image_id(), &skep.folders)?;
        self.apply(&mut spec.settings, config, image.environment, progress);
        Ok(())
    }

    /// Adds all but the image to `settings`. `image_variables` are those of the colony's image.
    pub(crate) fn apply(
        &self,
        settings: &mut Settings,
        config: &Config,
        image_variables: Vec<(String, String)>,
        progress: &mut dyn Progress,
    ) {
        let container = &self.container;
        if let Some(user) = &container.user
            && settings.user.is_none()
        {
            match skep_config::user(user) {
                Ok(user) => settings.user = Some(user),
                Err(cause) => say(progress, text::shortened(&cause, SHOWN_CHARACTERS)),
            }
        }
        let mut substitution = variables::of_image(image_variables);
        match variables::grant(container, &mut substitution, settings, progress) {
            Ok(variables) => settings.repository_variables = variables,
            Err(cause) => say(
                progress,
                format_args!("its variables are left out: {cause}"),
            ),
        }
        if !config.setup.skip {
            match commands::lines(&container.commands, &mut substitution, config, progress) {
                Ok(lines) => settings.setup.commands.extend(lines),
                Err(cause) => say(progress, format_args!("its commands do not run: {cause}")),
            }
        }
        ports::forward(&container.ports, settings, config, progress);
    }
}

/// The file's path and content. One that cannot be parsed is named, and counts as missing.
fn find(
    config: &Config,
    source: &Source,
    progress: &mut dyn Progress,
) -> Result<Option<(&'static str, Container)>> {
    if !config.devcontainer.enabled {
        return Ok(None);
    }
    for path in FILES {
        let cause = match source.base_file(path) {
            Ok(None) => continue,
            Ok(Some(bytes)) => match Container::parse(&bytes) {
                Ok(container) => return Ok(Some((path, container))),
                Err(cause) => cause.to_string(),
            },
            // With `images.allow`, the operator counts on the file for the image.
            Err(error) if is_image_open(config) && !config.images.allow.is_empty() => {
                return Err(error.into());
            }
            Err(error) => error.to_string(),
        };
        progress.say(format_args!("devcontainer.json is ignored: {cause}"));
        break;
    }
    Ok(None)
}

/// Whether no layer of the config names an image.
fn is_image_open(config: &Config) -> bool {
    config.colony.image.source == skep_config::Source::Default
}

/// Makes `name` the colony's image if it may be, and says whether the colony then has that image.
fn take_image(
    name: &str,
    settings: &mut Settings,
    config: &Config,
    progress: &mut dyn Progress,
) -> bool {
    let name = match Substitution::default().apply(name) {
        Ok(name) if !name.needs_host => name.text,
        _ => name.to_owned(),
    };
    if !is_image_open(config) {
        return settings.image == name;
    }
    if !is_allowed(&name, config.images.allow.iter().map(String::as_str)) {
        let name = text::shortened(&name, SHOWN_CHARACTERS);
        say(
            progress,
            format_args!("{name:?} is ignored, as `images.allow` does not cover it"),
        );
        return false;
    }
    settings.image = name;
    true
}

fn say(progress: &mut dyn Progress, text: impl Display) {
    progress.say(format_args!("devcontainer.json: {text}"));
}

/// `items` on one line of bounded length.
fn list(items: &[impl ToString]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    text::shortened(&items.join(", "), SHOWN_CHARACTERS)
}
