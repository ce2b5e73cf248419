//! Arbitrary bytes into every parser, for tests and for the fuzzer.

use crate::egress::{self, Host};
use crate::init::Resolver;
use crate::protocol::{BootReply, Frame, MAX_CHUNK, Reply, Request, Setup};

/// Panics if a parser does, or if one accepts `bytes` as anything but the message that encodes to them.
pub fn fuzz_protocol(bytes: &[u8]) {
    decode_frame(bytes);
    // Random bytes are seldom a frame, so also make one of them.
    if let Some((kind, payload)) = bytes.split_first() {
        decode_frame(&[&[1, *kind][..], &(payload.len() as u32).to_le_bytes(), payload].concat());
    }
    if let Ok(Some((destination, used))) = egress::parse(bytes) {
        assert_eq!(destination.header(), bytes[..used]);
    }
    let mut resolver = Resolver::default();
    if let Some(answer) = resolver.answer(bytes) {
        assert!(answer.len() <= bytes.len() + 16 && answer[..2] == bytes[..2]);
        assert_eq!(resolver.answer(&answer), None, "an answer is never answered");
        if let Host::Name(name) = resolver.host([198, 18, 0, 2].into()) {
            assert!(egress::is_name(name.as_bytes()));
        }
    }
}

fn decode_frame(bytes: &[u8]) {
    let (mut frame, mut rest) = (Frame::default(), bytes);
    let Ok(frame) = frame.read(&mut rest, MAX_CHUNK) else { return };
    let whole = &bytes[..bytes.len() - rest.len()];
    match (Reply::decode(frame), BootReply::decode(frame)) {
        (Ok(Reply::Failed(text)), _) | (_, Ok(BootReply::Failed(_, text))) => {
            assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
        (Ok(reply), _) => assert_eq!(reply.encode(), whole),
        (_, Ok(reply)) => assert_eq!(reply.encode(), whole),
        (Err(_), Err(_)) => {}
    }
    assert!(Request::decode(frame).ok().is_none_or(|request| request.encode().len() <= whole.len()));
    assert!(Setup::decode(frame).ok().is_none_or(|setup| setup.encode().len() <= whole.len()));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_bytes_are_refused_or_mean_one_thing(
            first in prop_oneof![0..0x18u8, 0x80..0x99u8],
            // Mostly small numbers, so that counts and lengths are often plausible.
            rest in prop::collection::vec(prop_oneof![6 => Just(0u8), 3 => 0..5u8, 1 => any::<u8>()], 0..100),
            cut in 0..20usize,
        ) {
            let bytes = [&[first][..], &rest].concat();
            super::fuzz_protocol(&bytes);
            super::fuzz_protocol(&bytes[..cut.min(bytes.len())]);
            super::fuzz_protocol(&[&[7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, b'a'][..], &rest].concat());
        }
    }
}
