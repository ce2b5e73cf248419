//! The egress policy. Nothing here does I/O, so tables of cases test all of it.

mod address;
mod binding;
mod origin;
mod path;
mod refusal;
mod rule;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use http::Method;

use self::address::{Class, classify, classify_host, embedded_v4};
pub use self::binding::Binding;
pub(crate) use self::binding::Place;
pub(crate) use self::origin::split_port;
pub use self::origin::{Host, Origin, Scheme};
use self::path::Path;
pub use self::refusal::Refusal;
pub use self::rule::Rule;
use self::rule::{Clause, Hosts};
use crate::Error;
use crate::events::excerpt;

/// Which addresses a name may resolve to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reach {
    /// Public addresses only.
    Public,
    /// Private ones too, because a rule names the origin exactly.
    Private,
}

/// What becomes of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Pass its bytes on unread.
    Tunnel(Reach),
    /// Read its requests, and put each to [`Policy::decide_request`].
    Intercept,
    /// Refuse it.
    Deny(Refusal),
}

/// What may leave. The default denies everything.
///
/// ```
/// use skep_proxy::{Policy, Reach, Verdict};
///
/// let policy = Policy::default().allow("*.example.com".parse()?)?.deny("admin.example.com".parse()?);
/// assert_eq!(policy.decide(&"https://WWW.example.com.".parse()?), Verdict::Tunnel(Reach::Public));
/// assert!(matches!(policy.decide(&"https://admin.example.com".parse()?), Verdict::Deny(_)));
/// # Ok::<(), skep_proxy::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Policy {
    allowed: Vec<Clause>,
    denied: Vec<Rule>,
    pub(crate) bindings: Vec<Binding>,
    reserved_ports: Vec<u16>,
}

impl Policy {
    /// Adds an allow rule. Fails on one that could never apply: a wildcard for anything but HTTPS, or a metadata address.
    pub fn allow(mut self, rule: Rule) -> Result<Self, Error> {
        for clause in &rule.clauses {
            match &clause.hosts {
                Hosts::One(host) if classify_host(host) == Class::Metadata => {
                    return Err(Error::syntax(&rule.to_string(), Refusal::Metadata));
                }
                Hosts::Any | Hosts::Below(_) if clause.scheme.is_some_and(|scheme| scheme != Scheme::Https) => {
                    return Err(Error::syntax(&rule.to_string(), "plain HTTP and raw TCP need an exact host"));
                }
                _ => {}
            }
        }
        self.allowed.extend(rule.clauses);
        Ok(self)
    }

    /// Adds a deny rule, which wins over every allow rule.
    pub fn deny(mut self, rule: Rule) -> Self {
        self.denied.push(rule);
        self
    }

    /// Binds a secret, and allows HTTPS to its hosts where they are public.
    pub fn bind(mut self, binding: Binding) -> Self {
        self.allowed.extend(binding.hosts.iter().cloned());
        self.bindings.push(binding);
        self
    }

    /// Puts `port` on this machine's own addresses out of every rule's reach: for the proxy's listener, or a control API.
    pub fn reserve_port(mut self, port: u16) -> Self {
        self.reserved_ports.push(port);
        self
    }

    /// Judges a connection by its name, before anything is resolved.
    pub fn decide(&self, origin: &Origin) -> Verdict {
        let reach = match self.decide_origin(origin) {
            Ok(reach) => reach,
            Err(refusal) => return Verdict::Deny(refusal),
        };
        let tunnels = match origin.scheme {
            Scheme::Https => self.bindings_for(origin).next().is_none() && !self.judges_requests(origin),
            Scheme::Http => false,
            // A raw connection to a secret's own port would get around what guards that secret.
            Scheme::Tcp => {
                let secure = Origin { scheme: Scheme::Https, ..origin.clone() };
                self.bindings_for(origin).next().is_none() || self.opening(&secure).next().is_none()
            }
        };
        if tunnels { Verdict::Tunnel(reach) } else { Verdict::Intercept }
    }

