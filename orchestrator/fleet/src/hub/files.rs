//! Gives a keeper its brief and its colony's files, and takes the work back.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use skep_model::{Context, Ending, Error, Message, Result, Spec, Status};
use skep_node::link;

use super::ending::Departure;
use super::tenant::Tenant;
use crate::assets::{Asset, as_roots};
use crate::protocol::{Brief, Outcome, Wanted};
use crate::tree::{self, Drafts, Root, Sender, Usage};
use crate::wire::is_cut;
use crate::{lock, roots};

const SENDING: &str = "send a keeper its files";

impl Tenant {
    pub(super) fn send_brief(&self, attempt: &str, socket: &UnixStream) -> Result<()> {
        link::send(socket, &self.brief(attempt)).cannot("send a keeper its brief")
    }

    fn brief(&self, attempt: &str) -> Result<Brief> {
        let mut spec = self.spec()?.spec;
        let mut assets = Vec::new();
        for asset in Asset::all_of(&spec) {
            let digest = asset.digest(self.hub.folders())?;
            assets.push((asset, digest));
        }
        // The hub listens on the ports, and resolves the variables.
        spec.ports.clear();
        spec.environment.clear();
        Ok(Brief {
            spec,
            assets,
            amendments: self.records()?.amendments()?,
            was_synced: self.state_of(attempt)?.placement.was_synced,
        })
    }

    pub(super) fn send_asset(&self, index: usize, socket: &UnixStream) -> Result<()> {
        let assets = Asset::all_of(&self.stored_spec()?);
        let asset = assets
            .get(index)
            .ok_or("there is no such asset")
            .cannot(SENDING)?;
        let mut sender = Sender::whole(as_roots(asset.folder(self.hub.folders())?));
        sender
            .send(BufWriter::new(socket), |_| true)
            .cannot(SENDING)?;
        Ok(())
    }

    pub(super) fn send_files(&self, socket: &UnixStream) -> Result<()> {
        let roots = roots::given(&self.stored_spec()?, &self.colony);
        let _files = lock(&self.files);
        let mut sender = Sender::whole(roots.clone());
        sender
            .send(BufWriter::new(socket), |_| true)
            .cannot(SENDING)?;
        while let Ok(wanted) = link::receive::<Vec<Wanted>>(socket) {
            for piece in wanted {
                let bytes = read_wanted(&roots, &piece).cannot(SENDING)?;
                link::send_frame(socket, link::BYTES, &bytes).cannot(SENDING)?;
            }
        }
        Ok(())
    }

    fn stored_spec(&self) -> Result<Spec> {
        self.hub.host.spec(self.id())?.for_node()
    }

    /// Takes one list of changes, all of it or none.
    pub(super) fn take_upload(
        self: &Arc<Self>,
        attempt: &str,
        number: u64,
        turns: usize,
        socket: &UnixStream,
    ) -> Result<()> {
        match self.try_take_upload(attempt, number, turns, socket) {
            Ok(()) => link::send(socket, &()).cannot("answer a keeper"),
            Err(cause) if is_cut(&cause) => Ok(()),
            // The member keeps the work, and tries until there is room.
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                ) =>
            {
                let error = Error::failed(format_args!(
                    "its work waits on its member: the hub's disk is full ({cause})"
                ));
                self.hub.log(self.id(), &error);
                self.tell(&mut *self.state_of(attempt)?, Message::from(error));
                Ok(())
            }
            Err(cause) => {
                let error = Error::failed(format_args!(
                    "the hub did not take its member's work: {cause}"
                ));
                let outcome = Outcome::of(Ending::new(Status::Error, error), false);
                self.depart(attempt, Departure::Ended(outcome));
                Ok(())
            }
        }
    }

    fn try_take_upload(
        &self,
        attempt: &str,
        number: u64,
        turns: usize,
        socket: &UnixStream,
    ) -> io::Result<()> {
        // Whatever fails on this side is worth another try.
        let again = |error: Error| io::Error::new(ErrorKind::ConnectionReset, error);
        let _files = lock(&self.files);
        let state = self.state_of(attempt).map_err(again)?;
        let room = state.placement.room;
        if number <= state.line.last_upload {
            return Ok(());
        }
        drop(state);

        let roots = roots::returned(&self.stored_spec().map_err(again)?, &self.colony);
        if !Usage::of(&roots)?.fits(room) {
            return Err(io::Error::other(
                "it is more than `limits.disk` and `limits.files` allow",
            ));
        }
        let draft = tempfile::NamedTempFile::new_in(&self.colony.folder)?;
        tree::spool(BufReader::new(socket), BufWriter::new(&draft), room, |_| ())?;
        draft.as_file().sync_data()?;

        // From here on the upload counts: a hub that is killed applies it at its next start.
        let mut state = self.state_of(attempt).map_err(again)?;
        draft.persist(self.upload_file())?;
        state.line.last_upload = number;
        if turns > state.placement.attempt.turns {
            state.placement.attempt.turns = turns;
            self.save(&state).map_err(again)?;
        }
        drop(state);
        self.apply_upload(&roots)
    }

    fn upload_file(&self) -> PathBuf {
        self.colony.folder.join("upload")
    }

    fn apply_upload(&self, roots: &[Root]) -> io::Result<()> {
        let steps = BufReader::new(File::open(self.upload_file())?);
        let no_cache = |_: &str| Err(io::Error::other("a piece is missing"));
        let applied = Drafts::create(&self.colony.folder.join("drafts"))
            .and_then(|drafts| tree::apply(steps, roots, &drafts, &no_cache))
            // The member removes its own copy once it has the answer.
            .and_then(|()| Ok(rustix::fs::syncfs(File::open(&self.colony.folder)?)?));
        fs::remove_file(self.upload_file())?;
        applied
    }

    /// Applies an upload that an earlier hub had taken whole, if there is one.
    pub(super) fn finish_upload(&self) {
        if !self.upload_file().exists() {
            return;
        }
        let applied = self.stored_spec().and_then(|spec| {
            let roots = roots::returned(&spec, &self.colony);
            self.apply_upload(&roots).cannot("take its member's work")
        });
        if let Err(error) = applied {
            self.hub.log(self.id(), &error);
        }
    }
}

fn read_wanted(roots: &[Root], piece: &Wanted) -> io::Result<Vec<u8>> {
    let root = roots.iter().find(|root| root.name == piece.root);
    tree::read_piece(root.ok_or(ErrorKind::NotFound)?, &piece.path, piece.index)
}
