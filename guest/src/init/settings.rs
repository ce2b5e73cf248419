//! The files that tell programs the guest's name, its resolver, and whom to trust. What was written
//! ahead of the boot message is written again only if that asks for something else.

use std::io;
use std::net::IpAddr;

use super::Context;
use super::rewrite::replace;
use super::trust::{Trust, Variables};
use crate::protocol::{DEFAULT_HOSTNAME, Setup};

/// What has been written so far.
pub(super) struct Settings {
    resolver: IpAddr,
    hostname: Option<String>,
    /// The stores, with room for a CA that is not known yet.
    prepared: Option<Trust>,
    /// The CA that is trusted, with its variables.
    trusted: Option<(String, Variables)>,
}

impl Settings {
    pub fn new(resolver: IpAddr) -> Self {
        Self {
            resolver,
            hostname: None,
            prepared: None,
            trusted: None,
        }
    }

    /// Writes what most guests have: the default name, and stores with room for one certificate.
    pub fn prepare(&mut self) -> io::Result<()> {
        self.name(DEFAULT_HOSTNAME)?;
        self.prepared = Some(Trust::prepare(1)?);
        Ok(())
    }

    /// Writes the files, and returns the variables that point programs at the CA.
    pub fn apply(mut self, setup: &Setup) -> io::Result<Variables> {
        self.name(&setup.hostname)?;
        self.trust(&setup.ca_pem)
    }

    pub fn trust(&mut self, ca_pem: &str) -> io::Result<Variables> {
        if let Some((trusted, variables)) = self.trusted.take()
            && trusted == ca_pem
        {
            self.trusted = Some((trusted, variables.clone()));
            return Ok(variables);
        }
        let variables = Trust::install(self.prepared.take(), ca_pem)?;
        self.trusted = Some((ca_pem.to_owned(), variables.clone()));
        Ok(variables)
    }

    fn name(&mut self, name: &str) -> io::Result<()> {
        if self.hostname.as_deref() == Some(name) {
            return Ok(());
        }
        rustix::system::sethostname(name.as_bytes()).context("set the host name")?;
        replace("/etc/hostname", &format!("{name}\n"))?;
        let hosts = format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {name}\n");
        replace("/etc/hosts", &hosts)?;
        replace(
            "/etc/resolv.conf",
            &format!("nameserver {}\n", self.resolver),
        )?;
        self.hostname = Some(name.to_owned());
        Ok(())
    }
}
