//! Arbitrary bytes into each of the proxy's own parsers. Nothing is resolved or dialled.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request};
use http_body_util::{Either, Full};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use crate::secrets::{Masking, Vault, sign, swap};
use crate::{Binding, Credential, Origin, Parent, Policy, Proxy, Roots, Rule, Secret, relay};

const REAL: &str = "made-up/value+for fuzzing";
const AWS_KEY: &str = "made-up-aws-key";
/// Bytes of the input that stand for what a fuzzer cannot guess: the real value, and the two
/// placeholders.
const STAND_INS: [u8; 3] = [0xf1, 0xf2, 0xf3];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
});
/// A proxy with no rule. It refuses everything, but only after it has read the request.
static PROXY: LazyLock<Proxy> = LazyLock::new(|| {
    Proxy::builder(Policy::default())
        .events(drop)
        .build()
        .unwrap()
});
static BINDINGS: LazyLock<[Binding; 3]> = LazyLock::new(|| {
    [
        "KEY@a.test",
        "KEY@a.test,query=k,path=/v1",
        "AWS@a.test,sign=aws",
    ]
    .map(|text| text.parse().unwrap())
});
static VAULT: LazyLock<Vault> = LazyLock::new(|| {
    let secret = |value: &str| Secret::new(value.to_owned());
    let token = Credential::token(secret(REAL)).unwrap();
    let keys = Credential::aws(secret("made-up-aws-id"), secret(AWS_KEY), None).unwrap();
    let credentials = [("KEY".to_owned(), token), ("AWS".to_owned(), keys)];
    Vault::new(&*BINDINGS, credentials.into()).unwrap()
});

/// Gives `bytes` to one of the parsers, and panics if a promise breaks.
///
/// The first byte picks the parser. The second sets the size of the pieces in which a stream
/// arrives.
pub fn fuzz_parsers(bytes: &[u8]) {
    let [choice, step, input @ ..] = bytes else {
        return;
    };
    let step = usize::from(*step) + 1;
    // Most inputs are refused, which is fine: only a panic counts.
    match choice % 9 {
        0 => fuzz_settings(&String::from_utf8_lossy(input)),
        1 => RUNTIME.block_on(fuzz_connection(input, step)),
        2 => {
            let _ = RUNTIME.block_on(fuzz_request(&expand(input)));
        }
        3 => fuzz_masking(&expand(input), step),
        4 => RUNTIME.block_on(relay::fuzz_frames(&expand(input), VAULT.current().masker())),
        5 => {
            let _ = relay::fuzz_body(&expand(input), step, VAULT.current().masker());
        }
        6 => {
            let _ = relay::fuzz_range(&expand(input), step, VAULT.current().masker());
        }
        7 => RUNTIME.block_on(crate::http1::fuzz_messages(input, step)),
        _ => RUNTIME.block_on(crate::tls::fuzz_records(input, step)),
    }
}

fn placeholder(variable: &str) -> &'static str {
    let (_, placeholder) = VAULT
        .placeholders()
        .find(|(name, _)| *name == variable)
        .unwrap();
    placeholder
}

/// Replaces each of the [`STAND_INS`] by the text that it stands for.
fn expand(input: &[u8]) -> Vec<u8> {
    let texts = [REAL, placeholder("KEY"), placeholder("AWS_ACCESS_KEY_ID")];
    let mut expanded = Vec::new();
    for byte in input {
        match STAND_INS.iter().position(|stand_in| stand_in == byte) {
            Some(at) => expanded.extend(texts[at].bytes()),
            None => expanded.push(*byte),
        }
    }
    expanded
}

fn holds(text: &[u8], part: &str) -> bool {
    memchr::memmem::find(text, part.as_bytes()).is_some()
}

/// Parses `text` as each kind of setting, and then takes its lines as a rule, an origin, a method
/// and a path.
fn fuzz_settings(text: &str) {
    let _ = text.parse::<Binding>();
    let _ = text.parse::<Roots>();
    let _ = Parent::new(text, "", text);

    let mut lines = text.lines();
    let rule = lines.next().unwrap_or_default().parse::<Rule>();
    let origin = lines.next().unwrap_or_default().parse::<Origin>();
    let method = lines.next().unwrap_or_default();
    let path = lines.next().unwrap_or_default();
    let (Ok(rule), Ok(origin)) = (rule, origin) else {
        return;
    };
    assert_eq!(origin.to_string().parse::<Origin>().unwrap(), origin);

    if let Ok(policy) = Policy::default().allow(rule.clone()) {
        let _ = policy.decide(&origin);
        let _ = policy.decide_request(&origin, method, path);
        let decision = policy.deny(rule).decide_request(&origin, method, path);
        assert!(decision.is_err(), "a deny rule lost");
    }
}

/// Sends `input` as a client of the HTTP proxy. Nothing may be reached.
async fn fuzz_connection(input: &[u8], step: usize) {
    let (client, stream) = tokio::io::duplex(step);
    let (mut from, mut to) = tokio::io::split(client);
    let mut nowhere = tokio::io::sink();
    let sending = async { to.write_all(input).await.and(to.shutdown().await) };
    let _ = tokio::join!(
        PROXY.serve_proxy_client(stream),
        sending,
        tokio::io::copy(&mut from, &mut nowhere)
    );
    assert!(PROXY.summary().reached.is_empty());
}

