//! The kinds of secret, and the markers that stand for them.

use std::fmt;
use std::ops::Range;

use crate::bytes::skip;
use crate::tokens::PROVIDERS;

pub(crate) const MARKER_START: &str = "[REDACTED:";

/// What a secret is, such as `github-token` or `password`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// Where secrets overlap, the lowest layer names them.
    pub(crate) layer: u8,
    name: &'static str,
}

impl Kind {
    pub(crate) const KNOWN: Self = Self { layer: 0, name: "known" };
    pub(crate) const PRIVATE_KEY: Self = Self { layer: 2, name: "private-key" };
    pub(crate) const JWT: Self = Self { layer: 3, name: "jwt" };
    pub(crate) const BEARER: Self = Self { layer: 4, name: "bearer" };
    pub(crate) const AUTHORIZATION: Self = Self { layer: 4, name: "authorization" };
    pub(crate) const WEBHOOK: Self = Self { layer: 4, name: "webhook" };
    pub(crate) const URL_PASSWORD: Self = Self { layer: 5, name: "url-password" };
    pub(crate) const PASSWORD: Self = Self { layer: 6, name: "password" };
    pub(crate) const COOKIE: Self = Self { layer: 6, name: "cookie" };
    pub(crate) const SECRET: Self = Self { layer: 6, name: "secret" };
    pub(crate) const HIGH_ENTROPY: Self = Self { layer: 7, name: "high-entropy" };

    #[rustfmt::skip]
    const GENERAL: [Self; 11] = [
        Self::KNOWN, Self::PRIVATE_KEY, Self::JWT, Self::BEARER, Self::AUTHORIZATION, Self::WEBHOOK, Self::URL_PASSWORD,
        Self::PASSWORD, Self::COOKIE, Self::SECRET, Self::HIGH_ENTROPY,
    ];

    pub(crate) const fn provider(name: &'static str) -> Self {
        Self { layer: 1, name }
    }

    /// The name in its marker.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn at(self, range: Range<usize>) -> Span {
        Span { range, kind: self }
    }

    /// The marker at `at`, if one is there. It must name a real kind, so that nothing can hide inside one.
    pub(crate) fn marker(text: &[u8], at: usize) -> Option<Span> {
        let rest = text[at..].strip_prefix(MARKER_START.as_bytes())?;
        let length = skip(rest, 0, 32, |byte| byte != b']');
        let mut kinds = Self::GENERAL.into_iter().chain(PROVIDERS.iter().map(|provider| provider.kind));
        let kind = kinds.find(|kind| kind.name.as_bytes() == &rest[..length] && length < rest.len())?;
        Some(kind.at(at..at + MARKER_START.len() + length + 1))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A secret's place in a line.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub range: Range<usize>,
    pub kind: Kind,
}
