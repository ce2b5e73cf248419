//! The parsers of the config's values. An error says what to write instead.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use skep_http::Url;
use skep_model::gateway::TrustLevel;
use skep_model::image::Name as ImageName;
use skep_model::settings::Variable;
use skep_model::units::{Size, TimeSpan};
use skep_vmm::{Layer, VmSpec};

use crate::{NetworkFlags, fixtures};

/// A guest's kernel, its init and a shell need about half of this.
const MIN_MEMORY: Size = Size(128 << 20);
const MAX_MEMORY: Size = Size((VmSpec::MAX_MEMORY_MIB as u64) << 20);
/// Many programs keep an id in a signed number.
const MAX_USER_ID: u32 = i32::MAX as u32;
/// The room for a name in the login records.
const MAX_USER_NAME: usize = 32;

/// Takes any text.
pub(super) fn any(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// `auto` is as many as the host has, up to four. More seldom speed an agent up, and each one slows
/// the boot.
pub(super) fn cpus(text: &str) -> Result<u8, String> {
    match text {
        "auto" => {
            Ok(std::thread::available_parallelism().map_or(1, |count| count.get().min(4) as u8))
        }
        _ => number(text, 1, VmSpec::MAX_CPUS),
    }
}

/// Parses the size of a guest's memory, which must be within what a VM can have.
pub fn memory(text: &str) -> Result<Size, String> {
    size(text, MIN_MEMORY, MAX_MEMORY)
}

/// `auto` is all that the host has.
pub(super) fn queue_memory(text: &str) -> Result<Size, String> {
    let host = rustix::system::sysinfo();
    if text == "auto" {
        Ok(Size(host.totalram * u64::from(host.mem_unit)))
    } else {
        text.parse()
    }
}

/// Parses a length of time, or a bare `0`, which a [`TimeSpan`] does not take.
pub(super) fn time_or_zero(text: &str) -> Result<TimeSpan, String> {
    if text == "0" {
        return Ok(TimeSpan(Duration::ZERO));
    }
    text.parse()
}

/// A member reports every two seconds, and takes half of its grace to find that the hub is gone.
pub(super) fn grace(text: &str) -> Result<TimeSpan, String> {
    let grace: TimeSpan = text.parse()?;
    if grace.0 < Duration::from_secs(10) {
        return Err("it is at least `10s`".to_owned());
    }
    Ok(grace)
}

/// Parses a port, or `FIRST-LAST`.
pub(super) fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!(
            "{text:?} is not a port; write one from 1 to 65535, or a range such as 3000-3999"
        )),
    }
}

/// Parses the name of a layer of the jail.
pub(super) fn layer(text: &str) -> Result<Layer, String> {
    for layer in Layer::ALL.iter() {
        if layer.to_string().eq_ignore_ascii_case(text) {
            return Ok(*layer);
        }
    }
    let names: Vec<_> = Layer::ALL.iter().map(Layer::to_string).collect();
    Err(format!(
        "{text:?} is not a layer of the jail; they are {}",
        names.join(", ")
    ))
}

/// The error does not repeat `text`, which may be the secret itself.
pub(super) fn secret_name(text: &str) -> Result<String, String> {
    match text.parse::<Variable>() {
        Ok(variable) if variable.value.is_none() => Ok(variable.name),
        _ => Err("write the name of a secret, such as MY_API_KEY, never its value".to_owned()),
    }
}

/// Checks the name or id of a guest's user, by the rules of `useradd`.
pub fn user(text: &str) -> Result<String, String> {
    let is_id = text.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<u32>().is_ok_and(|id| id <= MAX_USER_ID);
    let is_name = text.len() <= MAX_USER_NAME
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if !is_id && !is_name {
        return Err(format!(
            "{text:?} is not a user; write an id such as 1000, with no group, or a name of up to \
             {MAX_USER_NAME} letters, digits, `_`, `-` and `.`"
        ));
    }
    Ok(text.to_owned())
}

