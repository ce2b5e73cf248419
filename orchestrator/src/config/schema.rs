//! Every key of the config: its type, its default, and what a repository may do with it.

use std::fmt::Display;
use std::str::FromStr;

use skep_gateway::{Address, Budget, Rate};
use skep_vmm::{Layer, VmSpec};

use crate::egress::Flags;
use crate::gateway::Mark;
use crate::settings::{Mount, Size, Span, Variable};

/// A guest's kernel, its init and a shell need about half of this.
const MIN_MEMORY: Size = Size(128 << 20);
const MAX_MEMORY: Size = Size((VmSpec::MAX_MEMORY_MIB as u64) << 20);

pub(super) struct Key {
    /// Any segment but the first may be `*`, for a name of the user's choice.
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) in_repository: Say,
    /// Checks one value, or one item of a list. For a quantity it returns the amount, to compare it by.
    pub(super) check: fn(&str) -> Result<u64, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The last layer that sets it wins. This is its default.
    One(&'static str),
    /// The same, with no default.
    Maybe,
    /// Each layer adds to it.
    List,
}

/// What a repository's own `.skep/config.toml` may do with a key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Say {
    Nothing,
    /// Every item narrows the colony's authority.
    Add,
    Lower,
    /// It may name an image that `images.allow` covers.
    Allowed,
}