/// Swaps and signs a request, whose target is the first line and whose headers are the others. A
/// real value may end up only in a header that is meant for one.
async fn fuzz_request(input: &[u8]) -> Option<()> {
    if holds(input, REAL) || holds(input, AWS_KEY) {
        return None;
    }
    let mut lines = input.split(|&b| b == b'\n');
    let (mut head, ()) = Request::builder()
        .uri(lines.next()?)
        .body(())
        .ok()?
        .into_parts();
    for line in lines.take(100) {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        head.headers.append(
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(&value[1..]).ok()?,
        );
    }

    let secrets = VAULT.current();
    if let Some(signing) = swap(&mut head, BINDINGS.iter(), &secrets).ok()?.signing {
        sign(signing, &mut head, Either::Right(Full::default()), &VAULT)
            .await
            .ok()?;
    }

    for (name, value) in &head.headers {
        let is_a_place = ["auth", "key", "token"]
            .iter()
            .any(|word| name.as_str().contains(word));
        assert!(!holds(value.as_bytes(), AWS_KEY), "{name} leaks");
        assert!(is_a_place || !holds(value.as_bytes(), REAL), "{name} leaks");
    }
    Some(())
}

/// Masking in pieces must hide the real value, and give the same output as masking all at once.
fn fuzz_masking(text: &[u8], step: usize) {
    let secrets = VAULT.current();
    let mut stream = Masking::new(secrets.masker());
    let mut output: Vec<u8> = text
        .chunks(step)
        .flat_map(|chunk| stream.push(chunk.to_vec().into(), false))
        .collect();
    output.extend(stream.push(Bytes::new(), true));
    assert!(!holds(&output, REAL));
    assert_eq!(
        output,
        Masking::new(secrets.masker()).push(text.to_vec().into(), true)
    );
}

#[cfg(test)]
#[test]
fn no_parser_panics_on_damaged_input() {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    let seeds: [&[u8]; 19] = [
        // Settings.
        b"\0\0GET *.a.test:1/v1/*x\nb.a.test:1\nGET\n/v1/%41x;y/z",
        b"\0\0tunnel://*.a.test:1\nb.a.test:1\nGET\n/",
        // Ranges.
        b"\x06\x03bytes=3-9\nbytes 0-28/29\nab\xf1cd",
        b"\x06\0bytes=-9\nbytes 0-28/29\nab\xf1cd",
        // Connections.
        b"\x01\x07CONNECT a.test:1 HTTP/1.1\r\n\r\nGET /a/%2e?b HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"\x01\xffPOST http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\na\r\n0\r\n\r\n",
        b"\x01\x20CONNECT a.test:1 HTTP/1.1\r\n\r\n\x16\x03\x01\0\x08\x01\0\0\x04\x03\x03\0\0",
        b"\x01\xffPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x03\x01\x05\0\0\0\x01\x82\x86\x84",
        // HTTP/1 messages.
        b"\x07\x02PUT /?a HTTP/1.1\r\ntrailer: A\r\nTransfer-Encoding: chunked\r\n\r\n2;b\r\nab\r\n0\r\nA: 1\r\n\r\n",
        b"\x07\x09HTTP/1.1 200 Fine\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\n\r\nrest",
        // TLS records.
        b"\x08\x01\0\x17ab\xfe\x16\x04\0\0\x0e\0\0\0\x01\xfe\x16\0\0\0\0\0\0\x01t\0\0\xfe\x17cd\xfe\x15\x01\0",
        b"\x08\xff\x07\x17ab\xfe\x15\x01\x64\xfe\0\x17\x03\x03\0\x01a",
        // Requests to swap and to sign.
        b"\x02\0/v1?k=\xf2&apikey=x\nauthorization:Bearer \xf2\nx-note:\xf2\nx-api-key:Basic YTpi",
        b"\x02\0/a/../%2f?b&a=+\nauthorization:AWS4-HMAC-SHA256 Credential=\xf3/1/eu/s3/aws4_request,SignedHeaders=a",
        // A stream to mask.
        b"\x03\x04made-\xf1\xf1 made-up/value+for \xf1",
        // WebSocket frames.
        b"\x04\0\x01\x02ab\x89\x19\xf1\x80\x7e\0\x19\xf1\x82\x7f\0\0\0\0\0\0\0\x01x",
        b"\x04\xff\x01\x09+p\xf1",
        // A gRPC body and a gzipped one.
        b"\x05\x03\x02\0\0\0\0\x19\xf1\0\0\0\0\0",
        b"\x05\x03\x01\x1f\x8b\x08\0\0\0\0\0\0\0\x01\x19\0\xe6\xff\xf1",
    ];

    // Each round overwrites up to three bytes of a seed.
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    for mut input in seeds.into_iter().cycle().take(5000).map(<[u8]>::to_vec) {
        for _ in 0..random.next_u32() % 4 {
            let at = random.next_u32() as usize % input.len();
            input[at] = random.next_u32() as u8;
        }
        fuzz_parsers(&input);
    }
}
