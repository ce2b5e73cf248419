//! The keeper's event queue. Each source of events has a thread that posts here, so that the keeper
//! waits in one place.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use skep_model::{Context, Result};
use skep_vmm::ShareEvent;

use crate::broker::{Report, Vcpus};
use crate::egress::Renewal;
use crate::link;
use crate::link::Request;

/// When this many events wait, their senders wait too.
const INBOX_SIZE: usize = 256;

/// Something that the keeper has to react to.
pub(super) enum Event {
    /// A request from whoever started the keeper, or a signal that asks for a stop.
    Request(Request),
    /// A report from the broker.
    Broker(Report),
    /// No more reports can be read from the broker.
    BrokerGone,
    /// An event from the share server.
    Share(ShareEvent),
    VmEnded,
    /// The VM has been paused, or runs again.
    Vcpus(Vcpus),
    /// The hub has all that it needs of the turn that is over.
    TurnKept,
    /// The hub has answered a search of the guest's.
    Recalled(Result<String>),
    /// A pinned path may have changed on the host.
    PinTouched,
    /// A message for the user, which does not stop the colony.
    Warning(String),
}

/// What a colony does once the process that started it is gone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WithoutStarter {
    GoOn,
    Stop,
}

/// Both ends of the queue.
pub(super) struct Inbox {
    sender: SyncSender<Event>,
    receiver: Receiver<Event>,
}

impl Inbox {
    /// Starts to take the starter's requests, and signals: `skep stop` sends SIGTERM.
    pub(super) fn open(starter: &UnixStream, without_starter: WithoutStarter) -> Result<Self> {
        let (sender, receiver) = sync_channel(INBOX_SIZE);
        let inbox = Self { sender, receiver };

        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).cannot("handle signals")?;
        let post = inbox.post();
        thread::spawn(move || {
            for signal in signals.forever() {
                post(Event::Request(Request::Stop(signal)));
            }
        });

        let starter = starter.try_clone().cannot("copy the link")?;
        let post = inbox.post();
        thread::spawn(move || {
            while let Ok(request) = link::receive(&starter) {
                post(Event::Request(request));
            }
            if without_starter == WithoutStarter::Stop {
                post(Event::Request(Request::Stop(SIGTERM)));
            }
        });
        Ok(inbox)
    }

    /// The next event, if one comes within `time`.
    pub(super) fn next_within(&self, time: Duration) -> Option<Event> {
        self.receiver.recv_timeout(time).ok()
    }

    /// Waits up to `time` for one event, and returns its signal if it is a request to stop. Any
    /// other event is discarded.
    pub(super) fn stop_within(&self, time: Duration) -> Option<i32> {
        match self.next_within(time) {
            Some(Event::Request(Request::Stop(signal))) => Some(signal),
            _ => None,
        }
    }

    /// Returns a function with which another thread can add events.
    pub(super) fn post(&self) -> impl Fn(Event) + Send + use<> {
        let sender = self.sender.clone();
        move |event| {
            // This fails only once the inbox is gone, and then nobody waits for events.
            let _ = sender.send(event);
        }
    }

    /// Fetches secrets again as they expire, and sends them to the broker. This runs on a thread of
    /// its own, because a slow host command must not hold up a deadline.
    pub(super) fn keep_fresh(&self, mut supply: Box<dyn Renewal>, mut broker: UnixStream) {
        let post = self.post();
        thread::spawn(move || {
            while let Some(due) = supply.due() {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                match supply.refresh() {
                    Ok(values) => {
                        if values.send(&mut broker).is_err() {
                            return;
                        }
                    }
                    Err(error) => post(Event::Warning(error.to_string())),
                }
            }
        });
    }
}
