//! What the threads of a member's keeper share.

use std::io::{self, BufWriter};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use skep_model::{Context, Result};
use skep_node::link::{self, Request};
use skep_store::Lease;

use super::Dialer;
use super::workspace::Workspace;
use crate::lock;
use crate::protocol::{News, Purpose};
use crate::streams::Streams;
use crate::tree::{Root, Sender};
use crate::wire::is_cut;

/// The wait before a request is made again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How often a request may break off while the hub is otherwise in reach. It then fails on the hub.
const MAX_BREAKS: u32 = 3;
/// How long a stop waits for the starter to take the last of the output.
const LAST_OUTPUT: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub(super) dialer: Dialer,
    pub(super) workspace: Workspace,
    /// The starter's end of the keeper's link.
    pub(super) keeper: UnixStream,
    /// This process, with the colony's socket for calls.
    pub(super) lease: OnceLock<Lease>,
    /// The starter's end of the command's streams.
    attachment: UnixStream,
    streams: Mutex<Streams>,
    files: Mutex<Files>,
    state: Mutex<State>,
    changed: Condvar,
}

/// What the hub has of the colony's files.
#[derive(Default)]
struct Files {
    /// `None` until they have been fetched.
    sender: Option<Sender>,
    uploads: u64,
    turns: usize,
}

#[derive(Default)]
pub(super) struct State {
    /// The number of the control connection, while there is one.
    pub(super) control: Option<u64>,
    pub(super) news: Vec<News>,
    /// Whether nobody waits for more of the command's output.
    has_hung_up: bool,
    is_stopping: bool,
    /// The connection that carries the streams.
    carrier: Option<UnixStream>,
}

impl Session {
    pub(super) fn new(
        dialer: Dialer,
        workspace: Workspace,
        keeper: UnixStream,
        attachment: UnixStream,
    ) -> Result<Self> {
        let streams = Streams::new(attachment.try_clone().cannot("copy the attachment")?);
        Ok(Self {
            dialer,
            workspace,
            keeper,
            lease: OnceLock::new(),
            attachment,
            streams: Mutex::new(streams),
            files: Mutex::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn wait_until(&self, is_due: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self
            .changed
            .wait_while(self.state(), |state| !is_due(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for any change, or for `time`.
    pub(super) fn pause(&self, time: Duration) {
        drop(self.changed.wait_timeout(self.state(), time));
    }

    pub(super) fn add_news(&self, news: News) {
        self.change(|state| state.news.push(news));
    }

    pub(super) fn ask_keeper(&self, request: Request) {
        let mut state = self.state();
        state.is_stopping |= matches!(request, Request::Stop(_));
        // A keeper that has ended needs no telling.
        let _ = link::send(&self.keeper, &request);
        self.changed.notify_all();
    }

    /// Dials the hub, and waits for as long as that is out of reach.
    pub(super) fn open(&self, purpose: Purpose) -> UnixStream {
        loop {
            drop(self.wait_until(|state| state.control.is_some()));
            match self.dialer.dial(purpose) {
                Ok(hub) => return hub,
                // If the refusal is final, the control connection gets it too.
                Err(_) => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    /// Does `exchange` on a new connection, and again if that breaks.
    pub(super) fn request<T>(
        &self,
        purpose: Purpose,
        mut exchange: impl FnMut(&UnixStream) -> io::Result<T>,
    ) -> Result<T> {
        let mut breaks = 0;
        loop {
            let hub = self.open(purpose);
            let control = self.state().control;
            match exchange(&hub) {
                Err(cause) if is_cut(&cause) && breaks < MAX_BREAKS => {
                    std::thread::sleep(RETRY_PAUSE);
                    breaks += u32::from(self.state().control == control);
                }
                outcome => return outcome.cannot("fetch the colony from the hub"),
            }
        }
    }

    pub(super) fn set_files(&self, sender: Sender) {
        lock(&self.files).sender = Some(sender);
    }

    /// Like [`Self::upload`], for a tree that has one more whole turn.
    pub(super) fn upload_turn(&self, wanted: fn(&Root) -> bool) -> Result<u64> {
        let mut files = lock(&self.files);
        files.turns += 1;
        self.upload_from(&mut files, wanted)
    }

    /// Returns once the hub has the `wanted` roots as they are now, however long that takes. Returns
    /// how many paths were left out.
    pub(super) fn upload(&self, wanted: fn(&Root) -> bool) -> Result<u64> {
        self.upload_from(&mut lock(&self.files), wanted)
    }

    fn upload_from(&self, files: &mut Files, wanted: fn(&Root) -> bool) -> Result<u64> {
        let Some(sender) = &mut files.sender else {
            return Ok(0);
        };
        let mut pause = RETRY_PAUSE;
        loop {
            files.uploads += 1;
            let hub = self.open(Purpose::Upload {
                number: files.uploads,
                turns: files.turns,
            });
            let sent = sender.send(BufWriter::new(&hub), wanted);
            match sent.and_then(|left_out| link::receive::<()>(&hub).map(|()| left_out)) {
                Ok(left_out) => {
                    sender.confirm();
                    return Ok(left_out);
                }
                Err(cause) if is_cut(&cause) => std::thread::sleep(pause),
                Err(cause) => return Err(cause).cannot("send the hub the colony's work"),
            }
            pause = (pause * 2).min(60 * RETRY_PAUSE);
        }
    }

    /// Carries the command's streams over `remote`, in place of any earlier connection.
    pub(super) fn carry_streams(&self, remote: UnixStream) -> io::Result<()> {
        if let Some(earlier) = self.state().carrier.replace(remote.try_clone()?) {
            let _ = earlier.shutdown(Shutdown::Both);
        }
        lock(&self.streams).carry(&remote)?;
        let _ = remote.shutdown(Shutdown::Write);
        self.hang_up();
        Ok(())
    }

    /// Lets the command go on with no input, and with its output only logged.
    pub(super) fn hang_up(&self) {
        let _ = self.attachment.shutdown(Shutdown::Both);
        self.change(|state| state.has_hung_up = true);
    }

    /// Waits until the starter has all of the output, or has gone.
    pub(super) fn await_streams(&self) {
        let has_run = |state: &State| {
            state
                .news
                .iter()
                .any(|news| matches!(news, News::Running(_)))
        };
        let state =
            self.wait_until(|state| state.has_hung_up || state.is_stopping || !has_run(state));
        if has_run(&state) {
            drop(
                self.changed
                    .wait_timeout_while(state, LAST_OUTPUT, |state| !state.has_hung_up),
            );
        }
    }
}
