//! The boot connection: the host sends one [`Setup`], and the guest one [`BootReply`]. For a template, the host
//! asks the guest to settle instead, and gets one [`Settled`].

use std::ops::Range;
use std::{fmt, time::Duration};

use super::frame::{Builder, Frame};
use crate::Violation;

const SETUP: u8 = 0x01;
const SETTLE: u8 = 0x02;
const READY: u8 = 0x81;
const FAILED: u8 = 0x82;

/// The secret that lets the host command one guest. It is compared in constant time, and never printed.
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
        self.0.iter().zip(&other.0).fold(0, |differs, (a, b)| std::hint::black_box(differs | (a ^ b))) == 0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// All that makes one guest differ from another of the same kernel and image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    /// Since the Unix epoch.
    pub time: Duration,
    pub seed: [u8; 32],
    pub token: Token,
    pub hostname: String,
    /// Empty for none.
    pub ca_pem: String,
    pub mounts: Vec<Mount>,
    pub controls: Controls,
}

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
    pub memory: Option<u64>,
    /// `None` allows every program.
    pub programs: Option<Vec<String>>,
}

impl Setup {
    pub fn encode(&self) -> Vec<u8> {
        let Controls { dangerously_disabled, processes, memory, programs } = &self.controls;
        Builder::new(SETUP)
            .number(self.time.as_nanos() as u64)
            .raw(&self.seed)
            .raw(self.token.as_bytes())
            .bytes(self.hostname.as_bytes())
            .bytes(self.ca_pem.as_bytes())
            .list(&self.mounts, |to, mount| {
                to.bytes(mount.share.as_bytes()).bytes(mount.path.as_bytes()).raw(&[mount.writable.into()])
            })
            .raw(&[u8::from(*dangerously_disabled)])
            .list(processes.as_slice(), |to, limit| to.number(*limit))
            .list(memory.as_slice(), |to, limit| to.number(*limit))
            .list(programs.as_slice(), |to, programs| to.list(programs, |to, name| to.bytes(name.as_bytes())))
            .finish()
    }

    pub fn decode(frame: &Frame) -> Result<Self, Violation> {
        frame.parse(|from| match frame.kind {
            SETUP => Ok(Self {
                time: Duration::from_nanos(from.number()?),
                seed: from.array()?,
                token: Token(from.array()?),
                hostname: from.string()?,
                ca_pem: from.string()?,
                mounts: from.list(|from| {
                    Ok(Mount { share: from.string()?, path: from.string()?, writable: from.array()? == [1] })
                })?,
                controls: Controls {
                    dangerously_disabled: from.array()? == [1],
                    processes: from.list(|from| from.number())?.pop(),
                    memory: from.list(|from| from.number())?.pop(),
                    programs: from.list(|from| from.list(|from| from.string()))?.pop(),
                },
            }),
            _ => Err(Violation("a frame that is no boot message")),
        })
    }
}

/// The ranges of memory that the guest's kernel keeps to itself, each a start and an end. It is no frame: it has one
/// size and any bytes are valid, so whoever takes it has nothing to parse.
pub struct Settled([[[u8; 8]; 2]; 64]);

impl Settled {
    pub fn request() -> Vec<u8> {
        Builder::new(SETTLE).finish()
    }

    pub fn is_asked_for(frame: &Frame) -> bool {
        frame.kind == SETTLE
    }

    /// Keeps the largest that fit.
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_unstable_by_key(|range| std::cmp::Reverse(range.end - range.start));
        let range = |index| ranges.get(index).map_or([0; 2], |range: &Range<u64>| [range.start, range.end]);
        Self(std::array::from_fn(|index| range(index).map(u64::to_le_bytes)))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.as_flattened_mut().as_flattened_mut()
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.0.iter().map(|[start, end]| u64::from_le_bytes(*start)..u64::from_le_bytes(*end));
        ranges.filter(|range| !range.is_empty()).collect()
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
    /// Mounting the scratch disk and the overlay, and moving into it.
    Root,
    /// Mounting the shares.
    Shares,
    /// The host name, name resolution and CA trust.
    Settings,
    /// The agent's namespaces and limits.
    Controls,
}

impl Phase {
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

    fn from_wire([number]: [u8; 1]) -> Result<Self, Violation> {
        Self::ALL.get(usize::from(number)).map(|(phase, _)| *phase).ok_or(Violation("an unknown boot phase"))
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootReply {
    /// When each phase ended, since the kernel started or the template was taken.
    Ready(Vec<(Phase, Duration)>),
    Failed(Phase, String),
}

impl BootReply {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Ready(timings) => Builder::new(READY)
                .list(timings, |to, (phase, end)| to.raw(&[*phase as u8]).number(end.as_nanos() as u64)),
            Self::Failed(phase, message) => Builder::new(FAILED).raw(&[*phase as u8]).text(message),
        }
        .finish()
    }

    pub fn decode(frame: &Frame) -> Result<Self, Violation> {
        frame.parse(|from| match frame.kind {
            READY => {
                let timings =
                    from.list(|from| Ok((Phase::from_wire(from.array()?)?, Duration::from_nanos(from.number()?))))?;
                let ordered = timings.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1);
                if ordered { Ok(Self::Ready(timings)) } else { Err(Violation("boot phases out of order")) }
            }
            FAILED => Ok(Self::Failed(Phase::from_wire(from.array()?)?, from.text()?)),
            _ => Err(Violation("a frame that is no answer to the boot message")),
        })
    }
}
