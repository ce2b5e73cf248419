//! Feeds arbitrary bytes to every parser, for the tests and the fuzzer.

use std::path::Component;

use crate::egress::{self, Host};
use crate::init::Resolver;
use crate::protocol::{Ahead, BootReply, Frame, MAX_CHUNK, Piece, Reply, Request, Setup, Transfer};

/// Panics if a parser does, or if one accepts `bytes` as anything but the message that encodes to
/// them.
pub fn fuzz_protocol(bytes: &[u8]) {
    check_frame(bytes);
    // Random bytes are seldom a frame, so also make one of them.
    if let Some((kind, payload)) = bytes.split_first() {
        let len = (payload.len() as u32).to_le_bytes();
        check_frame(&[&[1, *kind][..], &len, payload].concat());
    }

    if let Ok(Some((destination, used))) = egress::parse(bytes) {
        assert_eq!(destination.header(), bytes[..used]);
    }
    check_dns_query(bytes);
}

fn check_dns_query(query: &[u8]) {
    let mut resolver = Resolver::default();
    let Some(answer) = resolver.answer(query) else {
        return;
    };
    // An answer adds at most one record, and repeats the query's id.
    assert!(answer.len() <= query.len() + 16);
    assert_eq!(answer[..2], query[..2]);
    assert_eq!(
        resolver.answer(&answer),
        None,
        "an answer is never answered"
    );

    let first_address = [198, 18, 0, 2].into();
    if let Host::Name(name) = resolver.host(first_address) {
        assert!(egress::is_name(name.as_bytes()));
    }
}

/// Decodes the frame at the start of `bytes` as every kind of message.
fn check_frame(bytes: &[u8]) {
    let mut frame = Frame::default();
    let mut rest = bytes;
    let Ok(frame) = frame.read(&mut rest, MAX_CHUNK) else {
        return;
    };
    let whole = &bytes[..bytes.len() - rest.len()];

    match Reply::decode(frame) {
        Ok(Reply::Failed(text)) => assert_printable(&text),
        Ok(reply) => assert_eq!(reply.encode(), whole),
        Err(_) => {}
    }
    match BootReply::decode(frame) {
        Ok(BootReply::Failed(_, text)) => assert_printable(&text),
        Ok(reply) => assert_eq!(reply.encode(), whole),
        Err(_) => {}
    }
    match Transfer::decode(frame) {
        Ok(Transfer::Refused(text) | Transfer::InTheWay(text) | Transfer::Failed(text)) => {
            assert_printable(&text)
        }
        Ok(transfer) => {
            if let Transfer::Piece(Piece::Entry(path, _)) = transfer {
                assert!(
                    path.components()
                        .all(|part| matches!(part, Component::Normal(_)))
                );
            }
            assert_eq!(transfer.encode(), whole);
        }
        Err(_) => {}
    }

    // The host's messages are read more loosely: an option may come as a list of several.
    if let Ok(request) = Request::decode(frame) {
        assert!(request.encode().len() <= whole.len());
    }
    if let Ok(Some(ahead)) = Ahead::decode(frame) {
        assert_eq!(ahead.encode(), whole);
    }
    if let Ok(setup) = Setup::decode(frame) {
        assert!(setup.encode().len() <= whole.len());
    }
}

fn assert_printable(text: &str) {
    assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 10_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_bytes_are_refused_or_mean_one_thing(
            first in prop_oneof![0..0x1bu8, 0x20..0x33u8, 0xa0..0xa4u8, 0x80..0x9bu8],
            // Mostly small numbers, so that counts and lengths are often plausible.
            rest in prop::collection::vec(
                prop_oneof![6 => Just(0u8), 3 => 0..5u8, 1 => any::<u8>()],
                0..100,
            ),
            cut in 0..20usize,
        ) {
            let bytes = [&[first][..], &rest].concat();
            super::fuzz_protocol(&bytes);
            super::fuzz_protocol(&bytes[..cut.min(bytes.len())]);

            let start_of_dns_query = [7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, b'a'];
            super::fuzz_protocol(&[&start_of_dns_query[..], &rest].concat());
        }
    }
}
