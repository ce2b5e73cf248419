//! A download over the whole path (shim, vsock and proxy), beside the same `curl` on the host with nothing between.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::{fs, thread};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::rig::{Rig, turn};
use crate::running::Running;
use crate::{Error, KEY, Measure, Options, Report, SKEP};

const HTTPS: Measure = Measure::higher("egress-https", "MiB/s");
const HTTP: Measure = Measure::higher("egress-http", "MiB/s");

const NAME: &str = "upstream.test";

/// Measures a download with TLS and a secret, which the proxy opens and searches, and one with neither.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let (rig, mib) = (Rig::new(options)?, options.transfer_mib);
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
    fs::write(rig.path("upstream.pem"), cert.pem())?;
    #[allow(deprecated)] // The proxy's own provider, for the reason given there.
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    let tls = tls.with_single_cert(vec![cert.der().clone()], signing_key.serialize_der().try_into()?)?;
    let (https, http) = (upstream(Some(Arc::new(tls)), mib)?, upstream(None, mib)?);

    let mut colony = rig.skep_run(&format!(
        "--no-repo --secret KEY@{NAME} --upstream-ca upstream.pem --resolve {NAME}=127.0.0.1 --allow {NAME}:{https} \
         --resolve plain.test=127.0.0.1 --allow http://plain.test:{http} -- sh -e"
    ));
    let mut subjects = vec![(SKEP, Running::start(colony.env("KEY", KEY))?, String::new())];
    if skep_runner::find_program("curl").is_some() {
        let flags =
            format!("--cacert upstream.pem --resolve {NAME}:{https}:127.0.0.1 --resolve plain.test:{http}:127.0.0.1");
        subjects.push(("direct", Running::start(rig.command("sh", "-e").env("KEY", KEY))?, flags));
    }
    let turns = subjects.into_iter().map(|(subject, mut shell, flags)| {
        turn(subject, move || {
            let mut rate = |target: String| {
                let time = shell.time(&format!("curl -fsS -o /dev/null {flags} {target}"));
                time.map(|milliseconds| mib as f64 * 1e3 / milliseconds)
            };
            let secure = rate(format!(r#"-H "Authorization: Bearer $KEY" https://{NAME}:{https}/"#))?;
            Ok(vec![(HTTPS, secure), (HTTP, rate(format!("http://plain.test:{http}/"))?)])
        })
    });
    rig.rounds("egress", report, turns.collect())
}

/// Starts a server on loopback, and returns its port. With TLS, it answers only to the real key.
fn upstream(tls: Option<Arc<ServerConfig>>, mib: usize) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client reports a download that breaks.
            let _ = match tls.clone().map(ServerConnection::new) {
                Some(session) => session.map_or(Ok(()), |session| answer(StreamOwned::new(session, stream), KEY, mib)),
                None => answer(stream, "", mib),
            };
        }
    });
    Ok(port)
}

fn answer(mut stream: impl Read + Write, key: &str, mib: usize) -> io::Result<()> {
    let mut request = [0; 4096];
    let length = stream.read(&mut request)?;
    if String::from_utf8_lossy(&request[..length]).contains(key) {
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", mib << 20);
        let block: Vec<_> = (b' '..=b'~').cycle().take(1 << 20).collect();
        stream.write_all(head.as_bytes())?;
        (0..mib).try_for_each(|_| stream.write_all(&block))?;
    }
    stream.flush()
}
