//! A download over the whole path (shim, vsock and proxy), beside the same `curl` on the host with
//! nothing between.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::{fs, thread};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::install::Install;
use crate::rig::{Rig, Turn, times_between_dates, turn};
use crate::running::Running;
use crate::{Error, KEY, Measure, Options, Report};

const HTTPS: Measure = Measure::higher("egress-https", "MiB/s");
const HTTP: Measure = Measure::higher("egress-http", "MiB/s");

const CURL: &str = "curl -fsS -o /dev/null";
const NAME: &str = "upstream.test";
/// The name under which a guest of microsandbox reaches the host.
const MICROSANDBOX_HOST: &str = "host.microsandbox.internal";

/// Measures a download with TLS and a secret, which the proxy opens and searches, and one with
/// neither.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = Rig::new(options)?;
    let mib = options.transfer_mib;
    let https = upstream(Some(tls_config(&rig)?), mib)?;
    let http = upstream(None, mib)?;
    let download = Download { https, http, mib };

    let words = format!(
        "--no-repo --secret KEY@{NAME} --upstream-ca upstream.pem --resolve {NAME}=127.0.0.1 --allow {NAME}:{https} \
         --resolve plain.test=127.0.0.1 --allow http://plain.test:{http} -- sh -e"
    );
    let installs = Install::all(&rig)?;
    let mut turns = Vec::new();
    for skep in &installs {
        let guest_shell = Running::start(skep.run(&words).env("KEY", KEY))?;
        turns.push(download.turn(skep.subject, guest_shell, String::new()));
    }
    if has_default_route() {
        turns.extend(download.microsandbox_turn(&rig)?);
    } else if options.microsandbox.is_some() {
        report.note(
            "microsandbox is left out of the downloads: it has no network on a host with no \
             default route, such as a lab",
        );
    }
    if skep_runner::find_program("curl").is_some() {
        let flags = format!(
            "--cacert upstream.pem --resolve {NAME}:{https}:127.0.0.1 --resolve plain.test:{http}:127.0.0.1"
        );
        let host_shell = Running::start(rig.command("sh", "-e").env("KEY", KEY))?;
        turns.push(download.turn("direct", host_shell, flags));
    }
    rig.rounds("egress", report, turns)
}

fn has_default_route() -> bool {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let mut destinations = routes.lines().map(|route| route.split('\t').nth(1));
    destinations.any(|destination| destination == Some("00000000"))
}

/// What each subject fetches: `mib` MiB from each of two ports.
#[derive(Clone, Copy)]
struct Download {
    https: u16,
    http: u16,
    mib: usize,
}

impl Download {
    /// A turn that runs `curl` with `flags` in `shell`, once for each port.
    fn turn(self, subject: &str, mut shell: Running, flags: String) -> Turn<'_> {
        let Self { https, http, .. } = self;
        let with_key =
            format!(r#"{flags} -H "Authorization: Bearer $KEY" https://{NAME}:{https}/"#);
        let plain = format!("{flags} http://plain.test:{http}/");
        turn(subject, move || {
            Ok(vec![
                (HTTPS, self.rate(&mut shell, &with_key)?),
                (HTTP, self.rate(&mut shell, &plain)?),
            ])
        })
    }

    /// The same in microsandbox, if it is a peer. It too decrypts, and puts the key in.
    fn microsandbox_turn(self, rig: &Rig) -> Result<Option<Turn<'static>>, Error> {
        let Self { https, http, mib } = self;
        let host = MICROSANDBOX_HOST;
        let Some(mut command) = rig.microsandbox(&format!(
            "--net host --tls-intercept --tls-intercept-port {https} \
             --tls-upstream-ca-cert upstream.pem --secret KEY@{host} -- sh -ec"
        ))?
        else {
            return Ok(None);
        };
        command.env("KEY", KEY).arg(format!(
            r#"curl --version >/dev/null; date +%s%N
            {CURL} -H "Authorization: Bearer $KEY" https://{host}:{https}/; date +%s%N
            {CURL} http://{host}:{http}/; date +%s%N"#
        ));
        Ok(Some(turn("microsandbox", move || {
            let rates = times_between_dates(&mut command)?.map(|time| mib as f64 * 1e3 / time);
            let [https, http] = rates;
            Ok(vec![(HTTPS, https), (HTTP, http)])
        })))
    }

    /// Runs `curl` with `arguments`, and returns MiB a second.
    fn rate(self, shell: &mut Running, arguments: &str) -> Result<f64, Error> {
        let milliseconds = shell.time(&format!("{CURL} {arguments}"))?;
        Ok(self.mib as f64 * 1e3 / milliseconds)
    }
}

/// The server's TLS settings, with a new certificate that is saved as `upstream.pem` for clients.
fn tls_config(rig: &Rig) -> Result<Arc<ServerConfig>, Error> {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed([NAME, MICROSANDBOX_HOST].map(String::from))?;
    fs::write(rig.path("upstream.pem"), cert.pem())?;

    #[allow(deprecated)] // The proxy's own provider, for the reason given there.
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![cert.der().clone()],
            signing_key.serialize_der().try_into()?,
        )?;
    Ok(Arc::new(config))
}

/// Starts a server on loopback, and returns its port. With TLS, it answers only to the real key.
fn upstream(tls: Option<Arc<ServerConfig>>, mib: usize) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client reports a download that breaks.
            let _ = serve(stream, tls.clone(), mib);
        }
    });
    Ok(port)
}

fn serve(stream: TcpStream, tls: Option<Arc<ServerConfig>>, mib: usize) -> io::Result<()> {
    let Some(config) = tls else {
        return answer(stream, "", mib);
    };
    let session = ServerConnection::new(config).map_err(io::Error::other)?;
    answer(StreamOwned::new(session, stream), KEY, mib)
}

/// Reads one request, and sends `mib` MiB if it contains `key`.
fn answer(mut stream: impl Read + Write, key: &str, mib: usize) -> io::Result<()> {
    let mut request = [0; 4096];
    let length = stream.read(&mut request)?;
    if String::from_utf8_lossy(&request[..length]).contains(key) {
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            mib << 20
        );
        let block: Vec<_> = (b' '..=b'~').cycle().take(1 << 20).collect();
        stream.write_all(head.as_bytes())?;
        for _ in 0..mib {
            stream.write_all(&block)?;
        }
    }
    stream.flush()
}
