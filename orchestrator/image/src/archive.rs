//! An image on this host: an OCI layout, as a folder or a tar archive, or the output of `docker save`.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::layer::{MAX_HEADERS, Metered};
use crate::manifest::{Blob, Config, Contents, Document, Origin, parse, read_document, several};
use crate::{Digest, Error, Result, cannot, compression, invalid, shown};

/// An archive has a few files for each layer.
const MAX_MEMBERS: usize = 10_000;
const INDEX: &str = "index.json";
const SAVED: &str = "manifest.json";

/// A local image, of which only the index has been read.
pub struct Archive {
    members: Members,
    digest: Digest,
    top: Top,
}

enum Members {
    Folder(PathBuf),
    /// Each member's offset and size.
    Tar(File, HashMap<PathBuf, (u64, u64)>),
}

enum Top {
    Index(Vec<u8>),
    Saved { config: Vec<u8>, layers: Vec<String> },
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Option<Vec<String>>,
}

impl Archive {
    /// Opens `path`. A compressed archive is first unpacked, up to `max_size` bytes, to a nameless file in `scratch`.
    pub fn open(path: &Path, scratch: &Path, max_size: u64) -> Result<Self> {
        let members = match fs::metadata(path).map_err(|cause| invalid(format_args!("cannot open it: {cause}")))? {
            found if found.is_dir() => Members::Folder(path.to_owned()),
            found if found.is_file() => Members::of_tar(path, scratch, max_size)?,
            _ => return Err(invalid("it is neither a file nor a folder; save the image to a file first")),
        };
        // Docker writes both, and some of its versions an index that has no image, or an attestation beside it.
        let (digest, top) = match members.has(INDEX) {
            true if members.has(SAVED) => Top::index(&members).or_else(|_| Top::saved(&members))?,
            true => Top::index(&members)?,
            false => Top::saved(&members)?,
        };
        Ok(Self { members, digest, top })
    }
}

impl Top {
    fn index(members: &Members) -> Result<(Digest, Self)> {
        let index = read_document(members.open(INDEX)?)?;
        Ok((parse::<Document>(&index, "index")?.only_image()?.digest.clone(), Self::Index(index)))
    }

    fn saved(members: &Members) -> Result<(Digest, Self)> {
        let saved: Vec<Saved> = parse(&read_document(members.open(SAVED)?)?, "manifest")?;
        let [Saved { config, layers }] = saved.try_into().map_err(|_| several())?;
        let config = read_document(members.open(&config)?)?;
        Ok((Digest::of(&config), Self::Saved { config, layers: layers.unwrap_or_default() }))
    }
}

impl Origin for Archive {
    fn digest(&self) -> &Digest {
        &self.digest
    }

    fn contents(&self) -> Result<Contents> {
        match &self.top {
            Top::Index(index) => parse::<Document>(index, "index")?.contents(self, |blob| Origin::open(self, blob)),
            Top::Saved { config, layers } => {
                let mut config: Config = parse(config, "config")?;
                let digests = config.rootfs.diff_ids.take().unwrap_or_default();
                if digests.len() != layers.len() {
                    return Err(invalid("its config and its manifest list different numbers of layers"));
                }
                let layers = (layers.iter().zip(digests))
                    .map(|(name, digest)| Ok(Blob::in_member(name.clone(), digest, self.members.open(name)?.limit())));
                config.with(layers.collect::<Result<_>>()?)
            }
        }
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let name = blob.member.clone().unwrap_or_else(|| format!("blobs/sha256/{}", blob.digest.hex()));
        Ok(Box::new(self.members.open(&name)?))
    }
}

impl Members {
    fn of_tar(path: &Path, scratch: &Path, max_size: u64) -> Result<Self> {
        let mut file = File::open(path).map_err(|cause| invalid(format_args!("cannot open it: {cause}")))?;
        let (content, is_compressed) = file.try_clone().and_then(compression::unpack).map_err(cannot("read", path))?;
        if is_compressed {
            let nameless = fs::create_dir_all(scratch).and_then(|()| tempfile::tempfile_in(scratch));
            file = nameless.map_err(cannot("write in", scratch))?;
            if io::copy(&mut content.take(max_size), &mut file).map_err(cannot("unpack", path))? == max_size {
                return Err(crate::erofs::too_large(max_size));
            }
        }
        let table = table(&file).map_err(|cause| not_an_image(&shown(cause.to_string())))?;
        Ok(Self::Tar(file, table))
    }

    fn has(&self, name: &str) -> bool {
        self.open(name).is_ok()
    }

    /// One at a time: the members of a tar archive share its position.
    fn open(&self, name: &str) -> Result<io::Take<File>> {
        let path = plain(Path::new(name));
        let opened = match self {
            Self::Folder(folder) => Some(folder.join(path)).filter(|path| path.is_file()).map(|path| {
                let file = File::open(path)?;
                file.metadata().map(|found| file.take(found.len()))
            }),
            Self::Tar(file, table) => table.get(&path).map(|&(offset, size)| {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(offset)).map(|_| file.take(size))
            }),
        };
        let opened = opened.ok_or_else(|| not_an_image(&format!("it has no {}", shown(name))))?;
        opened.map_err(|cause| Error::Failed(format!("cannot read its {}: {cause}", shown(name))))
    }
}

fn table(mut file: &File) -> io::Result<HashMap<PathBuf, (u64, u64)>> {
    file.rewind()?;
    let (mut table, mut links, allowance) = (HashMap::new(), Vec::new(), Cell::new(MAX_HEADERS));
    for entry in
        tar::Archive::new(Metered { source: file, allowance: &allowance }).entries_with_seek()?.take(MAX_MEMBERS)
    {
        let entry = entry?;
        allowance.set(MAX_HEADERS);
        if entry.path_bytes().len().max(entry.link_name_bytes().map_or(0, |name| name.len())) > crate::tree::MAX_PATH {
            return Err(io::Error::other("a member's name is too long"));
        }
        let path = plain(&entry.path()?);
        // `docker save` writes a layer that an image has twice as a link.
        match entry.link_name()? {
            Some(target) if entry.header().entry_type().is_symlink() => {
                links.push((plain(&path.with_file_name(&*target)), path))
            }
            Some(target) => links.push((plain(&target), path)),
            None => drop(table.insert(path, (entry.raw_file_position(), entry.size()))),
        }
    }
    for (target, path) in links {
        table.extend(table.get(&target).copied().map(|place| (path, place)));
    }
    Ok(table)
}

/// `path` with nothing but names in it, so that it stays inside the archive.
fn plain(path: &Path) -> PathBuf {
    let mut names = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names
}

fn not_an_image(cause: &str) -> Error {
    invalid(format_args!("it is not a whole OCI layout or `docker save` archive: {cause}"))
}
