//! Keeps the control connection up, and acts on the hub's orders.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use skep_node::call;
use skep_node::link::{self, Request};

use super::dialer::runtime;
use super::history::{History, Reporter};
use super::session::{RETRY_PAUSE, Session};
use crate::protocol::{News, Order, Purpose, Received, Refusal, Report, Target};
use crate::wire::{self, OPENING};
use crate::{lock, roots};

/// How often the colony's logs are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// When the hub was last heard, and how long it waits for this keeper.
struct Contact {
    heard: Instant,
    grace: Duration,
}

/// Connects again and again. Once the hub refuses this attempt, because it has the outcome or has
/// given up on it, this removes the colony's files and ends the process, and with it any guest.
pub(super) fn until_refused(session: &Arc<Session>) -> ! {
    let contact = Arc::new(Mutex::new(Contact {
        heard: Instant::now(),
        grace: Duration::MAX,
    }));
    pause_while_cut_off(session.clone(), contact.clone());

    let mut last_cause = String::new();
    for number in 0.. {
        let began = Instant::now();
        match session.dialer.dial(Purpose::Control) {
            Ok(hub) => {
                // Each of the ways in which a connection ends calls for a new one.
                let _ = serve(session, &hub, number, &contact);
                session.change(|state| state.control = None);
            }
            Err(Refusal::Later(cause)) if cause == last_cause => {}
            Err(Refusal::Later(cause)) => {
                tracing::warn!("{cause}");
                last_cause = cause;
            }
            Err(Refusal::Final(cause)) => {
                tracing::debug!("{cause}");
                break;
            }
        }
        session.dialer.cut_all();
        thread::sleep(RETRY_PAUSE.saturating_sub(began.elapsed()));
    }
    session.workspace.remove();
    std::process::exit(0)
}

/// Pauses the guest before the hub can give the colony to another member. Two attempts then never
/// run at once, and a hub that was only down finds this one as it was.
fn pause_while_cut_off(session: Arc<Session>, contact: Arc<Mutex<Contact>>) {
    thread::spawn(move || {
        let mut is_paused = false;
        loop {
            thread::sleep(RETRY_PAUSE / 4);
            let contact = lock(&contact);
            let is_cut_off = contact.heard.elapsed() > contact.grace / 2;
            if is_cut_off != is_paused {
                is_paused = is_cut_off;
                session.ask_keeper(if is_paused {
                    Request::Pause
                } else {
                    Request::GoOn
                });
            }
        }
    });
}

fn serve(
    session: &Arc<Session>,
    hub: &UnixStream,
    number: u64,
    contact: &Mutex<Contact>,
) -> io::Result<()> {
    let mut orders = BufReader::new(hub);
    hub.set_read_timeout(Some(OPENING))?;
    let Order::Welcome { received, grace } = link::receive(&mut orders)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    // That leaves time for a new connection before the hub gives up.
    hub.set_read_timeout(Some(grace / 2))?;
    lock(contact).grace = grace;
    session.change(|state| state.control = Some(number));

    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = report(session, hub, &received);
            hub.shutdown(Shutdown::Both)
        });
        lock(contact).heard = Instant::now();
        while let Ok(order) = link::receive(&mut orders) {
            lock(contact).heard = Instant::now();
            obey(session, order);
        }
        hub.shutdown(Shutdown::Both)
    })
}

/// Sends all that the hub lacks, and then whatever is new, until the connection breaks.
fn report(session: &Session, hub: &UnixStream, received: &Received) -> io::Result<()> {
    let mut history = History::after(session.workspace.colony(), received);
    let mut reporter = Reporter::new(hub);
    let mut reported = received.news;
    loop {
        let news = session.state().news.clone();
        // The history follows the news that the command runs, and comes before that of its end.
        for piece in news.iter().skip(reported) {
            if matches!(piece, News::Ended(_)) {
                history.send(&mut reporter)?;
            }
            reporter.send(&Report::News(piece.clone()))?;
            reported += 1;
        }
        history.send_phase(&mut reporter)?;
        if news.iter().any(|piece| matches!(piece, News::Running(_))) {
            history.send(&mut reporter)?;
        }
        reporter.flush()?;
        session.pause(POLL_INTERVAL);
    }
}

fn obey(session: &Arc<Session>, order: Order) {
    match order {
        Order::Welcome { .. } | Order::Beat => {}
        Order::Request(request) => session.ask_keeper(request),
        Order::HangUp => session.hang_up(),
        Order::Open(number, target) => {
            let session = session.clone();
            // Whoever asked for the connection sees it close, or not come.
            thread::spawn(move || open(&session, number, target));
        }
    }
}

fn open(session: &Session, number: u64, target: Target) -> io::Result<()> {
    let hub = session.dialer.dial(Purpose::Opened(number));
    let hub = hub.map_err(|_| io::ErrorKind::ConnectionRefused)?;
    match target {
        Target::Call => {
            let colony = session.lease.get().and_then(call::connect);
            let colony = colony.ok_or(io::ErrorKind::NotFound)?;
            wire::splice(runtime()?, hub, colony)
        }
        Target::Streams => session.carry_streams(hub),
        Target::Work => {
            session
                .upload(roots::is_sent_for_a_look)
                .map_err(io::Error::other)?;
            link::send(&hub, &())
        }
    }
}
