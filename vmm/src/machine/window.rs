//! The share server's window onto the memory of a restored guest.
//!
//! A restored guest maps its snapshot copy-on-write, and no other process can see such pages. So
//! when a request to a share lies in one, the share server asks for it, and the VMM moves that page
//! to the memory that both map. A page moves once, and few ever do.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};

use super::memory::{PAGE, Ram};
use super::vcpu::Vcpus;
use crate::channel::Channel;
use crate::devices::Vsock;
use crate::error::Context;
use crate::helper::Reporter;
use crate::{Error, lock};

/// Each piece that moves is a mapping, and Linux allows a process 65,530 by default. So the pieces
/// of a large snapshot are larger than a page.
const MAX_PIECES: u64 = 16_384;

/// The pages that the share server cannot see yet, and may ask for.
pub(super) struct Hidden {
    /// In order.
    ranges: Vec<Range<u64>>,
    /// The unit in which they move.
    piece: u64,
}

impl Hidden {
    pub(super) fn new(ranges: Vec<Range<u64>>) -> Self {
        let bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let piece = (bytes / MAX_PIECES).next_power_of_two().max(PAGE);
        Self { ranges, piece }
    }

    /// The first message to the share server.
    pub(super) fn announce(&self, server: &Channel) -> Result<(), Error> {
        server
            .send(&(&self.ranges, self.piece), &[])
            .cannot("tell the share server of the guest's memory")
    }

    /// The pieces of hidden memory that `wanted` touches. The share server may be hostile, so this
    /// is all that it can have, whatever it asks for.
    fn pieces(&self, wanted: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let start = wanted.start / self.piece * self.piece;
        let end = wanted.end.div_ceil(self.piece).saturating_mul(self.piece);
        let first = self.ranges.partition_point(|range| range.end <= start);
        self.ranges[first..]
            .iter()
            .map(move |range| range.start.max(start)..range.end.min(end))
            .take_while(|part| !part.is_empty())
    }
}

/// Answers the share server, on the main thread.
pub(super) struct Window {
    pub(super) server: Channel,
    pub(super) hidden: Hidden,
    pub(super) ram: Arc<Mutex<Ram>>,
    pub(super) vcpus: Arc<Vcpus>,
    pub(super) vsock: Arc<Mutex<Vsock>>,
    pub(super) reporter: Reporter,
}

impl Window {
    /// A write between a page's copy and its new mapping would be lost, so all that can write to
    /// guest memory stands still.
    fn reveal(&self, wanted: &[Range<u64>]) -> Result<(), Error> {
        self.vcpus.while_paused(|| {
            let _vsock_held = lock(&self.vsock);
            let ram = lock(&self.ram);
            for piece in wanted.iter().flat_map(|range| self.hidden.pieces(range)) {
                ram.share(piece).cannot("share the guest's memory")?;
            }
            Ok(())
        })
    }
}

impl MutEventSubscriber for Window {
    fn init(&mut self, ops: &mut EventOps) {
        // A server that has gone is reported once, and the embedder then ends the VM.
        let asked = EventSet::IN | EventSet::EDGE_TRIGGERED;
        ops.add(Events::new(&self.server.0, asked))
            .expect("a new descriptor joins the event loop");
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        let Ok((wanted, _fds)) = self.server.try_receive::<Vec<Range<u64>>>() else {
            return;
        };
        if let Err(error) = self.reveal(&wanted) {
            self.reporter.fail(error);
        }
        // A server that does not wait for its answer must not hold this thread.
        let _ = self.server.try_send(&(), &[]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(hidden: &Hidden, wanted: Range<u64>) -> Vec<(u64, u64)> {
        let pieces = hidden.pieces(&wanted);
        Vec::from_iter(pieces.map(|piece| (piece.start / PAGE, piece.end / PAGE)))
    }

    #[test]
    fn the_share_server_gets_only_hidden_pages_whatever_it_asks_for() {
        let hidden = Hidden::new(vec![2 * PAGE..4 * PAGE, 8 * PAGE..9 * PAGE]);
        assert_eq!(pages(&hidden, 0..u64::MAX), [(2, 4), (8, 9)]);
        assert_eq!(pages(&hidden, 3 * PAGE + 5..3 * PAGE + 6), [(3, 4)]);
        assert_eq!(pages(&hidden, 4 * PAGE..8 * PAGE), []);
        assert_eq!(pages(&hidden, u64::MAX - 1..u64::MAX), []);
    }

    #[test]
    fn a_large_snapshot_moves_in_a_bounded_number_of_pieces() {
        let hidden = Hidden::new(vec![0..2 << 30, 4 << 30..6 << 30]);
        assert_eq!(pages(&hidden, 70 * PAGE..71 * PAGE), [(64, 128)]);
    }
}
