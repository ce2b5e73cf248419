//! The record beside each built asset: what it holds and what went into it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const FILE: &str = "manifest.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    files: BTreeMap<String, Product>,
    /// Debian package names and versions.
    pub(crate) packages: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Product {
    size: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    sha256: String,
}

/// How hard to look for damage.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// Hash only a file that was written since the manifest was.
    Quick,
    Full,
}

impl Manifest {
    /// Describes the files `names` of `folder` as they are now.
    pub(crate) fn describe(folder: &Path, names: &[&str], packages: BTreeMap<String, String>) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for name in names {
            let path = folder.join(name);
            let (size, modified) = stamp(&path)?;
            files.insert(name.to_string(), Product { size, modified, sha256: sha256(&path)? });
        }
        Ok(Self { version: VERSION, files, packages })
    }

    /// The digest of a file that has been checked.
    pub(crate) fn sha256(&self, name: &str) -> String {
        self.files[name].sha256.clone()
    }

    pub(crate) fn write(&self, folder: &Path) -> io::Result<()> {
        let draft = folder.join("manifest.draft");
        fs::write(&draft, serde_json::to_vec_pretty(self)?)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, folder.join(FILE))
    }

    /// Reads the manifest of `folder` and checks the files `names` against it. The error says what is wrong.
    pub(crate) fn check(folder: &Path, names: &[&str], depth: Depth) -> Result<Self, String> {
        let bytes = fs::read(folder.join(FILE)).map_err(|cause| format!("{FILE}: {cause}"))?;
        let manifest: Self = serde_json::from_slice(&bytes).map_err(|cause| format!("{FILE}: {cause}"))?;
        if manifest.version != VERSION {
            return Err(format!("{FILE} has version {}, and this skep reads version {VERSION}", manifest.version));
        }
        for name in names {
            let (path, unreadable) = (folder.join(name), |cause| format!("{name}: {cause}"));
            let product = manifest.files.get(*name).ok_or_else(|| format!("{FILE} does not list {name}"))?;
            let (size, modified) = stamp(&path).map_err(unreadable)?;
            if size != product.size {
                return Err(format!("{name} has {size} bytes, not {}", product.size));
            }
            let suspect = depth == Depth::Full || modified != product.modified;
            if suspect && sha256(&path).map_err(unreadable)? != product.sha256 {
                return Err(format!("{name} does not match its SHA-256"));
            }
        }
        Ok(manifest)
    }

    /// After a full check, records the times of files that were copied or touched, so that quick checks are quick.
    pub(crate) fn refresh(mut self, folder: &Path) -> io::Result<()> {
        let mut changed = false;
        for (name, product) in &mut self.files {
            let (_, modified) = stamp(&folder.join(name))?;
            changed |= std::mem::replace(&mut product.modified, modified) != modified;
        }
        if changed || !folder.join(FILE).exists() { self.write(folder) } else { Ok(()) }
    }
}

fn stamp(path: &Path) -> io::Result<(u64, (i64, i64))> {
    fs::metadata(path).map(|file| (file.len(), (file.mtime(), file.mtime_nsec())))
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut hash)?;
    Ok(format!("{:x}", hash.finalize()))
}
