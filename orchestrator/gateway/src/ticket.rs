//! One request's record in the making. However the request ends, the books get it once.

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;

use crate::meter::Meter;
use crate::record::{excerpt, now_ms};
use crate::{Amount, Books, Claim, Code, Price, Record};

pub(crate) struct Ticket {
    /// Present until the record is handed over.
    books: Option<Arc<dyn Books>>,
    pub(crate) record: Record,
    began: Instant,
    pub(crate) price: Option<Price>,
    /// The claim, and the limit on output that was granted.
    pub(crate) reserved: Option<(Claim, u64)>,
    /// The provider may be at work on it, for money.
    pub(crate) is_billable: bool,
}

impl Ticket {
    pub(crate) fn new(books: Arc<dyn Books>, request: u64, provider: &str, head: &Parts) -> Self {
        let record = Record {
            version: Record::VERSION,
            request,
            time: now_ms(),
            provider: provider.to_owned(),
            method: excerpt(head.method.as_str()),
            path: excerpt(head.uri.path()),
            ..Record::default()
        };
        Self { books: Some(books), record, began: Instant::now(), price: None, reserved: None, is_billable: false }
    }

    pub(crate) fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// `failure` is what ended the request from outside; `meter` may know of one inside the answer.
    pub(crate) fn close(&mut self, meter: &Meter, failure: Option<Code>, reason: &str) {
        let Some(books) = self.books.take() else { return };
        self.record.total_ms = self.elapsed_ms();
        let record = &mut self.record;
        (record.tokens, record.failure) = (meter.tokens, meter.failure.or(failure));
        record.cost_nanousd = self.price.map(|price| price.cost(&meter.tokens));
        record.charged = Amount { tokens: meter.tokens.total(), nanousd: record.cost_nanousd.unwrap_or(0) };

        let failed_at_once = meter.failure.is_some_and(|code| code != Code::Cut) && !meter.has_output;
        record.estimated = self.is_billable && !failed_at_once && !(meter.has_count && meter.is_over);
        // Else a client would get its answers for nothing, by leaving just before their counts.
        if let Some((claim, output)) = self.reserved.filter(|_| record.estimated) {
            let input = if meter.tokens.total() > meter.tokens.output { record.charged } else { claim.input };
            record.charged = Claim { input, ..claim }.amount(output.saturating_sub(meter.tokens.output));
        }
        books.close(record, reason);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.close(&Meter::default(), Some(Code::Cancelled), "");
    }
}
