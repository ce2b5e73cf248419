//! The fleet as a [`Node`]: how a command on the hub's machine starts and reaches a colony.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use skep_assets::Assets;
use skep_model::{Context, Error, Folders, Message, Result, Spec, Status};
use skep_node::call::{self, Call};
use skep_node::{Node, Notice, Started, link};
use skep_store::{JobKind, Jobs, Lease, Store};

use crate::hub::front::{self, Ask, FromStarter};
use crate::streams::Streams;
use crate::{Fleet, lock};

/// How often a starter looks for a hub that is gone.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Runs colonies on the members of this install's fleet.
#[derive(Clone)]
pub struct FleetNode {
    folders: Folders,
}

impl FleetNode {
    /// The fleet of the install in `folders`. It need not have one.
    pub fn new(folders: Folders) -> Self {
        Self { folders }
    }
}

impl Node for FleetNode {
    /// The hub needs no KVM, but members get their kernel from it.
    fn check_ready(&self) -> Result<()> {
        front::ask(&self.folders, Ask::Nothing, "")?;
        Assets::new(&self.folders.cache).kernel()?;
        Ok(())
    }

    /// The hub reads the colony's stored spec, and its secrets from its own environment.
    fn start(&self, spec: &Spec) -> Result<Started> {
        let Some(hub) = front::ask(&self.folders, Ask::Start, &spec.id)? else {
            return Err(Error::HasEnded(spec.id.clone()));
        };
        let (link, far_link) = UnixStream::pair().cannot("create a socket pair")?;
        let (attachment, far_attachment) = UnixStream::pair().cannot("create a socket pair")?;
        let has_task = spec
            .agent
            .as_ref()
            .is_some_and(|agent| agent.task.is_some());
        let follower = Arc::new(Follower {
            folders: self.folders.clone(),
            id: spec.id.clone(),
            starter: far_link,
            hub: Mutex::new(Arc::new(hub)),
            is_over: AtomicBool::new(false),
        });

        let for_requests = follower.clone();
        thread::spawn(move || for_requests.pass_requests());
        // An agent with a task speaks in events.
        let streams = if has_task { None } else { Some(far_attachment) };
        thread::spawn(move || follower.pass_notices(streams));
        Ok(Started { link, attachment })
    }

    fn call(&self, id: &str, _: &Lease, call: &Call) -> Result<Option<UnixStream>> {
        match front::ask(&self.folders, Ask::Call, id)? {
            Some(hub) => call::make_on(hub, call),
            None => Ok(None),
        }
    }

    fn fetch_work(&self, id: &str, _: &Lease) -> Result<()> {
        front::ask(&self.folders, Ask::Work, id).map(drop)
    }

    fn stop(&self, id: &str, _: &Lease) -> Result<()> {
        // With its fleet's folder gone, no hub will ever say how the colony ended.
        if Fleet::find(&self.folders)?.is_none() {
            return Store::open(&self.folders)?.set_ended(id, &crate::hub::forgotten(), false);
        }
        front::ask(&self.folders, Ask::Stop, id).map(drop)
    }
}

/// Stands between a starter and the hub, so that a hub that restarts costs the starter nothing.
struct Follower {
    folders: Folders,
    id: String,
    starter: UnixStream,
    hub: Mutex<Arc<UnixStream>>,
    /// Whether the run has ended, or the starter has lost interest in it.
    is_over: AtomicBool,
}

impl Follower {
    fn hub(&self) -> Arc<UnixStream> {
        lock(&self.hub).clone()
    }

    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }

    fn pass_requests(&self) {
        while let Ok(request) = link::receive(&self.starter) {
            self.tell_hub(&FromStarter::Request(request));
        }
        self.is_over.store(true, Ordering::SeqCst);
        let _ = self.hub().shutdown(Shutdown::Both);
    }

    /// Waits for the hub if it is gone.
    fn tell_hub(&self, message: &FromStarter) {
        while link::send(&*self.hub(), message).is_err() && !self.is_over() {
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn tell_starter(&self, notice: &Notice) {
        // A starter that is gone shows in `pass_requests`.
        let _ = link::send(&self.starter, notice);
    }

    fn pass_notices(self: Arc<Self>, mut streams: Option<UnixStream>) {
        loop {
            let notice = match link::receive(&*self.hub()) {
                Ok(notice) => notice,
                Err(_) => match self.find_hub_again() {
                    Ok(true) => continue,
                    Ok(false) => self
                        .last_notice()
                        .unwrap_or_else(|error| Notice::Finished(Err(error))),
                    Err(error) => Notice::Finished(Err(error)),
                },
            };
            if matches!(notice, Notice::Running(_))
                && let Some(streams) = streams.take()
            {
                let follower = self.clone();
                thread::spawn(move || follower.carry(streams));
            }
            if matches!(notice, Notice::Ended | Notice::Finished(_)) {
                self.is_over.store(true, Ordering::SeqCst);
            }
            self.tell_starter(&notice);
            if matches!(notice, Notice::Finished(_)) {
                break;
            }
        }
        // The hub closes its end once it is done with the colony.
        let _ = std::io::copy(&mut &*self.hub(), &mut std::io::sink());
        let _ = self.starter.shutdown(Shutdown::Both);
    }

    /// Waits until a hub runs again. Returns false if the colony has ended meanwhile.
    fn find_hub_again(&self) -> Result<bool> {
        if self.is_over() {
            return Ok(false);
        }
        let text = "the hub has stopped; the colony goes on, and this waits for `skep serve`";
        self.tell_starter(&Notice::Say(Message::plain(text)));
        while !self.is_over() {
            let Ok(answer) = front::try_ask(&self.folders, Ask::Follow, &self.id) else {
                thread::sleep(RETRY_PAUSE);
                continue;
            };
            let Some(hub) = answer? else {
                break;
            };
            *lock(&self.hub) = Arc::new(hub);
            return Ok(true);
        }
        Ok(false)
    }

    /// What the store says of a run whose last notices were missed.
    fn last_notice(&self) -> Result<Notice> {
        let record = Store::open(&self.folders)?.find(&self.id)?;
        let lost = || Error::failed(format_args!("colony {} is {}", self.id, Status::Lost));
        let code = record.exit_code.ok_or_else(lost)?;
        let ended = record.ended.ok_or_else(lost)?;
        self.tell_starter(&Notice::Ended);
        if let Some(reason) = record.reason_message() {
            self.tell_starter(&Notice::Say(reason));
        }
        let jobs = Jobs::open(&self.folders)?.of_colony(&self.id)?;
        let publishing = jobs
            .iter()
            .rfind(|job| job.kind == JobKind::Publish && job.created >= ended);
        if let Some(job) = publishing {
            self.tell_starter(&Notice::HandedTo(job.id));
        }
        Ok(Notice::Finished(Ok(code)))
    }

    /// Carries the command's streams until they end, through any number of connections.
    fn carry(&self, local: UnixStream) {
        let mut streams = Streams::new(local);
        while !self.is_over() {
            if let Ok(Some(remote)) = front::ask(&self.folders, Ask::Streams, &self.id)
                && streams.carry(&remote).is_ok()
            {
                self.tell_hub(&FromStarter::Detached);
                return;
            }
            thread::sleep(RETRY_PAUSE);
        }
    }
}
