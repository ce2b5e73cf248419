//! The line with which HAProxy starts a connection, to say whose it is: version 1 of its PROXY
//! protocol.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use tokio::io::{AsyncRead, AsyncReadExt};

/// The protocol's own limit.
const MAX_LINE: usize = 107;
const START: &[u8] = b"PROXY ";

/// The part of an IPv6 address that names a network. One client can use any address in it.
const NETWORK_MASK: u128 = !0 << 64;

/// Reads the line and nothing after it. Returns the client's address, or for IPv6 its network.
pub(crate) async fn read_client(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<IpAddr> {
    let missing = || io::Error::other("the relay names no client; HAProxy needs `send-proxy`");
    let mut line = vec![0; START.len()];
    stream.read_exact(&mut line).await?;
    if line != START {
        return Err(missing());
    }
    while !line.ends_with(b"\r\n") {
        if line.len() == MAX_LINE {
            return Err(missing());
        }
        line.push(stream.read_u8().await?);
    }
    client_in(&line).ok_or_else(missing)
}

/// `line` is `PROXY FAMILY CLIENT RELAY CLIENT-PORT RELAY-PORT`.
fn client_in(line: &[u8]) -> Option<IpAddr> {
    let client = str::from_utf8(line).ok()?.split(' ').nth(2)?;
    Some(match client.parse::<IpAddr>().ok()?.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & NETWORK_MASK).into(),
        address => address,
    })
}

/// Panics if reading a line from `bytes` takes more than the line.
#[cfg(fuzzing)]
pub fn fuzz_proxy_line(bytes: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let mut rest = bytes;
    let client = runtime.unwrap().block_on(read_client(&mut rest));
    let taken = &bytes[..bytes.len() - rest.len()];
    assert!(taken.len() <= MAX_LINE);
    assert!(client.is_err() || taken.ends_with(b"\r\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_follows_the_line_stays_unread() {
        let mut stream = &b"PROXY TCP4 192.0.2.7 192.0.2.1 50000 443\r\nrest"[..];
        read_client(&mut stream).await.unwrap();
        assert_eq!(stream, b"rest");
    }

    #[test]
    fn the_addresses_of_one_ipv6_network_are_one_client() {
        let client = client_in(b"PROXY TCP6 2001:db8:0:1::7 2001:db8::1 50000 443\r\n");
        assert_eq!(client, "2001:db8:0:1::".parse().ok());
    }

    #[tokio::test]
    async fn a_line_that_is_too_long_is_refused() {
        let line = format!("PROXY TCP4 192.0.2.7 {}\r\n", "1".repeat(MAX_LINE));
        assert!(read_client(&mut line.as_bytes()).await.is_err());
    }
}
