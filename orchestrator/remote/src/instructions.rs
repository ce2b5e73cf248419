//! What the operator must add to the relay and to DNS.

use std::collections::BTreeSet;
use std::net::{IpAddr, ToSocketAddrs};

use crate::settings::Settings;
use crate::ssh_keys::PublicKey;

/// Stands in the CAA record for a name that the CA's directory does not give.
const UNKNOWN_ISSUER: &str = "NAME-OF-THE-CA";

/// The lines that make a relay and a DNS zone lead to one install.
pub struct Instructions {
    /// Where the cockpit will be.
    pub url: String,
    /// The account on the relay, as `USER@HOST`.
    pub relay: String,
    /// The fingerprint of the relay's host key, as it is pinned.
    pub relay_fingerprint: String,
    /// The line for that account's `authorized_keys`.
    pub authorized_key: String,
    /// The lines for the end of `haproxy.cfg`.
    pub haproxy: String,
    /// The records, as in a zone file.
    pub dns: String,
}

impl Instructions {
    pub(crate) fn new(settings: &Settings, own_key: &PublicKey) -> Self {
        let Settings { host, relay, .. } = settings;
        let listener = format!("127.0.0.1:{}", relay.tunnel_port);
        // `port-forwarding` allows both directions, and `permitopen` cannot say "nothing".
        let limits = format!(
            r#"restrict,port-forwarding,permitlisten="{listener}",permitopen="nowhere.invalid:1",command="false""#
        );
        Self {
            url: host.url(),
            relay: relay.destination.to_string(),
            relay_fingerprint: relay.key.fingerprint(),
            authorized_key: format!("{limits} {own_key} {host}"),
            haproxy: format!("backend skep-{host}\n    server skep {listener} send-proxy"),
            dns: records(settings).join("\n"),
        }
    }
}

/// Addresses and no CNAME: a name that is an alias can have no CAA record of its own.
fn records(settings: &Settings) -> Vec<String> {
    let Settings {
        host,
        relay,
        account,
    } = settings;
    let issuer = account.issuer.as_deref().unwrap_or(UNKNOWN_ISSUER);
    let mut records = vec![format!(
        r#"{host}. CAA 0 issue "{issuer}; accounturi={}; validationmethods=tls-alpn-01""#,
        account.url
    )];

    let found = (relay.destination.host.as_str(), relay.ssh_port).to_socket_addrs();
    let addresses: BTreeSet<_> = found.into_iter().flatten().map(|at| at.ip()).collect();
    if addresses.is_empty() {
        records.push(format!("{host}. A ADDRESS-OF-THE-RELAY"));
    }
    records.extend(addresses.iter().map(|address| match address {
        IpAddr::V4(_) => format!("{host}. A {address}"),
        IpAddr::V6(_) => format!("{host}. AAAA {address}"),
    }));
    records
}
