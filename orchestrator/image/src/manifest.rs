//! From an index or a manifest to the layers and variables of the one image that a colony can run.

use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Digest, Error, Result, invalid, shown};

/// The size that the distribution specification has registries accept for a manifest. A config is as small.
const MAX_DOCUMENT: u64 = 4 << 20;
/// An archive's index may lead to a registry's index, and that to a manifest.
const MAX_INDEXES: usize = 4;
/// Docker stops at 127.
const MAX_LAYERS: usize = 512;
/// Linux passes a program no longer variable, and real images have a hundredth of this in all.
const MAX_ENVIRONMENT: usize = 128 << 10;
/// The official images are built for about ten.
const MAX_PLATFORMS_SHOWN: usize = 16;

/// Where an image comes from: a [`Registry`](crate::Registry) or an [`Archive`](crate::Archive).
pub trait Origin {
    /// The digest that stands for the whole image.
    fn digest(&self) -> &Digest;
    #[doc(hidden)]
    fn contents(&self) -> Result<Contents>;
    #[doc(hidden)]
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>>;
}

pub struct Contents {
    pub(crate) environment: Vec<(String, String)>,
    pub(crate) layers: Vec<Blob>,
}

#[derive(Clone, Deserialize)]
pub struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    platform: Option<Platform>,
    /// Where a `docker save` archive has it. The digest is then that of the layer once it is decompressed.
    #[serde(skip)]
    pub(crate) member: Option<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// An index or a manifest, in OCI's form or Docker's.
#[derive(Deserialize)]
pub(crate) struct Document {
    manifests: Option<Vec<Blob>>,
    config: Option<Blob>,
    layers: Option<Vec<Blob>>,
}

#[derive(Deserialize)]
pub(crate) struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Runtime>,
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
struct Runtime {
    #[serde(rename = "Env")]
    environment: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct RootFs {
    pub diff_ids: Option<Vec<Digest>>,
}

impl Blob {
    pub(crate) fn in_member(member: String, digest: Digest, size: u64) -> Self {
        Self { digest, size, platform: None, member: Some(member) }
    }

    /// The lowest is best: an entry that names its platform, and then the plainest variant, which runs on every CPU.
    fn rank(&self) -> (bool, Option<&str>) {
        (self.platform.is_none(), self.platform.as_ref().and_then(|platform| platform.variant.as_deref()))
    }
}

impl Platform {
    fn fits(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }

    fn name(&self) -> String {
        shown(format!("{}/{}", self.os, self.architecture))
    }
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        invalid(format_args!("its {what} is not that of a container image: {}", shown(cause.to_string())))
    })
}

pub(crate) fn read_document(from: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = from.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes);
    if read.map_err(|cause| Error::Failed(format!("cannot read its manifest: {cause}")))? as u64 > MAX_DOCUMENT {
        return Err(invalid(format_args!("its manifest or config is larger than {} MiB", MAX_DOCUMENT >> 20)));
    }
    Ok(bytes)
}

impl Document {
    /// The entry of an index that is for a colony's machine: of equals the first, as the specification has it. `None` if
    /// this is no index.
    fn choose(&self) -> Result<Option<&Blob>> {
        let Some(all) = &self.manifests else { return Ok(None) };
        let fitting = all.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
        let Some(best) = fitting.min_by_key(|entry| entry.rank()) else {
            // An attestation stands in an index as an image for an unknown system.
            let platforms = all.iter().flat_map(|entry| &entry.platform).filter(|platform| platform.os != "unknown");
            let names: Vec<_> = platforms.take(MAX_PLATFORMS_SHOWN).map(Platform::name).collect();
            return Err(if all.is_empty() { several() } else { other_platform(&names.join(", ")) });
        };
        if best.platform.is_none() && self.has_rival(best) { Err(several()) } else { Ok(Some(best)) }
    }

    /// The same for an archive's own index, where equals are different images, such as two tags.
    pub fn only_image(&self) -> Result<&Blob> {
        self.choose()?.filter(|best| !self.has_rival(best)).ok_or_else(several)
    }

    fn has_rival(&self, best: &Blob) -> bool {
        self.manifests.iter().flatten().any(|other| other.platform == best.platform && other.digest != best.digest)
    }

    /// Follows indexes down to a manifest, opening each through `manifest`. Every digest on the way is checked.
    pub fn contents<'a>(
        mut self,
        origin: &dyn Origin,
        manifest: impl Fn(&Blob) -> Result<Box<dyn Read + 'a>>,
    ) -> Result<Contents> {
        let checked = |blob: &Blob, from| {
            let bytes = read_document(from)?;
            blob.digest.check(&Digest::of(&bytes)).map(|()| bytes)
        };
        for _ in 0..MAX_INDEXES {
            let Some(entry) = self.choose()? else { break };
            self = parse(&checked(entry, manifest(entry)?)?, "manifest")?;
        }
        let Some(config) = &self.config else {
            return Err(invalid(
                "its manifest is of schema 1, or not a container image's; push it with a current tool",
            ));
        };
        parse::<Config>(&checked(config, origin.open(config)?)?, "config")?.with(self.layers.unwrap_or_default())
    }
}

impl Config {
    pub fn with(self, layers: Vec<Blob>) -> Result<Contents> {
        let variables = self.config.and_then(|runtime| runtime.environment).unwrap_or_default();
        if !self.platform.fits() {
            return Err(other_platform(&self.platform.name()));
        }
        if layers.len() > MAX_LAYERS || variables.iter().map(String::len).sum::<usize>() > MAX_ENVIRONMENT {
            let most = MAX_ENVIRONMENT >> 10;
            return Err(invalid(format_args!("it has more than {MAX_LAYERS} layers or {most} KiB of variables")));
        }
        if self.rootfs.diff_ids.is_some_and(|listed| listed.len() > layers.len()) {
            return Err(invalid("its manifest lacks layers that its config lists; save or push it again"));
        }
        let pairs = variables.iter().filter(|text| !text.contains('\0')).filter_map(|text| text.split_once('='));
        let named = pairs.filter(|(name, _)| !name.is_empty());
        Ok(Contents { environment: named.map(|(name, value)| (name.into(), value.into())).collect(), layers })
    }
}

fn other_platform(names: &str) -> Error {
    invalid(format_args!("it is not built for linux/amd64, which colonies run; it has: {names}"))
}

pub(crate) fn several() -> Error {
    invalid("it does not hold exactly one image; save the one that you want to an archive of its own")
}
