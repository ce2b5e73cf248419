//! Where a request goes.

use std::fmt;
use std::net::IpAddr;

use ureq::http::Uri;

use crate::{Error, Result};

/// An absolute `http` or `https` URL without a user name or password.
#[derive(Clone, Debug)]
pub struct Url(Uri);

impl Url {
    /// Reads `text`. The error does not quote it.
    pub fn parse(text: &str) -> Result<Self> {
        let sound = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host() != Some("");
        let Some(uri) = text.trim().parse().ok().filter(sound) else {
            return Err(Error::Invalid("a URL has the form https://HOST[:PORT]/PATH".into()));
        };
        let url = Self(uri);
        let authority = url.0.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err(Error::Invalid(format!("take the user name and password out of the URL of {}", url.origin())));
        }
        if url.0.port().is_none() && Some(authority) != url.0.host() {
            return Err(Error::Invalid("the port in a URL is a number up to 65535".into()));
        }
        Ok(url)
    }

    /// The scheme, the host in lower case and any port but the default: `https://example.com:8443`.
    pub fn origin(&self) -> String {
        let (scheme, default) = if self.is_https() { ("https", 443) } else { ("http", 80) };
        let port = self.0.port_u16().filter(|port| *port != default).map(|port| format!(":{port}"));
        format!("{scheme}://{}{}", self.host(), port.unwrap_or_default())
    }

    /// Its path, which starts with a slash.
    pub fn path(&self) -> &str {
        self.0.path()
    }

    /// Whether no network sees what is sent there: it is HTTPS, or on loopback.
    pub fn is_confidential(&self) -> bool {
        self.is_https() || self.is_loopback()
    }

    /// Where `reference`, from a `Location` or `Link` header, leads from here. It may not leave HTTPS.
    pub fn join(&self, reference: &str) -> Result<Self> {
        let (origin, path) = (self.origin(), self.path());
        let absolute = reference.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'));
        let next = match reference.as_bytes() {
            _ if absolute => reference.to_owned(),
            [b'/', b'/', ..] => format!("{}:{reference}", self.0.scheme_str().unwrap_or_default()),
            [b'/', ..] => format!("{origin}{reference}"),
            [b'?', ..] => format!("{origin}{path}{reference}"),
            _ => format!("{origin}{}/{reference}", path.rsplit_once('/').map_or("", |(folder, _)| folder)),
        };
        match Self::parse(&next) {
            Ok(next) if next.is_https() || !self.is_https() => Ok(next),
            Ok(_) => Err(Error::Unacceptable(origin, "leads from HTTPS to plain HTTP".into())),
            Err(_) => Err(Error::Unacceptable(origin, "leads to something that is no HTTP URL".into())),
        }
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.host();
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    fn host(&self) -> String {
        self.0.host().unwrap_or_default().to_ascii_lowercase()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_resolved_and_never_leaves_https() {
        let base = Url::parse("HTTPS://Example.COM:443/a/b?c").unwrap();
        for (reference, wanted) in [
            ("/x?u=a:b", "https://example.com/x?u=a:b"),
            ("x", "https://example.com/a/x"),
            ("?page=2", "https://example.com/a/b?page=2"),
            ("//cdn.example/x", "https://cdn.example/x"),
            ("https://cdn.example:8443/x", "https://cdn.example:8443/x"),
        ] {
            assert_eq!(base.join(reference).unwrap().to_string(), wanted);
        }
        for reference in ["http://example.com/", "file:///etc/hosts", "https://me:word@example.com/"] {
            assert!(base.join(reference).is_err(), "{reference}");
        }
    }

    #[test]
    fn plain_http_is_confidential_on_loopback_alone() {
        for url in ["https://a.example", "http://LOCALHOST:1", "http://127.0.0.2/", "http://[::1]:80"] {
            assert!(Url::parse(url).unwrap().is_confidential(), "{url}");
        }
        for url in ["http://a.example", "http://localhost.example", "http://127.0.0.1.example", "http://10.0.0.1"] {
            assert!(!Url::parse(url).unwrap().is_confidential(), "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_and_not_quoted() {
        for url in ["", "hush", "ftp://hush", "https://me:hush@a.example", "https://a.example:99999/hush", "http://:1"]
        {
            assert!(!Url::parse(url).unwrap_err().to_string().contains("hush"), "{url}");
        }
    }
}
