//! Makes programs trust the host's CA. Variables point them at it, since those also reach a program
//! that is installed later with roots of its own.

mod certificate;
mod java;
mod nss;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rustix::mount::MountFlags;

use self::certificate::Certificate;
use super::rewrite::{read, replace, replace_link_target};
use super::{Context, mount};

/// Where the host's CA is kept by itself. `update-ca-certificates` reads this folder, so the CA
/// survives a rebuild of the bundle.
pub(super) const CA_FILE: &str = "/usr/local/share/ca-certificates/skep.crt";
/// The folder that Fedora's `update-ca-trust` reads instead.
const FEDORA_ANCHORS: &str = "/etc/pki/ca-trust/source/anchors";
/// The system bundle of Debian and Alpine, of Fedora, and of SUSE. An image with none gets the
/// first.
pub(super) const BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Holds the stores of Java and NSS. It is in memory, as each boot has another CA.
pub const STORES: &str = "/run/skep/trust";
/// Every JVM reads its options from this variable, and takes the last value of each.
pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const USE_JAVA_STORE: &str = "-Djavax.net.ssl.trustStore=/run/skep/trust/cacerts";
/// The entry of a user's `pkcs11.txt` that adds the NSS store to their own.
pub(super) const NSS_MODULE: &str = "\nlibrary=libsoftokn3.so\nname=skep\n\
    parameters=configdir='sql:/run/skep/trust' flags=readOnly,noKeyDB,noModDB\n\n";

/// These name a file that takes the place of a program's roots.
///
/// `AWS_CA_BUNDLE` is left out: the AWS CLI falls back on `REQUESTS_CA_BUNDLE`.
const BUNDLE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
];
/// These name a file that adds to a program's roots.
const CA_VARIABLES: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

/// The variables that name a file with the host's CA.
pub fn file_variables() -> impl Iterator<Item = &'static str> {
    BUNDLE_VARIABLES.into_iter().chain(CA_VARIABLES)
}

/// For a guest that may not change the system's files: writes the CA, and a bundle that includes it,
/// to `folder`. Returns the variables that name them.
pub(super) fn install_apart(folder: &str, ca_pem: &str) -> io::Result<Vec<(&'static str, String)>> {
    let ca_file = format!("{folder}/ca.crt");
    let bundle = format!("{folder}/bundle.crt");
    fs::create_dir(folder)?;
    fs::write(&ca_file, ca_pem)?;
    fs::write(&bundle, format!("{}\n{ca_pem}", read(system_bundle())))?;

    let mut variables = Vec::from(BUNDLE_VARIABLES.map(|name| (name, bundle.clone())));
    variables.extend(CA_VARIABLES.map(|name| (name, ca_file.clone())));
    Ok(variables)
}

fn system_bundle() -> &'static str {
    let found = BUNDLES.into_iter().find(|path| Path::new(path).is_file());
    found.unwrap_or(BUNDLES[0])
}

/// Variables, each with its value.
pub(super) type Variables = Vec<(&'static str, &'static str)>;

/// The stores, with the image's own roots in them and no CA of the host's yet. Writing those roots
/// is most of the work, and a template has it done.
pub(super) struct Trust {
    bundle: &'static str,
    /// Java's store takes the place of its roots, so it has the whole bundle.
    java: java::Store,
    /// How many certificates `java` still lacks.
    room: usize,
}

impl Trust {
    pub fn prepare(room: usize) -> io::Result<Self> {
        let bundle = system_bundle();
        let mut roots = read(bundle);
        // A scratch disk that was used before still holds the CA of that run.
        let earlier = read(CA_FILE);
        if !earlier.trim().is_empty() {
            roots = roots.replace(earlier.trim(), "");
        }
        roots.truncate(roots.trim_end().len());
        roots.push('\n');
        // The bundle is written anew, because appending to the image's would make the overlay copy
        // the file and wait for the host's disk.
        replace_link_target(bundle, &roots)?;

        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("tmpfs", "trust", STORES, flags, c"mode=755")?;
        let roots = Certificate::all_in(&roots);
        let mut java = java::Store::create(&Path::new(STORES).join("cacerts"), roots.len() + room)
            .context("write Java's store")?;
        java.add(&roots).context("write Java's store")?;
        Ok(Self { bundle, java, room })
    }

    /// Has `ca_pem` trusted in place of any earlier CA, and returns the variables for that. It uses
    /// the stores that were `prepared`, if they have the right room.
    pub fn install(prepared: Option<Self>, ca_pem: &str) -> io::Result<Variables> {
        if ca_pem.is_empty() && read(CA_FILE).is_empty() {
            return Ok(Vec::new());
        }
        let ca = format!("{}\n", ca_pem.trim());
        let certificates = Certificate::all_in(&ca);
        let Self {
            bundle, mut java, ..
        } = match prepared {
            Some(trust) if trust.room == certificates.len() => trust,
            _ => Self::prepare(certificates.len())?,
        };

        // This comes first: it is how a later boot knows what to take out of the bundle.
        replace(CA_FILE, &ca)?;
        File::options()
            .append(true)
            .open(bundle)
            .and_then(|mut file| file.write_all(ca.as_bytes()))
            .context(format_args!("write {bundle}"))?;
        if Path::new(FEDORA_ANCHORS).is_dir() {
            replace(&format!("{FEDORA_ANCHORS}/skep.crt"), &ca)?;
        }
        java.add(&certificates)
            .and_then(|()| java.finish())
            .context("write Java's store")?;
        // The store of NSS only adds to its roots.
        fs::write(format!("{STORES}/cert9.db"), nss::database(&certificates))
            .context("write the store of NSS")?;

        let mut variables = vec![(JAVA_OPTIONS, USE_JAVA_STORE)];
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, bundle)));
        variables.extend(CA_VARIABLES.map(|name| (name, CA_FILE)));
        Ok(variables)
    }
}

#[cfg(test)]
mod tests;
