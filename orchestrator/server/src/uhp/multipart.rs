//! Finds the file in a `multipart/form-data` body.

use memchr::memmem;

/// A form for an upload has a file and its purpose.
const MAX_PARTS: usize = 16;
/// The most that one part's headers may take.
const MAX_HEAD: usize = 4 << 10;
/// The standard's own limit.
const MAX_BOUNDARY: usize = 70;

#[derive(Debug, PartialEq)]
pub(super) struct FormFile<'a> {
    pub(super) name: &'a str,
    pub(super) content: &'a [u8],
}

/// The part that is called `file`. `None` if there is none, or the form is malformed or cut short.
pub(super) fn find_file<'a>(content_type: &str, body: &'a [u8]) -> Option<FormFile<'a>> {
    let (_, boundary) = content_type.split_once("boundary=")?;
    let boundary = boundary.split(';').next()?.trim().trim_matches('"');
    if boundary.is_empty() || boundary.len() > MAX_BOUNDARY {
        return None;
    }
    let delimiter = format!("\r\n--{boundary}");

    let mut rest = body.strip_prefix(delimiter.trim_start().as_bytes())?;
    for _ in 0..MAX_PARTS {
        let (part, later) = split(rest, delimiter.as_bytes())?;
        let (head, content) = split(part, b"\r\n\r\n")?;
        if head.len() > MAX_HEAD {
            return None;
        }
        let head = str::from_utf8(head).ok()?;
        if parameter(head, "name") == Some("file") {
            let name = parameter(head, "filename")?;
            return Some(FormFile { name, content });
        }
        rest = later;
    }
    None
}

fn split<'a>(bytes: &'a [u8], at: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let place = memmem::find(bytes, at)?;
    Some((&bytes[..place], &bytes[place + at.len()..]))
}

/// A parameter of a part's `Content-Disposition`, with or without quotes.
fn parameter<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = head.split_once(&format!("; {name}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => Some(quoted.split_once('"')?.0),
        None => rest.split([';', '\r']).next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPE: &str = "multipart/form-data; boundary=\"edge\"";
    const FIELD: &str = "--edge\r\nContent-Disposition: form-data; name=\"purpose\"\r\n\r\nany\r\n";
    const FILE: &str = "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a; b.txt\"\r\n\
        Content-Type: text/plain\r\n\r\none\r\n\r\ntwo\r\n--edge--\r\n";

    #[test]
    fn the_file_is_found_after_other_fields() {
        let form = format!("{FIELD}{FILE}");
        let wanted = FormFile {
            name: "a; b.txt",
            content: b"one\r\n\r\ntwo",
        };
        assert_eq!(find_file(TYPE, form.as_bytes()), Some(wanted));
    }

    #[test]
    fn a_form_that_is_cut_short_has_no_file() {
        for length in 0..FILE.len() - "--\r\n".len() {
            assert_eq!(find_file(TYPE, &FILE.as_bytes()[..length]), None);
        }
    }

    #[test]
    fn a_form_over_a_limit_has_no_file() {
        let long_boundary = "e".repeat(MAX_BOUNDARY + 1);
        let with_long = |text: &str| text.replace("edge", &long_boundary);
        assert_eq!(
            find_file(&with_long(TYPE), with_long(FILE).as_bytes()),
            None
        );
        let many_parts = FIELD.repeat(MAX_PARTS) + FILE;
        assert_eq!(find_file(TYPE, many_parts.as_bytes()), None);
        let long_head = FILE.replace("plain", &"x".repeat(MAX_HEAD));
        assert_eq!(find_file(TYPE, long_head.as_bytes()), None);
    }
}
