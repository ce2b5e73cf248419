//! Has another program start a native guest's init, and waits until that init calls.
//!
//! A container engine passes on no descriptor, so init connects to a socket that has a name. Other
//! users may find that socket, so init first says a token that it has read from its standard input.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::WaitOptions;
use rustix::rand::GetRandomFlags;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Order, Process, Reporter};
use crate::{Error, Helper};

/// A container starts in under a second, or in a minute if its engine copies the image for it.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
/// Init has the token before it connects, so only a stranger takes this long to say one.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of what a failed launcher has printed is shown.
const MAX_COMPLAINT: usize = 2048;

/// A command that starts init somewhere on this kernel, and ends when init does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launcher {
    /// The program and its arguments. It must pass its standard input on to init.
    pub command: Vec<OsString>,
    /// All of its variables.
    pub environment: Vec<(OsString, OsString)>,
    /// Where to make the socket to which init connects.
    pub socket: PathBuf,
    /// Whether an init that runs as another user of the host is refused.
    pub same_user: bool,
}

impl Launcher {
    /// Returns the helper that waits for the command, and the connection to init.
    pub(crate) fn start(self, helper: &Path) -> Result<(Process, Channel), Error> {
        let listener =
            listen(&self.socket).cannot(&format!("listen on {}", self.socket.display()))?;
        let token = new_token().cannot("make a token")?;
        let (input, mut to_input) = io::pipe().cannot("create a pipe")?;
        writeln!(to_input, "{token}").cannot("write the token")?;
        drop(to_input);
        // A pipe would have to be read for as long as the command runs.
        let output = memfd_create("launcher", MemfdFlags::CLOEXEC).cannot("create a file")?;

        let mut process = Process::spawn(Helper::NativeInit, Some(helper), &[])?;
        let fds = vec![input.into(), output.try_clone().cannot("copy a file")?];
        process.order(&Order::Launch(self.clone()), fds)?;
        process.wait_until_ready()?;

        let program = self.command.first().cloned().unwrap_or_default();
        let program = program.display();
        let Some(init) = await_call(&listener, &process, &token).cannot("wait for the guest")?
        else {
            return Err(Error::Host(format!(
                "`{program}` has not started the guest: {}",
                complaint(&output.into())
            )));
        };
        let caller = socket_peercred(&init).cannot("identify the guest's init")?;
        if self.same_user && caller.uid != rustix::process::geteuid() {
            return Err(Error::Host(format!(
                "`{program}` has started the guest as user {} of the host; use a rootless engine",
                caller.uid.as_raw()
            )));
        }
        Ok((process, init))
    }

    /// In the helper: runs the command to its end. The helper stays apart from it, so that the
    /// embedder has a process that it can always kill, which `sudo` is not. `fds` are the command's
    /// input and its output.
    pub(crate) fn run(self, fds: Vec<OwnedFd>, reporter: Reporter) -> Result<(), Error> {
        let [input, output] = <[OwnedFd; 2]>::try_from(fds)
            .map_err(|_| "the open-file limit is too low")
            .cannot("take the launcher's descriptors")?;
        let (program, arguments) = self
            .command
            .split_first()
            .ok_or_else(|| Error::Spec("the launcher has no command".to_owned()))?;

        rustix::thread::set_name(c"skep-launcher").cannot("name the process")?;
        // Some commands end when their parent does, and a guest may have work left when the embedder
        // kills this process. So the parent is another.
        #[allow(unsafe_code)]
        // SAFETY: a helper has no other thread yet, so the child may do anything.
        match unsafe { libc::fork() } {
            0 => {}
            -1 => return Err(io::Error::last_os_error()).cannot("start the launcher"),
            _ => {
                let parent = rustix::process::wait(WaitOptions::empty());
                return parent.map(drop).cannot("wait for the launcher");
            }
        }

        let mut child = Command::new(program)
            .args(arguments)
            .envs(self.environment)
            // Another user may have no access to the embedder's folder.
            .current_dir("/")
            .stdin(input)
            .stdout(output.try_clone().cannot("copy a file")?)
            .stderr(output)
            .spawn()
            .cannot(&format!("run `{}`", program.display()))?;
        reporter.ready();
        let status = child.wait().cannot("wait for the launcher")?;
        Err(Error::Host(format!(
            "`{}` ended with {status}",
            program.display()
        )))
    }
}

fn listen(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    rustix::net::listen(&socket, 16)?;
    Ok(socket)
}

fn new_token() -> io::Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The first connection that says `token`. `None` if the launcher ends first, or takes too long.
fn await_call(listener: &OwnedFd, launcher: &Process, token: &str) -> io::Result<Option<Channel>> {
    let deadline = Instant::now() + CALL_TIMEOUT;
    while Instant::now() < deadline {
        let mut fds = [
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(launcher, PollFlags::IN),
        ];
        let left = deadline.saturating_duration_since(Instant::now());
        let left = left.try_into().ok();
        rustix::io::retry_on_intr(|| poll(&mut fds, left.as_ref()))?;
        if fds[0].revents().is_empty() {
            break;
        }

        let caller = Channel(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?);
        set_socket_timeout(&caller, Timeout::Recv, Some(TOKEN_TIMEOUT))?;
        let mut said = [0; 64];
        if let Ok((said, _)) = caller.receive_bytes(&mut said)
            && said == token.as_bytes()
        {
            return Ok(Some(caller));
        }
    }
    Ok(None)
}

/// The start of what the launcher has printed, on one line.
fn complaint(output: &File) -> String {
    let mut bytes = [0; MAX_COMPLAINT];
    let len = output.read_at(&mut bytes, 0).unwrap_or(0);
    let text = String::from_utf8_lossy(&bytes[..len]);
    match text.replace(char::is_control, " ").trim() {
        "" => "it printed nothing".to_owned(),
        said => said.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_has_no_control_character() {
        let mut output = tempfile::tempfile().unwrap();
        output.write_all(b"no\x1b[2J\nimage\n").unwrap();
        assert_eq!(complaint(&output), "no [2J image");
    }
}
