//! Which paths a colony may not see, change or publish.

use serde::{Deserialize, Serialize};

use crate::dropped::Reason;
use crate::error::{ErrorKind, Result};
use crate::path::{file_name, folders, git_refuses};
use crate::pattern::{any_matches, matches_whole};

/// What is kept from a colony, and what is refused from it. Extend a list to add a rule; remove an
/// item to lift one.
///
/// A pattern ignores letter case, and `*` in it stands for any run of characters within a name. A
/// single name matches at any depth; a pattern with a `/` before its end matches from the
/// repository's top. Either covers all below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rules {
    /// Files whose content the colony never sees, in any commit.
    pub masks: Vec<String>,
    /// Exceptions to `masks`.
    pub unmasks: Vec<String>,
    /// Masks that `unmasks` do not lift. One that names a file passes over templates such as
    /// `.env.example`.
    pub sensitive: Vec<String>,
    /// If set, all that none of these covers is masked too.
    pub only: Option<Vec<String>>,
    /// Plain names that are read-only at the worktree's top, and never published at any depth.
    /// `.git` always is one.
    pub pins: Vec<String>,
    /// Paths whose change stops a publish.
    pub denied: Vec<String>,
    /// Whether to go on without a submodule or a Git LFS file that the user's repository does not
    /// hold.
    pub allow_missing: bool,
    /// The most files and folders that are looked at beyond the tracked ones. An ignored folder
    /// counts as one.
    pub max_new_files: u64,
    /// The size of the largest changed file that is read.
    pub max_file_bytes: u64,
    /// The total size of the changed files that are read.
    pub max_changed_bytes: u64,
}

/// Files that match the mask `.env.*`, but by custom hold examples and no secrets.
const TEMPLATES: &str = ".env*.example .env*.sample .env*.template";
/// Twice the files of Chromium.
const MAX_NEW_FILES: u64 = 1_000_000;
/// A changed file is held in memory. GitHub takes none over 100 MiB.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// GitHub takes no larger push.
const MAX_CHANGED_BYTES: u64 = 2 << 30;

impl Default for Rules {
    fn default() -> Self {
        let list = |items: &str| items.split(' ').map(str::to_owned).collect();
        Self {
            masks: list(".env .env.* .envrc .npmrc .netrc .git-credentials .pypirc"),
            unmasks: list(TEMPLATES),
            sensitive: Vec::new(),
            only: None,
            pins: list(
                ".git .gitmodules .skep .claude .codex .gemini .opencode opencode.json opencode.jsonc \
                 .mcp.json .devcontainer .vscode .idea",
            ),
            denied: list(
                ".github/workflows/ .gitea/workflows/ .forgejo/workflows/ .gitlab-ci.yml CODEOWNERS",
            ),
            allow_missing: false,
            max_new_files: MAX_NEW_FILES,
            max_file_bytes: MAX_FILE_BYTES,
            max_changed_bytes: MAX_CHANGED_BYTES,
        }
    }
}

/// How much of a masked file is hidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mask {
    Whole,
    /// An `.npmrc`, which keeps its settings.
    Credentials,
}

impl Rules {
    /// The masks that are single names, and so also hold in a folder that is not the repository.
    pub fn mask_names(&self) -> impl Iterator<Item = &str> {
        self.masks
            .iter()
            .chain(&self.sensitive)
            .map(|mask| mask.trim_end_matches('/'))
            .filter(|mask| !mask.contains('/'))
    }

    /// The rules that also hold in a folder that is not the repository: those that are single
    /// names.
    pub fn by_name_only(&self) -> Self {
        let names = |patterns: &[String]| {
            patterns
                .iter()
                .filter(|pattern| !pattern.trim_end_matches('/').contains('/'))
                .cloned()
                .collect()
        };
        Self {
            masks: names(&self.masks),
            unmasks: names(&self.unmasks),
            sensitive: names(&self.sensitive),
            only: None,
            ..self.clone()
        }
    }

    /// Refuses a pattern that could never match, since its author counts on it.
    pub fn validate(&self) -> Result<()> {
        let lists = [
            &self.masks,
            &self.unmasks,
            &self.sensitive,
            &self.pins,
            &self.denied,
        ];
        for pattern in lists.into_iter().flatten() {
            if pattern.trim_matches('/').split('/').any(is_malformed_name) {
                return Err(ErrorKind::Invalid.because(format!(
                    "{pattern:?} is not a pattern; write a name such as \"*.pem\", which matches \
                     at any depth, or a path from the repository's top such as \"config/prod.yml\""
                )));
            }
        }
        for pin in &self.pins {
            if pin.trim_end_matches('/').contains(['/', '*']) {
                let message = format!("the pin {pin:?} must be one name, with no / or *");
                return Err(ErrorKind::Invalid.because(message));
            }
        }
        Ok(())
    }

    /// Whether `sensitive` or `only` keeps `path` from the colony.
    pub fn is_sensitive(&self, path: &[u8]) -> bool {
        if folders(path).any(|folder| any_matches(&self.sensitive, folder)) {
            return true;
        }
        if any_matches(&self.sensitive, path) && !is_template(path) {
            return true;
        }
        self.only
            .as_ref()
            .is_some_and(|only| !Self::covers(only, path))
    }

