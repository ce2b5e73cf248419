//! skep's own copy of a repository that was named by URL.

use std::path::Path;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::git::Git;
use crate::operator::{Operator, REMOTE};
use crate::remote::Remote;
use crate::store::{Store, create_git_dir, lock};
use crate::tree::Format;

/// Time to connect and log in, with a touch on a security key.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(90);

/// Brings the branches, tags and HEAD of `given` into `cache`, and returns the bare repository that holds them.
pub(crate) fn update(git: &Git, given: &Remote, cache: &Path) -> Result<Store> {
    let url = given.url();
    if url.contains(char::is_control) || url.starts_with('-') {
        return Err(ErrorKind::Invalid.because(format!("{url:?} is not a repository's URL")));
    }
    let folder = crate::cache::mirror_of(cache, url);
    let _lock = lock(&folder)?;
    let store = Store { git: git.clone(), dir: folder.join("mirror.git"), format: Format::Sha1 };
    let quoted = url.replace('\\', r"\\").replace('"', r#"\""#);
    let config = format!("[core]\nbare = true\n[remote \"origin\"]\nurl = \"{quoted}\"\n");
    if !store.dir.join("HEAD").exists() {
        create_git_dir(&store.dir, store.format, "ref: refs/heads/main", &config)?;
    }
    let operator = Operator::read(git, &store.dir, &store.dir)?;
    let remote = Remote::for_fetch(&operator, url).with_login_of(given);
    let unreachable = |cause| {
        ErrorKind::Setup.because(format!(
            "cannot fetch {url}; check the URL, and that git can log in there without a prompt.\n{cause}"
        ))
    };

    let list = operator.dial(&store, "ls-remote", &remote, &[]).args(["--symref", REMOTE, "HEAD", "refs/heads/*"]);
    let listing = list.timeout(CONNECT_TIMEOUT).run().map_err(unreachable)?.text();
    let refs = || listing.lines().filter_map(|line| line.split_once('\t'));
    let sha256 = refs().any(|(value, _)| value.len() == 64 && !value.starts_with("ref: "));
    let head = refs().find(|&(_, name)| name == "HEAD").map(|(value, _)| value);
    let format = if sha256 { Format::Sha256 } else { Format::Sha1 };
    create_git_dir(
        &store.dir,
        format,
        head.filter(|head| head.starts_with("ref: ")).unwrap_or("ref: refs/heads/HEAD"),
        &config,
    )?;

    let detached = head.filter(|head| !head.starts_with("ref: "));
    (operator.dial(&store, "fetch", &remote, &[]))
        .args(["--quiet", "--prune", "--update-shallow", "--no-recurse-submodules", REMOTE])
        .args(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])
        .args(detached.map(|_| "+HEAD:refs/detached"))
        .run()
        .map_err(unreachable)?;
    if detached.is_some() {
        create_git_dir(&store.dir, format, "ref: refs/detached", &config)?;
    }
    Ok(Store { format, ..store })
}
