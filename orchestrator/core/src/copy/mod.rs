//! Copies files and folders out of and into a colony.
//!
//! | the path is on | the colony runs | it has ended |
//! | --- | --- | --- |
//! | a share | read on the host; written by the guest, whose cache would hide a write of the host's | on the host |
//! | the scratch disk | by the guest | by a [short boot](skep_node::ShortBoot) |
//!
//! An external guest has its own copy of each share while it runs, and so does the reading too.
//!
//! A copy is first written as a draft under a temporary name, and is put in place once it is whole.

mod access;
mod download;
mod filter;
mod given;
mod interrupt;
mod layout;
mod rules;
mod upload;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skep_guest::files::{Draft, Existing, Flow, Kind, Piece, Sink, Tree};
use skep_model::{Error, Fault, Fix, Progress, Result, text};
use skep_store::{Colony, Lock, StoredSpec, create_private};

use self::access::Access;
pub use self::download::Download;
pub use self::filter::Copied;
use self::filter::{Exclude, Filter, Limits, SourceExcluded};
pub use self::given::GivenFile;
pub use self::interrupt::Interrupt;
use self::layout::{Layout, Share, from_root};
use self::rules::{CopyRules, Exclusion, exclusion_by};
pub use self::upload::Upload;
use crate::Skep;

/// One copy, with the paths as the user wrote them.
pub struct Request<'a> {
    /// The colony that the files enter or leave.
    pub colony: &'a Colony,
    /// Finds out whether the colony runs, and reaches it if so.
    pub skep: &'a Skep,
    /// The file or folder to copy.
    pub source: &'a Path,
    /// Its new path, or a folder to put it in.
    pub destination: &'a Path,
    /// What to do about a file of the user's that is in the way. One of the colony's own is always
    /// replaced.
    pub users_files: Existing,
    /// The most that may be copied. By default, the colony's `limits.disk`.
    pub max_bytes: Option<u64>,
    /// Lets another thread cut the copy short.
    pub interrupt: &'a Interrupt,
}

