//! What the host says about a share.

use std::path::{Path, PathBuf};

use super::quota::Space;

/// The longest file name on Linux file systems.
pub(super) const NAME_MAX: usize = 255;

/// A host folder that the guest can mount, and the rules that the host enforces on it.
///
/// ```
/// use skep_vmm::Share;
///
/// let workspace = Share::read_write("workspace", "/srv/work").exclusive().pin(".git").quota(1 << 30, 100_000);
/// let data = Share::read_only("data", "/srv/data").mask(".env.*").unmask(".env.example");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Share {
    name: String,
    path: PathBuf,
    writable: bool,
    pub(super) exclusive: bool,
    pub(super) pins: Vec<String>,
    pub(super) masks: Vec<String>,
    pub(super) unmasks: Vec<String>,
    pub(super) quota: Option<Space>,
}

impl Share {
    /// Shares `path` as the folder `name` of the virtio-fs device. The guest cannot change it.
    pub fn read_only(name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            path: path.into(),
            writable: false,
            exclusive: false,
            pins: Vec::new(),
            masks: Vec::new(),
            unmasks: Vec::new(),
            quota: None,
        }
    }

    /// Shares `path` as the folder `name` of the virtio-fs device. The guest can change it.
    pub fn read_write(name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self { writable: true, ..Self::read_only(name, path) }
    }

    /// Promises that the host will not change the folder while the guest runs, so that the guest may cache it for
    /// good. Without this, the guest sees a change by the host within a second.
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Freezes the entry `name` at the share's root, in any letter case, with all that is below it: the guest can
    /// read it, but cannot create, change, rename, link or remove it. A trailing `/` is ignored.
    pub fn pin(mut self, name: impl AsRef<str>) -> Self {
        self.pins.push(name.as_ref().trim_end_matches('/').to_owned());
        self
    }

    /// Hides every entry whose name matches `pattern`, at any depth and in any letter case; `*` stands for any run of
    /// characters. The guest cannot list, read, create, replace or remove such an entry. A trailing `/` is ignored.
    pub fn mask(mut self, pattern: impl AsRef<str>) -> Self {
        self.masks.push(pattern.as_ref().trim_end_matches('/').to_owned());
        self
    }

    /// Exempts the names that match `pattern` from every mask.
    pub fn unmask(mut self, pattern: impl AsRef<str>) -> Self {
        self.unmasks.push(pattern.as_ref().trim_end_matches('/').to_owned());
        self
    }

    /// Limits how much the folder may grow while the guest runs: by `bytes` of file size and by `files` entries.
    /// What the guest removes is credited to it.
    pub fn quota(mut self, bytes: u64, files: u64) -> Self {
        self.quota = Some(Space { bytes, files });
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// Says what is wrong with a name or pattern, if anything.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let names = [("name", std::slice::from_ref(&self.name)), ("pin", &self.pins)];
        for (what, names) in names.into_iter().chain([("mask", &*self.masks), ("mask exception", &self.unmasks)]) {
            if let Some(name) = names.iter().find(|name| !is_file_name(name.as_bytes())) {
                return Err(format!(
                    "share {:?}: the {what} {name:?} must be one file name of 1 to {NAME_MAX} bytes, with no `/`",
                    self.name
                ));
            }
        }
        Ok(())
    }
}

/// Whether `name` names one entry of a folder, and so cannot lead out of it.
pub(super) fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= NAME_MAX && !name.contains(&b'/') && !name.contains(&0)
}

/// How shares reach the share server. [`Share`] is not serialisable itself, which would make its fields public.
pub(crate) mod wire {
    use std::ffi::OsString;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Share, Space};

    #[derive(Serialize, Deserialize)]
    struct Sent {
        name: String,
        /// As a path, it would have to be UTF-8.
        path: OsString,
        writable: bool,
        exclusive: bool,
        pins: Vec<String>,
        masks: Vec<String>,
        unmasks: Vec<String>,
        quota: Option<Space>,
    }

    pub(crate) fn serialize<S: Serializer>(shares: &[Share], to: S) -> Result<S::Ok, S::Error> {
        let sent = |Share { name, path, writable, exclusive, pins, masks, unmasks, quota }| Sent {
            name,
            path: path.into(),
            writable,
            exclusive,
            pins,
            masks,
            unmasks,
            quota,
        };
        to.collect_seq(shares.iter().cloned().map(sent))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Share>, D::Error> {
        let share = |Sent { name, path, writable, exclusive, pins, masks, unmasks, quota }| Share {
            name,
            path: path.into(),
            writable,
            exclusive,
            pins,
            masks,
            unmasks,
            quota,
        };
        Ok(Vec::deserialize(from)?.into_iter().map(share).collect())
    }
}
