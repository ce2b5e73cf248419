//! Whether to ask again, and when. No I/O.

use std::time::Duration;

/// With the doubling pause, five tries ride out a restart of 7.5 seconds.
const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// GitHub asks for a minute after a secondary limit that names no time.
const UNNAMED_PAUSE: Duration = Duration::from_secs(60);
/// One call waits this long in all. A longer limit is better told to the operator than sat out.
const PATIENCE: Duration = Duration::from_secs(130);

/// What went wrong with one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    /// Nothing was sent.
    Unsent,
    /// A server error or a broken connection: the forge may have acted.
    Unknown,
    /// Turned away by a rate limit, for this long.
    Limited(Duration),
}

impl Setback {
    /// What a reply with this status, headers and message means, if asking again could help.
    pub(crate) fn of(status: u16, header: impl Fn(&str) -> Option<u64>, message: &str, now: u64) -> Option<Self> {
        let spent = header("x-ratelimit-remaining") == Some(0);
        let reset = header("x-ratelimit-reset").filter(|_| spent).map(|at| at.saturating_sub(now).saturating_add(1));
        let named = header("retry-after").or(reset).map(Duration::from_secs);
        match status {
            403 if named.is_none() && !message.to_ascii_lowercase().contains("rate limit") => None,
            403 | 429 => Some(Self::Limited(named.unwrap_or(UNNAMED_PAUSE))),
            408 | 500 | 502..=504 => Some(Self::Unknown),
            _ => None,
        }
    }
}

/// The tries of one call.
#[derive(Default)]
pub(crate) struct Tries {
    made: u32,
    waited: Duration,
}

impl Tries {
    /// The pause before the next try, if there is to be one.
    pub(crate) fn after(&mut self, setback: Setback, repeatable: bool) -> Option<Duration> {
        let backoff = FIRST_PAUSE * (1 << self.made);
        let pause = match setback {
            Setback::Unknown if !repeatable => return None,
            Setback::Unknown | Setback::Unsent => backoff,
            Setback::Limited(named) => named.max(backoff),
        };
        self.made += 1;
        self.waited = self.waited.saturating_add(pause);
        (self.made < TRIES && self.waited <= PATIENCE).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_told_from_a_missing_permission() {
        let limited = |seconds| Some(Setback::Limited(Duration::from_secs(seconds)));
        let (left, reset) = ("x-ratelimit-remaining", "x-ratelimit-reset");
        for (status, headers, message, wanted) in [
            (403, &[(left, 0), (reset, 1030)][..], "", limited(31)),
            (403, &[(left, 0), (reset, 900)], "", limited(1)),
            (403, &[(left, 0), (reset, 1030), ("retry-after", 7)], "", limited(7)),
            (403, &[(left, 9), (reset, 1030)], "You have exceeded a secondary Rate Limit", limited(60)),
            (403, &[(left, 9), (reset, 1030)], "Resource not accessible by integration", None),
            (429, &[], "", limited(60)),
            (502, &[], "", Some(Setback::Unknown)),
            (404, &[(left, 0), (reset, 1030)], "", None),
        ] {
            let header = |name: &str| headers.iter().find(|header| header.0 == name).map(|header| header.1);
            assert_eq!(Setback::of(status, header, message, 1000), wanted, "{status} {headers:?}");
        }
    }

    #[test]
    fn tries_are_bounded_and_a_write_that_may_have_happened_is_not_repeated() {
        let pauses = |setback, repeatable| {
            let mut tries = Tries::default();
            std::iter::from_fn(|| tries.after(setback, repeatable)).map(|pause| pause.as_millis()).collect::<Vec<_>>()
        };
        assert_eq!(pauses(Setback::Unknown, true), [500, 1000, 2000, 4000]);
        assert_eq!(pauses(Setback::Unsent, false), [500, 1000, 2000, 4000]);
        assert_eq!(pauses(Setback::Limited(UNNAMED_PAUSE), false), [60_000, 60_000]);
        assert!(pauses(Setback::Unknown, false).is_empty());
        assert!(pauses(Setback::Limited(Duration::MAX), true).is_empty());
    }
}
