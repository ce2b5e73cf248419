//! Which forge a remote belongs to, and how an issue or a pull request is referred to.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The forges that skep knows: those in the config, and then the built-in ones. It holds the names
/// of their secrets, but no value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forges(pub Vec<ForgeHost>);

/// The settings of one forge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgeHost {
    /// The host names by which a remote can refer to it.
    pub hosts: Vec<String>,
    /// `github`, `gitlab`, `gitea` or `forgejo`.
    pub kind: String,
    /// Its web address, with no slash at the end.
    pub url: String,
    /// The names of the secrets that may hold its credential. There is at least one.
    pub secrets: Vec<String>,
    /// Where the credential comes from, if not from the secret store or the environment.
    pub from: Option<String>,
    /// The id of a GitHub App. If it is set, the credential is the App's private key.
    pub app_id: Option<String>,
    /// A file with more root certificates.
    pub ca: Option<PathBuf>,
    /// Whether the config has a section for it. If so, a missing token is an error. If not, the
    /// forge then counts as a plain remote.
    pub is_described: bool,
}

impl Forges {
    /// The forge that hosts `repository`, which is `host/owner/name`.
    pub fn host_of(&self, repository: &str) -> Option<&ForgeHost> {
        let (host, _) = repository.split_once('/')?;
        self.0.iter().find(|forge| {
            forge
                .hosts
                .iter()
                .any(|name| name.eq_ignore_ascii_case(host))
        })
    }

    /// The end of `repository` by which its forge knows it: `owner/name`, or on GitLab the path
    /// with all its subgroups. The forge itself may be served under a path.
    pub fn path_of<'a>(&self, repository: &'a str) -> &'a str {
        let Some(forge) = self.host_of(repository).filter(|forge| forge.is_gitlab()) else {
            return match repository.rmatch_indices('/').nth(1) {
                Some((slash, _)) => &repository[slash + 1..],
                None => repository,
            };
        };
        let path = repository.split_once('/').map_or("", |(_, path)| path);
        match forge.url.splitn(4, '/').nth(3) {
            Some(site) => path.strip_prefix(&format!("{site}/")).unwrap_or(path),
            None => path,
        }
    }
}

impl ForgeHost {
    /// Whether it is a GitLab.
    pub fn is_gitlab(&self) -> bool {
        self.kind == "gitlab"
    }

    /// Tells the user that this forge has no token, and how to give it one.
    pub fn lacks_token(&self) -> String {
        format!(
            "skep has no token for {}; run `skep secret set {1}`, or export {1}",
            self.url, self.secrets[0]
        )
    }
}

/// Reads a reference to an issue or a pull request, which is its URL or just a number such as
/// `#12`. Returns the repository's URL, if the reference has one, and the number.
pub fn split_reference(text: &str) -> Option<(Option<&str>, u64)> {
    let text = text.trim();
    if let Ok(number) = text.trim_start_matches('#').parse() {
        return Some((None, number));
    }
    if !text.contains("://") {
        return None;
    }
    let (repository, rest) = [
        "/-/issues/",
        "/-/work_items/",
        "/-/merge_requests/",
        "/issues/",
        "/pull/",
        "/pulls/",
    ]
    .iter()
    .find_map(|middle| text.rsplit_once(middle))?;
    let number = rest.split(['/', '#', '?']).next()?.parse().ok()?;
    Some((Some(repository), number))
}

#[cfg(test)]
mod tests {
    use super::split_reference;

    #[test]
    fn a_reference_is_a_number_or_a_url_as_a_browser_shows_it() {
        assert_eq!([" 12", "#12"].map(split_reference), [Some((None, 12)); 2]);
        for end in [
            "issues/12",
            "issues/12#issuecomment-3",
            "pull/12/files",
            "pulls/12?x=1",
            "-/issues/12",
            "-/merge_requests/12/diffs",
        ] {
            assert_eq!(
                split_reference(&format!("https://h.test/a/b/{end}")),
                Some((Some("https://h.test/a/b"), 12))
            );
        }
        assert_eq!(
            ["", "-1", "a/issues/1", "https://h.test/a/b"].map(split_reference),
            [None; 4]
        );
    }
}