const fn key(name: &'static str, kind: Kind, in_repository: Say, check: fn(&str) -> Result<u64, String>) -> Key {
    Key { name, kind, in_repository, check }
}

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = {
    use {Kind::*, Say::*};
    &[
        key("mode", One("hardened"), Lower, |text| text.parse().map(|mode: super::Mode| mode as u64)),
        key("commands.allow", List, Nothing, |_| Ok(0)),
        key("commands.usual", One("true"), Nothing, valid::<bool>),
        key("colony.agent", One("claude"), Nothing, |_| Ok(0)),
        key("colony.image", One(skep_assets::BASE_IMAGE), Allowed, valid::<crate::image::Name>),
        key("colony.ports", List, Nothing, valid::<crate::port::Port>),
        key("colony.cpus", One("auto"), Lower, |text| cpus(text).map(u64::from)),
        key("colony.memory", One("2G"), Lower, |text| memory(text).map(|size| size.0)),
        key("colony.kernel-args", List, Nothing, |_| Ok(0)),
        key("colony.env", List, Nothing, valid::<Variable>),
        key("colony.mounts", List, Nothing, valid::<Mount>),
        key("colony.programs", List, Nothing, |_| Ok(0)),
        key("colony.model", Maybe, Nothing, model),
        key("images.allow", List, Nothing, |_| Ok(0)),
        key("images.max-size", One("32G"), Nothing, |text| size(text, Size(1 << 20), Size(1 << 40))),
        key("registry.*.secret", Maybe, Nothing, secret_name),
        key("setup.commands", List, Add, |_| Ok(0)),
        key("setup.inputs", List, Add, |_| Ok(0)),
        key("setup.cache", One("32G"), Nothing, valid::<Size>),
        key("setup.skip", One("false"), Nothing, valid::<bool>),
        key("limits.timeout", One("2h"), Lower, time),
        key("limits.stall", One("20m"), Lower, time),
        key("limits.disk", One("32G"), Lower, |text| size(text, Size(16 << 20), Size(1 << 40))),
        key("limits.files", One("2000000"), Lower, |text| number(text, 1, 1 << 32)),
        key("limits.processes", One("4096"), Lower, |text| number(text, 8, 32768)),
        key("limits.output", One("1G"), Lower, |text| size(text, Size(1), Size(1 << 40))),
        key("network.allow", List, Nothing, |text| network(Flags { allow: vec![text.into()], ..Flags::default() })),
        key("network.deny", List, Add, |text| network(Flags { deny: vec![text.into()], ..Flags::default() })),
        key("network.secrets", List, Nothing, |text| network(Flags { secret: vec![text.into()], ..Flags::default() })),
        key("network.resolve", List, Nothing, |text| network(Flags { resolve: vec![text.into()], ..Flags::default() })),
        key("network.upstream-ca", List, Nothing, |_| Ok(0)),
        key("gateway.providers", List, Nothing, |_| Ok(0)),
        key("provider.*.wire", List, Nothing, |text| super::gateway::wires(text).map(|_| 0)),
        key("provider.*.url", Maybe, Nothing, valid::<Address>),
        key("provider.*.secret", Maybe, Nothing, secret_name),
        key("provider.*.models", List, Nothing, model),
        key("provider.*.aliases.*", Maybe, Nothing, model),
        key("provider.*.tools", List, Nothing, |_| Ok(0)),
        key("provider.*.timeout", Maybe, Nothing, valid::<Span>),
        key("provider.*.mark", One("none"), Nothing, valid::<Mark>),
        key("provider.*.vendor", Maybe, Nothing, |_| Ok(0)),
        key("provider.*.price.*.input", Maybe, Nothing, valid::<Rate>),
        key("provider.*.price.*.output", Maybe, Nothing, valid::<Rate>),
        key("provider.*.price.*.cache-read", Maybe, Nothing, valid::<Rate>),
        key("provider.*.price.*.cache-write", Maybe, Nothing, valid::<Rate>),
        key("budget.colony", One("none"), Nothing, valid::<Budget>),
        key("budget.day", One("none"), Nothing, valid::<Budget>),
        key("sensitivity.open", One("none"), Nothing, valid::<Mark>),
        key("sensitivity.standard", One("none"), Nothing, valid::<Mark>),
        key("sensitivity.custom", One("trusted"), Nothing, valid::<Mark>),
        key("sensitivity.vetted", One("vetted"), Nothing, valid::<Mark>),
        key("sensitivity.restricted", One("trusted"), Nothing, restricted_bar),
        key("sensitivity.restricted-vendors", List, Nothing, |_| Ok(0)),
        key("files.mask", List, Add, |_| Ok(0)),
        key("files.unmask", List, Nothing, |_| Ok(0)),
        key("files.pin", List, Add, |_| Ok(0)),
        key("files.unpin", List, Nothing, |_| Ok(0)),
        key("files.deny", List, Add, |_| Ok(0)),
        key("files.undeny", List, Nothing, |_| Ok(0)),
        key("files.allow-missing", One("false"), Nothing, valid::<bool>),
        key("forge.*.kind", Maybe, Nothing, |text| one_of(text, &["github", "gitea", "forgejo"])),
        key("forge.*.url", Maybe, Nothing, |_| Ok(0)),
        key("forge.*.secret", Maybe, Nothing, secret_name),
        key("forge.*.from", Maybe, Nothing, valid::<skep_secrets::Source>),
        key("forge.*.app-id", Maybe, Nothing, |_| Ok(0)),
        key("forge.*.hosts", List, Nothing, |_| Ok(0)),
        key("forge.*.ca", Maybe, Nothing, |_| Ok(0)),
        key("checks.run", List, Add, |_| Ok(0)),
        key("review.agent", Maybe, Nothing, |_| Ok(0)),
        key("publish.screening", One("auto"), Nothing, |text| one_of(text, &["auto", "off", "warn", "block"])),
        key("publish.approve", List, Add, |text| one_of(text, &["commit", "push", "pull-request", "merge"])),
        key("publish.findings", One("true"), Nothing, valid::<bool>),
        key("approval.name", Maybe, Nothing, |_| Ok(0)),
        key("approval.key", Maybe, Nothing, |_| Ok(0)),
        key("approval.answer-within", One("1d"), Nothing, time),
        key("approval.lasts", One("7d"), Nothing, time),
        key("train.enabled", One("false"), Nothing, valid::<bool>),
        key("train.deny", List, Nothing, |_| Ok(0)),
        key("train.quiet", One("5m"), Nothing, |text| if text == "0" { Ok(0) } else { time(text) }),
        key("train.authors", List, Nothing, |_| Ok(0)),
        key("train.attribution", List, Nothing, |_| Ok(0)),
        key("fix.auto", One("false"), Nothing, valid::<bool>),
        key("fix.attempts", One("2"), Lower, |text| number(text, 0, 20)),
        key("fix.model", Maybe, Nothing, model),
        key("ledger.witness", Maybe, Nothing, |_| Ok(0)),
        key("ledger.others", List, Nothing, |_| Ok(0)),
        key("agent.*.command", Maybe, Nothing, |_| Ok(0)),
        key("agent.*.resume", Maybe, Nothing, |_| Ok(0)),
        key("agent.*.screen", Maybe, Nothing, |_| Ok(0)),
        key("agent.*.stream", One("text"), Nothing, valid::<crate::agent::Stream>),
        key("agent.*.folder", Maybe, Nothing, |_| Ok(0)),
        key("agent.*.plugins", Maybe, Nothing, |_| Ok(0)),
        key("agent.*.model", Maybe, Nothing, model),
        key("agent.*.providers", List, Nothing, |_| Ok(0)),
        key("mcp.*.command", Maybe, Nothing, |_| Ok(0)),
        key("mcp.*.url", Maybe, Nothing, |_| Ok(0)),
        key("memory.review-repo", One("true"), Nothing, valid::<bool>),
        key("queue.colonies", One("64"), Nothing, |text| number(text, 1, 4096)),
        key("queue.memory", One("auto"), Nothing, |text| queue_memory(text).map(|size| size.0)),
        key("retention.time", One("14d"), Nothing, time),
        key("serve.listen", One("127.0.0.1:7420"), Nothing, valid::<std::net::SocketAddr>),
        key("serve.hosts", List, Nothing, valid::<crate::serve::site::Listed>),
        key("webhook.url", Maybe, Nothing, crate::webhook::check_url),
        key("jail.without", List, Nothing, |text| layer(text).map(|_| 0)),
    ]
};

