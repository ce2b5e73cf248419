//! Token authentication. A registry names a service, and that gives out tokens: in return for a
//! login or, for a public image, to anyone.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use skep_http::Url;

use crate::{Error, Result, invalid, printable};

/// The parameters of a `Bearer` challenge, by their names in lower case.
pub(crate) struct Service(BTreeMap<String, String>);

impl Service {
    /// `None` unless this `WWW-Authenticate` header asks for a token.
    pub fn named_in(challenge: &str) -> Option<Self> {
        let (scheme, mut rest) = challenge.trim().split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }

        let mut parameters = BTreeMap::new();
        while let Some((name, after_name)) = rest.split_once('=') {
            // A quoted value may hold commas.
            let (value, after_value) = match after_name.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after_name.split_once(',').unwrap_or((after_name, "")),
            };
            let name = name.trim_matches([' ', ',']).to_ascii_lowercase();
            parameters.insert(name, value.to_owned());
            rest = after_value;
        }
        Some(Self(parameters))
    }

    /// The service's address. The login goes there, so only a registry on this host may name a
    /// service that speaks plain HTTP, and that must be on this host too.
    pub fn realm(&self, registry_is_local: bool) -> Result<&str> {
        let realm = self.0.get("realm").map(String::as_str).unwrap_or_default();
        let is_safe = realm.starts_with("https://")
            || (registry_is_local && Url::parse(realm).is_ok_and(|url| url.is_confidential()));
        if !is_safe {
            let realm = printable(realm);
            return Err(invalid(format_args!(
                "the registry wants logins sent to \"{realm}\", which is not HTTPS"
            )));
        }
        Ok(realm)
    }

    /// Where to ask for a token that can pull `repository`, and do no more.
    pub fn url(&self, repository: &str, registry_is_local: bool) -> Result<String> {
        let realm = self.realm(registry_is_local)?;
        let separator = if realm.contains('?') { '&' } else { '?' };
        Ok(format!("{realm}{separator}{}", self.query(repository)))
    }

    /// The form with which to ask for the same, in return for an identity token.
    pub fn refresh_form(&self, repository: &str, identity_token: &str) -> String {
        let query = self.query(repository);
        let token = encode(identity_token);
        format!("grant_type=refresh_token&client_id=skep&{query}&refresh_token={token}")
    }

    fn query(&self, repository: &str) -> String {
        let mut query = format!("scope={}", encode(&format!("repository:{repository}:pull")));
        if let Some(service) = self.0.get("service") {
            query += &format!("&service={}", encode(service));
        }
        query
    }
}

/// `text` as a value in a URL's query.
fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A service's answer, which has the token under either of two names.
#[derive(Default, Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

/// The `Authorization` header for the token in a service's `answer`.
pub(crate) fn header(answer: &[u8]) -> Result<String> {
    let granted: Granted = serde_json::from_slice(answer).unwrap_or_default();
    let token = [granted.token, granted.access_token]
        .into_iter()
        .flatten()
        .find(|token| !token.is_empty());
    match token {
        Some(token) => Ok(format!("Bearer {token}")),
        None => Err(Error::Failed("the registry gave no token".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_with_or_without_quotes() {
        let challenge =
            r#"bearer Realm="https://a.test/t?x=1",scope="repository:a:pull,push", service=b"#;
        let url = Service::named_in(challenge)
            .unwrap()
            .url("a", false)
            .unwrap();
        assert_eq!(
            url,
            "https://a.test/t?x=1&scope=repository%3Aa%3Apull&service=b"
        );
    }

    #[test]
    fn a_basic_challenge_names_no_service() {
        assert!(Service::named_in(r#"Basic realm="a""#).is_none());
    }

    #[test]
    fn a_login_travels_in_the_clear_only_within_this_host() {
        for (realm, registry_is_local, allowed) in [
            ("https://a.test/t", false, true),
            ("http://[::1]:1/t", true, true),
            ("http://a.test/", true, false),
            ("http://localhost/", false, false),
            ("", true, false),
        ] {
            let service = Service::named_in(&format!("Bearer realm={realm}")).unwrap();
            let url = service.url("a", registry_is_local);
            assert_eq!(url.is_ok(), allowed, "{realm}");
        }
    }

    #[test]
    fn a_token_is_found_under_either_name() {
        assert_eq!(
            header(br#"{"token": "", "access_token": "a"}"#).unwrap(),
            "Bearer a"
        );
    }

    #[test]
    fn an_answer_with_no_token_is_an_error() {
        assert!(header(b"<html>").is_err());
    }
}
