//! Names, addresses, certificates and parent proxies.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use rcgen::{BasicConstraints, CertificateParams, CertifiedKey, IsCa, KeyPair, date_time_ymd};
use skep_proxy::{Event, Parent, Refusal, Roots};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

type Log = Arc<Mutex<Vec<String>>>;

/// A rig that logs each lookup. The first gives 127.0.0.1, and later ones an address where nothing listens.
fn logging_lookups(upstream: &Upstream, rules: &[&str], parent: Option<Parent>) -> (Rig, Log) {
    let lookups = Log::default();
    let log = lookups.clone();
    let resolver = move |name: &str| {
        let mut log = log.lock().unwrap();
        log.push(name.to_owned());
        Ok(vec![Ipv4Addr::new(127, 0, 0, log.len() as u8).into()])
    };
    let rig =
        Rig::with(upstream, rules, |builder| parent.into_iter().fold(builder.resolver(resolver), |b, p| b.parent(p)));
    (rig, lookups)
}

#[tokio::test]
async fn a_denied_name_is_told_why_over_https_and_is_never_resolved() {
    let upstream = Upstream::answering(OK).await;
    let (rig, lookups) = logging_lookups(&upstream, &["allow GET other.test:PORT"], None);
    check(&rig.ask("GET /x?token=hidden", "").await, &["403", &format!("--allow api.test:{}", rig.port)], &["hidden"]);
    check(&exchange(rig.open("api.test"), "GET / HTTP/1.0\r\n\r\n").await, &["403", "--allow http://api.test:"], &[]);
    check(
        &exchange(rig.tls("other.test").await, "PUT /x HTTP/1.0\r\n\r\n").await,
        &["403", "--allow 'PUT other.test:"],
        &[],
    );
    assert_eq!(exchange(rig.open("other.test"), "SSH-2.0-client\r\n").await, "");
    check(&rig.proxy.summary().to_string(), &["refused https://api.test:", "--allow tcp://other.test:"], &["reached"]);
    assert!(lookups.lock().unwrap().is_empty() && upstream.connections() == 0);

    let events = rig.events();
    assert_eq!(serde_json::from_str::<Vec<Event>>(&serde_json::to_string(&events).unwrap()).unwrap(), events);
    assert_eq!(events.iter().filter(|event| event.is_refusal()).count(), 4);
}

#[tokio::test]
async fn an_allowed_name_that_resolves_to_a_private_address_is_refused() {
    let upstream = Upstream::answering(OK).await;
    for rule in ["allow *:PORT", "allow GET *.test:PORT", "bind KEY@api.test:PORT"] {
        check(
            &Rig::new(&upstream, &[rule]).ask("GET /", "").await,
            &["403", "private", "--allow https://api.test:"],
            &[],
        );
    }
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn a_kept_private_connection_does_not_serve_a_wildcard() {
    let rig = Rig::new(&Upstream::answering(OK).await, &["allow *.test:PORT", "allow api.test:PORT/open"]);
    check(&rig.ask("GET /open", "").await, &["200"], &[]);
    check(&rig.ask("GET /other", "").await, &["403"], &[]);
}

#[tokio::test]
async fn the_address_that_was_checked_is_the_one_dialled() {
    let (rig, lookups) =
        logging_lookups(&Upstream::answering(OK).await, &["allow GET api.test:PORT", "deny 127.0.0.2"], None);
    check(&rig.ask("GET /", "").await, &["200 OK"], &[]);
    assert_eq!(*lookups.lock().unwrap(), ["api.test"]);
}

#[tokio::test]
async fn the_next_address_is_tried_and_a_dead_upstream_gets_a_502() {
    let upstream = Upstream::answering(OK).await;
    for (lasts, expected) in [(&[2, 1][..], "200 OK"), (&[2], "cannot connect"), (&[], "cannot resolve")] {
        let resolver = move |_: &str| Ok(lasts.iter().map(|&last| Ipv4Addr::new(127, 0, 0, last).into()).collect());
        let rig = Rig::with(&upstream, &["allow GET api.test:PORT"], |builder| builder.resolver(resolver));
        check(&rig.ask("GET /", "").await, &[expected], &[]);
    }
}

#[tokio::test]
async fn a_malformed_destination_is_refused() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(&upstream, &["allow http://127.0.0.1:PORT", "allow http://api.test:PORT"]);
    for host in ["2130706433", "0x7f.1", "[api.test]", "api.test\0", "a@api.test"] {
        assert_eq!(exchange(rig.open(host), "GET / HTTP/1.0\r\n\r\n").await, "");
        let request = format!("CONNECT {host}:{} HTTP/1.1\r\n\r\n", rig.port);
        check(&exchange(rig.open_as_proxy_client(), request).await, &["403"], &[]);
    }
    assert_eq!((rig.refusal().await, upstream.connections()), (Refusal::BadDestination, 0));
}