    /// Judges one request. `path` is as it was sent, without its query.
    pub fn decide_request(&self, origin: &Origin, method: &str, path: &str) -> Result<Reach, Refusal> {
        let reach = self.decide_origin(origin)?;
        if !self.judges_requests(origin) {
            return Ok(reach);
        }
        let has_path_rule = self.clauses_for(origin).any(|clause| clause.path.is_some());
        let read = has_path_rule.then(|| Path::read(path).ok_or(Refusal::AmbiguousPath)).transpose()?;
        self.check_denied(origin, |clause| {
            // Many servers answer HEAD with their GET handler, and some take a method in any case.
            let is_method = |denied: &Method| {
                denied.as_str().eq_ignore_ascii_case(method) || denied == Method::GET && method == Method::HEAD
            };
            (clause.methods.is_empty() || clause.methods.iter().any(is_method))
                && clause.path.iter().zip(&read).all(|(prefix, path)| prefix.may_cover(path))
        })?;
        let matching = self.opening(origin).filter(|clause| {
            (clause.methods.is_empty() || clause.methods.iter().any(|allowed| allowed == method))
                && clause.path.iter().zip(&read).all(|(prefix, path)| prefix.surely_covers(path))
        });
        let reach = matching.map(|clause| clause.reach).max().ok_or_else(|| Refusal::NotAllowed {
            allow: format!("{} {}{}", excerpt(method), narrowest_rule(origin), excerpt(path)),
        })?;
        check_class(origin, reach, classify_host(&origin.host)).map(|()| reach)
    }

    /// Judges an address that `origin` resolved to. `is_own` says that it belongs to this machine.
    pub(crate) fn decide_address(
        &self,
        origin: &Origin,
        reach: Reach,
        address: IpAddr,
        is_own: bool,
    ) -> Result<(), Refusal> {
        let address = address.to_canonical();
        let is_own = is_own || address.is_loopback() || address.is_unspecified();
        if is_own && self.reserved_ports.contains(&origin.port) {
            return Err(Refusal::ReservedPort);
        }
        let inner = if let IpAddr::V6(address) = address { embedded_v4(address).map(IpAddr::V4) } else { None };
        for address in inner.into_iter().chain([address]) {
            let literal = Origin { host: address.into(), ..origin.clone() };
            self.check_denied(&literal, |clause| !clause.judges_requests())?;
        }
        check_class(origin, reach, classify(address).max(if is_own { Class::Private } else { Class::Public }))
    }

    /// Judges a request that needs no allow rule.
    pub(crate) fn check_not_denied(&self, origin: &Origin, method: &str, path: &str) -> Result<(), Refusal> {
        let allowed = vec![Clause::parse(&origin.to_string()).map_err(|_| Refusal::BadDestination)?];
        Self { allowed, denied: self.denied.clone(), ..Self::default() }.decide_request(origin, method, path).map(drop)
    }

    pub(crate) fn bindings_for<'a>(&'a self, origin: &'a Origin) -> impl Iterator<Item = &'a Binding> + Clone {
        self.bindings.iter().filter(|binding| binding.guards(origin))
    }

    pub(crate) fn judges_requests(&self, origin: &Origin) -> bool {
        self.clauses_for(origin).any(Clause::judges_requests)
    }

    fn decide_origin(&self, origin: &Origin) -> Result<Reach, Refusal> {
        let class = classify_host(&origin.host);
        if class == Class::Metadata {
            return Err(Refusal::Metadata);
        }
        self.check_denied(origin, |clause| !clause.judges_requests() || origin.scheme == Scheme::Tcp)?;
        let reach = self.opening(origin).map(|clause| clause.reach).max();
        let reach = reach.ok_or_else(|| Refusal::NotAllowed { allow: narrowest_rule(origin) })?;
        check_class(origin, reach, class).map(|()| reach)
    }

    fn opening<'a>(&'a self, origin: &'a Origin) -> impl Iterator<Item = &'a Clause> {
        self.allowed.iter().filter(|clause| clause.opens(origin))
    }

    fn clauses_for<'a>(&'a self, origin: &'a Origin) -> impl Iterator<Item = &'a Clause> {
        let closing = self.denied.iter().flat_map(|rule| &rule.clauses).filter(|clause| clause.closes(origin));
        self.opening(origin).chain(closing)
    }

    fn check_denied(&self, origin: &Origin, applies: impl Fn(&Clause) -> bool) -> Result<(), Refusal> {
        let denies = |rule: &&Rule| rule.clauses.iter().any(|clause| clause.closes(origin) && applies(clause));
        self.denied.iter().find(denies).map_or(Ok(()), |rule| Err(Refusal::Denied { deny: rule.to_string() }))
    }
}

fn check_class(origin: &Origin, reach: Reach, class: Class) -> Result<(), Refusal> {
    match (class, reach) {
        (Class::Metadata, _) => Err(Refusal::Metadata),
        (Class::Private, Reach::Public) => Err(Refusal::Private { allow: origin.to_string() }),
        _ => Ok(()),
    }
}

fn narrowest_rule(origin: &Origin) -> String {
    if origin.scheme == Scheme::Https { origin.authority() } else { origin.to_string() }
}
