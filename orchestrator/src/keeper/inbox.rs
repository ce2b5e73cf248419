//! The one queue in which all that concerns a keeper arrives.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use skep_vmm::ShareEvent;

use crate::egress::Supply;
use crate::error::{Context, Result};
use crate::link::{self, Request};
use crate::proxy::Report;

/// When this many events wait, their senders wait too.
const INBOX_SIZE: usize = 256;

pub(super) enum Event {
    Request(Request),
    Proxy(Report),
    ProxyGone,
    Share(ShareEvent),
    VmEnded,
    PinTouched,
    Warning(String),
}

pub(super) struct Inbox {
    sender: SyncSender<Event>,
    receiver: Receiver<Event>,
}

impl Inbox {
    /// Starts to take the CLI's requests, and signals: `skep stop` sends SIGTERM. A `tied` colony stops once the
    /// process that started it is gone.
    pub(super) fn open(cli: &UnixStream, tied: bool) -> Result<Self> {
        let (sender, receiver) = sync_channel(INBOX_SIZE);
        let inbox = Self { sender, receiver };
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).cannot("handle signals")?;
        let post = inbox.post();
        thread::spawn(move || signals.forever().for_each(|signal| post(Event::Request(Request::Stop(signal)))));
        let (cli, post) = (cli.try_clone().cannot("copy the CLI's socket")?, inbox.post());
        let last = tied.then_some(Request::Stop(SIGTERM));
        thread::spawn(move || {
            std::iter::from_fn(|| link::receive(&cli).ok()).chain(last).map(Event::Request).for_each(post)
        });
        Ok(inbox)
    }

    pub(super) fn next_within(&self, time: Duration) -> Option<Event> {
        self.receiver.recv_timeout(time).ok()
    }

    /// The signal of a request to stop, if one comes within `time`.
    pub(super) fn stop_within(&self, time: Duration) -> Option<i32> {
        match self.next_within(time) {
            Some(Event::Request(Request::Stop(signal))) => Some(signal),
            _ => None,
        }
    }

    /// A way for another thread to add events.
    pub(super) fn post(&self) -> impl Fn(Event) + Send + use<> {
        let sender = self.sender.clone();
        move |event| drop(sender.send(event))
    }

    /// Fetches secrets again as they run out. It has a thread, as a slow host command must not hold up a deadline.
    pub(super) fn keep_fresh(&self, mut supply: Supply, mut proxy: UnixStream) {
        let post = self.post();
        thread::spawn(move || {
            while let Some(due) = supply.due() {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                match supply.refresh() {
                    Ok(values) if values.send(&mut proxy).is_err() => return,
                    Ok(_) => {}
                    Err(error) => post(Event::Warning(error.message)),
                }
            }
        });
    }
}