#[tokio::test]
async fn a_server_name_that_differs_from_the_destination_is_refused() {
    let upstream = Upstream::answering(OK).await;
    for rule in ["bind KEY@api.test", "allow other.test:PORT"] {
        let rig = Rig::new(&upstream, &["allow api.test:PORT", rule]);
        let client = rig.secure(rig.open("api.test"), "other.test", "http/1.1").await;
        check(&exchange(client, "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n").await, &["403", "differs"], &[]);
    }
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn a_host_header_that_differs_is_refused_even_on_a_reused_connection() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(&upstream, &["allow api.test:PORT", "allow other.test:PORT", "bind KEY@api.test"]);
    let mut client = rig.tls("api.test").await;
    for (target, host, status) in [
        ("/", "API.Test.", "200"),
        ("/", "other.test", "403"),
        ("/", "api.test:1", "403"),
        ("/", "api.test\r\nHost: other.test", "403"),
        ("https://other.test/", "api.test", "403"),
        ("https://other.test@api.test/", "api.test", "403"),
    ] {
        let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nX-Api-Key: {}\r\n\r\n", rig.placeholder());
        client.write_all(request.as_bytes()).await.unwrap();
        check(&read_message(&mut client).await.unwrap(), &[&format!("HTTP/1.1 {status}")], &[]);
        assert_eq!(upstream.seen().is_empty(), status == "403");
    }
    for request in [Request::get("https://other.test/"), Request::get("https://api.test/").header("host", "other.test")]
    {
        assert_eq!(rig.http2().await.send_request(request.body(Fed::whole("")).unwrap()).await.unwrap().status(), 403);
    }
}

#[tokio::test]
async fn an_invalid_upstream_certificate_gets_a_502_and_no_request() {
    // The name, the last year, whether it is marked as a CA, whether it is trusted, and whether it is valid.
    let cases = [
        ("api.test", 2999, false, false, false),
        ("api.test", 2999, true, false, false),
        ("wrong.test", 2999, false, true, false),
        ("wrong.test", 2999, true, true, false),
        ("api.test", 2001, false, true, false),
        ("api.test", 2001, true, true, false),
        ("api.test", 2999, true, true, true),
    ];
    for (name, year, is_ca, is_trusted, is_valid) in cases {
        let (mut params, signing_key) =
            (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = date_time_ymd(year, 1, 1);
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        let identity = CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key };
        let upstream = Upstream::tls_as(acceptor(&identity, "http/1.1"), |mut stream| async move {
            read_message(&mut stream).await;
            stream.write_all(OK.as_bytes()).await.unwrap();
        });
        let roots = if is_trusted { &identity } else { &*IDENTITY }.cert.pem().parse().unwrap();
        let rig =
            Rig::with(&upstream.await, &["allow api.test:PORT", "bind KEY@api.test"], |builder| builder.roots(roots));
        let answer = rig.ask("GET /", &format!("X-Api-Key: {}\r\n", rig.placeholder())).await;
        check(&answer, if is_valid { &["200 OK"] } else { &["502", "certificate is invalid", "--upstream-ca"] }, &[]);
    }
}

#[test]
fn roots_are_read_as_editors_save_them_and_keep_no_key() {
    let clean: Roots = IDENTITY.cert.pem().parse().unwrap();
    let saved = format!("\u{feff}{}a note\n{}", IDENTITY.cert.pem(), IDENTITY.signing_key.serialize_pem())
        .replace('\n', "\r\n");
    assert_eq!(saved.parse::<Roots>().unwrap().to_string(), clean.to_string());
    assert_eq!(clean.to_string(), IDENTITY.cert.pem());
    for wrong in ["", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        assert!(wrong.parse::<Roots>().is_err());
    }
}

