//! HTTP/1.1, HTTP/2, gRPC, uploads and tunnels.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use rustls::HandshakeKind;
use skep_proxy::Event;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::rig::*;

/// Answers with the request's version, whether it has the real key, its cookies and the length of
/// its body.
async fn describe(request: Request<Incoming>) -> Response<Fed> {
    let (head, body) = request.into_parts();
    let has_key = head.headers.get("x-api-key").is_some_and(|key| key == REAL);
    let cookies = head.headers.get_all("cookie").iter().collect::<Vec<_>>();
    Response::new(Fed::whole(format!(
        "{:?} key={has_key} {cookies:?} {}",
        head.version,
        text(body).await.len()
    )))
}

#[tokio::test]
async fn an_http2_client_reaches_either_kind_of_upstream() {
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let upstream = Upstream::hyper(protocol, describe).await;
        let rig = Rig::guarding(&upstream);
        let mut client = rig.http2().await;
        let mut requests = JoinSet::new();
        for _ in 0..20 {
            let request = Request::post("https://api.test/").header("x-api-key", rig.placeholder());
            requests
                .spawn(client.send_request(request.body(Fed::whole(vec![0; 135_000])).unwrap()));
        }
        for response in requests.join_all().await {
            assert_eq!(
                text(response.unwrap().into_body()).await,
                format!("{version} key=true [] 135000")
            );
        }
        if protocol == "h2" {
            assert_eq!(upstream.connections(), 1);
        }
    }
}

#[tokio::test]
async fn split_cookies_are_joined_for_http1() {
    let rig = Rig::new(
        &Upstream::hyper("http/1.1", describe).await,
        &["allow POST api.test:PORT"],
    );
    let request = Request::post("https://api.test/")
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    let response = rig.ask_http2(request, Fed::whole("")).await;
    let answer = text(response.into_body()).await;
    assert_has(&answer, &[r#"["a=1; b=2"]"#]);
}

#[tokio::test]
async fn grpc_streams_both_ways_and_ends_with_its_trailers() {
    let upstream = Upstream::hyper("h2", |request: Request<Incoming>| async move {
        assert_eq!(request.headers()["te"], "trailers");
        assert_eq!(request.headers()["x-api-key"], REAL);
        let (frames, body) = Fed::new();
        let mut asked = request.into_body();
        tokio::spawn(async move {
            while let Some(Ok(frame)) = asked.frame().await {
                frames.send(frame).await.unwrap();
            }
            let trailers = [("grpc-status", "16"), ("grpc-message", REAL)]
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            frames
                .send(Frame::trailers(HeaderMap::from_iter(trailers)))
                .await
                .unwrap();
        });
        Response::builder()
            .header("content-type", "application/grpc")
            .body(body)
            .unwrap()
    });
    let rig = Rig::guarding(&upstream.await);
    let (frames, body) = Fed::new();
    let request = Request::post("https://api.test/a.B/C")
        .header("te", "trailers")
        .header("x-api-key", rig.placeholder());
    let mut answers = rig.ask_http2(request, body).await.into_body();

    let message =
        |text: &str| Bytes::from([&[0, 0, 0, 0, text.len() as u8], text.as_bytes()].concat());
    for (sent, expected) in [
        ("ends like a secret: made", "ends like a secret: made"),
        (REAL, rig.placeholder()),
    ] {
        frames.send(Frame::data(message(sent))).await.unwrap();
        assert_eq!(
            answers.frame().await.unwrap().unwrap().into_data().unwrap(),
            message(expected)
        );
    }
    drop(frames);
    let end = answers.collect().await.unwrap();
    assert_eq!(end.trailers().unwrap()["grpc-status"], "16");
    assert_eq!(end.trailers().unwrap()["grpc-message"], rig.placeholder());
}

#[tokio::test]
async fn clients_keep_their_connection_and_share_the_upstreams() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::guarding(&upstream);
    for _ in 0..3 {
        let answers = exchange(
            rig.tls("api.test").await,
            "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n".repeat(3),
        )
        .await;
        assert_eq!(answers.matches("200 OK").count(), 3);
    }
    assert_eq!(upstream.connections(), 1);
}

#[tokio::test]
async fn only_a_harmless_request_is_sent_again_when_a_kept_connection_closes() {
    let upstream = Upstream::tls(|mut stream| async move {
        // It answers the first request of a connection, and closes on the second.
        read_message(&mut stream).await;
        stream.write_all(OK.as_bytes()).await.unwrap();
        read_message(&mut stream).await;
    });
    let rig = Rig::guarding(&upstream.await);
    for (line, status) in [("GET /", "200"), ("GET /", "200"), ("POST /", "502")] {
        let answer = rig.ask(line, "").await;
        assert_has(&answer, &[status]);
    }
}

#[tokio::test]
async fn a_target_reaches_the_upstream_byte_for_byte() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(
        &upstream,
        &["allow api.test:PORT/@scope*", "bind KEY@api.test"],
    );
    for line in [
        "GET /@scope%2fname",
        "GET /@scope%2Fname//a+b?x=%7e&&y=[1]&z",
    ] {
        rig.ask(line, "").await;
        assert_has(&upstream.seen(), &[&format!("{line} HTTP/1.1")]);
    }
}

