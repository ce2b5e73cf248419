//! Finds the files that a repository's GitLab pipeline includes. They decide what CI runs just as
//! `.gitlab-ci.yml` does, so they are denied with it.

use std::collections::BTreeSet;

use skep_forge::{PIPELINE_FILE, local_includes};
use skep_git::Destination;
use skep_model::Result;

/// The patterns of all that the pipeline in the commit `base` includes, at any depth.
pub(super) fn included(repository: &Destination, base: &str) -> Result<Vec<String>> {
    let mut patterns = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut unread = vec![format!("/{PIPELINE_FILE}")];
    while let Some(pattern) = unread.pop() {
        for file in repository.files_matching(base, &pattern, &[".yml", ".yaml"])? {
            if !seen.insert(file.path) {
                continue;
            }
            for include in local_includes(file.text.as_deref()) {
                // A bare name covers every YAML file, so there is nothing more to find through it.
                if patterns.insert(include.clone()) && include.starts_with('/') {
                    unread.push(include);
                }
            }
        }
    }
    Ok(patterns.into_iter().collect())
}
