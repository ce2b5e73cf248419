//! What the host can say to a parked guest: the boot message, work to do ahead of that, or a request to
//! settle or to repair.

use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use rustix::rand::{GetRandomFlags, getrandom};

use super::{Deadline, Guest, check_size, exchange};
use crate::protocol::{Ahead, BootReply, Controls, DEFAULT_HOSTNAME, Mount, Settled, Setup};
use crate::{Error, Repair, Token, egress};

/// The kernel's limit on a host name.
const MAX_HOSTNAME: usize = 64;
/// With less, not even a shell starts.
const MIN_MEMORY: u64 = 4 << 20;
/// Where the guest's kernel has its own file systems.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// What a parked guest needs to finish booting. The time, a random seed and a token are added when
/// it is sent.
#[derive(Clone, Debug)]
#[must_use]
pub struct Boot {
    hostname: String,
    ca_pem: String,
    user: Option<String>,
    mounts: Vec<Mount>,
    controls: Controls,
}

impl Default for Boot {
    fn default() -> Self {
        Self::new()
    }
}

impl Boot {
    /// A guest named `colony`, with no share, no extra CA, and every in-guest control on.
    pub fn new() -> Self {
        Self {
            hostname: DEFAULT_HOSTNAME.into(),
            ca_pem: String::new(),
            user: None,
            mounts: Vec::new(),
            controls: Controls::default(),
        }
    }

    /// Mounts the share named `share` at `path`, which is created if the image lacks it.
    pub fn mount(mut self, share: impl Into<String>, path: impl Into<String>) -> Self {
        self.mounts.push(Mount {
            share: share.into(),
            path: path.into(),
            writable: true,
        });
        self
    }

    /// Like [`mount`](Self::mount), read-only. This only tells the guest: it is the share that
    /// enforces it.
    pub fn mount_read_only(mut self, share: impl Into<String>, path: impl Into<String>) -> Self {
        self.mounts.push(Mount {
            share: share.into(),
            path: path.into(),
            writable: false,
        });
        self
    }

    /// Makes the guest trust this CA certificate, beside those of its image.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        self.ca_pem = pem.into();
        self
    }

    /// Runs commands as this user, given by name or id, who is added to an image that lacks them.
    /// They own the files of every share, and may use `sudo`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Names the guest, with up to 64 letters, digits, `.`, `_` and `-`.
    pub fn hostname(mut self, name: impl Into<String>) -> Self {
        self.hostname = name.into().to_ascii_lowercase();
        self
    }

    /// Limits the processes and threads of all commands together. The default is one for each 256
    /// KiB of the guest's memory, up to 16,384.
    pub fn process_limit(mut self, tasks: u32) -> Self {
        self.controls.processes = Some(tasks.into());
        self
    }

    /// Limits the memory of all commands together. The default, and the most, is the guest's memory
    /// less a reserve for its own programs.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.controls.memory = Some(bytes);
        self
    }

    /// Lets commands, and all that they start, run only these programs. Each is an absolute path, a
    /// name on the default `PATH`, or a folder that stands for all below it. A script needs its
    /// interpreter listed too. One that the guest does not have fails the boot; `A:B` stands for
    /// the first of the two that it has.
    pub fn allow_programs(mut self, programs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.controls
            .programs
            .get_or_insert_default()
            .extend(programs.into_iter().map(Into::into));
        self
    }

    /// Runs the image's Docker engine, which needs a kernel that is built for it. Any command can
    /// then become the guest's true root through the engine's socket, so this cannot go with
    /// [`allow_programs`](Self::allow_programs).
    pub fn docker(mut self) -> Self {
        self.controls.docker = true;
        self
    }

    /// Runs commands as the guest's true root: no namespace, limit, allow-list or filter, and every
    /// capability. Only the host's boundaries are left, which is what a test of those boundaries
    /// wants.
    pub fn dangerously_disable_guest_controls(mut self) -> Self {
        self.controls.dangerously_disabled = true;
        self
    }

    /// Sends the message on the guest's connection to [`BOOT_PORT`](crate::BOOT_PORT), and waits up
    /// to `timeout` until the guest takes commands.
    pub fn send(&self, stream: UnixStream, timeout: Duration) -> Result<Guest, Error> {
        self.validate().map_err(Error::Invalid)?;
        let setup = self.setup()?;
        let message = setup.encode();
        check_size(&message)?;

        let answer = exchange(&stream, &message, timeout)?;
        match BootReply::decode(&answer)? {
            BootReply::Ready(timings) => Ok(Guest {
                token: setup.token,
                timings,
            }),
            BootReply::Failed(phase, message) => Err(Error::Boot { phase, message }),
        }
    }

    /// The message for one boot, with the time and a fresh seed and token.
    fn setup(&self) -> Result<Setup, Error> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut mounts = self.mounts.clone();
        // A mount inside another must come after it.
        mounts.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
        Ok(Setup {
            time,
            seed: random()?,
            token: Token::from_bytes(random()?),
            hostname: self.hostname.clone(),
            ca_pem: self.ca_pem.clone(),
            user: self.user.clone(),
            mounts,
            controls: self.controls.clone(),
        })
    }

    /// Refuses what could not work in the guest.
    fn validate(&self) -> Result<(), String> {
        let no_process = self.controls.processes == Some(0);
        let too_little_memory = self.controls.memory.is_some_and(|bytes| bytes < MIN_MEMORY);
        if no_process || too_little_memory {
            return Err(format!(
                "nothing can run with no process, or with less than {} MiB",
                MIN_MEMORY >> 20
            ));
        }

        if self.controls.docker && self.controls.programs.is_some() {
            return Err("a list of programs cannot hold with Docker, which runs any".into());
        }

        let hostname = &self.hostname;
        if hostname.len() > MAX_HOSTNAME || !egress::is_name(hostname.as_bytes()) {
            return Err(format!(
                "the host name {hostname:?} must be 1 to {MAX_HOSTNAME} letters, digits, `.`, `_` or `-`"
            ));
        }

        if let Some(user) = &self.user
            && (matches!(user.as_str(), "" | "." | "..") || user.contains([':', '/', '\n', '\0']))
        {
            return Err(format!("{user:?} cannot be the name of a user"));
        }

        for (index, mount) in self.mounts.iter().enumerate() {
            validate_mount(mount, &self.mounts[..index])?;
        }
        Ok(())
    }
}

