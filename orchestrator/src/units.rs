//! Sizes and lengths of time, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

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
}
