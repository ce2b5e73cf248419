//! Finds the file in a `multipart/form-data` body.

use std::convert::Infallible;

use axum::body::Bytes;
use futures_util::{FutureExt, stream};
use multer::Multipart;

/// A form for an upload has a file and its purpose.
const MAX_PARTS: usize = 16;

#[derive(Debug, PartialEq)]
pub(super) struct FormFile {
    pub(super) name: String,
    pub(super) content: Bytes,
}

/// The part that is called `file`. `None` if there is none, or the form is malformed or cut short.
pub(super) fn find_file(content_type: &str, body: Vec<u8>) -> Option<FormFile> {
    let boundary = multer::parse_boundary(content_type).ok()?;
    let mut form = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let search = async {
        for _ in 0..MAX_PARTS {
            let part = form.next_field().await.ok()??;
            if part.name() == Some("file") {
                let name = part.file_name()?.to_owned();
                let content = part.bytes().await.ok()?;
                return Some(FormFile { name, content });
            }
        }
        None
    };
    // The whole body is here, so this never waits.
    search.now_or_never()?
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
            name: "a; b.txt".to_owned(),
            content: "one\r\n\r\ntwo".into(),
        };
        assert_eq!(find_file(TYPE, form.into()), Some(wanted));
    }

    #[test]
    fn a_form_that_is_cut_short_has_no_file() {
        for length in 0..FILE.len() - "--\r\n".len() {
            assert_eq!(find_file(TYPE, FILE[..length].into()), None);
        }
    }

    #[test]
    fn a_form_with_too_many_parts_has_no_file() {
        let many_parts = FIELD.repeat(MAX_PARTS) + FILE;
        assert_eq!(find_file(TYPE, many_parts.into()), None);
    }
}