impl Request<'_> {
    /// Copies the guest's `source` to the host's `destination`.
    pub fn copy_out(&self, progress: &mut dyn Progress) -> Result<Copied> {
        let spec = self.skep.spec_to_read(&self.colony.id)?;
        let layout = Layout::of(&spec);
        let rules = CopyRules::new(&spec, &layout);
        let source = layout::absolute(self.source)?;
        let exclude = |path: &Path, kind| rules.outward(&source, path, kind);
        if let Some(exclusion) = exclude(Path::new(""), Kind::Folder) {
            return Err(self.refusal(exclusion));
        }
        let (folder, target) = self.host_target(&source)?;
        if exclusion_by(&spec.settings.rules, &target) == Some(Exclusion::Git) {
            return Err(self.refusal(Exclusion::Git));
        }

        let name = draft_name()?;
        let write_on_host =
            |read: &mut dyn FnMut(Sink<'_>) -> io::Result<()>| -> io::Result<Copied> {
                let mut draft = Draft::new(&folder, &target, self.users_files, &name, None)?;
                let copied =
                    self.transfer(&spec, &exclude, read, &mut |piece| draft.take(piece))?;
                draft.commit()?;
                Ok(copied)
            };

        if let Some((share, inner)) = self.find_on_host(&layout, &source) {
            self.interrupt.arm();
            return write_on_host(&mut |sink| Tree::open(&share.host)?.read(inner, sink))
                .map_err(|cause| self.failure(cause));
        }

        self.with_access(&[Lock::Copying], progress, |access, progress| {
            let mut guest = access.guest(&spec, self.interrupt, progress)?;
            write_on_host(&mut |sink| guest.read(from_root(&source), sink))
                .map_err(|cause| self.failure(cause))
        })
    }

    /// Copies the host's `source` to the guest's `destination`.
    pub fn copy_in(&self, progress: &mut dyn Progress) -> Result<Copied> {
        let locks = [Lock::Publishing, Lock::Copying];
        self.with_access(&locks, progress, |access, progress| {
            self.write_in_colony(access, progress)
        })
    }

    /// The share that has the guest's `path`, if the host can read that for itself.
    fn find_on_host<'l>(
        &self,
        layout: &'l Layout,
        path: &'l Path,
    ) -> Option<(&'l Share, &'l Path)> {
        self.colony.check_files_are_here().ok()?;
        layout.find(path)
    }

    /// Runs `copy` under `locks`. A VM that it started is stopped cleanly even if it fails.
    fn with_access(
        &self,
        locks: &[Lock],
        progress: &mut dyn Progress,
        copy: impl FnOnce(&mut Access, &mut dyn Progress) -> Result<Copied>,
    ) -> Result<Copied> {
        let mut access = Access::take(self.skep, self.colony, locks, progress)?;
        self.interrupt.arm();
        let outcome = copy(&mut access, progress);
        let released = access.release();

        let copied = outcome?;
        released?;
        Ok(copied)
    }

    fn write_in_colony(&self, access: &mut Access, progress: &mut dyn Progress) -> Result<Copied> {
        // The spec is read only now, since until the locks were held `skep update` could move the
        // work to another worktree.
        let spec = self.skep.spec(&self.colony.id)?;
        let layout = Layout::of(&spec);
        let rules = CopyRules::new(&spec, &layout);
        let source = self.host_source(&spec)?;
        let target = self.guest_target(&source, &spec, &layout, access, progress)?;

        let exclude = |path: &Path, kind| rules.inward(&source, &target, path, kind);
        self.write_at(&source, &target, &exclude, &spec, access, progress)
    }

    /// Copies the host's `source` to exactly the guest's `target`. Both are absolute.
    fn write_at(
        &self,
        source: &Path,
        target: &Path,
        exclude: Exclude<'_>,
        spec: &StoredSpec,
        access: &mut Access,
        progress: &mut dyn Progress,
    ) -> Result<Copied> {
        // Not even a draft may appear in a pinned folder, or the watchdog would flag the colony.
        if let Some(exclusion) = exclude(Path::new(""), Kind::Folder) {
            return Err(self.refusal(exclusion));
        }
        let layout = Layout::of(spec);
        let share = layout.find(target);
        let existing = match share {
            Some((share, _)) if !share.writable => {
                return Err(Error::new(
                    Fault::Policy,
                    format_args!("{} is read-only in the colony", share.guest.display()),
                ));
            }
            Some((share, _)) if share.is_mount => self.users_files,
            _ => Existing::Replace,
        };

        let name = draft_name()?;
        let read = &mut |sink: Sink<'_>| Tree::open(Path::new("/"))?.read(from_root(source), sink);
        let failure = |cause| self.failure(cause);

        // The host writes to a share itself only while no guest has that share in its cache.
        if let Some((share, inner)) = share
            && !access.is_live()
        {
            create_private(&share.host)?;
            let mut draft = self
                .draft_on_share(share, inner, existing, &name)
                .map_err(failure)?;
            let copied = self
                .transfer(spec, exclude, read, &mut |piece| draft.take(piece))
                .map_err(failure)?;
            draft.commit().map_err(failure)?;
            return Ok(copied);
        }

        let mut guest = access.guest(spec, self.interrupt, progress)?;
        guest
            .begin(from_root(target), existing, &name)
            .map_err(failure)?;
        let copied = self
            .transfer(spec, exclude, read, &mut |piece| guest.take(piece))
            .map_err(failure)?;
        // From here the copy happens whatever this process does, so it waits to learn how it went.
        self.interrupt.forget_stream();
        guest.commit().map_err(failure)?;
        Ok(copied)
    }

    /// Starts a draft for the path `inner` of `share`. For the colony's own shares the draft is
    /// kept out of the guest's sight, so that not even a kill leaves it among the work.
    fn draft_on_share(
        &self,
        share: &Share,
        inner: &Path,
        existing: Existing,
        name: &Path,
    ) -> io::Result<Draft> {
        let draft_folder = if share.is_mount {
            None
        } else {
            Some(Tree::open(&self.colony.folder)?)
        };
        Draft::new(
            &Tree::open(&share.host)?,
            inner,
            existing,
            name,
            draft_folder,
        )
    }

    /// Passes each piece from `read` to `write`, except those that `exclude` leaves out.
    fn transfer(
        &self,
        spec: &StoredSpec,
        exclude: Exclude<'_>,
        read: &mut dyn FnMut(Sink<'_>) -> io::Result<()>,
        write: &mut dyn FnMut(Piece<'_>) -> io::Result<()>,
    ) -> io::Result<Copied> {
        let limits = Limits {
            bytes: self.max_bytes.unwrap_or(spec.settings.disk.0),
            entries: spec.settings.files,
        };
        let mut filter = Filter::new(exclude, limits);

        self.interrupt.check()?;
        read(&mut |piece| {
            self.interrupt.check()?;
            let flow = filter.judge(piece)?;
            if flow == Flow::Enter {
                write(piece)?;
            }
            Ok(flow)
        })?;
        Ok(filter.finish())
    }

    /// The source with its links resolved, except in its last name. If that is a link, the copy
    /// refuses it later.
    fn host_source(&self, spec: &StoredSpec) -> Result<PathBuf> {
        let real = match last_name(self.source) {
            Some(name) => parent_of(self.source)
                .canonicalize()
                .map(|parent| parent.join(name)),
            None => self.source.canonicalize(),
        };
        let source = real.map_err(|cause| self.failure(cause))?;

        // skep's own folders hold secrets, and the work of other colonies.
        for folder in spec.folders.all() {
            let Ok(own) = folder.canonicalize() else {
                continue;
            };
            if own.starts_with(&source) || source.starts_with(&own) {
                let cause = format!(
                    "it overlaps skep's own {}; copy something apart from that",
                    own.display()
                );
                return Err(self.failure(io::Error::new(ErrorKind::InvalidInput, cause)));
            }
        }
        Ok(source)
    }

    /// A folder of the host's that exists, and the path in it that the copy of `source` gets.
    fn host_target(&self, source: &Path) -> Result<(Tree, PathBuf)> {
        let destination = self.destination;
        let is_folder = ends_like_folder(destination)
            || destination
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.is_dir());

        let mut folder = destination;
        let mut target = PathBuf::new();
        if is_folder && destination.is_dir() {
            target.extend(self.name_to_keep(source));
        } else if let Some(name) = last_name(destination) {
            folder = parent_of(destination);
            target.push(name);
            if is_folder {
                target.extend(self.name_to_keep(source));
            }
        }

        let tree = Tree::open(folder).map_err(|cause| {
            Error::usage(format_args!(
                "cannot copy into {}: {cause}",
                folder.display()
            ))
        })?;
        Ok((tree, target))
    }

    /// The guest's path that the copy of `source` gets.
    fn guest_target(
        &self,
        source: &Path,
        spec: &StoredSpec,
        layout: &Layout,
        access: &mut Access,
        progress: &mut dyn Progress,
    ) -> Result<PathBuf> {
        let mut target = layout::absolute(self.destination)?;
        let is_folder = if ends_like_folder(self.destination) {
            true
        } else if let Some((share, inner)) = self.find_on_host(layout, &target) {
            target == share.guest || Tree::open(&share.host).is_ok_and(|tree| tree.is_folder(inner))
        } else {
            let mut guest = access.guest(spec, self.interrupt, progress)?;
            guest
                .is_folder(from_root(&target))
                .map_err(|cause| self.failure(cause))?
        };

        if is_folder {
            target.extend(self.name_to_keep(source));
        }
        layout::absolute(&target)
    }

    /// The name that the copy has inside a folder. As with `cp`, a source such as `out/.` gives
    /// what it holds instead.
    fn name_to_keep<'a>(&self, source: &'a Path) -> Option<&'a OsStr> {
        last_name(self.source).and(source.file_name())
    }

    /// The error for a source or destination that is excluded as a whole.
    fn refusal(&self, exclusion: Exclusion) -> Error {
        let why = match exclusion {
            Exclusion::Masked => {
                "it is masked, so it crosses in neither direction; `files.unmask` lifts a mask for later colonies"
            }
            Exclusion::Pinned => {
                "that place is pinned, so nothing changes it; `files.unpin` lifts a pin for later colonies"
            }
            Exclusion::Git => {
                "git runs what a `.git` holds, so none is copied; copy the files beside it"
            }
            Exclusion::Link | Exclusion::Special | Exclusion::Mount => {
                "it is neither a file nor a folder"
            }
        };
        Error::new(
            Fault::Policy,
            format_args!("cannot copy {}: {why}", self.source.display()),
        )
    }

    /// Words an error of the copy for the user, and decides whether it is the user's mistake.
    fn failure(&self, cause: io::Error) -> Error {
        if let Some(inner) = cause.get_ref()
            && let Some(SourceExcluded(exclusion)) = inner.downcast_ref()
        {
            return self.refusal(*exclusion);
        }

        let doing = format!(
            "cannot copy {} to {}",
            self.source.display(),
            self.destination.display()
        );
        if let Some(inner) = cause.get_ref()
            && let Some(error) = inner.downcast_ref::<Error>()
        {
            return error.clone().map_cause(|cause| format!("{doing}: {cause}"));
        }

        let message = format!("{doing}: {cause}");
        match cause.kind() {
            ErrorKind::AlreadyExists => Error::usage(message).with_fix(Fix::Overwrite),
            ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                Error::usage(message)
            }
            _ => Error::failed(message),
        }
    }
}

fn draft_name() -> Result<PathBuf> {
    Ok(format!(".skep-cp-{:.8}", text::random_word()?).into())
}

/// The last name of `path` as it is written, unless that is `.` or `..`. [`Path::file_name`] would
/// skip a final `.`.
fn last_name(path: &Path) -> Option<&OsStr> {
    let mut names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    let name = names.find(|name| !name.is_empty())?;
    if matches!(name, b"." | b"..") {
        return None;
    }
    Some(OsStr::from_bytes(name))
}

/// Whether `path` ends in `/`, `.` or `..`.
fn ends_like_folder(path: &Path) -> bool {
    last_name(path).is_none() || path.as_os_str().as_bytes().ends_with(b"/")
}

/// The folder that `path` is in, which is `.` for a bare name.
fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
