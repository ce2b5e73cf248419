//! The ignore rules that hold at one point of a walk.

use gix_glob::Pattern;
use gix_glob::pattern::Case;
use gix_glob::wildmatch::Mode;

/// The most ignore rules that may hold in one folder, in bytes. Generated files for many languages come to 20 KiB.
pub(crate) const MAX_IGNORE_BYTES: usize = 1 << 20;

/// Matching can take time exponential in the number of `**`, and no real pattern has more.
const MAX_DOUBLE_STARS: usize = 3;

#[derive(Default)]
pub(crate) struct Ignores {
    /// The outermost first.
    levels: Vec<Level>,
}

/// The rules of one folder.
struct Level {
    /// The length of the folder's path, with its slash.
    prefix: usize,
    bytes: usize,
    patterns: Vec<Pattern>,
}

impl Ignores {
    /// Adds the rules of the folder `prefix`. The error says which limit they break.
    pub fn push(&mut self, prefix: &[u8], rules: &[u8]) -> Result<(), String> {
        if self.levels.iter().map(|level| level.bytes).sum::<usize>() + rules.len() > MAX_IGNORE_BYTES {
            return Err(format!("makes more than {MAX_IGNORE_BYTES} bytes of ignore rules"));
        }
        let patterns: Vec<_> = gix_ignore::parse(rules, false).map(|(pattern, ..)| pattern).collect();
        let double_stars = |text: &[u8]| text.split(|&byte| byte != b'*').filter(|stars| stars.len() > 1).count();
        if patterns.iter().any(|pattern| double_stars(&pattern.text) > MAX_DOUBLE_STARS) {
            return Err(format!("has a pattern with more than {MAX_DOUBLE_STARS} `**`"));
        }
        self.levels.push(Level { prefix: prefix.len(), bytes: rules.len(), patterns });
        Ok(())
    }

    pub fn pop(&mut self) {
        self.levels.pop();
    }

    /// The last rule that matches decides.
    pub fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let last = self.levels.iter().rev().find_map(|Level { prefix, patterns, .. }| {
            let path = &path[*prefix..];
            let name = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
            let (case, mode) = (Case::Sensitive, Mode::NO_MATCH_SLASH_LITERAL);
            patterns.iter().rfind(|p| p.matches_repo_relative_path(path.into(), name, Some(is_folder), case, mode))
        });
        last.is_some_and(|pattern| !pattern.is_negative())
    }
}
