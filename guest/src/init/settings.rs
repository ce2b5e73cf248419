//! The files that tell programs the guest's name, its resolver, and whom to trust.

use std::fs;
use std::io;
use std::path::Path;

use super::shim::RESOLVER;
use super::{Context, root};
use crate::protocol::Setup;

/// Here the host's CA survives `update-ca-certificates`.
pub(super) const CA_FILE: &str = "/usr/local/share/ca-certificates/skep.crt";
/// The system bundle of Debian and Alpine, of Fedora, and of SUSE. An image with none gets the first.
pub(super) const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

/// Returns the variables that point programs at the CA.
pub(super) fn apply(setup: &Setup) -> io::Result<Vec<(&'static str, &'static str)>> {
    let name = &setup.hostname;
    rustix::system::sethostname(name.as_bytes()).context("set the host name")?;
    replace("/etc/hostname", &format!("{name}\n"))?;
    replace("/etc/hosts", &format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {name}\n"))?;
    replace("/etc/resolv.conf", &format!("nameserver {RESOLVER}\n"))?;
    root::make_folder("/root")?;

    let earlier = read(CA_FILE);
    if setup.ca_pem.is_empty() && earlier.is_empty() {
        return Ok(Vec::new());
    }
    let bundle = BUNDLES.into_iter().find(|path| Path::new(path).is_file()).unwrap_or(BUNDLES[0]);
    let (mut trusted, ca) = (read(bundle), format!("{}\n", setup.ca_pem.trim()));
    // A scratch disk that was used before still holds the CA of that run.
    if !earlier.trim().is_empty() {
        trusted = trusted.replace(earlier.trim(), "");
    }
    trusted.truncate(trusted.trim_end().len());
    trusted.extend(["\n", &ca]);
    // Appending would have the overlay copy the file and wait for the host's disk. Other paths may link to it.
    let target = fs::canonicalize(bundle).ok().filter(|target| target.is_file());
    replace(target.as_deref().and_then(Path::to_str).unwrap_or(bundle), &trusted)?;
    replace(CA_FILE, &ca)?;
    let variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].map(|name| (name, bundle));
    Ok(variables.into_iter().chain([("NODE_EXTRA_CA_CERTS", CA_FILE)]).collect())
}

/// Anything but a regular file, such as a FIFO from an earlier run, reads as empty.
fn read(path: &str) -> String {
    let bytes = if Path::new(path).is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Writes a new file in place of whatever is at `path`: images often have a link there, to a service that is not running.
fn replace(path: &str, content: &str) -> io::Result<()> {
    path.rsplit_once('/').map_or(Ok(()), |(folder, _)| root::make_folder(folder))?;
    let _ = fs::remove_file(path);
    fs::write(path, content).context(format_args!("write {path}"))
}
