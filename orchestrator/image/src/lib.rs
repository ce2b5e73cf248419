//! Turns an OCI image, from a registry or a local archive, into an erofs file that a colony boots.
//!
//! ```no_run
//! use skep_image::{Cache, Reference, Registry};
//!
//! let reference: Reference = "python:3.13-slim".parse()?;
//! let registry = Registry::new(&reference, || Ok(None))?;
//! let image = Cache::new("/var/cache/skep/images").add(&registry, 32 << 30, &mut |_, _| ())?;
//! println!("{} is in {}", image.digest, image.file.display());
//! # Ok::<(), skep_image::Error>(())
//! ```
//!
//! Nothing is extracted on the host. A layer's names make a tree in memory and its data goes
//! straight into the one output file, so no name or link in it can reach the host's files, and no
//! privilege is needed.

#![forbid(unsafe_code)]

mod archive;
mod cache;
mod compression;
mod digest;
mod erofs;
mod footprint;
mod layer;
mod login;
mod manifest;
mod members;
mod metered;
mod pins;
mod reference;
mod registry;
mod save;
mod token;
mod tree;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub use archive::Archive;
pub use cache::{Cache, Image};
pub use digest::Digest;
pub use footprint::Footprint;
pub use login::Login;
pub use manifest::Origin;
pub use pins::Pins;
pub use reference::Reference;
pub use registry::Registry;
pub use save::save;

/// Why an image could not be had. The text names the cause and the fix, and never holds a login.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name, the login or the image itself is wrong, or the image is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The registry does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// The registry or this host failed.
    #[error("{0}")]
    Failed(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

fn invalid(cause: impl Display) -> Error {
    Error::Invalid(cause.to_string())
}

/// The error for an image that is past the user's limit of `max_size` bytes.
fn too_large(max_size: u64) -> Error {
    invalid(format_args!(
        "it unpacks to more than {} MiB; if that is right, raise `images.max-size`",
        max_size >> 20
    ))
}

/// The error for a layer that cannot be read. A failed download arrives as an [`Error`] inside the
/// `io::Error`, and is passed on as it is. Anything else means that the layer is damaged.
fn unreadable(cause: io::Error) -> Error {
    match cause.downcast() {
        Ok(error) => error,
        Err(cause) => invalid(format_args!(
            "a layer is damaged: {}",
            printable(cause.to_string())
        )),
    }
}

/// For `map_err`: words a failure on this host as "cannot `doing` `path`: cause".
fn cannot<E: Display>(doing: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Failed(format!("cannot {doing} {}: {cause}", path.display()))
}

/// Makes a text that an image or a registry chose safe to print, by cutting and escaping it.
fn printable(text: impl AsRef<[u8]>) -> String {
    const MAX_BYTES: usize = 200;
    text.as_ref()
        .iter()
        .take(MAX_BYTES)
        .flat_map(|byte| byte.escape_ascii())
        .map(char::from)
        .collect()
}
