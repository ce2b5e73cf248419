//! The kernel, the image and the agent that a colony boots. A member runs the hub's own builds, and
//! fetches each once.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_assets::{Assets, Recipe};
use skep_model::image::ImageId;
use skep_model::{Folders, Result, Spec};
use skep_node::Root as Image;

use crate::tree::{Content, Root};

/// One thing that a colony boots.
#[derive(Clone, Serialize, Deserialize)]
pub enum Asset {
    /// The guest's kernel.
    Kernel,
    /// The kernel of a colony with Docker.
    DockerKernel,
    /// Its root image.
    Image(ImageId),
    /// The agent of this name, which skep installs.
    Agent(String),
    /// What shortens an agent's requests.
    Headroom,
}

/// Where an asset is kept.
enum Kept<'a> {
    Built(Recipe),
    Converted(&'a skep_image::Digest),
}

impl Asset {
    /// Those that `spec` needs.
    pub(crate) fn all_of(spec: &Spec) -> Vec<Self> {
        let kernel = if spec.docker {
            Self::DockerKernel
        } else {
            Self::Kernel
        };
        let mut assets = vec![kernel, Self::Image(spec.image.clone())];
        if let Some(agent) = &spec.agent
            && agent.fetched
        {
            assets.push(Self::Agent(agent.name.clone()));
        }
        if let Some(agent) = &spec.agent
            && agent.compressor.is_some()
        {
            assets.push(Self::Headroom);
        }
        assets
    }

    fn kept(&self) -> Result<Kept<'_>> {
        Ok(match self {
            Self::Kernel => Kept::Built(Recipe::kernel()),
            Self::DockerKernel => Kept::Built(Recipe::docker_kernel()),
            Self::Image(ImageId::Builtin(name)) => Kept::Built(Recipe::image(name)?),
            Self::Image(ImageId::Converted(digest)) => Kept::Converted(digest),
            Self::Image(ImageId::Preloaded { .. } | ImageId::Platform) => {
                return Err(skep_model::Error::usage("a fleet runs only VMs"));
            }
            Self::Agent(name) => Kept::Built(Recipe::agent(name)?),
            Self::Headroom => Kept::Built(Recipe::headroom()),
        })
    }

    /// What to call it in a message.
    pub(crate) fn title(&self) -> &'static str {
        match self {
            Self::Kernel | Self::DockerKernel => "the kernel",
            Self::Image(_) => "the image",
            Self::Agent(_) => "the agent",
            Self::Headroom => "Headroom",
        }
    }

    /// The digest of the copy that this machine would boot. Fails if that is missing or damaged.
    pub(crate) fn digest(&self, folders: &Folders) -> Result<String> {
        match self.kept()? {
            Kept::Built(recipe) => Ok(Assets::new(&folders.cache).digest(&recipe)?),
            Kept::Converted(digest) => {
                Ok(Image::of(&ImageId::Converted(digest.clone()), folders)?.digest)
            }
        }
    }

    /// Whether this machine has a copy with `digest`. It may boot one from a newer package instead.
    pub(crate) fn is_here(&self, digest: &str, folders: &Folders) -> bool {
        if let Ok(Kept::Built(recipe)) = self.kept() {
            let cached = Assets::new(&folders.cache).cached_only();
            if cached.digest(&recipe).is_ok_and(|own| own == digest) {
                return true;
            }
        }
        self.digest(folders).is_ok_and(|own| own == digest)
    }

    /// The folder of the copy that this machine would boot.
    pub(crate) fn folder(&self, folders: &Folders) -> Result<PathBuf> {
        self.folder_among(&Assets::new(&folders.cache), folders)
    }

    /// Where a fetched copy goes.
    pub(crate) fn folder_in_cache(&self, folders: &Folders) -> Result<PathBuf> {
        self.folder_among(&Assets::new(&folders.cache).cached_only(), folders)
    }

    fn folder_among(&self, assets: &Assets, folders: &Folders) -> Result<PathBuf> {
        Ok(match self.kept()? {
            Kept::Built(recipe) => assets.folder(&recipe),
            Kept::Converted(digest) => Image::cache(folders).folder().join(digest.hex()),
        })
    }

    /// Hashes a copy that has just been fetched.
    pub(crate) fn verify(&self, folders: &Folders) -> Result<()> {
        if let Kept::Built(recipe) = self.kept()? {
            Assets::new(&folders.cache).cached_only().verify(&recipe)?;
        }
        self.digest(folders).map(drop)
    }
}

/// An asset's `folder`, as a tree that travels.
pub(crate) fn as_roots(folder: PathBuf) -> Vec<Root> {
    vec![Root {
        name: "asset".to_owned(),
        folder,
        only: None,
        content: Content::Inline,
    }]
}
