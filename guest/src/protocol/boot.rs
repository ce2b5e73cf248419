//! The boot connection: the host sends one [`Setup`], and the guest one [`BootReply`]. For a
//! template, the host asks the guest to settle instead, and gets one [`Settled`]. Or it asks for a
//! repair, and gets one [`Repair`]. Before any of these it may send [`Ahead`]s, which get no answer.

use std::ops::Range;
use std::{fmt, time::Duration};

use super::frame::{Builder, Fields, Frame};
use crate::Violation;

// The kinds of frame that the host sends.
const SETUP: u8 = 0x01;
const SETTLE: u8 = 0x02;
const REPAIR: u8 = 0x03;
const PREPARE: u8 = 0x04;
const TRUST: u8 = 0x05;

// The kinds of frame that the guest sends.
const READY: u8 = 0x81;
const FAILED: u8 = 0x82;

/// The name of a guest that is given no other.
pub const DEFAULT_HOSTNAME: &str = "colony";

/// The secret that lets the host command one guest. It is compared in constant time, and never
/// printed.
#[derive(Clone, Eq)]
pub struct Token([u8; 32]);

impl Token {
    /// The token whose [`as_bytes`](Self::as_bytes) gave `bytes`.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The token's value, to hand to another process.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        let mut difference = 0;
        for (a, b) in self.0.iter().zip(&other.0) {
            // `black_box` keeps the compiler from stopping at the first byte that differs.
            difference = std::hint::black_box(difference | (a ^ b));
        }
        difference == 0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The boot message: all that makes one guest differ from another of the same kernel and image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    /// Since the Unix epoch.
    pub time: Duration,
    /// For the kernel's random generator.
    pub seed: [u8; 32],
    pub token: Token,
    pub hostname: String,
    /// Empty for none.
    pub ca_pem: String,
    /// The name or id of the user that runs commands. `None` is root.
    pub user: Option<String>,
    pub mounts: Vec<Mount>,
    pub controls: Controls,
}

/// Where in the guest a share is to appear.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub share: String,
    pub path: String,
    pub writable: bool,
}

/// The second line of defence, inside the guest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    pub dangerously_disabled: bool,
    /// `None` lets the guest choose, by its memory.
    pub processes: Option<u64>,
    /// In bytes. `None` is all that the guest can spare.
    pub memory: Option<u64>,
    /// `None` allows every program.
    pub programs: Option<Vec<String>>,
    /// Whether a Docker engine runs, outside the other controls but for the limits.
    pub docker: bool,
}

impl Setup {
    pub fn encode(&self) -> Vec<u8> {
        let frame = Builder::new(SETUP)
            .number(self.time.as_nanos() as u64)
            .raw(&self.seed)
            .raw(self.token.as_bytes())
            .bytes(self.hostname.as_bytes())
            .bytes(self.ca_pem.as_bytes())
            .option(&self.user, |to, user| to.bytes(user.as_bytes()))
            .list(&self.mounts, |to, mount| mount.write(to));
        self.controls.write(frame).finish()
    }

    pub fn decode(frame: &Frame) -> Result<Self, Violation> {
        frame.parse(|from| match frame.kind {
            SETUP => Ok(Self {
                time: Duration::from_nanos(from.number()?),
                seed: from.array()?,
                token: Token(from.array()?),
                hostname: from.string()?,
                ca_pem: from.string()?,
                user: from.option(Fields::string)?,
                mounts: from.list(Mount::read)?,
                controls: Controls::read(from)?,
            }),
            _ => Err(Violation("a frame that is no boot message")),
        })
    }
}

impl Mount {
    fn write(&self, to: Builder) -> Builder {
        to.bytes(self.share.as_bytes())
            .bytes(self.path.as_bytes())
            .byte(self.writable.into())
    }

    fn read(from: &mut Fields<'_>) -> Result<Self, Violation> {
        Ok(Self {
            share: from.string()?,
            path: from.string()?,
            writable: from.byte()? == 1,
        })
    }
}

impl Controls {
    fn write(&self, to: Builder) -> Builder {
        to.byte(self.dangerously_disabled.into())
            .option(&self.processes, |to, limit| to.number(*limit))
            .option(&self.memory, |to, limit| to.number(*limit))
            .option(&self.programs, |to, programs| {
                to.list(programs, |to, name| to.bytes(name.as_bytes()))
            })
            .byte(self.docker.into())
    }

    fn read(from: &mut Fields<'_>) -> Result<Self, Violation> {
        Ok(Self {
            dangerously_disabled: from.byte()? == 1,
            processes: from.option(Fields::number)?,
            memory: from.option(Fields::number)?,
            programs: from.option(|from| from.list(Fields::string))?,
            docker: from.byte()? == 1,
        })
    }
}

/// Work that a parked guest is to do ahead of its boot message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ahead {
    /// All that needs nothing from the host: mount the scratch disk, and start agentd.
    Prepare,
    /// Trust this CA, which the boot message will name too.
    Trust(String),
}