#[tokio::test]
async fn a_dot_segment_under_a_path_rule_never_reaches_the_upstream() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(
        &upstream,
        &["allow api.test:PORT/@scope*", "bind KEY@api.test"],
    );
    for line in ["GET /@scope/../admin", "GET /@scope/%2e%2e/admin"] {
        let answer = rig.ask(line, "").await;
        assert_has(&answer, &["403", "dot segment"]);
    }
    assert_eq!(upstream.seen(), "");
}

#[tokio::test]
async fn a_head_request_gets_the_length_and_no_body() {
    let rig =
        Rig::guarding(&Upstream::answering("HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n").await);
    let answer = rig.ask("HEAD /", "").await;
    assert_has(&answer, &["Content-Length: 77"]);
}

#[tokio::test]
async fn an_http_1_0_request_is_answered_in_http_1_0() {
    let rig = Rig::guarding(&Upstream::answering(OK).await);
    let answer = exchange(rig.tls("api.test").await, "GET / HTTP/1.0\r\n\r\n").await;
    assert_has(&answer, &["HTTP/1.0 200", "ok"]);
}

#[tokio::test]
async fn expect_100_continue_is_answered_before_the_body() {
    let rig = Rig::guarding(&Upstream::hyper("http/1.1", describe).await);
    let mut client = rig.tls("api.test").await;
    let head = "POST / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\n\
                Content-Length: 135000\r\n\r\n";
    client.write_all(head.as_bytes()).await.unwrap();
    let answer = read_message(&mut client).await.unwrap();
    assert_has(&answer, &["100 Continue"]);
    let answer = exchange(client, vec![b'x'; 135_000]).await;
    assert_has(&answer, &["200 OK", " 135000"]);
}

/// What the kernel's socket buffers may take, with room to spare.
const MOST_IN_FLIGHT: u64 = 64 << 20;

#[tokio::test]
async fn a_2_gib_chunked_upload_completes_with_little_in_flight() {
    let received = Arc::new(AtomicU64::new(0));
    let counted = received.clone();
    let upstream = Upstream::hyper("http/1.1", move |mut request: Request<Incoming>| {
        let counted = counted.clone();
        async move {
            while let Some(frame) = request.frame().await {
                let data = frame.unwrap().into_data().unwrap();
                counted.fetch_add(data.len() as u64, Ordering::Relaxed);
            }
            Response::new(Fed::whole("stored"))
        }
    });
    let rig = Rig::guarding(&upstream.await);
    let mut client = rig.tls("api.test").await;
    client
        .write_all(b"PUT / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n")
        .await
        .unwrap();
    let chunk = [&b"100000\r\n"[..], &vec![0; 1 << 20], b"\r\n"].concat();
    for sent in 0..2048 {
        assert!((sent << 20) - received.load(Ordering::Relaxed) < MOST_IN_FLIGHT);
        client.write_all(&chunk).await.unwrap();
    }
    let answer = exchange(client, "0\r\n\r\n").await;
    assert_has(&answer, &["stored"]);
    assert_eq!(received.load(Ordering::Relaxed), 2 << 30);
}

