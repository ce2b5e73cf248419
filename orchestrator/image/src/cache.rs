//! Converted images: a folder for each digest, with the erofs file and a record of it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::Hashing;
use crate::layer::Stack;
use crate::{Digest, Origin, Result, cannot};

/// Covers the record and the way in which layers are converted.
const VERSION: u32 = 1;
const RECORD: &str = "image.json";
const ROOT_FILE: &str = "root.erofs";
const DRAFT: &str = "root.draft";

/// The images in one folder, which need not exist.
pub struct Cache(PathBuf);

/// An image that is ready to boot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Image {
    /// The digest of its index or manifest; for `docker save`'s own format, that of its config.
    pub digest: Digest,
    /// The erofs file.
    pub file: PathBuf,
    /// That file's size in bytes.
    pub size: u64,
    /// The image's `ENV`.
    pub environment: Vec<(String, String)>,
}

/// It is written last, so a folder without one holds a conversion that has not ended.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    environment: Vec<(String, String)>,
    root: Digest,
    /// While this holds, the file is not read again.
    stamp: Stamp,
}

/// A file's size, and the seconds and nanoseconds of its last change.
type Stamp = (u64, i64, i64);

impl Record {
    fn write(&self, folder: &Path) -> io::Result<()> {
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&draft, serde_json::to_vec(self)?)?;
        Ok(draft.persist(folder.join(RECORD)).map(drop)?)
    }
}

/// Tells `report` how many bytes each read gave.
struct Watched<R, F>(R, F);

impl<R: Read, F: FnMut(u64)> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1(*length as u64))
    }
}

impl Cache {
    /// The cache in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The image, unless it is missing or no longer what was written.
    pub fn find(&self, digest: &Digest) -> Option<Image> {
        let folder = self.0.join(digest.hex());
        let file = folder.join(ROOT_FILE);
        let mut record: Record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        let stamp = stamp(&file).ok().filter(|_| record.version == VERSION)?;
        if stamp != record.stamp {
            hash(&file).ok().filter(|found| *found == record.root)?;
            // A cache that was copied is then read once, not at every start. One that is read-only still works.
            record.stamp = stamp;
            let _ = record.write(&folder);
        }
        let (size, ..) = stamp;
        Some(Image { digest: digest.clone(), file, size, environment: record.environment })
    }

    /// The digests that have a folder.
    pub fn digests(&self) -> Vec<Digest> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| format!("sha256:{}", name.to_str()?).parse().ok()).collect()
    }

    /// Converts the image unless that has been done, refusing one that unpacks to more than `max_size` bytes.
    /// `progress` gets how many bytes of its layers have been read, and how many there are.
    pub fn add(&self, origin: &dyn Origin, max_size: u64, progress: &mut dyn FnMut(u64, u64)) -> Result<Image> {
        let (digest, folder) = (origin.digest(), self.0.join(origin.digest().hex()));
        if let Some(image) = self.find(digest) {
            return Ok(image);
        }
        let _turn = take_turn(&folder).map_err(cannot("write in", &folder))?;
        if self.find(digest).is_none() {
            convert(origin, &folder, max_size, progress).inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
        }
        self.find(digest).ok_or("it changed as it was written").map_err(cannot("use", &folder))
    }

    /// Removes the image. Colonies that run on it keep it open.
    pub fn remove(&self, digest: &Digest) -> Result<()> {
        let folder = self.0.join(digest.hex());
        take_turn(&folder).and_then(|_turn| fs::remove_dir_all(&folder)).map_err(cannot("remove", &folder))
    }
}

/// Makes `folder` and locks it. The one who had it before may have removed it.
fn take_turn(folder: &Path) -> io::Result<File> {
    loop {
        fs::create_dir_all(folder)?;
        let locked = File::open(folder).and_then(|turn| {
            turn.lock()?;
            Ok((turn.metadata()?.ino() == fs::metadata(folder)?.ino()).then_some(turn))
        });
        match locked {
            Ok(Some(turn)) => return Ok(turn),
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
}

fn convert(origin: &dyn Origin, folder: &Path, max_size: u64, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
    let (contents, draft, root) = (origin.contents()?, folder.join(DRAFT), folder.join(ROOT_FILE));
    let (mut done, total) = (0, contents.layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size)));
    if total > max_size {
        return Err(crate::erofs::too_large(max_size));
    }
    let mut stack = Stack::new(File::create(&draft).map_err(cannot("write", &draft))?, max_size);
    for layer in &contents.layers {
        let report = |length| {
            done += length;
            progress(done, total);
        };
        stack.apply(layer, Watched(origin.open(layer)?, report))?;
    }
    stack.finish()?;
    let record = || -> io::Result<()> {
        fs::rename(&draft, &root)?;
        Record { version: VERSION, environment: contents.environment, root: hash(&root)?, stamp: stamp(&root)? }
            .write(folder)
    };
    record().map_err(cannot("write in", folder))
}

fn stamp(file: &Path) -> io::Result<Stamp> {
    fs::metadata(file).map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

fn hash(file: &Path) -> io::Result<Digest> {
    Hashing::new(File::open(file)?).finish()
}
