//! What a colony's masks and pins mean for a copy.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skep_git::{Reason, Rules};
use skep_guest::files::Kind;
use skep_store::StoredSpec;

use super::layout::{Layout, WORKSPACE, from_root};

/// Why a path is not copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exclusion {
    Masked,
    Pinned,
    Git,
    Link,
    Special,
    Mount,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Masked => "masked",
            Self::Pinned => "pinned",
            Self::Git => "git's own",
            Self::Link => "a symbolic link",
            Self::Special => "not a file or folder",
            Self::Mount => "another file system",
        })
    }
}

/// The masks and pins of one colony, applied to the paths of a copy.
pub(super) struct CopyRules<'a> {
    spec: &'a StoredSpec,
    layout: &'a Layout,
    /// The rules that go by name alone, for a path that is not in the repository.
    by_name: Rules,
    /// The user's checkout, if the colony came from one.
    repository: Option<PathBuf>,
}

impl<'a> CopyRules<'a> {
    pub(super) fn new(spec: &'a StoredSpec, layout: &'a Layout) -> Self {
        let repository = match &spec.checkout {
            Some(checkout) => Path::new(checkout.source()).canonicalize().ok(),
            None => None,
        };
        Self {
            spec,
            layout,
            by_name: spec.settings.rules.by_name_only(),
            repository,
        }
    }

    /// Why `path`, below the guest's `source`, may not be copied out.
    pub(super) fn outward(&self, source: &Path, path: &Path, kind: Kind) -> Option<Exclusion> {
        // A pinned file can be read. But editors and agents run what such names hold, so none comes
        // along unasked.
        if exclusion_by(&self.by_name, path) == Some(Exclusion::Pinned) {
            return Some(Exclusion::Pinned);
        }
        unless_pinned(self.in_guest(source, path, kind))
    }

    /// Why `path`, below the host's `source`, may not be copied to the same place below the guest's
    /// `target`.
    pub(super) fn inward(
        &self,
        source: &Path,
        target: &Path,
        path: &Path,
        kind: Kind,
    ) -> Option<Exclusion> {
        // A masked file stays out under any new name.
        let on_host = below(source, path);
        let at_source = if let Some(repository) = &self.repository
            && let Ok(inner) = on_host.strip_prefix(repository)
        {
            self.in_repository(inner, kind)
        } else {
            exclusion_by(&self.by_name, from_root(&on_host))
        };
        unless_pinned(at_source).or_else(|| self.in_guest(target, path, kind))
    }

    /// What excludes the guest's `path` below `top`.
    pub(super) fn in_guest(&self, top: &Path, path: &Path, kind: Kind) -> Option<Exclusion> {
        let whole = below(top, path);
        if whole != top && self.layout.is_mount_point(&whole) {
            return Some(Exclusion::Mount);
        }
        match self.layout.find(&whole) {
            Some((share, inner))
                if share.guest == Path::new(WORKSPACE) && self.spec.checkout.is_some() =>
            {
                self.in_repository(inner, kind)
            }
            Some((share, inner)) if share.is_mount => exclusion_by(&self.by_name, inner),
            // Pins hold only in the worktree and in mounts.
            _ => unless_pinned(exclusion_by(&self.by_name, from_root(&whole))),
        }
    }

    /// What excludes `path`, which is relative to the top of the repository.
    fn in_repository(&self, path: &Path, kind: Kind) -> Option<Exclusion> {
        if self.is_copy_of_masked_file(path) {
            return Some(Exclusion::Masked);
        }
        let rules = &self.spec.settings.rules;
        match exclusion_by(rules, path) {
            // A list of the only paths that may be seen also masks the folders above them. Their
            // files decide.
            Some(Exclusion::Masked) if kind == Kind::Folder && rules.only.is_some() => {
                exclusion_by(&self.by_name, path)
            }
            other => other,
        }
    }

    fn is_copy_of_masked_file(&self, path: &Path) -> bool {
        let Some(checkout) = &self.spec.checkout else {
            return false;
        };
        checkout
            .withheld()
            .iter()
            .any(|file| file.reason == Reason::MaskedCopy && Path::new(&file.path) == path)
    }
}

/// What `rules` say of a relative path.
pub(super) fn exclusion_by(rules: &Rules, path: &Path) -> Option<Exclusion> {
    if path.as_os_str().is_empty() {
        return None;
    }
    let exclusion = match rules.covering(path.as_os_str().as_bytes())? {
        Reason::GitName => Exclusion::Git,
        Reason::Pinned => Exclusion::Pinned,
        _ => Exclusion::Masked,
    };
    Some(exclusion)
}

/// For where a pin does not matter: it forbids changes, but not reading.
fn unless_pinned(exclusion: Option<Exclusion>) -> Option<Exclusion> {
    exclusion.filter(|exclusion| *exclusion != Exclusion::Pinned)
}

/// Joins two paths. Unlike `join`, this adds no slash for an empty `path`.
fn below(top: &Path, path: &Path) -> PathBuf {
    top.iter().chain(path).collect()
}
