//! Signing in by OpenID Connect: the authorization code flow with PKCE, as a confidential client.
//!
//! The ID token comes straight from the provider's token endpoint, over TLS or loopback, so its
//! signature is not checked (OpenID Connect Core 1.0, section 3.1.3.7).

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_config::Config;
use skep_http::{Client, Response, Url};
use skep_model::{Context, Error, Fault, Folders, Result};
use skep_secrets::{Secret, Source};
use skep_store::{now, vault};

/// The longest reply of a provider's. Its metadata takes a few KiB.
const MAX_REPLY: u64 = 1 << 20;

/// One sign-in, from the secret that only the browser which began it holds.
pub struct Attempt<'a> {
    /// A random word.
    pub secret: &'a str,
    /// Where the provider sends the browser back to.
    pub redirect_uri: &'a str,
}

impl Attempt<'_> {
    /// What the provider hands back with the code.
    pub fn state(&self) -> String {
        self.derived("state")
    }

    fn derived(&self, purpose: &str) -> String {
        hashed(&format!("{purpose} {}", self.secret))
    }
}

/// Who the provider says has signed in.
pub struct Identity {
    /// The provider.
    pub issuer: String,
    /// Their id there.
    pub subject: String,
    /// Their address, if the provider has verified it.
    pub email: Option<String>,
}

/// The provider in the config, as it describes itself.
pub struct Provider {
    client: Client,
    client_id: String,
    client_secret: Secret,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

impl Provider {
    /// Reads the config, and the provider's metadata.
    pub fn discover(folders: &Folders) -> Result<Self> {
        let config = Config::general(folders)?.oidc;
        let (Some(issuer), Some(client_id), Some(name)) =
            (config.issuer, config.client_id, config.secret)
        else {
            return Err(Error::usage(
                "to sign in by OpenID Connect, set `oidc.issuer`, `oidc.client-id` and `oidc.secret`",
            ));
        };
        let secrets = vault::secrets(folders);
        let client_secret = match secrets.get(&name)? {
            Some(secret) => secret,
            None => Source::Env(None).token(&name, &secrets)?,
        };

        let client = Client::new(None).cannot("make an HTTP client")?;
        let issuer = issuer.trim_end_matches('/');
        let url = format!("{issuer}/.well-known/openid-configuration");
        let metadata: Metadata = read_reply(client.get_following(&url, &[]))?;
        if metadata.issuer.trim_end_matches('/') != issuer {
            return Err(refused(format_args!(
                "calls itself {:?}; set `oidc.issuer` to that",
                metadata.issuer
            )));
        }
        let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint];
        for endpoint in endpoints.into_iter().chain(&metadata.userinfo_endpoint) {
            if !Url::parse(endpoint).is_ok_and(|url| url.is_confidential()) {
                return Err(refused(format_args!(
                    "has the endpoint {endpoint:?}, which is not HTTPS"
                )));
            }
        }
        Ok(Self {
            client,
            client_id,
            client_secret,
            metadata,
        })
    }

    /// The provider's page at which the person signs in.
    pub fn page_for(&self, attempt: &Attempt) -> Result<String> {
        let query = form(&[
            ("response_type", "code"),
            ("scope", "openid email"),
            ("client_id", &self.client_id),
            ("redirect_uri", attempt.redirect_uri),
            ("state", &attempt.state()),
            ("nonce", &attempt.derived("nonce")),
            ("code_challenge", &hashed(&attempt.derived("verifier"))),
            ("code_challenge_method", "S256"),
        ])?;
        let endpoint = &self.metadata.authorization_endpoint;
        let separator = if endpoint.contains('?') { '&' } else { '?' };
        Ok(format!("{endpoint}{separator}{query}"))
    }

    /// Exchanges the `code` that the browser has brought back.
    pub fn identify(&self, attempt: &Attempt, code: &str) -> Result<Identity> {
        let tokens = self.exchange(attempt, code)?;
        let expected = Expected {
            issuer: &self.metadata.issuer,
            client_id: &self.client_id,
            nonce: &attempt.derived("nonce"),
        };
        let (subject, mut claims) = expected.check(&tokens.id_token)?;

        // A provider may give the address only on request.
        if claims["email"].is_null()
            && let Some(endpoint) = &self.metadata.userinfo_endpoint
        {
            let bearer = format!("Bearer {}", tokens.access_token);
            claims =
                read_reply(
                    self.client
                        .send("GET", endpoint, &[("authorization", &bearer)], &[]),
                )?;
            if claims["sub"] != *subject {
                return Err(refused("has described another person"));
            }
        }
        let email = if claims["email_verified"] == true {
            claims["email"].as_str()
        } else {
            None
        };
        Ok(Identity {
            issuer: self.metadata.issuer.clone(),
            subject,
            email: email.map(str::to_owned),
        })
    }