/// Checks a model's name.
pub(super) fn model(text: &str) -> Result<String, String> {
    let is_name =
        (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_name {
        return Err("a model's name has 1 to 128 ASCII characters, and no space".to_owned());
    }
    Ok(text.to_owned())
}

/// Parses the trust level that restricted paths require.
pub(super) fn restricted_bar(text: &str) -> Result<TrustLevel, String> {
    let mark = text.parse()?;
    if mark < TrustLevel::Vetted {
        return Err("restricted work never goes below vetted; write vetted or trusted".to_owned());
    }
    Ok(mark)
}

/// Parses any `T`.
pub(super) fn valid<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

/// Checks that `text` is a `T`, and keeps it as it was written, as a colony's spec stores it.
pub(super) fn checked<T: FromStr<Err: Display>>(text: &str) -> Result<String, String> {
    valid::<T>(text)?;
    Ok(text.to_owned())
}

/// Parses a whole number from `least` to `most`.
pub(super) fn number<T>(text: &str, least: T, most: T) -> Result<T, String>
where
    T: Copy + Display + FromStr + PartialOrd,
{
    match text.parse() {
        Ok(number) if (least..=most).contains(&number) => Ok(number),
        _ => Err(format!(
            "{text:?} is not a whole number from {least} to {most}"
        )),
    }
}

/// Parses a size from `least` to `most`.
pub(super) fn size(text: &str, least: Size, most: Size) -> Result<Size, String> {
    match text.parse::<Size>()? {
        size if size < least => Err(format!("{size} is too little; give at least {least}")),
        size if size > most => Err(format!("{size} is too much; give at most {most}")),
        size => Ok(size),
    }
}

/// Parses the path of a folder in the vault. That of the vault itself is empty.
pub(super) fn inner_folder(text: &str) -> Result<PathBuf, String> {
    let mut folder = PathBuf::new();
    for part in Path::new(text).components() {
        match part {
            Component::Normal(name) if name != "~" => folder.push(name),
            Component::CurDir => {}
            _ => {
                return Err(format!(
                    "{text:?} is not in the vault; write a path from its top, such as \"work/runbooks\""
                ));
            }
        }
    }
    if text.is_empty() {
        return Err("it is empty; write a folder's name, or \".\" for the vault's top".to_owned());
    }
    Ok(folder)
}

/// The same, or `none`.
pub(super) fn inner_folder_or_none(text: &str) -> Result<Option<PathBuf>, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    inner_folder(text).map(Some)
}

/// Checks an item of `scan.fixtures`.
pub(super) fn fixture_pattern(text: &str) -> Result<String, String> {
    fixtures::pattern(text)?;
    Ok(text.to_owned())
}

/// Checks a URL that secrets are sent to. Its path may be one, so the error does not repeat it.
pub(super) fn confidential_url(text: &str) -> Result<String, String> {
    if !Url::parse(text).is_ok_and(|url| url.is_confidential()) {
        return Err("write an https:// URL, or an http:// one on 127.0.0.1".to_owned());
    }
    Ok(text.to_owned())
}

/// Checks an item of `network.allow`.
pub(super) fn allow_rule(text: &str) -> Result<String, String> {
    network(text, |flags| &mut flags.allow)
}

/// Checks an item of `network.deny`.
pub(super) fn deny_rule(text: &str) -> Result<String, String> {
    network(text, |flags| &mut flags.deny)
}

/// Checks an item of `network.secrets`.
pub(super) fn secret_binding(text: &str) -> Result<String, String> {
    network(text, |flags| &mut flags.secret)
}

/// Checks an item of `network.resolve`.
pub(super) fn fixed_address(text: &str) -> Result<String, String> {
    network(text, |flags| &mut flags.resolve)
}

/// Checks `text` as the proxy would if it were the only item in `list`.
fn network(text: &str, list: fn(&mut NetworkFlags) -> &mut Vec<String>) -> Result<String, String> {
    let mut flags = NetworkFlags::default();
    list(&mut flags).push(text.to_owned());
    flags.settings().map_err(|wrong| wrong.cause)?;
    Ok(text.to_owned())
}

/// A program and its arguments, which are quoted as in a shell.
pub(super) fn command_line(text: &str) -> Result<String, String> {
    match shlex::split(text) {
        Some(words) if !words.is_empty() => Ok(text.to_owned()),
        Some(_) => Err("it names no program".to_owned()),
        None => Err("it has a quote that is not closed".to_owned()),
    }
}

/// A tag may come to name another image, so it is not enough.
pub(super) fn image_by_digest(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.parse() {
        Ok(ImageName::Digest(_)) => Ok(text.to_owned()),
        Ok(ImageName::Remote(_)) if text.contains("@sha256:") && !text.starts_with('-') => {
            Ok(text.to_owned())
        }
        _ => Err(format!(
            "{text:?} has no digest; write NAME@sha256:DIGEST or sha256:ID, as `podman images --digests --no-trunc` shows them"
        )),
    }
}