    /// The rule that stands in the way of copying `path` into or out of a colony: a name that git
    /// reserves, a mask or a pin. The path is from the repository's top.
    pub fn covering(&self, path: &[u8]) -> Option<Reason> {
        if git_refuses(path, false) {
            return Some(Reason::GitName);
        }
        self.protects(path)
    }

    /// How `path` is masked, if it is.
    pub(crate) fn mask(&self, path: &[u8]) -> Option<Mask> {
        if self.is_sensitive(path) {
            return Some(Mask::Whole);
        }

        let is_masked = |path: &[u8]| any_matches(&self.masks, path) && !self.unmasked(path);
        if folders(path).any(is_masked) {
            // One file can be unmasked inside a masked folder.
            if self.unmasked(path) {
                return None;
            }
            return Some(Mask::Whole);
        }

        if !is_masked(path) {
            None
        } else if file_name(path).eq_ignore_ascii_case(b".npmrc") {
            Some(Mask::Credentials)
        } else {
            Some(Mask::Whole)
        }
    }

    /// How `path` of the repository at `prefix` is masked. In a submodule, a mask matches from
    /// either repository's top.
    pub(crate) fn mask_in(&self, prefix: &[u8], path: &[u8]) -> Option<Mask> {
        if prefix.is_empty() {
            return self.mask(path);
        }
        self.mask(&[prefix, path].concat()).or(self.mask(path))
    }

    pub(crate) fn unmasked(&self, path: &[u8]) -> bool {
        any_matches(&self.unmasks, path)
    }

    /// Why `path` keeps the base's entry whatever the colony does to it, if it does.
    pub(crate) fn protects(&self, path: &[u8]) -> Option<Reason> {
        if self.mask(path).is_some() {
            Some(Reason::Masked)
        } else if Self::covers(&self.pins, path) {
            Some(Reason::Pinned)
        } else {
            None
        }
    }

    /// Whether a change to `path` stops a publish. A file or link in the place of a denied path's
    /// folder is denied too, since it would decide what that path holds.
    pub(crate) fn denies(&self, path: &[u8]) -> bool {
        let replaces_folder_of = |pattern: &String| {
            folders(pattern.trim_matches('/').as_bytes()).any(|folder| matches_whole(folder, path))
        };
        Self::covers(&self.denied, path) || self.denied.iter().any(replaces_folder_of)
    }
}

/// Whether one name of a pattern shows that it was written in another syntax, or mistyped.
fn is_malformed_name(name: &str) -> bool {
    matches!(name, "" | "." | "..") || name.contains("**") || name.trim() != name
}

fn is_template(path: &[u8]) -> bool {
    TEMPLATES
        .split(' ')
        .any(|template| skep_glob::matches(template, file_name(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_masks_hold_at_any_depth_and_in_any_case() {
        let rules = Rules::default();
        for path in [
            ".env",
            "a/b/.ENV",
            ".env.local",
            ".env.example.bak",
            ".env/x",
            "a/.netrc",
            ".npmrc/.npmrc",
        ] {
            assert_eq!(rules.mask(path.as_bytes()), Some(Mask::Whole), "{path}");
        }
        for path in [
            ".env.example",
            "a/.env.local.Sample",
            ".env.template",
            "env",
            ".environment",
            "a.env",
        ] {
            assert_eq!(rules.mask(path.as_bytes()), None, "{path}");
        }
        assert_eq!(rules.mask(b"web/.NPMRC"), Some(Mask::Credentials));
    }

    #[test]
    fn a_pattern_with_a_slash_matches_from_the_top() {
        let rules = Rules {
            masks: vec!["config/*.yml".into(), "/top".into(), "keys/".into()],
            ..Rules::default()
        };
        let masked = |path: &str| rules.mask(path.as_bytes()).is_some();
        assert_eq!(["config/a.yml", "top", "a/keys/b"].map(masked), [true; 3]);
        assert_eq!(
            ["a/config/a.yml", "config/a/b.yml", "a/top"].map(masked),
            [false; 3]
        );
        assert_eq!(rules.mask_names().collect::<Vec<_>>(), ["keys"]);
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for pattern in ["", "/", "./a", "**/a", "a//b", " a", "../a"] {
            let rules = Rules {
                masks: vec![pattern.into()],
                ..Rules::default()
            };
            assert!(rules.validate().is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_pin_that_is_a_path_is_refused() {
        let rules = Rules {
            pins: vec!["a/b".into()],
            ..Rules::default()
        };
        assert!(rules.validate().is_err());
    }

    #[test]
    fn the_default_rules_are_valid() {
        assert!(Rules::default().validate().is_ok());
    }

    #[test]
    fn denied_paths_cover_their_folders_and_what_is_below() {
        let denies = |path: &str| Rules::default().denies(path.as_bytes());
        assert_eq!(
            [
                ".github/workflows/a",
                ".GitHub/Workflows",
                ".github",
                "docs/CODEOWNERS"
            ]
            .map(denies),
            [true; 4]
        );
        assert_eq!(
            [
                ".github/dependabot.yml",
                "a/.github/workflows/b",
                "CODEOWNERS.md"
            ]
            .map(denies),
            [false; 3]
        );
    }
}
