//! The server's side: follows the switch, and has the tunnel open while that is on.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use skep_model::{Folders, Message, Result};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::files::{Files, Stored};
use crate::link::{self, Link};
use crate::renewal::Renewal;
use crate::settings::Settings;
use crate::tls::Tls;
use crate::visitor::{self, Visitor, Welcome};

/// The time between two looks at the switch, and at whether a certificate is due.
pub(crate) const POLL: Duration = Duration::from_millis(250);

/// Writes a line to the server's log.
pub(crate) type Log = fn(Message);

/// Hands each visitor to `welcome`, whenever remote access is on. It never ends, and blocks for
/// moments, so it needs a runtime that serves nothing but its visitors.
pub async fn serve(
    folders: &Folders,
    log: Log,
    welcome: impl Fn(Visitor) + Send + Sync + 'static,
) -> Infallible {
    let tunnel = Tunnel {
        files: Files::of(folders),
        log,
        welcome: Arc::new(welcome),
        link: RefCell::new(None),
    };
    loop {
        if !tunnel.is_on() {
            tunnel.link.take();
        } else if let Err(error) = tunnel.open_until_off().await {
            tunnel.report(Link::Down {
                problem: error.to_string(),
            });
        }
        sleep(POLL).await;
    }
}

struct Tunnel {
    files: Files,
    log: Log,
    welcome: Welcome,
    /// What was reported last.
    link: RefCell<Option<Link>>,
}

impl Tunnel {
    fn is_on(&self) -> bool {
        self.files.switch.host().is_some()
    }

    async fn until_off(&self) {
        while self.is_on() {
            sleep(POLL).await;
        }
    }

    async fn open_until_off(&self) -> Result<()> {
        // A server that was killed has left its last report behind.
        if self.link.borrow().is_none() {
            self.files.remove(Link::FILE)?;
        }
        let _serving = self.files.lock_for_serving()?;
        // A command that turned it off just now has found the lock free, and relies on that.
        if !self.is_on() {
            return Ok(());
        }
        let settings: Settings = self.files.read()?.ok_or_else(Settings::lost)?;
        let listener = visitor::listen(&self.files)?;

        let tls = Arc::new(Tls::new(settings.host.clone()));
        let renewal = Renewal {
            files: &self.files,
            settings: &settings,
            tls: &tls,
            log: self.log,
        };
        let mut connections = JoinSet::new();
        tokio::select! {
            () = self.until_off() => {}
            never = link::keep_up(&self.files, &settings.relay, |link| self.report(link)) => match never {},
            never = renewal.run(|| *self.link.borrow() == Some(Link::Up)) => match never {},
            never = visitor::accept_all(listener, &tls, &self.welcome, &mut connections) => match never {},
        }

        connections.shutdown().await;
        self.link.take();
        (self.log)(Message::plain("remote access is off"));
        self.files.remove(Link::FILE)?;
        self.files.remove(visitor::SOCKET)
    }

    /// Logs and stores how the link stands, if that is news.
    fn report(&self, link: Link) {
        if self.link.replace(Some(link.clone())).as_ref() == Some(&link) {
            return;
        }
        (self.log)(Message::plain(match &link {
            Link::Up => "connected to the relay",
            Link::Down { problem } => problem,
        }));
        if let Err(error) = self.files.write(&link) {
            (self.log)(error.into());
        }
    }
}
