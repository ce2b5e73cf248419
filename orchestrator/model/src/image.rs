//! How a root image is named.

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_assets::Recipe;
use skep_image::{Digest, Reference};

use crate::{Error, Result};

const ARCHIVE_ENDINGS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];

/// What `--image` takes. The spelling alone decides which it is, never what files there are.
pub enum Name {
    /// One of skep's own, such as `base`.
    Builtin(String),
    /// An image in the host's file system.
    Local(PathBuf),
    /// One that is in the cache.
    Digest(Digest),
    /// One in a registry.
    Remote(Reference),
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        let is_path = text.starts_with(['/', '.', '~'])
            || ARCHIVE_ENDINGS.iter().any(|ending| lower.ends_with(ending));

        if Recipe::image(&lower).is_ok() {
            Ok(Self::Builtin(lower))
        } else if is_path {
            Ok(Self::Local(text.into()))
        } else if lower.starts_with("sha256:") {
            Ok(Self::Digest(text.parse()?))
        } else {
            Ok(Self::Remote(text.parse()?))
        }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Builtin(name) => name.fmt(f),
            Self::Local(path) => path.display().fmt(f),
            Self::Digest(digest) => digest.fmt(f),
            Self::Remote(reference) => reference.fmt(f),
        }
    }
}

/// Whether someone other than the operator may name this image, where `places` are those of
/// `images.allow`.
pub fn is_allowed<'a>(name: &str, mut places: impl Iterator<Item = &'a str>) -> bool {
    match name.parse() {
        Ok(Name::Builtin(_)) => true,
        Ok(Name::Remote(reference)) => places.any(|place| reference.is_within(place)),
        _ => false,
    }
}

/// An image that has been resolved, so that any node can find it in its own cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ImageId {
    /// One of skep's own. Each host builds its own from the same recipe, so it goes by its name.
    Builtin(String),
    /// One that was converted from an OCI image.
    Converted(Digest),
    /// One that a container engine has, for the sandbox `oci`.
    Preloaded {
        /// The engine's program, and its own arguments.
        engine: Vec<String>,
        /// The image, by digest.
        name: String,
    },
    /// Whatever the platform of the sandbox `external` has.
    Platform,
}
