//! The replies to earlier reads, with their ETags. A read that the forge answers with 304 costs
//! none of GitHub's rate limit. They are kept on disk, as each poll may be a new process.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// One reply to a read.
#[derive(Serialize, Deserialize)]
pub(super) struct Page {
    pub(super) etag: Option<String>,
    /// Where the list goes on, if this is not its last page.
    pub(super) next: Option<String>,
    pub(super) body: String,
    /// Whether it comes from the cache, and the forge has only confirmed it.
    #[serde(skip)]
    pub(super) is_confirmed: bool,
}

/// A folder with a file for each URL.
pub(super) struct Cache(pub(super) PathBuf);

impl Cache {
    pub(super) fn get(&self, url: &str) -> Option<Page> {
        serde_json::from_slice(&fs::read(self.file(url)).ok()?).ok()
    }

    pub(super) fn put(&self, url: &str, page: &Page) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(&serde_json::to_vec(page)?)?;
        draft.persist(self.file(url))?;
        Ok(())
    }

    fn file(&self, url: &str) -> PathBuf {
        let hash = digest(&SHA256, url.as_bytes());
        self.0.join(URL_SAFE_NO_PAD.encode(hash))
    }
}
