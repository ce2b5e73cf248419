//! The pages of a restored guest that this process cannot see until it asks the VMM for them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::Range;

use crate::channel::Channel;

/// The most ranges in one message to the VMM. A request has about as many.
const MAX_ASKED: usize = 1024;

/// Which parts of guest memory are still hidden.
pub(super) struct Window {
    vmm: Channel,
    /// What was hidden at the start, in order.
    hidden: Vec<Range<u64>>,
    /// The unit in which the VMM reveals memory.
    piece: u64,
    /// The pieces that it has revealed, each as its address divided by `piece`.
    revealed: HashSet<u64>,
}

impl Window {
    /// Waits for the VMM's first message.
    pub fn open(vmm: Channel) -> io::Result<Self> {
        let ((hidden, piece), _fds) = vmm.receive()?;
        Ok(Self {
            vmm,
            hidden,
            piece,
            revealed: HashSet::new(),
        })
    }

    /// Whether all memory was visible from the start, as after a cold boot.
    pub fn is_whole(&self) -> bool {
        self.hidden.is_empty()
    }

    /// Returns once this process sees the guest's own bytes in each of `buffers`.
    pub fn reveal(&mut self, buffers: impl IntoIterator<Item = Range<u64>>) -> io::Result<()> {
        let mut missing = BTreeSet::new();
        for buffer in buffers {
            let first = self
                .hidden
                .partition_point(|range| range.end <= buffer.start);
            for range in &self.hidden[first..] {
                let part = range.start.max(buffer.start)..range.end.min(buffer.end);
                if part.is_empty() {
                    break;
                }
                let pieces = part.start / self.piece..part.end.div_ceil(self.piece);
                missing.extend(pieces.filter(|piece| !self.revealed.contains(piece)));
            }
        }

        let addresses = |piece: &u64| piece * self.piece..(piece + 1) * self.piece;
        for batch in Vec::from_iter(missing.iter().map(addresses)).chunks(MAX_ASKED) {
            self.vmm.send(&batch, &[])?;
            self.vmm.receive::<()>()?;
        }
        self.revealed.extend(missing);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vmm_is_asked_once_for_each_hidden_piece_and_for_no_other() {
        let (ours, vmm) = Channel::pair().unwrap();
        vmm.send(&([10..30, 50..60], 10), &[]).unwrap();
        let mut window = Window::open(ours).unwrap();

        // The answer waits in the socket.
        vmm.send(&(), &[]).unwrap();
        window.reveal([0..11, 15..16, 29..51]).unwrap();
        window.reveal([0..100, 200..u64::MAX]).unwrap();

        let (asked, _) = vmm.try_receive::<Vec<Range<u64>>>().unwrap();
        assert_eq!(asked, [10..20, 20..30, 50..60]);
        assert!(vmm.try_receive::<Vec<Range<u64>>>().is_err());
    }
}
