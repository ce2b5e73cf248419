//! Token authentication: a registry names a service, which gives a token for a login or, for a public image, for none.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use skep_http::Url;

use crate::{Error, Result, invalid, shown};

/// The parameters of a `Bearer` challenge, by their names in lower case.
pub(crate) struct Service(BTreeMap<String, String>);

impl Service {
    /// `None` unless this `WWW-Authenticate` header asks for a token.
    pub fn named_in(challenge: &str) -> Option<Self> {
        let (_, mut rest) =
            challenge.trim().split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let mut parameters = BTreeMap::new();
        while let Some((name, after)) = rest.split_once('=') {
            let value;
            (value, rest) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            parameters.insert(name.trim_matches([' ', ',']).to_ascii_lowercase(), value.to_owned());
        }
        Some(Self(parameters))
    }

    /// Where to ask for a token that can pull `repository`, and do no more. The login goes there, so only a registry on
    /// this host may name a service that speaks plain HTTP, and that must be on this host too.
    pub fn url(&self, repository: &str, registry_is_local: bool) -> Result<String> {
        let realm = self.0.get("realm").map_or("", String::as_str);
        let is_safe = realm.starts_with("https://")
            || registry_is_local && Url::parse(realm).is_ok_and(|url| url.is_confidential());
        if !is_safe {
            let realm = shown(realm);
            return Err(invalid(format_args!("the registry wants logins sent to \"{realm}\", which is not HTTPS")));
        }
        let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let scope = encoded(&format!("repository:{repository}:pull"));
        let service = self.0.get("service").map(|name| format!("&service={}", encoded(name))).unwrap_or_default();
        Ok(format!("{realm}{}scope={scope}{service}", if realm.contains('?') { '&' } else { '?' }))
    }
}

/// The `Authorization` header for the token in a service's answer, which has it under either of two names.
pub(crate) fn header(answer: &[u8]) -> Result<String> {
    #[derive(Default, Deserialize)]
    struct Granted {
        token: Option<String>,
        access_token: Option<String>,
    }
    let Granted { token, access_token } = serde_json::from_slice(answer).unwrap_or_default();
    let token = [token, access_token].into_iter().flatten().find(|token| !token.is_empty());
    token.map(|token| format!("Bearer {token}")).ok_or_else(|| Error::Failed("the registry gave no token".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_with_or_without_quotes() {
        let challenge = r#"bearer Realm="https://a.test/t?x=1",scope="repository:a:pull,push", service=b"#;
        let url = Service::named_in(challenge).unwrap().url("a", false).unwrap();
        assert_eq!(url, "https://a.test/t?x=1&scope=repository%3Aa%3Apull&service=b");
        assert!(Service::named_in(r#"Basic realm="a""#).is_none());
    }

    #[test]
    fn a_login_travels_in_the_clear_only_within_this_host() {
        let may =
            |realm, is_local| Service::named_in(&format!("Bearer realm={realm}")).unwrap().url("a", is_local).is_ok();
        assert!(may("https://a.test/t", false) && may("http://[::1]:1/t", true));
        for (realm, is_local) in [("http://a.test/", true), ("http://localhost/", false), ("", true)] {
            assert!(!may(realm, is_local), "{realm}");
        }
    }

    #[test]
    fn a_token_is_found_under_either_name() {
        assert_eq!(header(br#"{"token": "", "access_token": "a"}"#).unwrap(), "Bearer a");
        assert!(header(b"<html>").is_err());
    }
}