    fn exchange(&self, attempt: &Attempt, code: &str) -> Result<Tokens> {
        let secret = self.client_secret.expose();
        let verifier = attempt.derived("verifier");
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", attempt.redirect_uri),
            ("code_verifier", &verifier),
        ];
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];

        // RFC 6749 has both parts form-encoded before they are joined.
        let login = form(&[(&self.client_id, secret)])?.replace('=', ":");
        let basic = format!("Basic {}", STANDARD.encode(login));
        let methods = &self.metadata.token_endpoint_auth_methods_supported;
        if methods
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"))
        {
            headers.push(("authorization", &basic));
        } else {
            fields.extend([("client_id", &*self.client_id), ("client_secret", secret)]);
        }
        let endpoint = &self.metadata.token_endpoint;
        read_reply(
            self.client
                .send("POST", endpoint, &headers, form(&fields)?.as_bytes()),
        )
    }
}

/// What an ID token must say.
struct Expected<'a> {
    issuer: &'a str,
    client_id: &'a str,
    nonce: &'a str,
}

impl Expected<'_> {
    /// Returns the token's subject, and all of its claims.
    fn check(&self, id_token: &str) -> Result<(String, Value)> {
        let payload = id_token.split('.').nth(1).unwrap_or_default();
        let json = URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
        let claims: Value = serde_json::from_slice(&json).unwrap_or_default();
        let Some(subject) = claims["sub"].as_str().filter(|subject| !subject.is_empty()) else {
            return Err(refused("sent no ID token that names a person"));
        };

        let is_for_skep = match &claims["aud"] {
            Value::Array(all) if all.len() == 1 => all[0] == self.client_id,
            Value::Array(all) => {
                all.iter().any(|one| one == self.client_id) && claims["azp"] == self.client_id
            }
            one => one == self.client_id,
        };
        if claims["iss"] != self.issuer || !is_for_skep || claims["nonce"] != self.nonce {
            return Err(refused("sent an ID token that is not for this sign-in"));
        }
        if claims["exp"]
            .as_f64()
            .is_none_or(|expiry| expiry <= now() as f64)
        {
            return Err(refused(
                "sent an ID token that has expired; check both clocks",
            ));
        }
        Ok((subject.to_owned(), claims))
    }
}

fn read_reply<T: DeserializeOwned>(response: skep_http::Result<Response>) -> Result<T> {
    let response = response.map_err(|cause| refused(format_args!("cannot be reached: {cause}")))?;
    let status = response.status;
    let body = response.bytes(MAX_REPLY);
    let body = body.map_err(|cause| refused(format_args!("cannot be read: {cause}")))?;
    if status != 200 {
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = problem["error_description"]
            .as_str()
            .or(problem["error"].as_str());
        return Err(refused(format_args!(
            "answered {status}: {:.200}",
            why.unwrap_or("no reason")
        )));
    }
    // The parser's own message could quote a token.
    serde_json::from_slice(&body).map_err(|_| refused("does not answer as OpenID Connect says"))
}

fn refused(what: impl std::fmt::Display) -> Error {
    Error::new(Fault::Policy, format_args!("the sign-in provider {what}"))
}

fn form(fields: &[(&str, &str)]) -> Result<String> {
    serde_urlencoded::to_string(fields).cannot("encode the request")
}

fn hashed(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether a good token still passes once this claim has this value.
    fn passes(claim: &str, value: Value) -> bool {
        let mut claims = json!({ "iss": "https://id.test", "aud": "skep", "nonce": "n", "sub": "7", "exp": now() + 600 });
        claims[claim] = value;
        let expected = Expected {
            issuer: "https://id.test",
            client_id: "skep",
            nonce: "n",
        };
        let token = format!("e30.{}.", URL_SAFE_NO_PAD.encode(claims.to_string()));
        expected.check(&token).is_ok()
    }

    #[test]
    fn the_audience_may_be_a_list() {
        assert!(passes("aud", json!(["skep"])));
    }

    #[test]
    fn a_token_for_another_sign_in_or_time_is_refused() {
        for (claim, value) in [
            ("iss", json!("https://else.test")),
            ("aud", json!("other")),
            ("aud", json!(["skep", "other"])),
            ("nonce", json!(null)),
            ("exp", json!(now() - 1)),
            ("sub", json!("")),
        ] {
            assert!(!passes(claim, value), "{claim}");
        }
    }
}