#[tokio::test]
async fn a_client_that_stops_reading_slows_its_upstream_and_no_other_request() {
    let sent = Arc::new(AtomicU64::new(0));
    let counted = sent.clone();
    let upstream = Upstream::tls(move |mut stream| {
        let counted = counted.clone();
        async move {
            while let Some(request) = read_message(&mut stream).await
                && !request.contains("/endless")
            {
                stream.write_all(OK.as_bytes()).await.unwrap();
            }
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            while stream.write_all(&vec![0; 1 << 20]).await.is_ok() {
                if counted.fetch_add(1 << 20, Ordering::Relaxed) >= MOST_IN_FLIGHT {
                    break;
                }
            }
        }
    });
    let rig = Rig::guarding(&upstream.await);
    let mut stalled = rig.tls("api.test").await;
    stalled
        .write_all(b"GET /endless HTTP/1.1\r\nHost: api.test\r\n\r\n")
        .await
        .unwrap();
    read_message(&mut stalled).await.unwrap();
    // All tasks share this thread, so each of these requests gives the download many turns.
    for _ in 0..200 {
        let answer = rig.ask("GET /", "").await;
        assert_has(&answer, &["200 OK"]);
    }
    assert!(sent.load(Ordering::Relaxed) < MOST_IN_FLIGHT);
}

#[tokio::test]
async fn an_origin_with_a_tunnel_rule_is_not_decrypted() {
    let rig = Rig::new(
        &Upstream::answering(OK).await,
        &["allow tunnel://api.test:PORT"],
    );
    let client = trusting(&IDENTITY.cert.pem(), "http/1.1")
        .connect("api.test".try_into().unwrap(), rig.open("API.Test."));
    assert_eq!(
        exchange(client.await.unwrap(), "GET / HTTP/1.1\r\n\r\n").await,
        OK
    );
    assert!(matches!(rig.events()[..], [Event::Tunnelled { .. }]));
}

#[tokio::test]
async fn a_raw_port_lets_the_server_speak_first_and_passes_a_half_close() {
    let upstream = Upstream::tcp(|mut stream| async move {
        stream.write_all(b"220 ready\n").await.unwrap();
        let (mut from, mut to) = stream.split();
        tokio::io::copy(&mut from, &mut to).await.unwrap();
        to.write_all(b" and after the end").await.unwrap();
    });
    let rig = Rig::new(&upstream.await, &["allow tcp://api.test:PORT"]);
    let mut client = rig.open("api.test");
    assert_eq!(read_until(&mut client, "\n").await.unwrap(), "220 ready\n");
    assert_eq!(exchange(client, "echo").await, "echo and after the end");
}

#[tokio::test]
async fn a_tunnel_carries_bulk_both_ways_at_once() {
    let upstream = Upstream::tcp(|mut stream| async move {
        let (mut from, mut to) = stream.split();
        tokio::io::copy(&mut from, &mut to).await.unwrap();
    });
    let rig = Rig::new(&upstream.await, &["allow tcp://api.test:PORT"]);
    let (mut from, mut to) = tokio::io::split(rig.open("api.test"));
    let sent: Vec<_> = (0..4u32 << 20).flat_map(u32::to_le_bytes).collect();
    let mut echoed = Vec::new();
    let sending = async { to.write_all(&sent).await.and(to.shutdown().await) };
    tokio::try_join!(sending, from.read_to_end(&mut echoed)).unwrap();
    assert!(echoed == sent);
}

