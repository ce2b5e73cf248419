//! Finds a colony's root image in this node's cache.

use std::path::{Path, PathBuf};

use skep_assets::{Assets, Recipe};
use skep_guest::init::trust;
use skep_image::{Cache, Digest};
use skep_model::image::ImageId;
use skep_model::{Error, Folders, Result};

/// A colony's image, checked against its digest.
pub struct Root {
    /// `None` if an engine or a platform has the image.
    file: Option<PathBuf>,
    /// As `sha256:…`, or `platform` if only that knows.
    pub digest: String,
    /// The variables that the image sets.
    pub environment: Vec<(String, String)>,
}

impl Root {
    /// Finds the image in the cache. Nothing is fetched or built.
    pub fn of(image: &ImageId, folders: &Folders) -> Result<Self> {
        match image {
            ImageId::Builtin(name) => Self::builtin(name, folders),
            ImageId::Converted(digest) => Self::converted(digest, folders),
            ImageId::Preloaded { engine, name } => Self::preloaded(engine, name),
            ImageId::Platform => Ok(Self {
                file: None,
                digest: "platform".to_owned(),
                environment: Vec::new(),
            }),
        }
    }

    /// The root file system that a VM gets.
    pub fn file(&self) -> Result<&Path> {
        let file = self.file.as_deref();
        file.ok_or_else(|| Error::failed("the colony's image is not in skep's cache"))
    }

    /// The cache of converted images.
    pub fn cache(folders: &Folders) -> Cache {
        Cache::new(folders.cache.join("images"))
    }

    fn builtin(name: &str, folders: &Folders) -> Result<Self> {
        let assets = Assets::new(&folders.cache);
        let file = assets.image(name)?;
        let digest = assets.digest(&Recipe::image(name)?)?;
        Ok(Self {
            file: Some(file),
            digest: format!("sha256:{digest}"),
            environment: Vec::new(),
        })
    }

    fn converted(digest: &Digest, folders: &Folders) -> Result<Self> {
        let image = Self::cache(folders).find(digest).ok_or_else(|| {
            Error::failed(format_args!(
                "the colony's image, {digest}, is damaged or gone; `skep image pull` brings it back"
            ))
        })?;
        Ok(Self {
            file: Some(image.file),
            digest: digest.to_string(),
            environment: without_trust(image.environment),
        })
    }

    fn preloaded(engine: &[String], name: &str) -> Result<Self> {
        let digest = name.rsplit_once('@').map_or(name, |(_name, digest)| digest);
        Ok(Self {
            file: None,
            digest: digest.to_owned(),
            environment: without_trust(crate::native::oci::image_variables(engine, name)?),
        })
    }

    /// `program` as the guest's allow-list takes it: a bare name is sought on the image's own
    /// `PATH` first.
    pub fn on_path(&self, program: &str) -> String {
        if program.contains('/') {
            return program.to_owned();
        }
        let Some((_, path)) = self.environment.iter().rfind(|(name, _)| name == "PATH") else {
            return program.to_owned();
        };

        path.split(':')
            .filter(|folder| folder.starts_with('/'))
            .map(|folder| format!("{folder}/{program}:"))
            .chain([program.to_owned()])
            .collect()
    }
}

/// The guest sets these to files that hold the colony's CA, which the image's would lack.
fn without_trust(mut variables: Vec<(String, String)>) -> Vec<(String, String)> {
    variables.retain(|(variable, _)| !trust::file_variables().any(|name| name == variable));
    variables
}