/// Checks one mount, also against those that were added `earlier`.
fn validate_mount(mount: &Mount, earlier: &[Mount]) -> Result<(), String> {
    let Mount { share, path, .. } = mount;
    if matches!(share.as_str(), "" | "." | "..") || share.contains(['/', '\0']) {
        return Err(format!("{share:?} cannot be the name of a share"));
    }

    let place = Path::new(path);
    let is_below_root = place.is_absolute() && place.parent().is_some();
    let has_plain_names = place
        .components()
        .skip(1)
        .all(|part| matches!(part, Component::Normal(_)));
    if !is_below_root || !has_plain_names || path.contains('\0') {
        return Err(format!(
            "cannot mount at {path:?}: give an absolute path below `/`, with no `..`"
        ));
    }
    if KERNEL_FOLDERS
        .iter()
        .any(|folder| place.starts_with(folder))
    {
        return Err(format!(
            "cannot mount at {path:?}: /dev, /proc and /sys belong to the guest's kernel"
        ));
    }
    if earlier.iter().any(|other| Path::new(&other.path) == place) {
        return Err(format!(
            "two shares are to be mounted at {path:?}: move one"
        ));
    }
    Ok(())
}

/// Has a parked guest do all that needs no [`Boot`] message: it mounts its scratch disk, and makes
/// the commands' namespaces. It then parks again, or powers off if it fails. It can no longer run
/// Docker, go without its controls, or [`repair`] its disk.
///
/// Each clone of a snapshot that is taken afterwards needs a copy of the disk as it was then.
pub fn prepare(mut stream: &UnixStream) -> Result<(), Error> {
    Ok(stream.write_all(&Ahead::Prepare.encode())?)
}

/// Has a [prepared](prepare) guest trust a CA now, so that a later [`Boot`] with the same
/// [`ca_pem`](Boot::ca_pem) is quicker.
pub fn trust_ahead(mut stream: &UnixStream, ca_pem: &str) -> Result<(), Error> {
    let message = Ahead::Trust(ca_pem.to_owned()).encode();
    check_size(&message)?;
    Ok(stream.write_all(&message)?)
}

/// Readies a parked guest to be a template, in place of a [`Boot`] message, and returns the ranges
/// of memory that its kernel keeps to itself. Keep `stream` open until the snapshot is taken: each
/// clone finds it reset, and dials again. A guest that could not prepare hangs up, and gives its
/// reason to the next `Boot`.
pub fn settle(stream: &UnixStream, timeout: Duration) -> Result<Vec<Range<u64>>, Error> {
    let mut stream = Deadline::new(stream, timeout);
    let mut settled = Settled::new(Vec::new());
    stream.write_all(&Settled::request())?;
    stream.read_exact(settled.bytes())?;
    Ok(settled.ranges())
}

/// Has a parked guest check and repair its scratch disk, in place of a [`Boot`] message. Its image
/// must have e2fsprogs. The guest powers off once `stream` is closed.
pub fn repair(stream: &UnixStream, timeout: Duration) -> Result<Repair, Error> {
    let mut stream = Deadline::new(stream, timeout);
    stream.write_all(&Repair::request())?;
    let mut answer = [0];
    stream.read_exact(&mut answer)?;
    Ok(Repair::from_wire(answer[0]))
}

fn random() -> Result<[u8; 32], Error> {
    let mut bytes = [0; 32];
    let drawn = rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
    if let Err(error) = drawn {
        return Err(Error::Invalid(format!(
            "this process may not draw random numbers: {error}"
        )));
    }
    Ok(bytes)
}
