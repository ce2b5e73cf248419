//! Paths as git has them: bytes, from the repository's top, with `/` between the names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// The folder that holds `path`, and its name there.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter().rposition(|&byte| byte == b'/').map_or((b"", path), |slash| (&path[..slash], &path[slash + 1..]))
}

/// The folders that lead to `path`, outermost first.
pub(crate) fn folders(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|&index| path[index] == b'/').map(|index| &path[..index])
}

pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    split(path).1
}

/// Whether git refuses `path` on some system: `..`, or `.git` as Linux, macOS or Windows would read it.
pub(crate) fn git_refuses(path: &[u8], is_link: bool) -> bool {
    use gix_validate::path::component::{Mode, Options};
    let options = Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let refused =
        |name: &[u8]| gix_validate::path::component(name.into(), is_link.then_some(Mode::Symlink), options).is_err();
    let after_backslash = |name: &[u8]| name.split(|&byte| byte == b'\\').any(|part| part.len() > 2 && refused(part));
    path.split(|&byte| byte == b'/').any(|name| refused(name) || name.contains(&b'\\') && after_backslash(name))
}
