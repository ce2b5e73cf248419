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
/// let workspace = Share::read_write("workspace", "/srv/work")
///     .exclusive()
///     .pin(".git")
///     .quota(1 << 30, 100_000);
/// let data = Share::read_only("data", "/srv/data").mask(".env.*").unmask(".env.example");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Share {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) writable: bool,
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
        Self {
            writable: true,
            ..Self::read_only(name, path)
        }
    }

    /// Promises that the host will not change the folder while the guest runs, so that the guest
    /// may cache it for good. Without this, the guest sees a change by the host within a second.
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Freezes the entry `name` at the share's root, in any letter case, with all that is below it:
    /// the guest can read it, but cannot create, change, rename, link or remove it. A trailing `/`
    /// is ignored.
    pub fn pin(mut self, name: impl AsRef<str>) -> Self {
        self.pins.push(without_trailing_slash(name.as_ref()));
        self
    }

    /// Hides every entry whose name matches `pattern`, at any depth and in any letter case; `*`
    /// stands for any run of characters. The guest cannot list, read, create, replace or remove
    /// such an entry. A trailing `/` is ignored.
    pub fn mask(mut self, pattern: impl AsRef<str>) -> Self {
        self.masks.push(without_trailing_slash(pattern.as_ref()));
        self
    }

    /// Exempts the names that match `pattern` from every mask.
    pub fn unmask(mut self, pattern: impl AsRef<str>) -> Self {
        self.unmasks.push(without_trailing_slash(pattern.as_ref()));
        self
    }

    /// Limits how much the folder may grow while the guest runs: by `bytes` of file size and by
    /// `files` entries. What the guest removes is credited to it.
    pub fn quota(mut self, bytes: u64, files: u64) -> Self {
        self.quota = Some(Space { bytes, files });
        self
    }

    /// Whether a [pin](Self::pin) covers the entry `name` at the share's root.
    pub fn is_pinned(&self, name: &[u8]) -> bool {
        super::rules::Rules::new(self).pins(name)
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
        self.validate_name("name", &self.name)?;
        for pin in &self.pins {
            self.validate_name("pin", pin)?;
        }
        for mask in &self.masks {
            self.validate_name("mask", mask)?;
        }
        for unmask in &self.unmasks {
            self.validate_name("mask exception", unmask)?;
        }
        Ok(())
    }

    fn validate_name(&self, what: &str, name: &str) -> Result<(), String> {
        if is_file_name(name.as_bytes()) {
            return Ok(());
        }
        Err(format!(
            "share {:?}: the {what} {name:?} must be one file name of 1 to {NAME_MAX} bytes, with no `/`",
            self.name
        ))
    }
}

fn without_trailing_slash(name: &str) -> String {
    name.trim_end_matches('/').to_owned()
}

/// Whether `name` names one entry of a folder, and so cannot lead out of it.
pub(super) fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= NAME_MAX
        && !name.contains(&b'/')
        && !name.contains(&0)
}
