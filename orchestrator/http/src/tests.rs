use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

/// Answers `/to/URL` with a redirect there, `/loop` with one to itself, and all else with the request's head.
fn serve(tls: Option<Arc<ServerConfig>>) -> String {
    fn answer(mut stream: impl Read + Write) {
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let path = head.split(' ').nth(1).unwrap_or_default();
        let _ = match path.strip_prefix("/to/").or(Some(path).filter(|path| *path == "/loop")) {
            Some(next) => write!(stream, "HTTP/1.1 307 \r\nlocation: {next}\r\ncontent-length: 0\r\n\r\n"),
            None => write!(stream, "HTTP/1.1 418 \r\ncontent-length: {}\r\n\r\n{head}", head.len()),
        };
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            match &tls {
                Some(tls) => answer(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream)),
                None => answer(stream),
            }
        }
    });
    url
}

#[test]
fn redirects_are_bounded_and_authorization_stays_with_its_origin() {
    let (client, here, there) = (Client::new(None).unwrap(), serve(None), serve(None));
    let head = |url: String| {
        let response = client.get_following(&url, &[("Authorization", "hush"), ("accept", "kept")])?;
        response.bytes(1000).map(|bytes| String::from_utf8(bytes).unwrap())
    };
    assert!(head(format!("{here}/to//end")).unwrap().contains("hush"));
    let moved = head(format!("{here}/to/{there}/end")).unwrap();
    assert!(moved.contains("kept") && !moved.contains("hush"), "{moved}");
    assert!(head(format!("{here}/loop")).unwrap_err().to_string().contains("more than 5 times"));
    assert_eq!(client.send("POST", &format!("{here}/loop"), &[], &[]).unwrap().status, 307);
    assert!(matches!(client.send("GET", &here, &[], &[]).unwrap().bytes(10), Err(Error::Unacceptable(..))));
    assert!(matches!(client.send("GET", &here, &[("a", "b\r\nc: d")], &[]), Err(Error::Invalid(_))));
}

#[test]
fn a_server_is_believed_only_by_a_named_root_and_cannot_lead_to_plain_http() {
    let folder = tempfile::tempdir().unwrap();
    let make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out certificate \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(make.split(' ')).current_dir(&folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let [key, pem] = ["key", "certificate"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let (chain, key) = (vec![CertificateDer::from_pem_slice(&pem).unwrap()], PrivateKeyDer::from_pem_slice(&key));
    let tls = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(chain, key.unwrap()).unwrap();
    let url = serve(Some(Arc::new(tls)));

    assert!(matches!(Client::new(None).unwrap().send("GET", &url, &[], &[]), Err(Error::Untrusted(..))));
    assert!(matches!(Client::new(Some(b"no PEM")), Err(Error::Invalid(_))));
    let client = Client::new(Some(&pem)).unwrap();
    assert_eq!(client.get_following(&url, &[]).unwrap().status, 418);
    assert!(matches!(client.get_following(&format!("{url}/to/{}", serve(None)), &[]), Err(Error::Unacceptable(..))));
}
