//! The process that Nomad starts on a member, for one attempt at a colony.
//!
//! It fetches the colony's files, and then runs the same keeper as a single machine does. To that
//! keeper it is both the starter and the [hub](skep_node::Hub). It keeps the spec and the secrets in
//! memory, and removes the colony's files once the real hub has no more use for it.

mod control;
mod dialer;
mod fetch;
mod history;
mod remote_hub;
mod session;
mod workspace;

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use skep_model::{Context, Error, Folders, Result};
use skep_node::{LocalSpec, Notice, keeper, link};
use skep_store::side_work;

pub use self::dialer::Dialer;
use self::remote_hub::RemoteHub;
use self::session::Session;
use self::workspace::Workspace;
use crate::nomad::job::IDENTITY_VARIABLE;
use crate::protocol::{Brief, News, Outcome, Purpose};
use crate::{Membership, roots};

/// The process's `main`. Its arguments are the member's folder, the colony's id and the attempt's.
/// It returns only if it cannot even dial the hub.
pub fn run() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(2));
    let [folder, colony, attempt] = &arguments[..] else {
        return Err(Error::usage("only Nomad starts a member's keeper"));
    };
    let folder = PathBuf::from(folder);
    log_to(
        File::options()
            .append(true)
            .create(true)
            .open(folder.join("keeper.log")),
    )?;
    keeper::begin()?;

    let membership = Membership::in_folder(&folder)?;
    let identity = std::env::var(IDENTITY_VARIABLE).cannot("read the identity that Nomad gives")?;
    let dialer = Dialer::new(&membership, colony, attempt, identity)?;
    let workspace = Workspace::create(&membership, colony, attempt)?;
    let (starter, far_starter) = UnixStream::pair().cannot("create a socket pair")?;
    let (attachment, far_attachment) = UnixStream::pair().cannot("create a socket pair")?;
    let session = Arc::new(Session::new(dialer, workspace, starter, attachment)?);

    let for_control = session.clone();
    let control = thread::spawn(move || control::until_refused(&for_control));
    match prepare(&session, &membership.folders) {
        Ok((spec, brief)) => {
            let outcome = keep(&session, &spec, brief, far_starter, far_attachment);
            session.add_news(News::Ended(Box::new(outcome)));
        }
        Err(error) => session.add_news(News::Unfit(error)),
    }
    // That thread ends the process, once the hub has taken the last news.
    let _ = control.join();
    Ok(())
}

/// Nomad keeps no log of this process.
fn log_to(file: std::io::Result<File>) -> Result<()> {
    let file = file.cannot("open the keeper's log")?;
    rustix::stdio::dup2_stderr(file).cannot("open the keeper's log")
}

/// Fetches the brief, and all that it names.
fn prepare(session: &Session, own: &Folders) -> Result<(LocalSpec, Brief)> {
    skep_node::check_kvm()?;
    let brief: Result<Brief> = session.request(Purpose::Brief, |hub| link::receive(hub))?;
    let brief = brief?;

    let colony = session.workspace.colony();
    let mut spec = LocalSpec {
        spec: brief.spec.clone(),
        folders: session.workspace.folders(),
    };
    roots::move_into(&mut spec.spec, &colony);
    log_to(File::create(colony.keeper_log()))?;

    fetch::assets(session, &brief.assets, own)?;
    session.set_files(fetch::files(session, &spec)?);
    Ok((spec, brief))
}

/// Runs the keeper to its end, and hands the work over.
fn keep(
    session: &Arc<Session>,
    spec: &LocalSpec,
    brief: Brief,
    starter: UnixStream,
    attachment: UnixStream,
) -> Outcome {
    let hub = RemoteHub::new(session.clone(), brief);
    let last_words = thread::scope(|scope| {
        let notices = scope.spawn(|| pass_notices(session));
        keeper::run_for(spec, &hub, &starter, attachment);
        notices.join().unwrap_or_default()
    });

    let mut outcome = hub.outcome();
    outcome.messages = last_words.messages;
    outcome.error = last_words.error;
    outcome.side_work = side_work::listed(&spec.colony());
    outcome.reached = skep_node::reached::read(&spec.colony());

    match session.upload(|_| true) {
        Ok(0) => {}
        Ok(left_out) => {
            outcome.synced = false;
            let text = format_args!(
                "{left_out} paths are too long or too deep, and did not reach the hub"
            );
            outcome.messages.push(skep_model::Message::plain(text));
        }
        Err(error) => {
            let ending = skep_model::Ending::new(skep_model::Status::Error, error);
            outcome = Outcome::of(ending, false);
        }
    }
    session.await_streams();
    outcome
}

/// What a keeper says once its guest is gone.
#[derive(Default)]
struct LastWords {
    messages: Vec<skep_model::Message>,
    error: Option<Error>,
}

/// Passes the keeper's notices on as news, up to the end of its guest.
fn pass_notices(session: &Session) -> LastWords {
    let mut last_words = LastWords::default();
    let mut has_ended = false;
    while let Ok(notice) = link::receive(&session.keeper) {
        match notice {
            Notice::Running(phases) => session.add_news(News::Running(phases)),
            Notice::Say(message) if has_ended => last_words.messages.push(message),
            Notice::Say(message) => session.add_news(News::Say(message)),
            Notice::Ended => has_ended = true,
            Notice::Finished(outcome) => {
                last_words.error = outcome.err();
                break;
            }
            Notice::Queued(_) | Notice::HandedTo(_) => {}
        }
    }
    last_words
}
