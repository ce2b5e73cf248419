use rustls::{ContentType, ProtocolVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::Tls;
use super::testing::{SETTINGS, Settings, name, wire};

/// Odd, so that records arrive in pieces.
const IN_FLIGHT: usize = 7001;

/// This crate's end as the server and as the client, each with rustls's own stream at the other.
async fn with_rustls(settings: &Settings) -> [(Tls, TlsStream<DuplexStream>); 2] {
    let (ours, theirs) = tokio::io::duplex(IN_FLIGHT);
    let (our_server, their_client) = tokio::try_join!(
        super::accept(wire(ours), settings.server.clone()),
        TlsConnector::from(settings.client.clone()).connect(name(), theirs)
    )
    .unwrap();
    let (ours, theirs) = tokio::io::duplex(IN_FLIGHT);
    let (our_client, their_server) = tokio::try_join!(
        super::connect(wire(ours), settings.client.clone(), name()),
        TlsAcceptor::from(settings.server.clone()).accept(theirs)
    )
    .unwrap();
    [
        (our_server, their_client.into()),
        (our_client, their_server.into()),
    ]
}

/// Sends 300,000 bytes and closes, and checks that just those arrive.
async fn pass(from: &mut (impl AsyncWrite + Unpin), to: &mut (impl AsyncRead + Unpin)) {
    let sent = Vec::from_iter((0..251).cycle().take(300_000));
    let mut received = Vec::new();
    let sending = async { from.write_all(&sent).await.and(from.shutdown().await) };
    tokio::try_join!(sending, to.read_to_end(&mut received)).unwrap();
    assert!(received == sent);
}

/// What `to` reads once `from` has flushed and gone, and whether that ends well.
async fn outcome(mut from: Tls, mut to: Tls) -> (String, bool) {
    from.flush().await.unwrap();
    drop(from);
    let mut received = Vec::new();
    let ended = to.read_to_end(&mut received).await;
    (String::from_utf8(received).unwrap(), ended.is_ok())
}

#[tokio::test]
async fn each_cipher_suite_works_with_rustls_on_either_side() {
    assert_eq!(SETTINGS.len(), 6);
    for settings in &*SETTINGS {
        for (mut ours, mut theirs) in with_rustls(settings).await {
            pass(&mut ours, &mut theirs).await;
            pass(&mut theirs, &mut ours).await;
        }
    }
}

#[tokio::test]
async fn a_key_update_is_followed_and_answered() {
    for (mut ours, mut theirs) in with_rustls(&SETTINGS[0]).await {
        match &mut theirs {
            TlsStream::Client(tls) => tls.get_mut().1.refresh_traffic_keys().unwrap(),
            TlsStream::Server(tls) => tls.get_mut().1.refresh_traffic_keys().unwrap(),
        }
        pass(&mut theirs, &mut ours).await;
        assert!(ours.writing.owes_key_update);
        pass(&mut ours, &mut theirs).await;
        assert!(!ours.writing.owes_key_update);
    }
}

#[tokio::test]
async fn no_key_seals_more_records_than_its_limit() {
    for settings in &*SETTINGS {
        for (mut ours, mut theirs) in with_rustls(settings).await {
            ours.writing.records_for_each_key = 5;
            if ours.version == ProtocolVersion::TLSv1_3 {
                pass(&mut ours, &mut theirs).await;
            } else {
                ours.write_all(&[0; 100_000]).await.unwrap_err();
            }
            assert!(ours.writing.keys.sequence <= 5);
        }
    }
}

#[tokio::test]
async fn a_record_with_any_byte_changed_gives_no_data() {
    for settings in &*SETTINGS {
        // The shortest of these records has 27 bytes.
        for at in 0..27 {
            let (mut from, to) = settings.pair(IN_FLIGHT).await;
            from.write_all(b"first").await.unwrap();
            let start = from.writing.sealed.len();
            from.write_all(b"second").await.unwrap();
            from.writing.sealed[start + at] ^= 1;
            from.shutdown().await.unwrap();
            assert_eq!(outcome(from, to).await, ("first".into(), false));
        }
    }
}

#[tokio::test]
async fn a_record_that_comes_twice_gives_its_data_once() {
    for settings in &*SETTINGS {
        let (mut from, to) = settings.pair(IN_FLIGHT).await;
        from.write_all(b"once").await.unwrap();
        from.writing.sealed.extend_from_within(..);
        assert_eq!(outcome(from, to).await, ("once".into(), false));
    }
}

#[tokio::test]
async fn an_end_with_no_close_notify_is_an_error() {
    let (mut from, to) = SETTINGS[0].pair(IN_FLIGHT).await;
    from.write_all(b"cut").await.unwrap();
    assert_eq!(outcome(from, to).await, ("cut".into(), false));
}

#[tokio::test]
async fn a_message_that_has_no_place_after_the_handshake_ends_the_connection() {
    let misplaced: [(ContentType, &[u8]); 6] = [
        (ContentType::ChangeCipherSpec, &[1]),
        (ContentType::Alert, &[2, 40]),
        // A request to renegotiate, a key update with more behind it, and half a message.
        (ContentType::Handshake, &[0, 0, 0, 0]),
        (ContentType::Handshake, &[24, 0, 0, 1, 0, 4]),
        (ContentType::Handshake, &[4, 0]),
        (ContentType::ApplicationData, &[b'x'; (16 << 10) + 1]),
    ];
    for settings in &*SETTINGS {
        for (kind, plaintext) in misplaced {
            let (mut from, to) = settings.pair(1 << 20).await;
            from.seal_any(kind, plaintext);
            from.write_all(b"after").await.unwrap();
            from.shutdown().await.unwrap();
            assert_eq!(outcome(from, to).await, (String::new(), false));
        }
    }
}

#[tokio::test]
async fn a_client_resumes_with_the_ticket_that_came_after_the_handshake() {
    let settings = &SETTINGS[1];
    let mut client = (*settings.client).clone();
    client.resumption = rustls::client::Resumption::default();
    let client = std::sync::Arc::new(client);

    for kind in [rustls::HandshakeKind::Full, rustls::HandshakeKind::Resumed] {
        let (ours, theirs) = tokio::io::duplex(IN_FLIGHT);
        let (mut ours, mut theirs) = tokio::try_join!(
            super::connect(wire(ours), client.clone(), name()),
            TlsAcceptor::from(settings.server.clone()).accept(theirs)
        )
        .unwrap();
        assert_eq!(theirs.get_ref().1.handshake_kind(), Some(kind));
        pass(&mut theirs, &mut ours).await;
    }
}
