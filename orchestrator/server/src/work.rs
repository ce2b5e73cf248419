//! The routes that show a colony's work, and hand it out as files.

use std::io::{self, Write};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skep_core::export;
use skep_model::{Context, Error};

use crate::download::Attachment;
use crate::extract::{Nothing, VisibleColony};
use crate::lock;
use crate::problem::{Code, Outcome};
use crate::request::Request;

/// The most of a patch that is sent, as nobody reads more in a page.
const MAX_PATCH: usize = 4 << 20;
/// The most of that which one file may take, so that it hides no other.
const MAX_FILE_PATCH: usize = 1 << 20;
/// The most files that are listed beside the diff.
const MAX_FILES: usize = 1000;
/// The start of each file's part of a patch. A line of content has a sign before it.
const HEADER: &[u8] = b"diff --git ";

#[derive(Serialize, JsonSchema)]
pub(super) struct Diff {
    /// Names this state of the work, for `apply`.
    tree: String,
    changes: Vec<String>,
    /// What would be left out of a commit, and why.
    dropped: Vec<String>,
    /// The whole change of each file that is not `too_large`.
    patch: String,
    /// Whether any file is `too_large`.
    truncated: bool,
    /// The files whose changes are not in `patch`. The route `patch` has them.
    too_large: Vec<String>,
    /// The changed files that may not be published.
    denied: Vec<String>,
}

/// Takes a patch, and keeps the parts of those files that fit.
#[derive(Default)]
struct FittingPatch {
    kept: Vec<u8>,
    /// The place of each other file in the patch, from 0.
    left_out: Vec<usize>,
    /// How many files are complete.
    files: usize,
    /// The present file's part, of which no more is kept than shows that it is too large.
    part: Vec<u8>,
    /// The same of the present line.
    line: Vec<u8>,
}

impl FittingPatch {
    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        // A file that became a link has two parts under the same header.
        if line.starts_with(HEADER) && !self.part.starts_with(&line) {
            self.end_part();
        }
        if self.part.len() <= MAX_FILE_PATCH {
            self.part.extend(line);
        }
    }

    fn end_part(&mut self) {
        let part = std::mem::take(&mut self.part);
        if part.is_empty() {
            return;
        }
        if part.len() > MAX_FILE_PATCH || self.kept.len() + part.len() > MAX_PATCH {
            self.left_out.push(self.files);
        } else {
            self.kept.extend(part);
        }
        self.files += 1;
    }
}

impl Write for FittingPatch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() <= MAX_FILE_PATCH {
                self.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn diff(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Diff> {
    let candidate = request.skep().diff(colony.id(), &mut drop)?;
    let mut patch = FittingPatch::default();
    candidate.write_patch(&mut patch).map_err(Error::from)?;
    patch.end_part();

    let changes = candidate.changes();
    let too_large = patch
        .left_out
        .iter()
        .filter_map(|place| changes.get(*place));
    let spec = request.skep().spec_to_read(colony.id())?;
    Ok(Diff {
        tree: candidate.tree().to_owned(),
        changes: changes.iter().map(ToString::to_string).collect(),
        dropped: candidate
            .dropped()
            .iter()
            .map(ToString::to_string)
            .collect(),
        patch: String::from_utf8_lossy(&patch.kept).into_owned(),
        truncated: !patch.left_out.is_empty(),
        too_large: too_large.map(|change| change.path()).collect(),
        denied: skep_publish::denied_paths(&spec, changes)?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    /// Only the changes to this file or folder.
    path: Option<String>,
}

pub(super) fn patch(
    request: &Request,
    colony: VisibleColony,
    Part { path }: Part,
) -> Outcome<Attachment> {
    let permit = request.stream_permit()?;
    let candidate = request.skep().diff(colony.id(), &mut drop)?;
    let mut file = scratch_file(request)?;
    match path {
        Some(path) => {
            let part = candidate.patch_of(&[path]).map_err(Error::from)?;
            file.write_all(&part).cannot("write the patch")?;
        }
        None => candidate.write_patch(&mut file).map_err(Error::from)?,
    }
    Attachment::of_file(file, permit)
}

pub(super) fn export(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Attachment> {
    let permit = request.stream_permit()?;
    let file = scratch_file(request)?;
    let export_guard = lock(&request.server.export_lock);
    export::write(&colony.spec()?, &colony.record()?, &file)?;
    drop(export_guard);
    Ok(Attachment::of_file(file, permit)?.into_archive())
}

/// A download is written to a file first, so that slow clients do not each keep one in memory.
fn scratch_file(request: &Request) -> Outcome<std::fs::File> {
    Ok(tempfile::tempfile_in(&request.folders().state).cannot("make a file for the download")?)
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Files {
    /// Files and folders, as the route `file` takes them.
    paths: Vec<String>,
    /// How many more there are.
    unlisted: usize,
    /// Why a part of the colony could not be read.
    unreadable: Option<String>,
}

pub(super) fn files(request: &Request, colony: VisibleColony, _: Nothing) -> Outcome<Files> {
    let Some(unsaved) = request.skep().unsaved(colony.id())? else {
        return Ok(Files::default());
    };
    let mut paths = unsaved.beside_diff();
    Ok(Files {
        paths: paths.by_ref().take(MAX_FILES).map(str::to_owned).collect(),
        unlisted: paths.count(),
        unreadable: unsaved.unreadable().map(str::to_owned),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    /// From `/workspace`, or a whole path in that or in `/harness/out`. By default, the workspace.
    #[serde(default)]
    path: String,
}

/// Linux takes no longer name or path, and no NUL.
pub(super) fn check_path(path: &str) -> Outcome<()> {
    if path.contains('\0') || path.len() > 4096 || path.split('/').any(|name| name.len() > 255) {
        return Err(Code::BadRequest.because("no file has such a `path`"));
    }
    Ok(())
}

pub(super) fn file(
    request: &Request,
    colony: VisibleColony,
    Wanted { path }: Wanted,
) -> Outcome<Attachment> {
    check_path(&path)?;
    let permit = request.stream_permit()?;
    let download = request.skep().download(colony.id(), Path::new(&path))?;
    let attachment = Attachment::of_file(download.content, permit)?;
    if download.is_archive {
        return Ok(attachment.into_archive());
    }
    Ok(attachment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_hides_none_after_it() {
        let part =
            |name: &str, content: &str| format!("diff --git a/{name} b/{name}\n+{content}\n");
        let parts = [
            part("a", "1"),
            part("b", &"x".repeat(MAX_PATCH)),
            part("c", "3"),
        ];
        let mut patch = FittingPatch::default();
        io::copy(&mut parts.concat().as_bytes(), &mut patch).unwrap();
        patch.end_part();
        assert_eq!(patch.left_out, [1]);
        assert!(patch.kept == [parts[0].as_bytes(), parts[2].as_bytes()].concat());
    }
}
