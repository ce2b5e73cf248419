//! A port of the host's loopback that leads into a colony.

use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// `PORT[:GUEST_PORT]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) host: u16,
    pub(crate) guest: u16,
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, guest) = text.split_once(':').unwrap_or((text, text));
        let number = |text: &str| text.trim().parse().ok().map(NonZeroU16::get);
        let port = number(host).zip(number(guest)).map(|(host, guest)| Self { host, guest });
        port.ok_or_else(|| format!("{text:?} is not a port; write PORT or PORT:GUEST_PORT, each from 1 to 65535"))
    }
}

impl Port {
    pub(crate) fn listen(self) -> Result<TcpListener> {
        let Self { host, guest } = self;
        TcpListener::bind((Ipv4Addr::LOCALHOST, host)).map_err(|cause| {
            Error::usage(format_args!(
                "cannot listen on 127.0.0.1:{host}: {cause}; take another with --port PORT:{guest}"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Port;

    #[test]
    fn a_port_is_one_number_or_two_and_never_an_address() {
        assert_eq!(" 80\n".parse(), Ok(Port { host: 80, guest: 80 }));
        assert_eq!("8080:80".parse(), Ok(Port { host: 8080, guest: 80 }));
        assert!(["", "0", "1:", "65536", "0.0.0.0:80", "1:2:3"].iter().all(|text| text.parse::<Port>().is_err()));
    }
}
