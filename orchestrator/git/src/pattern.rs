//! Matches the patterns of [`Rules`](crate::Rules).

use crate::path::file_name;

/// Whether one of `patterns` matches `path` itself, as opposed to a folder above it.
pub(crate) fn names_it(patterns: &[String], path: &[u8]) -> bool {
    let name = file_name(path);
    patterns.iter().map(|pattern| pattern.trim_end_matches('/')).any(|pattern| match pattern.contains('/') {
        true => matches_whole(pattern.trim_start_matches('/').as_bytes(), path),
        false => matches_name(pattern.as_bytes(), name),
    })
}

pub(crate) fn matches_whole(pattern: &[u8], path: &[u8]) -> bool {
    let mut names = path.split(|&byte| byte == b'/');
    pattern.split(|&byte| byte == b'/').all(|part| names.next().is_some_and(|name| matches_name(part, name)))
        && names.next().is_none()
}

/// Takes each run between two `*` where it first fits, so no pattern makes it backtrack.
pub(crate) fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    let mut runs = pattern.split(|&byte| byte == b'*');
    let (first, last) = (runs.next().unwrap_or_default(), runs.next_back());
    let Some((_, rest)) = name.split_at_checked(first.len()).filter(|(start, _)| start.eq_ignore_ascii_case(first))
    else {
        return false;
    };
    let Some(last) = last else { return rest.is_empty() };
    let rest = runs.filter(|run| !run.is_empty()).try_fold(rest, |rest, run| {
        Some(&rest[rest.windows(run.len()).position(|window| window.eq_ignore_ascii_case(run))? + run.len()..])
    });
    rest.is_some_and(|rest| rest.len() >= last.len() && rest[rest.len() - last.len()..].eq_ignore_ascii_case(last))
}

#[cfg(test)]
mod tests {
    use super::matches_name;

    #[test]
    fn a_star_stands_for_any_run_and_many_do_not_stall() {
        let matches = |(pattern, name): (&str, &str)| matches_name(pattern.as_bytes(), name.as_bytes());
        assert_eq!([("*", ""), ("a*", "A"), ("*b*b", "abab"), ("a*b*c", "abcbc")].map(matches), [true; 4]);
        assert_eq!([("a*a", "a"), ("*b*b", "ab"), ("a", "ab"), ("a*c", "acb")].map(matches), [false; 4]);
        assert!(!matches((&("*a".repeat(50) + "b"), &"a".repeat(255))));
    }
}
