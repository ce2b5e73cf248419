//! A colony's settings once every layer is merged, and how a variable and a mount are written.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use skep_vmm::Layer;

use crate::egress;
use crate::units::{Size, Span};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) image: String,
    /// `None` for one of skep's own images.
    pub(crate) image_digest: Option<skep_image::Digest>,
    #[serde(default)]
    pub(crate) setup: crate::setup::Settings,
    #[serde(default)]
    pub(crate) ports: Vec<crate::port::Port>,
    pub(crate) cpus: u8,
    pub(crate) memory: Size,
    pub(crate) kernel_args: Vec<String>,
    pub(crate) environment: Vec<Variable>,
    pub(crate) mounts: Vec<Mount>,
    /// `None` allows every program.
    pub(crate) programs: Option<Vec<String>>,
    pub(crate) timeout: Span,
    pub(crate) disk: Size,
    pub(crate) files: u64,
    pub(crate) processes: u32,
    pub(crate) output: Size,
    pub(crate) stall: Span,
    pub(crate) queue_colonies: usize,
    pub(crate) queue_memory: Size,
    pub(crate) retention: Span,
    pub(crate) review_repository_notes: bool,
    pub(crate) egress: egress::Settings,
    #[serde(default)]
    pub(crate) gateway: crate::gateway::Settings,
    /// Their credentials never enter the colony.
    #[serde(default)]
    pub(crate) forges: crate::forges::Forges,
    pub(crate) rules: skep_git::Rules,
    pub(crate) jail_without: Vec<Layer>,
}

/// `NAME=VALUE`, or `NAME` for the value that it has on the host when the colony starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

impl FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
        let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !word || name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
            // The text is not shown: it may be a secret that was given in the place of its name.
            return Err("a variable's name has only letters, digits and _, and starts with no digit".to_owned());
        }
        Ok(Self { name: name.to_owned(), value })
    }
}

/// `HOST:GUEST[:rw]`: a folder of the host that the colony sees too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) host: PathBuf,
    pub(crate) guest: String,
    pub(crate) writable: bool,
}

/// What skep and the guest's kernel mount themselves. A mount in `/workspace` would hide the work from publishing.
const TAKEN: &[&str] = &["/workspace", "/harness", "/proc", "/sys", "/dev"];

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, writable) = match text.rsplit_once(':') {
            Some((paths, mode)) if mode.eq_ignore_ascii_case("rw") => (paths, true),
            Some((paths, mode)) if mode.eq_ignore_ascii_case("ro") => (paths, false),
            _ => (text, false),
        };
        let split = paths.rsplit_once(':').filter(|(host, guest)| !host.is_empty() && guest.starts_with('/'));
        let (host, guest) = split.ok_or_else(|| {
            format!("{text:?} is not a mount; write HOST:GUEST or HOST:GUEST:rw, with GUEST absolute")
        })?;
        let guest: PathBuf = Path::new(guest).components().collect();
        let climbs = guest.components().any(|part| part == Component::ParentDir);
        if climbs || guest.parent().is_none() || TAKEN.iter().any(|taken| guest.starts_with(taken)) {
            return Err(format!("nothing can be mounted at {}; pick a place such as /mnt/data", guest.display()));
        }
        Ok(Self { host: host.into(), guest: guest.to_string_lossy().into_owned(), writable })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_unless_it_says_otherwise_and_keeps_off_skeps_places() {
        let mount = |host: &str, writable| Ok(Mount { host: host.into(), guest: "/mnt/x".into(), writable });
        assert_eq!("a:b:/mnt//x/".parse(), mount("a:b", false));
        assert_eq!("a:/mnt/x:ro".parse(), mount("a", false));
        assert_eq!("a:/mnt/x:rw".parse(), mount("a", true));
        for text in ["a", "a:b", ":/x", "a:/", "a:/x:w", "a:/workspace/x", "a://harness", "a:/mnt/../proc"] {
            assert!(text.parse::<Mount>().is_err(), "{text}");
        }
    }
}
