//! Reads token counts and errors out of an answer as it passes. The three wires' fields do not clash, so one reader
//! serves them all.

use bytes::Bytes;

use crate::json::Json;
use crate::{Code, Tokens};

/// The longest event or whole answer that is read; the last event of a Responses stream repeats all of the answer. A
/// longer one passes unread.
const MAX_UNIT: usize = 16 << 20;
/// A count is believed up to this, so that no product with a price overflows.
pub(crate) const MAX_COUNT: u64 = 1 << 28;

#[derive(Default)]
pub(crate) struct Meter {
    status: u16,
    is_stream: bool,
    /// The gateway asked for the event that has the counts, and the client may not expect it.
    hides_usage: bool,
    /// The line, or the whole answer, so far.
    unit: Vec<u8>,
    is_overlong: bool,
    pub(crate) tokens: Tokens,
    /// The provider has counted the output.
    pub(crate) has_count: bool,
    /// The model has begun to write.
    pub(crate) has_output: bool,
    /// The answer has said that it is complete.
    pub(crate) is_over: bool,
    pub(crate) failure: Option<Code>,
}

impl Meter {
    pub(crate) fn new(status: u16, is_stream: bool, hides_usage: bool) -> Self {
        let failure = (status >= 300).then(|| classify(status, &Json::Null));
        let is_stream = is_stream && failure.is_none();
        Self { status, is_stream, hides_usage: hides_usage && is_stream, failure, ..Self::default() }
    }

    /// Gives what to pass on: `chunk` itself, or its whole lines where an event is to be hidden.
    pub(crate) fn push(&mut self, chunk: Bytes) -> Bytes {
        let (mut passed, is_stream) = (Vec::new(), self.is_stream);
        for piece in chunk.split_inclusive(|&byte| is_stream && byte == b'\n') {
            self.unit.extend_from_slice(piece);
            let ends = is_stream && piece.ends_with(b"\n");
            self.is_overlong |= self.unit.len() > MAX_UNIT;
            if ends || self.is_overlong {
                passed.extend(self.take_unit());
                self.is_overlong &= !ends;
            }
        }
        if self.hides_usage { passed.into() } else { chunk }
    }

    /// Takes the end of the body, and gives what was held back.
    pub(crate) fn finish(&mut self) -> Bytes {
        let rest = self.take_unit();
        if self.is_stream && !self.is_over && !self.has_count {
            self.failure.get_or_insert(Code::Cut);
        }
        self.is_over = true;
        rest.into()
    }

    fn take_unit(&mut self) -> Vec<u8> {
        let unit = std::mem::take(&mut self.unit);
        let data = if self.is_stream { unit.strip_prefix(b"data:") } else { Some(&unit[..]) };
        let data = data.filter(|_| !self.is_overlong).unwrap_or_default().trim_ascii();
        self.is_over |= data == b"[DONE]";
        let is_only_usage = !data.is_empty() && Json::parse(data).is_ok_and(|event| self.read(&event));
        if self.hides_usage && !is_only_usage { unit } else { Vec::new() }
    }

    /// Tells whether `event` has counts and no choice.
    fn read(&mut self, event: &Json) -> bool {
        let kind = event.get("type").text().unwrap_or_default();
        let holder =
            [event.get("message"), event.get("response")].into_iter().find(|inner| !inner.entries().is_empty());
        let holder = holder.unwrap_or(event);
        let (usage, has_choices) = (holder.get("usage"), event.get("choices").is_set());
        let has_output_count = self.count(usage);
        self.has_count |=
            has_output_count && !matches!(kind, "message_start" | "response.created" | "response.in_progress");
        self.has_output |= has_choices || kind.starts_with("content_block") || kind.starts_with("response.output");
        self.is_over |= matches!(kind, "message_stop" | "response.completed" | "response.incomplete");
        let error = holder.get("error");
        if error.is_set() || matches!(kind, "error" | "response.failed") {
            self.failure = Some(classify(self.status, if error.is_set() { error } else { event }));
            self.is_over = true;
        }
        has_output_count && !has_choices && !error.is_set()
    }

