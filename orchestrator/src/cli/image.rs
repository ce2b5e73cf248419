//! `skep image`.

use serde_json::json;
use skep_image::{Digest, Reference};

use super::colonies::Format;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::folders::{Folders, create_private};
use crate::image::{Images, Name, cache, pins};
use crate::text::{self, say};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Fetch and convert an image, pin its tag, and print its digest
    Pull {
        /// A name such as python:3.13, or the path of an OCI layout or a `docker save` archive
        image: String,
    },
    /// List the images that are pinned or cached
    List(Format),
    /// Move pinned tags to what their registries have now
    Update {
        /// Their names [default: all that are pinned]
        images: Vec<String>,
    },
    /// Remove images from the cache, and their pins
    Rm {
        /// Their names or digests
        #[arg(required = true)]
        images: Vec<String>,
    },
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    let config = Config::general(&folders)?;
    let images = Images::new(&folders, &config);
    match args {
        Args::Pull { image } => text::print(images.get(&image.parse()?, &mut say)?.digest),
        Args::List(format) => list(&folders, format),
        Args::Update { images: names } => {
            let names = if names.is_empty() { pins(&folders).read()?.into_keys().collect() } else { names };
            if names.is_empty() {
                say("no tag is pinned yet");
            }
            // One registry that is down does not hold up the others.
            let failures =
                names.iter().filter_map(|name| update(&folders, &images, name).inspect_err(|it| say(it)).err());
            Ok(failures.map(|error| error.fault.exit_code()).max().unwrap_or(0))
        }
        Args::Rm { images } => images.iter().try_for_each(|name| remove(&folders, name)).map(|()| 0),
    }
}

fn list(folders: &Folders, format: Format) -> Result<u8> {
    let (cache, pins) = (cache(folders), pins(folders).read()?);
    let mut unnamed = cache.digests();
    unnamed.retain(|digest| !pins.values().any(|pinned| pinned == digest));
    unnamed.sort();
    let all = pins.iter().map(|(name, digest)| (Some(name), digest)).chain(unnamed.iter().map(|digest| (None, digest)));
    let all: Vec<_> = all.map(|(name, digest)| (name, digest, cache.find(digest).map(|image| image.size))).collect();
    if format.json {
        let objects = all.iter().map(|(name, digest, size)| json!({ "name": name, "digest": digest, "size": size }));
        return text::print(text::json(&objects.collect::<Vec<_>>()));
    }
    if all.is_empty() {
        say("no images yet; `skep image pull NAME` fetches one");
        return Ok(0);
    }
    let rows = all.into_iter().map(|(name, digest, size)| {
        let size = size.map_or("not cached".to_owned(), |size| format!("{} MiB", size.div_ceil(1 << 20)));
        [name.map_or("-", |name| name).to_owned(), digest.to_string(), size]
    });
    text::print(text::table(["IMAGE", "DIGEST", "SIZE"], rows))
}

fn update(folders: &Folders, images: &Images, name: &str) -> Result<()> {
    let reference = match name.parse()? {
        Name::Remote(reference) if reference.digest().is_none() => reference,
        _ => return Err(Error::usage(format_args!("{name} is no tag in a registry, so there is nothing to update"))),
    };
    let digest = images.pull(&reference, &mut say)?.digest;
    create_private(&folders.config)?;
    match pins(folders).edit(|pins| pins.insert(reference.to_string(), digest.clone()))? {
        Some(before) if before == digest => say(format_args!("{reference} is up to date")),
        Some(before) => {
            say(format_args!("{reference} is now {digest}\n`skep image rm {before}` removes the old image"))
        }
        None => say(format_args!("{reference} is pinned to {digest}")),
    }
    Ok(())
}

/// An image stays for as long as another tag is pinned to it.
fn remove(folders: &Folders, name: &str) -> Result<()> {
    let (cache, pins) = (cache(folders), pins(folders));
    let pinned = pins.read()?;
    let of_tag = |tag: &Reference| pinned.get(&tag.to_string()).map(|digest| (digest.clone(), Some(tag.to_string())));
    let known = |digest: &Digest| cache.digests().contains(digest) || pinned.values().any(|it| it == digest);
    let found = match name.parse()? {
        Name::Remote(reference) => reference.digest().map_or_else(|| of_tag(&reference), |it| Some((it.clone(), None))),
        Name::Digest(digest) => Some((digest, None)),
        Name::Builtin(_) | Name::Local(_) => None,
    };
    let (digest, tag) = found.filter(|(digest, _)| known(digest)).ok_or_else(|| {
        Error::usage(format_args!("there is no image {name}; give a name or a digest from `skep image list`"))
    })?;
    create_private(&folders.config)?;
    let is_needed = pins.edit(|pins| {
        pins.retain(|name, pinned| tag.as_ref().map_or(*pinned != digest, |tag| tag != name));
        pins.values().any(|pinned| *pinned == digest)
    })?;
    if is_needed { Ok(()) } else { Ok(cache.remove(&digest)?) }
}
