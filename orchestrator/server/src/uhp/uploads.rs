//! Files that a caller has sent ahead of the task that is to get them.
//!
//! Each is alone in a folder that is named by its id.

use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use skep_model::{Context, Folders, text};
use skep_store::{create_private, now};
use tempfile::TempDir;

use super::refusal::{Answer, Refusal};
use super::{Ignored, input, multipart, storage};
use crate::problem::Code;
use crate::request::Request;
use crate::upload::UnreadBody;

/// The route's path. Its body is left unread until every guard has passed.
pub(crate) const PATH: &str = "/v1/files";
const FOLDER: &str = "uploads";
const ID_PREFIX: &str = "file_";
/// Long enough to start a task and to try that again.
const LIFETIME: Duration = Duration::from_secs(3600);
/// These two bound what one caller keeps on the host's disk.
const MAX_KEPT: usize = 256;
const MAX_KEPT_BYTES: u64 = 256 << 20;
const KEEPING: &str = "keep the upload";

pub(super) struct Upload {
    pub(super) name: String,
    pub(super) path: PathBuf,
}

/// The folder of this caller's uploads.
pub(super) fn folder(request: &Request) -> PathBuf {
    storage::own_folder(request).join(FOLDER)
}

pub(super) fn find(folder: &Path, id: &str) -> Answer<Upload> {
    if let Some(word) = id.strip_prefix(ID_PREFIX)
        && storage::is_random_word(word)
        && let Some(path) = storage::entries(&folder.join(word)).next()
        && let Some(name) = path.file_name()
    {
        let name = name.to_string_lossy().into_owned();
        return Ok(Upload { name, path });
    }
    let message = "you have no such upload; each is kept for an hour, so send it again";
    Err(Refusal::not_found("file_not_found", message))
}

pub(super) fn create(
    request: &Request,
    headers: HeaderMap,
    body: UnreadBody,
    _: Ignored,
) -> Answer<Value> {
    let _permit = request.stream_permit()?;
    let mut received = tempfile::tempfile_in(&request.folders().state).cannot(KEEPING)?;
    body.read_into(&received)?;
    if !request.is_still_allowed() {
        return Err(Code::Unauthorized
            .because("the caller's access ended during the upload")
            .into());
    }

    // A form is taken apart in memory, so they take turns. So do the counts of what is kept.
    let _turn = request.server.turns.take(PATH);
    let mut form = Vec::new();
    received.rewind().cannot(KEEPING)?;
    received.read_to_end(&mut form).cannot(KEEPING)?;
    let content_type = headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok());
    let Some(file) = multipart::find_file(content_type.unwrap_or_default(), form) else {
        return Err(Refusal::invalid(
            "the body is no whole form with a part `file`; send it as `curl -F file=@NAME` does",
        ));
    };
    input::check_name(&file.name)?;

    let folder = folder(request);
    check_room(&folder, file.content.len() as u64)?;
    create_private(&folder)?;
    let word = text::random_word()?;
    let draft = TempDir::new_in(&folder).cannot(KEEPING)?;
    fs::write(draft.path().join(&file.name), &file.content).cannot(KEEPING)?;
    fs::rename(draft.path(), folder.join(&word)).cannot(KEEPING)?;
    Ok(json!({
        "id": format!("{ID_PREFIX}{word}"),
        "object": "file",
        "filename": file.name,
        "bytes": file.content.len(),
        "created_at": now(),
    }))
}

fn check_room(folder: &Path, more: u64) -> Answer<()> {
    let files = storage::entries(folder).flat_map(|upload| storage::entries(&upload));
    let sizes = Vec::from_iter(files.filter_map(|file| Some(file.metadata().ok()?.len())));
    if sizes.len() >= MAX_KEPT || sizes.iter().sum::<u64>() + more > MAX_KEPT_BYTES {
        let problem = Code::TooMany.because(format_args!(
            "a caller keeps at most {MAX_KEPT} uploads and {} MiB; each expires after an hour",
            MAX_KEPT_BYTES >> 20
        ));
        return Err(problem.into());
    }
    Ok(())
}

/// Removes every caller's old uploads. One that cannot be removed is tried again next time.
pub(crate) fn remove_expired(folders: &Folders) {
    let callers = storage::entries(&storage::root(folders));
    for upload in callers.flat_map(|caller| storage::entries(&caller.join(FOLDER))) {
        let modified = upload.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME)) {
            let _ = fs::remove_dir_all(upload);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use super::*;

    fn add(folder: &Path, name: &str, bytes: u64) {
        fs::create_dir_all(folder.join(name)).unwrap();
        let file = File::create(folder.join(name).join("file")).unwrap();
        file.set_len(bytes).unwrap();
    }

    #[test]
    fn a_caller_keeps_only_so_many_bytes() {
        let folder = TempDir::new().unwrap();
        add(folder.path(), "large", MAX_KEPT_BYTES - 1);
        assert!(check_room(folder.path(), 1).is_ok());
        assert!(check_room(folder.path(), 2).is_err());
    }

    #[test]
    fn a_caller_keeps_only_so_many_uploads() {
        let folder = TempDir::new().unwrap();
        for number in 0..MAX_KEPT {
            assert!(check_room(folder.path(), 0).is_ok());
            add(folder.path(), &number.to_string(), 0);
        }
        assert!(check_room(folder.path(), 0).is_err());
    }

    #[test]
    fn only_old_uploads_are_removed() {
        let home = TempDir::new().unwrap();
        let folders = Folders {
            config: home.path().into(),
            state: home.path().into(),
            cache: home.path().into(),
        };
        let folder = storage::root(&folders).join("caller").join(FOLDER);
        add(&folder, "old", 1);
        add(&folder, "new", 1);
        let old = File::open(folder.join("old")).unwrap();
        old.set_modified(SystemTime::now() - 2 * LIFETIME).unwrap();
        remove_expired(&folders);
        assert_eq!(
            Vec::from_iter(storage::entries(&folder)),
            [folder.join("new")]
        );
    }
}
