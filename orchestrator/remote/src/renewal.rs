//! Orders a certificate when one is due, and no more often than a CA allows.

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_model::{Message, Result};
use skep_store::now;
use tokio::time::sleep;

use crate::acme::OrderError;
use crate::certificate::Certificate;
use crate::files::{Files, Stored};
use crate::settings::Settings;
use crate::tls::Tls;
use crate::tunnel::{Log, POLL};

/// The pause after a failed order, in seconds. It doubles with each one that follows, which keeps
/// the first hour to the five failures that Let's Encrypt allows.
const FIRST_PAUSE: i64 = 2 * 60;
const LONGEST_PAUSE: i64 = 6 * 3600;
/// The shortest pause once the CA has said that there were too many orders.
const RATE_LIMIT_PAUSE: i64 = 3600;

/// The last order, if it failed. It is stored so that a server that restarts waits too.
#[derive(Serialize, Deserialize)]
pub(crate) struct FailedOrder {
    pub(crate) problem: String,
    time: i64,
    pause: i64,
}

impl Stored for FailedOrder {
    const FILE: &str = "failed-order.json";
}

impl FailedOrder {
    pub(crate) fn stored(files: &Files) -> Option<Self> {
        files.read().ok()?
    }

    fn after(earlier: Option<Self>, error: OrderError) -> Self {
        let pause = earlier.map_or(FIRST_PAUSE, |earlier| earlier.pause.saturating_mul(2));
        let (cause, shortest) = match error {
            OrderError::RateLimited(cause) => (cause, RATE_LIMIT_PAUSE),
            OrderError::Other(cause) => (cause, FIRST_PAUSE),
        };
        Self {
            problem: format!("cannot get a certificate: {cause}"),
            time: now(),
            pause: pause.clamp(shortest, LONGEST_PAUSE),
        }
    }

    pub(crate) fn next_try(&self) -> i64 {
        self.time + self.pause
    }
}

/// Keeps a certificate in the hands of `tls`.
pub(crate) struct Renewal<'a> {
    pub(crate) files: &'a Files,
    pub(crate) settings: &'a Settings,
    pub(crate) tls: &'a Tls,
    pub(crate) log: Log,
}

impl Renewal<'_> {
    /// Orders only while `is_linked`, since the CA's check must come through the tunnel.
    pub(crate) async fn run(&self, is_linked: impl Fn() -> bool) -> Infallible {
        let mut due = self.show_stored().unwrap_or(0);
        loop {
            sleep(POLL).await;
            if now() < due || !is_linked() {
                continue;
            }
            let earlier = FailedOrder::stored(self.files);
            if earlier.as_ref().is_some_and(|last| now() < last.next_try()) {
                continue;
            }
            match self.renew().await {
                Ok(next) => due = next,
                Err(error) => self.record(FailedOrder::after(earlier, error)).await,
            }
        }
    }

    /// Returns when the stored certificate is due for renewal, if there is one that can be used.
    fn show_stored(&self) -> Option<i64> {
        let certificate = Certificate::stored(self.files, self.settings)?;
        if let Err(error) = self.show(&certificate) {
            (self.log)(error.into());
            // While the file is there, the status says that it serves.
            let _ = self.files.remove(Certificate::FILE);
            return None;
        }
        Some(certificate.renewal_time())
    }

    fn show(&self, certificate: &Certificate) -> Result<()> {
        self.tls.show(certificate.unseal(&self.files.vault())?)
    }

    /// Returns when the new certificate is due for renewal.
    async fn renew(&self) -> Result<i64, OrderError> {
        let Settings { host, account, .. } = self.settings;
        let vault = self.files.vault();
        let issued = account.order(host, &vault, self.tls).await?;
        let certificate = Certificate::seal(issued, self.settings, &vault)?;
        self.show(&certificate)?;
        self.files.write(&certificate)?;

        // Taking this for a success would order one certificate after another.
        if certificate.renewal_time() <= now() {
            return Err(OrderError::Other(
                "the new one is due for renewal already; check this host's clock".to_owned(),
            ));
        }
        self.files.remove(FailedOrder::FILE)?;
        (self.log)(Message::plain(format_args!("got a certificate for {host}")));
        Ok(certificate.renewal_time())
    }

    async fn record(&self, failed: FailedOrder) {
        (self.log)(Message::plain(&failed.problem));
        if let Err(error) = self.files.write(&failed) {
            (self.log)(error.into());
            // With no record, nothing else would hold the next order back.
            sleep(Duration::from_secs(LONGEST_PAUSE as u64)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses of orders that fail one after another.
    fn pauses() -> impl Iterator<Item = i64> {
        let fail = |earlier| FailedOrder::after(earlier, OrderError::Other(String::new()));
        let mut last = None;
        std::iter::repeat_with(move || {
            let failed = fail(last.take());
            last.insert(failed).pause
        })
    }

    #[test]
    fn no_hour_has_more_than_five_failed_orders() {
        assert!(pauses().take(5).sum::<i64>() > 3600);
    }

    #[test]
    fn the_pause_between_orders_stops_growing() {
        assert_eq!(pauses().nth(100), Some(LONGEST_PAUSE));
    }

    #[test]
    fn a_rate_limit_is_waited_out() {
        let failed = FailedOrder::after(None, OrderError::RateLimited(String::new()));
        assert_eq!(failed.pause, RATE_LIMIT_PAUSE);
    }
}