    /// Counts are running totals, and a later event may leave some out. Tells whether the output was counted.
    fn count(&mut self, usage: &Json) -> bool {
        let number = |holder: &Json, field: &str| holder.get(field).count().map(|count| count.min(MAX_COUNT));
        let raise = |total: &mut u64, count: Option<u64>| *total = count.unwrap_or(0).max(*total);
        let tokens = &mut self.tokens;
        // OpenAI's input includes what was cached; Anthropic's does not.
        let details = [usage.get("input_tokens_details"), usage.get("prompt_tokens_details")];
        let [read, written] =
            ["cached_tokens", "cache_write_tokens"].map(|field| details.iter().find_map(|d| number(d, field)));
        let input = number(usage, "input_tokens").or(number(usage, "prompt_tokens"));
        let output = number(usage, "output_tokens").or(number(usage, "completion_tokens"));
        raise(&mut tokens.input, input.map(|input| input.saturating_sub(read.unwrap_or(0) + written.unwrap_or(0))));
        raise(&mut tokens.output, output);
        raise(&mut tokens.cache_read, read.or(number(usage, "cache_read_input_tokens")));
        raise(&mut tokens.cache_write, written.or(number(usage, "cache_creation_input_tokens")));
        let for_an_hour = number(usage.get("cache_creation"), "ephemeral_1h_input_tokens");
        raise(&mut tokens.cache_write_1h, for_an_hour.min(Some(tokens.cache_write)));
        output.is_some()
    }
}

/// An error inside a stream has the status 200.
fn classify(status: u16, error: &Json) -> Code {
    let is = |names: &[&str]| {
        ["type", "code"].iter().filter_map(|field| error.get(field).text()).any(|name| names.contains(&name))
    };
    // Anthropic answers 400 to an account that is out of credit or has reached its own cap.
    let message = error.get("message").text().unwrap_or_default();
    let is_out = message.contains("credit balance") || message.contains("usage limit");
    match status {
        _ if status == 402 || is_out || is(&["insufficient_quota", "billing_error", "usage_limit_reached"]) => {
            Code::UsageLimit
        }
        _ if matches!(status, 401 | 403) || is(&["authentication_error", "permission_error"]) => Code::Auth,
        _ if status == 429 || is(&["rate_limit_error", "rate_limit_exceeded"]) => Code::RateLimit,
        408 | 504 => Code::Timeout,
        300..500 => Code::Rejected,
        ..300 if is(&["invalid_request_error", "invalid_prompt", "context_length_exceeded"]) => Code::Rejected,
        _ => Code::ProviderError,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CHOICE: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"data: [DONE]\\n\"}}],\"usage\":null}\r\n\r\n";
    const USAGE: &str = "data:{\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":4}}\r\n";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_stream_reads_the_same_however_it_is_cut(step in 1usize..200, hides: bool) {
            let stream = format!(": ping\n\n{CHOICE}{USAGE}\r\ndata: [DONE]");
            let mut meter = Meter::new(200, true, hides);
            let mut passed: Vec<u8> = stream.as_bytes().chunks(step).flat_map(|chunk| meter.push(chunk.to_vec().into())).collect();
            prop_assert!(!meter.is_over);
            passed.extend(meter.finish());
            prop_assert_eq!(String::from_utf8(passed).unwrap(), if hides { stream.replace(USAGE, "") } else { stream });
            prop_assert_eq!((meter.tokens.input, meter.tokens.output, meter.failure), (9, 4, None));
        }
    }

    #[test]
    fn an_overlong_line_passes_unread_and_the_next_is_read() {
        let mut meter = Meter::new(200, true, true);
        let passed: usize = (0..40).map(|_| meter.push(vec![b'x'; 1 << 20].into()).len()).sum();
        assert_eq!((passed, meter.unit.len()), (40 << 20, 0));
        meter.push(format!("{USAGE}{}", USAGE.replace('4', "2")).into());
        assert_eq!(meter.tokens.output, 2);
    }
}