#[tokio::test]
async fn a_websocket_to_a_host_without_a_secret_passes_as_it_is() {
    let upstream = Upstream::tls(|mut stream| async move {
        let request = read_message(&mut stream).await.unwrap();
        assert_has(&request, &["permessage-deflate"]);
        stream
            .write_all(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            .await
            .unwrap();
        echo(stream).await;
    });
    let mut client = Rig::new(&upstream.await, &["allow api.test:PORT"])
        .tls("api.test")
        .await;
    let asked =
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate";
    client
        .write_all(format!("GET / HTTP/1.1\r\n{asked}\r\n\r\nfirst").as_bytes())
        .await
        .unwrap();
    let answer = read_until(&mut client, "first").await.unwrap();
    assert_has(&answer, &["101"]);
    assert_eq!(exchange(client, "last").await, "last");
}

#[tokio::test]
async fn only_a_websocket_may_be_upgraded_to() {
    let upstream = Upstream::answering(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    )
    .await;
    let rig = Rig::new(&upstream, &["allow GET api.test:PORT"]);
    for protocol in ["h2c", "websocket, h2c"] {
        let answer = rig
            .ask(
                "GET /",
                &format!("Connection: Upgrade\r\nUpgrade: {protocol}\r\n"),
            )
            .await;
        assert_has(&answer, &["502"]);
        let seen = upstream.seen();
        assert_has(&seen, &["GET"]);
        assert_lacks(&seen, &["h2c"]);
    }
}

#[tokio::test]
async fn a_returning_client_resumes_its_tls_session() {
    let rig = Rig::guarding(&Upstream::answering(OK).await);
    let connector = trusting(rig.proxy.ca_pem(), "http/1.1");
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let client = connector
            .connect("api.test".try_into().unwrap(), rig.open("api.test"))
            .await
            .unwrap();
        assert_eq!(client.get_ref().1.handshake_kind(), Some(kind));
        exchange(client, "GET / HTTP/1.0\r\n\r\n").await;
    }
}

#[tokio::test]
async fn bytes_that_follow_a_response_answer_no_later_request() {
    let upstream = Upstream::answering(format!("{OK}HTTP/1.1 204 Stray\r\n\r\n")).await;
    let rig = Rig::guarding(&upstream);
    for _ in 0..2 {
        assert_has(&rig.ask("POST /", "").await, &["200 OK"]);
    }
    assert_eq!(upstream.connections(), 2);
}

#[tokio::test]
async fn an_upstream_may_answer_while_the_body_still_comes() {
    let upstream = Upstream::tls(|mut stream| async move {
        read_until(&mut stream, "\r\n\r\n").await;
        let head = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n";
        stream.write_all(head.as_bytes()).await.unwrap();
        echo(stream).await;
    });
    let mut client = Rig::guarding(&upstream.await).tls("api.test").await;
    let head = "PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\n";
    client.write_all(head.as_bytes()).await.unwrap();
    assert_has(
        &read_until(&mut client, "\r\n\r\n").await.unwrap(),
        &["200 OK"],
    );
    assert_eq!(exchange(client, "!!!!").await, "!!!!");
}

#[tokio::test]
async fn the_body_of_a_refused_request_is_never_taken_for_a_request() {
    let upstream = Upstream::answering(OK).await;
    let rig = Rig::new(&upstream, &["allow api.test:PORT/open*"]);
    let inner = "GET /open/inner HTTP/1.1\r\n\r\n";
    let length = inner.len();
    for expect in ["", "Expect: 100-continue\r\n"] {
        let requests = format!(
            "PUT /closed HTTP/1.1\r\n{expect}Content-Length: {length}\r\n\r\n{inner}\
             GET /open/next HTTP/1.1\r\n\r\n"
        );
        let answers = exchange(rig.tls("api.test").await, requests).await;
        assert_has(&answers, &["403"]);
        // A client that was not asked for its body is not trusted to have sent it.
        assert_eq!(answers.contains("200 OK"), expect.is_empty());
        assert_lacks(&upstream.seen(), &["inner"]);
    }
}

#[tokio::test]
async fn a_tunnel_between_sockets_carries_bulk_both_ways_in_order() {
    let upstream = Upstream::tcp(echo).await;
    let rig = Rig::new(&upstream, &["allow tcp://api.test:PORT"]);
    let (mut client, stream) = tokio::net::UnixStream::pair().unwrap();
    tokio::spawn(async move { rig.proxy.serve("api.test", rig.port, stream).await });

    let sent = Vec::from_iter((0..251).cycle().take(32 << 20));
    let mut received = Vec::new();
    let (mut from, mut to) = client.split();
    let sending = async { to.write_all(&sent).await.and(to.shutdown().await) };
    tokio::try_join!(sending, from.read_to_end(&mut received)).unwrap();
    assert!(received == sent);
}
