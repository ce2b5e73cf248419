//! The first messages between the embedder and a native guest's init. They are plain text, since
//! init has no JSON.
//!
//! The embedder sends each descriptor with its name, and then `END`. Init answers `ready`, with its
//! FUSE device if it has one, or else says what has failed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use crate::Error;
use crate::channel::Channel;
use crate::error::Context;

/// Room for an error that names a path.
const MAX_ANSWER: usize = 8192;

/// Hands init its descriptors, and returns its FUSE device.
pub(crate) fn greet(
    init: &Channel,
    descriptors: Vec<(String, OwnedFd)>,
) -> Result<Option<OwnedFd>, Error> {
    // An init that has failed early reads none of this, and its answer says why.
    let _ = hand_over(init, descriptors);

    let mut answer = vec![0; MAX_ANSWER];
    let (answer, mut fds) = init
        .receive_bytes(&mut answer)
        .cannot("hear from the guest's init")?;
    if answer != b"ready" {
        let cause = String::from_utf8_lossy(answer);
        return Err(Error::Host(cause.replace(char::is_control, " ")));
    }
    Ok(fds.pop())
}

fn hand_over(init: &Channel, descriptors: Vec<(String, OwnedFd)>) -> io::Result<()> {
    for (name, descriptor) in descriptors {
        init.send_bytes(name.as_bytes(), &[descriptor.as_fd()])?;
    }
    init.send_bytes(b"END", &[])
}
