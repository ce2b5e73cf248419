use super::testing::{Messages, relay};

const CLOSED: &str = "the connection closed before a whole head had come";
const CHUNKED: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

async fn relayed(messages: Messages, input: &str, step: usize) -> (String, String) {
    let (output, end) = relay(messages, input.as_bytes(), step).await;
    (String::from_utf8(output).unwrap(), end)
}

#[tokio::test]
async fn messages_pass_the_same_however_they_are_split() {
    let requests = format!(
        "GET /a?b HTTP/1.1\r\nhost: a\r\nX-Empty: \r\n\r\n{CHUNKED}1\r\na\r\n0\r\n\r\n\
         PUT http://a/ HTTP/1.1\r\nContent-Length: 3\r\n\r\nGET"
    );
    let responses = "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n\
                     HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok\
                     HTTP/1.0 200 OK\r\n\r\nto the end";
    for (messages, input) in [
        (Messages::Requests, &*requests),
        (Messages::Responses, responses),
    ] {
        for step in 1..input.len() {
            let outcome = relayed(messages, input, step).await;
            assert_eq!(outcome, (input.into(), CLOSED.into()));
        }
    }
}

#[tokio::test]
async fn framing_is_written_anew() {
    for (input, output) in [
        (
            "\r\nPUT / HTTP/1.1\nContent-Length: 01, 01\nContent-Length: 01\n\na".to_owned(),
            "PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\na".to_owned(),
        ),
        (
            format!("{CHUNKED}00A ;x=\"y\"\r\n0123456789\r\n0;z\r\n\r\n"),
            format!("{CHUNKED}a\r\n0123456789\r\n0\r\n\r\n"),
        ),
    ] {
        assert_eq!(relayed(Messages::Requests, &input, 999).await.0, output);
    }
}

#[tokio::test]
async fn only_announced_and_harmless_trailers_pass() {
    let head = "POST / HTTP/1.1\r\nTrailer: x-sum, Host\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n";
    let input = format!("{head}Host: b\r\nX-Sum: 1\r\nX-Api-Key: own\r\n\r\n");
    let (output, _) = relayed(Messages::Requests, &input, 5).await;
    assert_eq!(output, format!("{head}X-Sum: 1\r\n\r\n"));
}

#[tokio::test]
async fn a_body_with_broken_framing_is_never_ended() {
    let long_line = format!("1;{}\r\na\r\n0\r\n\r\n", "x".repeat(5000));
    let long_trailer = format!("0\r\nA: {}\r\n\r\n", "x".repeat(17_000));
    for body in [
        "\r\n\r\n",
        "1\na\r\n0\r\n\r\n",
        "1;a\nb\r\nc\r\n0\r\n\r\n",
        "1\r\na\n0\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "-1\r\na\r\n0\r\n\r\n",
        "0x1\r\na\r\n0\r\n\r\n",
        "10000000000000000\r\n\r\n",
        "0\r\n\nGET / HTTP/1.1\r\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
        "5\r\ncut",
        &long_line,
        &long_trailer,
    ] {
        let (output, end) = relayed(Messages::Requests, &format!("{CHUNKED}{body}"), 999).await;
        assert_eq!(output, "", "{body:?}");
        assert!(end.starts_with("the body broke off"), "{body:?}: {end}");
    }
}

#[tokio::test]
async fn a_request_that_could_be_framed_in_two_ways_is_refused() {
    for head in [
        "HTTP/1.0\r\nTransfer-Encoding: chunked",
        "HTTP/1.1\r\nTransfer-Encoding:",
        "HTTP/1.1\r\nTransfer-Encoding: chunked, chunked",
        "HTTP/1.1\r\nContent-Length:",
        "HTTP/1.1\r\nContent-Length: 5 5",
        "HTTP/1.1\r\nContent-Length: 18446744073709551621",
    ] {
        let input = format!("POST / {head}\r\n\r\n0\r\n\r\n");
        let (output, end) = relayed(Messages::Requests, &input, 999).await;
        assert_eq!(output, "");
        assert!(end.contains("Content-Length"), "{head:?}: {end}");
    }
}

#[tokio::test]
async fn a_head_with_more_than_100_headers_is_too_large() {
    for (count, end) in [(100, CLOSED), (101, "the head is too large")] {
        let input = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(count));
        assert_eq!(relayed(Messages::Requests, &input, 7).await.1, end);
    }
}
