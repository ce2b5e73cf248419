//! The `image` of a repository's `devcontainer.json`. Nothing else in that file is obeyed.

use skep_git::Source;

use crate::error::Result;

/// In the order of the Development Containers specification.
const FILES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

/// The inner error says why the file cannot be read.
pub(super) fn image(source: &Source) -> Result<Result<Option<String>, String>> {
    for file in FILES {
        if let Some(bytes) = source.base_file(file)? {
            return Ok(parse(&bytes));
        }
    }
    Ok(Ok(None))
}

fn parse(bytes: &[u8]) -> Result<Option<String>, String> {
    #[derive(serde::Deserialize)]
    struct Container {
        image: Option<String>,
    }
    let json = plain_json(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    serde_json::from_slice(&json).map(|container: Container| container.image).map_err(|cause| cause.to_string())
}

/// Blanks out comments and trailing commas, so that an error keeps its line.
fn plain_json(text: &[u8]) -> Vec<u8> {
    let (mut json, mut at, mut comma) = (text.to_vec(), 0, None);
    let end = |from: usize, mark: &[u8]| {
        memchr::memmem::find(&text[from..], mark).map_or(text.len(), |found| from + found + mark.len())
    };
    while at < text.len() {
        let start = at;
        at += 1;
        match text[start..] {
            [b'/', kind @ (b'/' | b'*'), ..] => {
                at = end(start + 2, if kind == b'/' { b"\n" } else { b"*/" });
                json[start..at].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
            }
            [b'"', ..] => {
                while text.get(at).is_some_and(|byte| *byte != b'"') {
                    at += if text[at] == b'\\' { 2 } else { 1 };
                }
                (at, comma) = (at + 1, None);
            }
            [b',', ..] => comma = Some(start),
            [b'}' | b']', ..] => comma.take().into_iter().for_each(|comma| json[comma] = b' '),
            [byte, ..] if byte.is_ascii_whitespace() => {}
            _ => comma = None,
        }
    }
    json
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn comments_and_trailing_commas_are_passed_over_and_strings_are_not() {
        let text = "\u{feff}// \"image\": \"no\"\r\n{ \"a\": [1, \"\\\"//,]\", /* ] */ ],\r\n \"image\": \"b/*c*/\", // d\r\n}";
        assert_eq!(parse(text.as_bytes()), Ok(Some("b/*c*/".into())));
        assert_eq!(parse(br#"{"build": {"image": "a"}}"#), Ok(None));
        assert!(parse(b"/*\n\n*/ {\"image\": 1}").unwrap_err().contains("line 3"));
        assert!(["{\"a\\", "{ /*", "/", ""].iter().all(|text| parse(text.as_bytes()).is_err()));
    }
}
