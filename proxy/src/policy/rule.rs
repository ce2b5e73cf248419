//! The text of allow and deny rules.

use std::fmt;
use std::str::FromStr;

use http::Method;

use super::address::{Class, classify_host};
use super::origin::split_port;
use super::path::Prefix;
use super::{Host, Origin, Reach, Scheme};
use crate::Error;

/// Presets are for fetching: publishing with an attacker's own token would be a way out for data.
const PRESETS: [(&str, &[&str]); 6] = [
    (
        "npm",
        &["GET,HEAD registry.npmjs.org", "GET,HEAD registry.yarnpkg.com", "POST registry.npmjs.org/-/npm/v1/security"],
    ),
    ("pypi", &["GET,HEAD pypi.org", "GET,HEAD files.pythonhosted.org"]),
    ("crates", &["GET,HEAD index.crates.io", "GET,HEAD static.crates.io", "GET,HEAD crates.io/api/v1/crates"]),
    (
        "go",
        &[
            "GET,HEAD proxy.golang.org",
            "GET,HEAD sum.golang.org",
            "GET,HEAD storage.googleapis.com/proxy-golang-org-prod",
        ],
    ),
    (
        "debian",
        &[
            "GET,HEAD deb.debian.org",
            "GET,HEAD http://deb.debian.org",
            "GET,HEAD security.debian.org",
            "GET,HEAD http://security.debian.org",
        ],
    ),
    (
        "github-read",
        &[
            "GET,HEAD github.com",
            "POST github.com/*/*/git-upload-pack",
            "GET,HEAD api.github.com",
            "GET,HEAD codeload.github.com",
            "GET,HEAD raw.githubusercontent.com",
            "GET,HEAD objects.githubusercontent.com",
            "GET,HEAD release-assets.githubusercontent.com",
        ],
    ),
];

/// Those of HTTP, WebDAV and caches. With any word allowed, a deny rule with a typo would deny nothing, in silence.
const METHODS: &str = "GET HEAD POST PUT DELETE PATCH OPTIONS TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK \
    REPORT SEARCH MERGE MKACTIVITY MKCALENDAR CHECKOUT PURGE LIST";

/// `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`, or a preset such as `@npm`. It serialises as that text.
///
/// `HOST` is a name, an address, `*.example.com` or `*`. An allow rule opens private addresses only where it names its
/// origin exactly: with a scheme or a port, as an address, or as `localhost`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    text: String,
    pub(super) clauses: Vec<Clause>,
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let clauses = match text.strip_prefix('@') {
            None => vec![Clause::parse(text)?],
            Some(name) => {
                let (_, rules) =
                    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
                        Error::syntax(text, format!("the presets are @{}", PRESETS.map(|(name, _)| name).join(", @")))
                    })?;
                let public = |rule: &&str| Ok(Clause { reach: Reach::Public, ..Clause::parse(rule)? });
                rules.iter().map(public).collect::<Result<_, Error>>()?
            }
        };
        Ok(Self { text: text.to_owned(), clauses })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(Rule);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Hosts {
    Any,
    Below(Host),
    One(Host),
}

impl Hosts {
    pub(super) fn contains(&self, host: &Host) -> bool {
        match self {
            Self::Any => true,
            Self::Below(domain) => host != domain && domain.name().is_some_and(|domain| host.is_within(domain)),
            Self::One(one) => one == host,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Clause {
    pub(super) methods: Vec<Method>,
    pub(super) scheme: Option<Scheme>,
    pub(super) hosts: Hosts,
    pub(super) port: Option<u16>,
    pub(super) path: Option<Prefix>,
    pub(super) reach: Reach,
}

impl Clause {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let (methods, target) = text.rsplit_once(' ').unwrap_or(("", text));
        let methods = methods.split([',', ' ']).filter(|name| !name.is_empty());
        let methods = methods.map(parse_method).collect::<Result<_, _>>()?;
        let (scheme, rest) = Scheme::split(target)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = split_port(authority)?;
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Hosts::Any,
            Some(domain) => Hosts::Below(domain.parse()?),
            None => Hosts::One(host.parse()?),
        };
        let is_address = matches!(&hosts, Hosts::One(host) | Hosts::Below(host) if host.address().is_some());
        let is_range =
            path.get(1..).is_some_and(|bits| bits.parse::<u8>().is_ok()) && scheme.is_none() && port.is_none();
        if is_address && (is_range || matches!(hosts, Hosts::Below(_))) {
            return Err(Error::syntax(text, "a rule takes one address, not a range"));
        }
        let exact = matches!(&hosts, Hosts::One(host)
            if scheme.is_some() || port.is_some() || is_address || classify_host(host) == Class::Private);
        let path = (!matches!(path, "" | "/" | "/*")).then(|| Prefix::parse(path)).transpose()?;
        let clause =
            Self { methods, scheme, hosts, port, path, reach: if exact { Reach::Private } else { Reach::Public } };
        if scheme == Some(Scheme::Tcp) && (port.is_none() || clause.judges_requests()) {
            return Err(Error::syntax(text, "tcp:// takes a host and a port, and no method or path"));
        }
        Ok(clause)
    }

    pub(super) fn judges_requests(&self) -> bool {
        !self.methods.is_empty() || self.path.is_some()
    }

    /// In an allow rule, what is left out means HTTPS on its usual port.
    pub(super) fn opens(&self, origin: &Origin) -> bool {
        let scheme = self.scheme.unwrap_or(Scheme::Https);
        scheme == origin.scheme
            && self.port.or(scheme.default_port()) == Some(origin.port)
            && self.hosts.contains(&origin.host)
    }

    /// In a deny rule, what is left out means any.
    pub(super) fn closes(&self, origin: &Origin) -> bool {
        // A raw connection can carry any protocol.
        self.scheme.is_none_or(|scheme| scheme == origin.scheme || origin.scheme == Scheme::Tcp)
            && self.port.is_none_or(|port| port == origin.port)
            && self.hosts.contains(&origin.host)
    }
}

pub(super) fn parse_method(name: &str) -> Result<Method, Error> {
    let known = METHODS.split(' ').find(|known| known.eq_ignore_ascii_case(name));
    let method = known.and_then(|known| known.parse().ok());
    method.ok_or_else(|| Error::syntax(name, "expected an HTTP method, such as GET; give each origin its own rule"))
}
