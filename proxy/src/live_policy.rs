//! A policy that can be replaced while connections are open, and the ways in which those learn that
//! they must close.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use crate::wire::Stream;
use crate::{Policy, Refusal};

/// The policy in force.
pub(crate) struct LivePolicy(watch::Sender<Arc<Policy>>);

impl LivePolicy {
    pub(crate) fn new(policy: Policy) -> Self {
        Self(watch::Sender::new(Arc::new(policy)))
    }

    pub(crate) fn current(&self) -> Arc<Policy> {
        self.0.borrow().clone()
    }

    pub(crate) fn replace(&self, policy: Policy) {
        self.0.send_replace(Arc::new(policy));
    }

    /// Resolves once the present policy, or a later one, fails `check`.
    pub(crate) fn refuses<C>(&self, check: C) -> impl Future<Output = Refusal> + use<C>
    where
        C: Fn(&Policy) -> Result<(), Refusal>,
    {
        let mut policies = self.0.subscribe();
        policies.mark_changed();
        first_refusal(policies, check)
    }

    /// Like [`Self::refuses`], but leaves the present policy out.
    pub(crate) fn refuses_later<C>(&self, check: C) -> impl Future<Output = Refusal> + use<C>
    where
        C: Fn(&Policy) -> Result<(), Refusal>,
    {
        first_refusal(self.0.subscribe(), check)
    }
}

async fn first_refusal(
    mut policies: watch::Receiver<Arc<Policy>>,
    check: impl Fn(&Policy) -> Result<(), Refusal>,
) -> Refusal {
    while changes(&mut policies).await {
        let policy = policies.borrow_and_update().clone();
        if let Err(refusal) = check(&policy) {
            return refusal;
        }
    }
    // The proxy is gone, so no other policy will come.
    std::future::pending().await
}

/// Waits for a new policy, and returns false if none can come. It is polled at each read and write,
/// so it takes the channel's lock only if there is news.
async fn changes(policies: &mut watch::Receiver<Arc<Policy>>) -> bool {
    let glance = policies.clone();
    // Within a task's budget, it could return without leaving its waker.
    let mut changed = pin!(tokio::task::unconstrained(policies.changed()));
    let mut waiting: Option<Waker> = None;
    poll_fn(|cx| {
        let is_waiting = waiting
            .as_ref()
            .is_some_and(|waker| waker.will_wake(cx.waker()));
        if is_waiting && matches!(glance.has_changed(), Ok(false)) {
            return Poll::Pending;
        }
        waiting = Some(cx.waker().clone());
        changed.as_mut().poll(cx).map(|outcome| outcome.is_ok())
    })
    .await
}

/// Does `work`, unless `refused` resolves first. That is looked at first, so that no byte moves
/// once the policy has been replaced.
pub(crate) async fn unless<T>(
    refused: impl Future<Output = Refusal>,
    work: impl Future<Output = T>,
) -> Result<T, Refusal> {
    tokio::select! {
        biased;
        refusal = refused => Err(refusal),
        done = work => Ok(done),
    }
}

/// A stream that fails every read and write once a future has resolved. It is for a connection
/// to an upstream, which may outlast the request that opened it.
pub(crate) struct Revocable {
    stream: Box<dyn Stream>,
    /// `None` once it has resolved.
    refused: Option<Pin<Box<dyn Future<Output = Refusal> + Send>>>,
}

impl Revocable {
    pub(crate) fn boxed(
        stream: Box<dyn Stream>,
        refused: impl Future<Output = Refusal> + Send + 'static,
    ) -> Box<dyn Stream> {
        Box::new(Self {
            stream,
            refused: Some(Box::pin(refused)),
        })
    }

    /// The stream, unless it has been revoked.
    fn stream(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut Box<dyn Stream>>> {
        if let Some(refused) = &mut self.refused
            && refused.as_mut().poll(cx).is_pending()
        {
            return Ok(Pin::new(&mut self.stream));
        }
        self.refused = None;
        Err(io::Error::new(
            io::ErrorKind::ConnectionAborted,
            "a new rule closed the connection",
        ))
    }
}

impl AsyncRead for Revocable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream(cx)?.poll_read(cx, out)
    }
}

impl AsyncWrite for Revocable {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(cx)?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(cx)?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
