//! A run of guest memory in pieces, and the system calls that move data to and from it without a
//! copy in between.
//!
//! The guest can change this memory at any moment, so it is never seen as a Rust slice. What a
//! device has to look at, it copies out once.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mm::{Advice, madvise};
use vm_memory::VolatileSlice;

const PAGE_SIZE: usize = 4096;

/// Pieces of guest memory that are used as one run of bytes, from the front. Whatever is read or
/// written is dropped from the run.
#[derive(Default)]
pub(super) struct Buffers {
    pieces: VecDeque<VolatileSlice<'static>>,
    /// The sum of the pieces' lengths.
    length: usize,
}

impl Buffers {
    pub(super) fn push(&mut self, piece: VolatileSlice<'static>) {
        self.length += piece.len();
        self.pieces.push_back(piece);
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds `other` to the end.
    pub(super) fn append(&mut self, other: Self) {
        for piece in other.pieces {
            self.push(piece);
        }
    }

    /// Splits off the first `count` bytes, or all if there are fewer.
    pub(super) fn take(&mut self, count: usize) -> Self {
        let mut front = Self::default();
        self.consume(count, |piece, _| front.push(piece));
        front
    }

    /// Copies from the front into `bytes`, and drops what was copied. Returns whether `bytes` was
    /// filled.
    pub(super) fn read(&mut self, bytes: &mut [u8]) -> bool {
        let copied = self.consume(bytes.len(), |piece, done| {
            piece.copy_to(&mut bytes[done..]);
        });
        copied == bytes.len()
    }

    /// Copies `bytes` to the front, and drops what was filled. Returns how many fitted.
    pub(super) fn write(&mut self, bytes: &[u8]) -> usize {
        self.consume(bytes.len(), |piece, done| piece.copy_from(&bytes[done..]))
    }

    /// Drops up to `count` bytes from the front, and returns how many that was. `visit` gets each
    /// piece that is dropped, and the number of bytes before it.
    fn consume(
        &mut self,
        count: usize,
        mut visit: impl FnMut(VolatileSlice<'static>, usize),
    ) -> usize {
        let mut done = 0;
        while done < count {
            let Some(mut piece) = self.pieces.pop_front() else {
                break;
            };
            // The split fails if the piece is shorter than what is still wanted.
            if let Ok((front, rest)) = piece.split_at(count - done) {
                if !rest.is_empty() {
                    self.pieces.push_front(rest);
                }
                piece = front;
            }
            visit(piece, done);
            done += piece.len();
        }
        self.length -= done;
        done
    }

    /// Gives the host back every whole page, whose content is lost.
    pub(super) fn release(self) {
        for piece in self.pieces {
            let start = piece.ptr_guard_mut().as_ptr();
            let skipped = start.align_offset(PAGE_SIZE);
            let first_page = start.wrapping_add(skipped);
            let length = piece.len().saturating_sub(skipped) / PAGE_SIZE * PAGE_SIZE;

            // The first kind of advice frees pages of the guest's own file. It fails where a
            // snapshot is mapped, and there the second frees the guest's copies.
            for advice in [Advice::LinuxRemove, Advice::LinuxDontNeed] {
                // SAFETY: the pages lie in guest memory, to which no Rust reference exists, and
                // they stay mapped.
                if unsafe { madvise(first_page.cast(), length, advice) }.is_ok() {
                    break;
                }
            }
        }
    }

    /// Fills the front from `file` at `offset`, and drops what was filled.
    pub(super) fn fill_from_file(&mut self, file: impl AsFd, offset: i64) -> io::Result<usize> {
        let fd = file.as_fd().as_raw_fd();
        self.transfer(|vectors| {
            // SAFETY: see `transfer`.
            unsafe { libc::preadv(fd, vectors.as_ptr(), vectors.len() as i32, offset) }
        })
    }

    /// Writes the front to `file` at `offset`, and drops what was written.
    pub(super) fn drain_to_file(&mut self, file: impl AsFd, offset: i64) -> io::Result<usize> {
        let fd = file.as_fd().as_raw_fd();
        self.transfer(|vectors| {
            // SAFETY: see `transfer`.
            unsafe { libc::pwritev(fd, vectors.as_ptr(), vectors.len() as i32, offset) }
        })
    }

    /// Fills the front from `socket` without waiting, and drops what was filled.
    pub(super) fn fill_from_socket(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let fd = socket.as_fd().as_raw_fd();
        self.transfer(|vectors| {
            // SAFETY: see `transfer`.
            unsafe { libc::recvmsg(fd, &mut message_header(vectors), libc::MSG_DONTWAIT) }
        })
    }

    /// Sends the front to `socket` without waiting, and drops what was sent.
    pub(super) fn drain_to_socket(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let fd = socket.as_fd().as_raw_fd();
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        self.transfer(|vectors| {
            // SAFETY: see `transfer`.
            unsafe { libc::sendmsg(fd, &message_header(vectors), flags) }
        })
    }

    /// Runs a vectored system call on the front, and drops as many bytes as it has moved.
    ///
    /// Each vector that `system_call` gets lies in guest memory, which stays mapped and to which no
    /// Rust reference exists. So the kernel may read and write it.
    fn transfer(
        &mut self,
        system_call: impl FnOnce(&mut [libc::iovec]) -> isize,
    ) -> io::Result<usize> {
        let mut vectors: Vec<_> = self
            .pieces
            .iter()
            .take(libc::UIO_MAXIOV as usize)
            .map(io_vector)
            .collect();

        let moved = system_call(&mut vectors);
        if moved < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(self.consume(moved as usize, |_, _| {}))
    }
}

fn io_vector(piece: &VolatileSlice) -> libc::iovec {
    libc::iovec {
        iov_base: piece.ptr_guard_mut().as_ptr().cast(),
        iov_len: piece.len(),
    }
}

/// A message of data alone, with no address and no control part.
fn message_header(vectors: &mut [libc::iovec]) -> libc::msghdr {
    libc::msghdr {
        msg_name: std::ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: vectors.as_mut_ptr(),
        msg_iovlen: vectors.len(),
        msg_control: std::ptr::null_mut(),
        msg_controllen: 0,
        msg_flags: 0,
    }
}
