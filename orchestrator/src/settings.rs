//! A colony's settings once every layer is merged, and how each kind of value is written.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_vmm::Layer;

use crate::egress;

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

/// A number of bytes, written as `512M` or `1.5GiB`. Every unit is a power of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Size(pub(crate) u64);

const SIZE_UNITS: [(&str, u64); 5] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = quantity(text.trim()).and_then(|(number, unit)| {
            let spelled =
                |name: &str| [name, &name[..1], &name.replace('i', "")].iter().any(|s| s.eq_ignore_ascii_case(unit));
            SIZE_UNITS.iter().find(|(name, _)| spelled(name)).map(|(_, scale)| number * *scale as f64)
        });
        let bytes = bytes.filter(|bytes| (1.0..2f64.powi(62)).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{text:?} is not a size; write one such as 512M or 2G"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, scale) = SIZE_UNITS.iter().find(|(_, scale)| self.0.is_multiple_of(*scale)).ok_or(fmt::Error)?;
        write!(f, "{} {name}", self.0 / scale)
    }
}

/// A length of time, written as `90s`, `10m` or `1h30m`. A bare number counts seconds.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Span(pub(crate) Duration);

/// Longer than any run, and short enough to add to a clock.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rest, mut seconds) = (text.trim(), Some(0.0));
        while !rest.is_empty() {
            let unit_start = rest.find(char::is_alphabetic).unwrap_or(rest.len());
            let end = rest[unit_start..].find(|c: char| c.is_ascii_digit()).map_or(rest.len(), |at| unit_start + at);
            let part = quantity(rest[..end].trim()).and_then(|(number, unit)| match &*unit.to_ascii_lowercase() {
                "" if rest.len() == text.trim().len() => Some(number),
                "ms" => Some(number / 1000.0),
                "s" | "sec" | "second" | "seconds" => Some(number),
                "m" | "min" | "minute" | "minutes" => Some(number * 60.0),
                "h" | "hour" | "hours" => Some(number * 3600.0),
                "d" | "day" | "days" => Some(number * 86400.0),
                _ => None,
            });
            (seconds, rest) = (seconds.zip(part).map(|(sum, part)| sum + part), &rest[end..]);
        }
        let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let span = span.filter(|span| !span.is_zero() && *span <= LONGEST);
        span.map(Self)
            .ok_or_else(|| format!("{text:?} is not a time of up to a year; write one such as 90s, 10m or 1h30m"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs_f64() {
            seconds if seconds % 3600.0 == 0.0 => write!(f, "{}h", seconds / 3600.0),
            seconds if seconds % 60.0 == 0.0 => write!(f, "{}m", seconds / 60.0),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

/// Splits `1.5 G` into its number and its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim_start()))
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
    fn sizes_are_read_as_people_write_them() {
        for text in ["1536M", "1536mb", "1536 MiB", "1.5G", " 1.5gib ", "1572864k", "1610612736B"] {
            assert_eq!(text.parse(), Ok(Size(3 << 29)), "{text}");
        }
        for text in ["", "512", "0M", "-1G", "1,5G", "G", "1X", "1e9", "99999999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(Size(3 << 29).to_string(), "1536 MiB");
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for text in ["5400", "5400s", "90m", "90 min", "1.5H", "1h30m", "1h 30m", "5400000ms"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_secs(5400))), "{text}");
        }
        for text in ["", "0", "m", "-5s", "1h30", "10 parsecs", "366d", "1:30"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert_eq!(Span(Duration::from_secs(5400)).to_string(), "90m");
    }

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
