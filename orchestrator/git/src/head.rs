//! The commit that a repository is at, found without asking any remote.

use std::path::Path;

use crate::error::Result;
use crate::remote::{Remote, is_url};
use crate::{Git, Source};

impl Source {
    /// Its base. `None` in a repository without commits.
    pub fn base_commit(&self) -> Option<&str> {
        self.base.as_deref()
    }

    /// The `HEAD` of the repository with this [name](Self::name). For a URL, that is as it was last
    /// fetched into `cache`.
    pub fn last_known_head(git: &Git, name: &str, cache: &Path) -> Result<Option<String>> {
        let cache = crate::cache::root(cache)?;
        let folder = Path::new(name);
        if !is_url(name) || folder.exists() {
            return Ok(Self::open(git, folder, None, None, cache)?.base);
        }
        let remote = Remote::parse(name);
        let mirror = crate::cache::mirror_of(&cache, remote.url()).join("mirror.git");
        Ok(Self::open(git, &mirror, Some(remote.url()), None, cache)?.base)
    }
}
