//! The files that a session has made. A file's id is its path, encoded.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use axum::http::StatusCode;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use schemars::SchemaGenerator;
use serde_json::{Value, json};
use skep_core::Skep;
use skep_core::copy::GivenFile;
use skep_model::{Context, Fault, Result};
use skep_store::beneath::Beneath;
use skep_store::{Colony, StoredSpec};

use super::refusal::{Answer, Refusal};
use super::{Ignored, InPath, input, presets, sessions};
use crate::download::Attachment;
use crate::reply::Reply;
use crate::request::Request;
use crate::work;

const CONTAINER_PREFIX: &str = "cntr_";
const FILE_PREFIX: &str = "file_";
/// A workspace with no repository may hold a whole tree of dependencies.
const MAX_LISTED: usize = 1000;
const READING: &str = "read the colony's files";

pub(super) struct Artifact {
    /// From `/workspace`, or a whole path in `/harness/out`.
    pub(super) path: String,
    bytes: u64,
    /// In milliseconds since the Unix epoch.
    pub(super) modified_ms: u64,
}

/// The files in `/harness/out` that the colony was not given, and then those in its diff. With no
/// repository, all of its workspace counts.
pub(super) fn find(skep: &Skep, colony: &Colony) -> Result<Vec<Artifact>> {
    let spec = skep.spec_to_read(&colony.id)?;
    let mut artifacts = all_in(&colony.out(), &spec)?;
    let given = [input::FOLDER, presets::SKILLS_FOLDER];
    artifacts.retain(|file| {
        !given
            .iter()
            .any(|top| Path::new(&file.path).starts_with(top))
    });
    for file in &mut artifacts {
        file.path = format!("{}/{}", GivenFile::FOLDER, file.path);
    }

    let Some(checkout) = &spec.checkout else {
        artifacts.extend(all_in(&colony.plain_workspace(), &spec)?);
        return Ok(artifacts);
    };
    let work = skep.diff(&colony.id, &mut drop)?;
    let worktree = Beneath::open(&checkout.worktree()).cannot(READING)?;
    let changed = work.changes().iter();
    artifacts.extend(changed.filter_map(|change| look_at(&worktree, change.path())));
    Ok(artifacts)
}

/// The files at any depth, except those whose names are masked, pinned or git's own.
fn all_in(folder: &Path, spec: &StoredSpec) -> Result<Vec<Artifact>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let folder = Beneath::open(folder).cannot(READING)?;
    let rules = spec.settings.rules.by_name_only();
    let mut paths = folder.all_files().cannot(READING)?;
    paths.retain(|path| rules.covering(path.as_bytes()).is_none());
    Ok(paths
        .into_iter()
        .filter_map(|path| look_at(&folder, path))
        .collect())
}

/// `None` unless `path` is a regular file.
fn look_at(folder: &Beneath, path: String) -> Option<Artifact> {
    let metadata = folder.file(&path)?.metadata().ok()?;
    // The host's kernel sets the time of the last change, whereas a guest can choose the others.
    let modified_ms = metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000;
    Some(Artifact {
        path,
        bytes: metadata.len(),
        modified_ms: modified_ms as u64,
    })
}

fn container_id(colony: &Colony) -> String {
    format!("{CONTAINER_PREFIX}{}", colony.id)
}

fn file_id(path: &str) -> String {
    format!("{FILE_PREFIX}{}", URL_SAFE_NO_PAD.encode(path))
}

fn path_of(file_id: &str) -> Option<String> {
    let encoded = file_id.strip_prefix(FILE_PREFIX)?;
    String::from_utf8(URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

/// How a message names a file that its task wrote.
pub(super) fn citation(origin: &str, colony: &Colony, path: &str) -> Value {
    let container = container_id(colony);
    let file = file_id(path);
    json!({
        "type": "container_file_citation",
        "container_id": container,
        "file_id": file,
        "filename": path,
        "download_url": format!("{origin}/v1/containers/{container}/files/{file}/content"),
    })
}

pub(super) fn list(request: &Request, InPath(id): InPath<String>, _: Ignored) -> Answer<Value> {
    let colony = sessions::find(request, &id)?.files();
    let artifacts = find(request.skep(), &colony)?;
    let files = artifacts.iter().take(MAX_LISTED).map(|file| {
        json!({
            "id": file_id(&file.path),
            "object": "file",
            "container_id": container_id(&colony),
            "filename": file.path,
            "bytes": file.bytes,
            "created_at": file.modified_ms / 1000,
        })
    });
    Ok(json!({
        "files": Vec::from_iter(files),
        "skep_unlisted": artifacts.len().saturating_sub(MAX_LISTED),
    }))
}

/// A download that tells the client its name.
pub(super) struct NamedFile {
    name: String,
    content: Attachment,
}

impl Reply for NamedFile {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        Attachment::describe(schemas)
    }

    /// The guest chose the name, so each of its bytes is escaped unless it is plainly harmless.
    fn respond(self) -> Response {
        let escaped = String::from_iter(self.name.bytes().map(|byte| match byte {
            b'.' | b'-' | b'_' => char::from(byte).to_string(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        }));
        let disposition = format!("attachment; filename*=UTF-8''{escaped}");
        ([(CONTENT_DISPOSITION, disposition)], self.content.respond()).into_response()
    }
}

pub(super) fn download(
    request: &Request,
    InPath((container, file)): InPath<(String, String)>,
    _: Ignored,
) -> Answer<NamedFile> {
    let missing = || {
        let message = "there is no such file; a session's files list them";
        Refusal::not_found("file_not_found", message)
    };
    let id = container
        .strip_prefix(CONTAINER_PREFIX)
        .ok_or_else(missing)?;
    let colony = sessions::visible(request, id)?.ok_or_else(missing)?;
    let path = path_of(&file).ok_or_else(missing)?;
    work::check_path(&path)?;

    let permit = request.stream_permit()?;
    let download = match request.skep().download(colony.id(), Path::new(&path)) {
        Ok(download) if download.is_archive => return Err(missing()),
        Err(error) if matches!(error.fault(), Fault::Usage | Fault::NotFound) => {
            return Err(missing());
        }
        other => other?,
    };
    Ok(NamedFile {
        name: path.rsplit('/').next().unwrap_or_default().to_owned(),
        content: Attachment::of_file(download.content, permit)?,
    })
}

pub(super) fn preview(_: &Request, _: Ignored) -> Answer<Value> {
    let message = "skep converts no file that a colony has made; download its `content`";
    let status = StatusCode::NOT_IMPLEMENTED;
    Err(Refusal::new(status, "preview_unavailable", message))
}