/// `auto` is as many as the host has, up to four: more seldom speeds an agent up, and each slows the boot.
pub(super) fn cpus(text: &str) -> Result<u8, String> {
    match text {
        "auto" => Ok(std::thread::available_parallelism().map_or(1, |count| count.get().min(4) as u8)),
        _ => number(text, 1, VmSpec::MAX_CPUS.into()).map(|count| count as u8),
    }
}

pub(crate) fn memory(text: &str) -> Result<Size, String> {
    size(text, MIN_MEMORY, MAX_MEMORY).map(Size)
}

/// `auto` is all that the host has.
pub(super) fn queue_memory(text: &str) -> Result<Size, String> {
    let host = rustix::system::sysinfo();
    if text == "auto" { Ok(Size(host.totalram * u64::from(host.mem_unit))) } else { text.parse() }
}

fn time(text: &str) -> Result<u64, String> {
    text.parse().map(|span: Span| span.0.as_millis() as u64)
}

pub(super) fn layer(text: &str) -> Result<Layer, String> {
    let layer = Layer::ALL.iter().find(|layer| layer.to_string().eq_ignore_ascii_case(text));
    let names = || Layer::ALL.iter().map(Layer::to_string).collect::<Vec<_>>().join(", ");
    layer.copied().ok_or_else(|| format!("{text:?} is not a layer of the jail; they are {}", names()))
}

fn one_of(text: &str, words: &[&str]) -> Result<u64, String> {
    let known = words.iter().any(|word| word.eq_ignore_ascii_case(text));
    known.then_some(0).ok_or_else(|| format!("{text:?} is not one of {}", words.join(", ")))
}

fn secret_name(text: &str) -> Result<u64, String> {
    let name = text.parse().ok().filter(|variable: &Variable| variable.value.is_none());
    name.map(|_| 0).ok_or_else(|| "write the name of a secret, such as MY_API_KEY, never its value".to_owned())
}

fn model(text: &str) -> Result<u64, String> {
    let is_name = (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_name.then_some(0).ok_or_else(|| "a model's name has 1 to 128 ASCII characters, and no space".to_owned())
}

fn restricted_bar(text: &str) -> Result<u64, String> {
    let is_high = text.parse::<Mark>()? >= Mark::Vetted;
    is_high.then_some(0).ok_or_else(|| "restricted work never goes below vetted; write vetted or trusted".to_owned())
}

fn valid<T: FromStr<Err: Display>>(text: &str) -> Result<u64, String> {
    text.parse::<T>().map(|_| 0).map_err(|error| error.to_string())
}

fn number(text: &str, least: u64, most: u64) -> Result<u64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

fn size(text: &str, least: Size, most: Size) -> Result<u64, String> {
    match text.parse::<Size>()? {
        size if size < least => Err(format!("{size} is too little; give at least {least}")),
        size if size > most => Err(format!("{size} is too much; give at most {most}")),
        size => Ok(size.0),
    }
}

fn network(flags: Flags) -> Result<u64, String> {
    flags.settings().map(|_| 0).map_err(|error| error.message)
}
