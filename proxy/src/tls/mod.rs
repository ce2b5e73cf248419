//! TLS towards clients and upstreams.
//!
//! rustls does each `handshake`, and derives every key. The records after that are opened and
//! sealed here, because its own streams copy each byte four times on the way through. This way, a
//! byte is decrypted where it was read, and copied once to be encrypted.

mod handshake;
mod reading;
mod record;
#[cfg(any(test, fuzzing))]
mod testing;
#[cfg(test)]
mod tests;
mod writing;

use std::io;

use rustls::{Error, ExtractedSecrets, ProtocolVersion, SupportedCipherSuite};

use self::handshake::Secrets;
pub(crate) use self::handshake::{accept, connect};
use self::reading::Reading;
use self::record::Keys;
#[cfg(any(test, fuzzing))]
pub(crate) use self::testing::fuzz_records;
use self::writing::Writing;
use crate::wire::Wire;

/// A connection whose handshake is over.
pub(crate) struct Tls {
    wire: Wire,
    secrets: Secrets,
    version: ProtocolVersion,
    reading: Reading,
    writing: Writing,
    /// Whether the handshake agreed on HTTP/2.
    pub(crate) is_http2: bool,
}

impl Tls {
    fn new(
        wire: Wire,
        keys: ExtractedSecrets,
        secrets: Secrets,
        is_http2: bool,
    ) -> Result<Self, Error> {
        let suite = secrets.suite();
        let version = suite.version().version;
        let records_for_each_key = match suite {
            SupportedCipherSuite::Tls12(suite) => suite.common.confidentiality_limit,
            SupportedCipherSuite::Tls13(suite) => suite.common.confidentiality_limit,
        };
        Ok(Self {
            wire,
            secrets,
            version,
            reading: Reading::new(Keys::new(keys.rx, version)?),
            writing: Writing::new(Keys::new(keys.tx, version)?, records_for_each_key),
            is_http2,
        })
    }
}

fn invalid(error: Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