impl Ahead {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Prepare => Builder::new(PREPARE),
            Self::Trust(ca_pem) => Builder::new(TRUST).bytes(ca_pem.as_bytes()),
        }
        .finish()
    }

    /// `None` for a frame of another kind.
    pub fn decode(frame: &Frame) -> Result<Option<Self>, Violation> {
        match frame.kind {
            PREPARE => frame.parse(|_| Ok(Some(Self::Prepare))),
            TRUST => frame.parse(|from| Ok(Some(Self::Trust(from.string()?)))),
            _ => Ok(None),
        }
    }
}

/// The answer to a request to settle: 64 ranges of memory that the guest's kernel keeps to itself,
/// each a start and an end. It is not a frame. It has a fixed size and any bytes are valid, so the
/// process that receives it has nothing to parse.
pub struct Settled([[[u8; 8]; 2]; 64]);

impl Settled {
    pub fn request() -> Vec<u8> {
        Builder::new(SETTLE).finish()
    }

    pub fn is_asked_for(frame: &Frame) -> bool {
        frame.kind == SETTLE
    }

    /// Keeps the 64 largest of `ranges`. Unused places hold an empty range.
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_unstable_by_key(|range| std::cmp::Reverse(range.end - range.start));
        let mut places = [[[0; 8]; 2]; 64];
        for (place, range) in places.iter_mut().zip(&ranges) {
            *place = [range.start.to_le_bytes(), range.end.to_le_bytes()];
        }
        Self(places)
    }

    /// Its bytes on the wire, to send or to receive into.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.as_flattened_mut().as_flattened_mut()
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self
            .0
            .iter()
            .map(|[start, end]| u64::from_le_bytes(*start)..u64::from_le_bytes(*end));
        ranges.filter(|range| !range.is_empty()).collect()
    }
}

/// How the repair of a scratch disk went. It travels as one byte, of which any value is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// The file system was whole, or is now.
    Sound,
    /// It is damaged beyond repair.
    Beyond,
    /// The check did not run to its end. The guest's console says why.
    Failed,
}

impl Repair {
    pub(crate) fn request() -> Vec<u8> {
        Builder::new(REPAIR).finish()
    }

    pub(crate) fn is_asked_for(frame: &Frame) -> bool {
        frame.kind == REPAIR
    }

    pub(crate) fn to_wire(self) -> u8 {
        match self {
            Self::Sound => 0,
            Self::Beyond => 1,
            Self::Failed => 2,
        }
    }

    pub(crate) fn from_wire(byte: u8) -> Self {
        match byte {
            0 => Self::Sound,
            1 => Self::Beyond,
            _ => Self::Failed,
        }
    }
}

/// A step of the guest's boot, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// The kernel, until it starts init.
    Kernel,
    /// Mounting the read-only image.
    Image,
    /// Routes, the resolver and the forwarder.
    Network,
    /// Waiting for the boot message, then setting the clock and the random seed.
    Parked,
    /// Mounting the scratch disk and the overlay, moving into it, and setting up the user.
    Root,
    /// Mounting the shares.
    Shares,
    /// The host name, name resolution and CA trust.
    Settings,
    /// The agent's namespaces and limits.
    Controls,
}

impl Phase {
    /// Each phase with its name. The index is its number on the wire.
    const ALL: [(Self, &str); 8] = [
        (Self::Kernel, "kernel"),
        (Self::Image, "image"),
        (Self::Network, "network"),
        (Self::Parked, "parked"),
        (Self::Root, "root"),
        (Self::Shares, "shares"),
        (Self::Settings, "settings"),
        (Self::Controls, "controls"),
    ];

    fn from_wire(number: u8) -> Result<Self, Violation> {
        Self::ALL
            .get(usize::from(number))
            .map(|(phase, _)| *phase)
            .ok_or(Violation("an unknown boot phase"))
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].1)
    }
}

/// The guest's answer to a [`Setup`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootReply {
    /// When each phase ended, since the kernel started or the template was taken.
    Ready(Vec<(Phase, Duration)>),
    Failed(Phase, String),
}

impl BootReply {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Ready(timings) => Builder::new(READY).list(timings, |to, (phase, end)| {
                to.byte(*phase as u8).number(end.as_nanos() as u64)
            }),
            Self::Failed(phase, message) => Builder::new(FAILED).byte(*phase as u8).text(message),
        }
        .finish()
    }

    pub fn decode(frame: &Frame) -> Result<Self, Violation> {
        frame.parse(|from| match frame.kind {
            READY => Ok(Self::Ready(read_timings(from)?)),
            FAILED => {
                let phase = Phase::from_wire(from.byte()?)?;
                Ok(Self::Failed(phase, from.text()?))
            }
            _ => Err(Violation("a frame that is no answer to the boot message")),
        })
    }
}

/// Reads when each phase ended. No phase may come twice or out of turn, and time may not go back.
fn read_timings(from: &mut Fields<'_>) -> Result<Vec<(Phase, Duration)>, Violation> {
    let timings = from.list(|from| {
        let phase = Phase::from_wire(from.byte()?)?;
        let end = Duration::from_nanos(from.number()?);
        Ok((phase, end))
    })?;
    let in_order = timings
        .is_sorted_by(|(phase, end), (next_phase, next_end)| phase < next_phase && end <= next_end);
    if !in_order {
        return Err(Violation("boot phases out of order"));
    }
    Ok(timings)
}
