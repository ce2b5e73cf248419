//! The account at a certificate authority, and one order of a certificate by TLS-ALPN-01.

use std::time::Duration;

use instant_acme::{
    AccountBuilder, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_http::{Client, Url};
use skep_model::{Context, Error, Result, text};
use skep_secrets::{Sealed, Vault};
use zeroize::Zeroizing;

use crate::acme_http::{AcmeHttp, MAX_ANSWER};
use crate::settings::{HostName, is_dns_name};
use crate::tls::Tls;

/// The directory that is used unless another is named.
pub(crate) const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// What the account's key is sealed for.
const PURPOSE: &str = "the key of the ACME account";

/// How long a CA may take to validate the name, and again to issue.
const PATIENCE: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(180));
/// The most characters of a CA's explanation that are kept.
const MAX_DETAIL: usize = 400;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) directory: String,
    /// What identifies the account, to the CA and in a CAA record.
    pub(crate) url: String,
    /// The CA's name in a CAA record, if its directory gives one.
    pub(crate) issuer: Option<String>,
    credentials: Sealed,
}

impl PartialEq for Account {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

/// What an order yields, both in PEM.
pub(crate) struct Issued {
    pub(crate) chain: String,
    pub(crate) key: Zeroizing<String>,
}

/// Why an order yielded nothing. The text ends with what to do about it.
#[derive(Debug)]
pub(crate) enum OrderError {
    RateLimited(String),
    Other(String),
}

impl From<Error> for OrderError {
    fn from(error: Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<instant_acme::Error> for OrderError {
    fn from(error: instant_acme::Error) -> Self {
        let instant_acme::Error::Api(problem) = error else {
            return Self::Other(error.to_string());
        };
        let detail = text::shortened(&problem.detail.unwrap_or_default(), MAX_DETAIL);
        let urn = problem.r#type.unwrap_or_default();
        let kind = urn.trim_start_matches("urn:ietf:params:acme:error:");
        let said = format!("the CA says {detail:?} ({kind})");
        let fix = match kind {
            "rateLimited" => return Self::RateLimited(said),
            "accountDoesNotExist" => "run `skep remote reset`, and enable it again",
            "caa" => "compare the name's CAA record with what `skep remote enable` prints",
            "connection" | "dns" | "tls" | "unauthorized" => {
                "compare the name's DNS records and the relay's HAProxy with what `skep remote enable` prints"
            }
            _ => return Self::Other(said),
        };
        Self::Other(format!("{said}; {fix}"))
    }
}

impl Account {
    /// Makes a new account, and so agrees to the CA's terms.
    pub(crate) fn create(directory: &str, vault: &Vault) -> Result<Self> {
        let issuer = caa_name(&read_directory(directory)?);
        let wanted = NewAccount {
            contact: &[],
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .cannot("start a runtime")?;
        let creating = builder()?.create(&wanted, directory.to_owned(), None);
        let (account, credentials) = runtime
            .block_on(creating)
            .cannot(format_args!("make an account at {directory}"))?;

        let credentials = Zeroizing::new(text::json(&credentials));
        Ok(Self {
            directory: directory.to_owned(),
            url: account.id().to_owned(),
            issuer,
            credentials: vault.seal(PURPOSE, credentials.as_bytes())?,
        })
    }

    /// The account's credentials, as JSON.
    pub(crate) fn unseal(&self, vault: &Vault) -> Result<Zeroizing<Vec<u8>>> {
        vault
            .open(PURPOSE, &self.credentials)
            .map_err(|cause| Error::failed(format_args!("{cause}, or run `skep remote reset`")))
    }

    /// Gets a certificate for `host`, with a new key. The CA's check of the name comes through the
    /// tunnel, where `tls` answers it.
    pub(crate) async fn order(
        &self,
        host: &HostName,
        vault: &Vault,
        tls: &Tls,
    ) -> Result<Issued, OrderError> {
        let credentials = serde_json::from_slice(&self.unseal(vault)?);
        let credentials = credentials.cannot("read the ACME account")?;
        let account = builder()?.from_credentials(credentials).await?;
        let names = [Identifier::Dns(host.to_string())];
        let mut order = account.new_order(&NewOrder::new(&names)).await?;

        let proved = prove(&mut order, tls).await;
        tls.withdraw_proof();
        proved?;

        let key = Zeroizing::new(order.finalize().await?);
        let chain = order.poll_certificate(&PATIENCE).await?;
        Ok(Issued { chain, key })
    }
}

/// Has the CA check that this install answers at the order's name.
async fn prove(order: &mut Order, tls: &Tls) -> Result<(), OrderError> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        // A CA remembers a proof for a while.
        if authorization.status == AuthorizationStatus::Valid {
            continue;
        }
        let Some(mut challenge) = authorization.challenge(ChallengeType::TlsAlpn01) else {
            return Err(OrderError::Other(
                "the CA does not offer TLS-ALPN-01; name another with --acme".to_owned(),
            ));
        };
        tls.offer_proof(challenge.key_authorization().digest().as_ref())?;
        challenge.set_ready().await?;
    }

    if order.poll_ready(&PATIENCE).await? == OrderStatus::Ready {
        return Ok(());
    }
    Err(why_refused(order).await?)
}

/// A CA may leave the reason for a failed order with the challenge.
async fn why_refused(order: &mut Order) -> Result<OrderError, instant_acme::Error> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        let challenges = &authorization.refresh().await?.challenges;
        if let Some(problem) = challenges.iter().find_map(|tried| tried.error.clone()) {
            return Ok(instant_acme::Error::Api(problem).into());
        }
    }
    Ok(OrderError::Other(
        "the CA refused the order, and gave no reason".to_owned(),
    ))
}

fn client() -> Result<Client> {
    Client::new(None).map_err(Error::usage)
}

fn builder() -> Result<AccountBuilder> {
    let http = Box::new(AcmeHttp(client()?));
    Ok(instant_acme::Account::builder_with_http(http))
}

/// Fails unless `directory` is an HTTPS URL.
pub(crate) fn check_directory(directory: &str) -> Result<()> {
    if !Url::parse(directory).is_ok_and(|url| url.origin().starts_with("https:")) {
        return Err(Error::usage(format_args!(
            "--acme takes the HTTPS URL of a directory, such as {LETS_ENCRYPT}"
        )));
    }
    Ok(())
}

fn read_directory(url: &str) -> Result<Value> {
    let answer = client()?.send("GET", url, &[], &[]);
    let answer = answer.map_err(Error::failed)?;
    let status = answer.status;
    let json = answer.bytes(MAX_ANSWER).map_err(Error::failed)?;
    let directory: Value = serde_json::from_slice(&json).unwrap_or_default();
    if !directory["newAccount"].is_string() {
        return Err(Error::usage(format_args!(
            "{url} answers {status} with no ACME directory; check --acme"
        )));
    }
    Ok(directory)
}

fn caa_name(directory: &Value) -> Option<String> {
    let name = directory["meta"]["caaIdentities"][0].as_str()?;
    is_dns_name(name).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_name_for_a_caa_record_comes_from_the_directory() {
        let directory = json!({ "meta": { "caaIdentities": ["ca.test", "other.test"] } });
        assert_eq!(caa_name(&directory).as_deref(), Some("ca.test"));
    }

    #[test]
    fn a_rate_limit_is_told_from_other_refusals() {
        let problem = json!({ "type": "urn:ietf:params:acme:error:rateLimited" });
        let error = instant_acme::Error::Api(serde_json::from_value(problem).unwrap());
        assert!(matches!(error.into(), OrderError::RateLimited(_)));
    }
}
