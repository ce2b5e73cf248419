//! Which root image a colony boots: one of skep's own, one from a registry, or a local archive.

mod fetch;

use std::path::{Path, PathBuf};

use skep_assets::Assets;
use skep_config::Config;
use skep_model::image::Name;
use skep_model::settings::Settings;
use skep_model::{Context, Folders, Progress, Result};
use skep_node::Root;

pub use self::fetch::{Images, pins};

/// Decides a new colony's image, fetches it if need be, and records it in `settings`.
pub fn choose(
    settings: &mut Settings,
    config: &Config,
    folders: &Folders,
    progress: &mut dyn Progress,
) -> Result<()> {
    let name = match settings.image.parse()? {
        Name::Builtin(name) => {
            settings.image = name;
            Root::of(&settings.image_id(), folders)?;
            return Ok(());
        }
        Name::Local(path) => Name::Local(locate(&path, config, folders)),
        other => other,
    };

    let image = Images::new(folders, config).get(&name, progress)?;
    settings.image_digest = Some(image.digest);
    settings.image = name.to_string();
    Ok(())
}

/// A relative path starts at the current folder if a flag names it, and else at the config folder.
fn locate(archive: &Path, config: &Config, folders: &Folders) -> PathBuf {
    let path = skep_config::expand_home(&archive.to_string_lossy());
    let path = if matches!(config.colony.image.source, skep_config::Source::Override(_)) {
        path
    } else {
        folders.config.join(path)
    };
    std::path::absolute(&path).unwrap_or(path)
}

/// Fails if the image should be on this host and is not. A registry is not asked.
pub fn check_present(settings: &Settings, config: &Config, folders: &Folders) -> Result<()> {
    if !settings.sandbox.uses_colony_image() {
        return Root::of(&settings.image_id(), folders).map(drop);
    }
    match settings.image.parse()? {
        Name::Builtin(name) => {
            Assets::new(&folders.cache).image(&name)?;
        }
        Name::Local(archive) => {
            let path = locate(&archive, config, folders);
            path.metadata()
                .cannot(format_args!("use the image {}", path.display()))?;
        }
        digest @ Name::Digest(_) => {
            Images::new(folders, config).get(&digest, &mut |_| {})?;
        }
        Name::Remote(_) => {}
    }
    Ok(())
}

/// Makes sure that a colony which has run before still has the same image, and fetches that again
/// if the cache has lost it.
pub fn keep(settings: &Settings, folders: &Folders, progress: &mut dyn Progress) -> Result<()> {
    if let Some(digest) = &settings.image_digest
        && Root::cache(folders).find(digest).is_none()
    {
        let name = match settings.image.parse()? {
            Name::Remote(reference) => Name::Remote(reference.at(digest.clone())),
            other => other,
        };
        Images::new(folders, &Config::general(folders)?).get(&name, progress)?;
    }
    Root::of(&settings.image_id(), folders)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use skep_model::image::is_allowed;

    #[test]
    fn others_may_name_only_skeps_images_and_those_in_an_allowed_place() {
        let allowed =
            |name: &str| is_allowed(name, ["ghcr.io/acme", "docker.io/library"].into_iter());
        for name in ["base", "python:3.13", "GHCR.io/acme/dev"] {
            assert!(allowed(name), "{name}");
        }

        let digest = skep_image::Digest::of(b"").to_string();
        for name in [
            "ghcr.io/acme2/dev",
            "someone/python",
            "/etc",
            "../x",
            "~/x",
            "ghcr.io/acme/x.tar",
            &digest,
            "",
        ] {
            assert!(!allowed(name), "{name}");
        }
    }
}
