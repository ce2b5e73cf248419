//! Carries a command's own streams between its starter and its keeper, over connections that may
//! break. No byte is lost or repeated.
//!
//! On each connection, both ends first say how many bytes they have so far, and the other goes on
//! from there. Bytes travel in frames, and an empty one is the end.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use skep_node::link;

/// How much is kept to be sent again. It is more than all socket buffers on the way can hold.
const KEPT: usize = 32 << 20;
const FRAME: usize = 64 << 10;

/// One end.
pub(crate) struct Streams {
    local: UnixStream,
    sent: Sent,
    received: u64,
}

#[derive(Default)]
struct Sent {
    total: u64,
    tail: VecDeque<u8>,
}

impl Streams {
    pub(crate) fn new(local: UnixStream) -> Self {
        Self {
            local,
            sent: Sent::default(),
            received: 0,
        }
    }

    /// Carries the streams over `remote` until either local end hangs up. After an error, call it
    /// again with a new connection.
    pub(crate) fn carry(&mut self, remote: &UnixStream) -> io::Result<()> {
        link::send(remote, &self.received)?;
        let has: u64 = link::receive(remote)?;

        let Self {
            local,
            sent,
            received,
        } = self;
        thread::scope(|scope| {
            scope.spawn(|| {
                if sent.send_from(has, local, remote).is_err() {
                    let _ = remote.shutdown(Shutdown::Both);
                }
            });
            let ended = receive(remote, local, received);
            // Either way, that thread ends: with the end of `local`, or with that of `remote`.
            let _ = match ended {
                Ok(()) => local.shutdown(Shutdown::Both),
                Err(_) => remote.shutdown(Shutdown::Both),
            };
            ended
        })
    }
}

impl Sent {
    /// Sends all after the first `has` bytes, until `local` ends.
    fn send_from(
        &mut self,
        has: u64,
        mut local: &UnixStream,
        remote: &UnixStream,
    ) -> io::Result<()> {
        let missing = self.total.checked_sub(has).map(|bytes| bytes as usize);
        let start = missing.and_then(|missing| self.tail.len().checked_sub(missing));
        let start = start.ok_or(io::ErrorKind::InvalidData)?;
        for frame in self.tail.make_contiguous()[start..].chunks(FRAME) {
            link::send_frame(remote, link::BYTES, frame)?;
        }

        let mut buffer = vec![0; FRAME];
        loop {
            await_input(local, remote)?;
            let length = local.read(&mut buffer).unwrap_or(0);
            self.total += length as u64;
            self.tail.extend(&buffer[..length]);
            self.tail.drain(..self.tail.len().saturating_sub(KEPT));
            link::send_frame(remote, link::BYTES, &buffer[..length])?;
            if length == 0 {
                return Ok(());
            }
        }
    }
}

/// Waits until `local` can be read. Fails if `remote` is shut down first.
fn await_input(local: &UnixStream, remote: &UnixStream) -> io::Result<()> {
    let mut sockets = [
        PollFd::new(local, PollFlags::IN),
        PollFd::new(remote, PollFlags::empty()),
    ];
    rustix::io::retry_on_intr(|| poll(&mut sockets, None))?;
    if !sockets[1].revents().is_empty() {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    Ok(())
}

fn receive(remote: &UnixStream, mut local: &UnixStream, received: &mut u64) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        link::receive_frame(remote, &mut bytes)?;
        if bytes.is_empty() {
            return Ok(());
        }
        *received += bytes.len() as u64;
        // If the local end has hung up, the other thread passes that on.
        let _ = local.write_all(&bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A connection that breaks once it has taken `limit` bytes from its first end, and that loses
    /// the last of them.
    fn failing_after(limit: u64) -> (UnixStream, UnixStream) {
        let (first, near) = UnixStream::pair().unwrap();
        let (second, far) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &far, &mut &near));
                let _ = io::copy(&mut (&near).take(limit), &mut &far);
                let _ = near.shutdown(Shutdown::Both);
                let _ = far.shutdown(Shutdown::Both);
            })
        });
        (first, second)
    }

    #[test]
    fn output_arrives_whole_and_once_over_connections_that_keep_breaking() {
        let output: Vec<u8> = (0..2_000_000u32).map(|n| (n % 251) as u8).collect();
        let (mut command, at_keeper) = UnixStream::pair().unwrap();
        let (mut user, at_starter) = UnixStream::pair().unwrap();
        let written = output.clone();
        thread::spawn(move || command.write_all(&written));
        let reader = thread::spawn(move || {
            let mut read = Vec::new();
            user.read_to_end(&mut read).map(|_| read)
        });

        let mut keeper = Streams::new(at_keeper);
        let mut starter = Streams::new(at_starter);
        let mut breaks = 0;
        loop {
            let (first, second) = failing_after(300_000);
            let ended = thread::scope(|scope| {
                scope.spawn(|| keeper.carry(&first));
                starter.carry(&second)
            });
            if ended.is_ok() {
                break;
            }
            breaks += 1;
        }
        assert!(breaks > 5);
        assert!(reader.join().unwrap().unwrap() == output);
    }
}