#[tokio::test]
async fn connect_leads_to_the_same_proxy() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(&upstream, &["allow 127.0.0.1:PORT", "bind KEY@127.0.0.1"]);
    let mut client = rig.open_as_proxy_client();
    client.write_all(format!("CONNECT 127.0.0.1:{} HTTP/1.1\r\nHost: x\r\n\r\n", rig.port).as_bytes()).await.unwrap();
    check(&read_message(&mut client).await.unwrap(), &["200"], &[]);
    let request = format!("GET / HTTP/1.0\r\nX-Api-Key: {}\r\n\r\n", rig.placeholder());
    check(&exchange(rig.secure(client, "127.0.0.1", "http/1.1").await, request).await, &["200 OK"], &[]);
    check(&upstream.seen(), &[REAL], &[]);
    for request in
        ["GET / HTTP/1.1\r\nHost: api.test\r\n\r\n", "GET https://api.test/ HTTP/1.1\r\n\r\n", "\x05\x01\x00"]
    {
        check(&exchange(rig.open_as_proxy_client(), request).await, &["400"], &[]);
    }
}

/// A parent proxy that wants a password, tunnels to loopback, and answers a plain request with its first line.
async fn be_parent(mut client: impl AsyncRead + AsyncWrite + Unpin) {
    let request = read_message(&mut client).await.unwrap();
    let line = request.lines().next().unwrap();
    if !request.contains(&format!("Proxy-Authorization: Basic {}", STANDARD.encode("me:p@ss"))) {
        exchange(client, "HTTP/1.1 407 No\r\n\r\n").await;
    } else if let Some(port) = line.strip_prefix("CONNECT api.test:") {
        let port = port.trim_end_matches(" HTTP/1.1").parse().unwrap();
        let mut upstream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\nVia: parent\r\n\r\n").await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
    } else {
        exchange(client, format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{line}", line.len())).await;
    }
}

#[tokio::test]
async fn a_parent_proxy_is_used_with_its_password_and_resolves_the_name() {
    let upstream = Upstream::answering(OK).await;
    for (scheme, parent) in [("http", Upstream::tcp(be_parent).await), ("https", Upstream::tls(be_parent).await)] {
        let url = format!("{scheme}://me:p%40ss@127.0.0.1:{}", parent.port);
        let rules = ["bind KEY@api.test:PORT", "allow http://api.test:PORT"];
        let (rig, lookups) = logging_lookups(&upstream, &rules, Some(Parent::new(&url, &url, "other.test").unwrap()));
        check(&rig.ask("GET /", &format!("X-Api-Key: {}\r\n", rig.placeholder())).await, &["200 OK"], &[]);
        check(&upstream.seen(), &[REAL], &["Proxy-Authorization"]);
        let line = format!("GET http://api.test:{}/x HTTP/1.1", rig.port);
        check(&exchange(rig.open_as_proxy_client(), format!("{line}\r\n\r\n")).await, &[&line], &[]);
        assert!(lookups.lock().unwrap().is_empty() && parent.connections() == 2);
    }
}

#[tokio::test]
async fn no_proxy_goes_around_the_parent_and_a_refusing_parent_is_named() {
    let (upstream, parent) = (Upstream::answering(OK).await, Upstream::tcp(be_parent).await);
    let url = format!("me:wrong-password@127.0.0.1:{}", parent.port);
    for (no_proxy, expected) in [("x, .TEST", "200 OK"), ("*", "200 OK"), ("", "parent proxy failed: it answered 407")]
    {
        let (rig, _) =
            logging_lookups(&upstream, &["allow GET api.test:PORT"], Some(Parent::new(&url, "", no_proxy).unwrap()));
        check(&rig.ask("GET /", "").await, &[expected], &["wrong-password"]);
    }
    for url in ["socks5://me:hidden@a:1", "http://me:hidden@a b", "ftp://a"] {
        check(&Parent::new(url, "", "").err().unwrap().to_string(), &["HTTPS_PROXY must be"], &["hidden"]);
    }
}
