//! What a member's keeper and its hub say to each other, as [frames](skep_node::link) inside TLS.
//!
//! The keeper dials one connection for each [`Purpose`]. It sends a [`Hello`], and the hub answers
//! with `Result<(), Refusal>`. So a large transfer never holds up a model call or a sign of life.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_model::network::Amendments;
use skep_model::{Ending, Error, LogLine, Message, SideWork, Spec, Status};
use skep_node::Booted;
use skep_node::link::Request;
use skep_proxy::Origin;
use skep_store::{Colony, KeeperPhase};

pub use crate::assets::Asset;
use crate::tree::TreePath;

/// Both ends must have the same. The number changes with any message here.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (fleet protocol 1)");

/// How often a keeper gives a sign of life.
pub const BEAT: Duration = Duration::from_secs(2);

/// The first message on each connection. Its form never changes, so that a keeper of another
/// version can be told so.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The keeper's [`VERSION`].
    pub version: String,
    /// The colony's id.
    pub colony: String,
    /// Which try at running it this is.
    pub attempt: String,
    /// Nomad's word that this is that attempt's allocation. It is good for one `key` only, since
    /// Nomad keeps a copy on the member's disk.
    pub identity: String,
    /// A secret that the keeper has drawn, and has only in memory.
    pub key: String,
    /// A [`Purpose`].
    pub purpose: serde_json::Value,
}

/// Why a connection is not served.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// The attempt is over, or was never this keeper's.
    Final(String),
    /// Another try may succeed.
    Later(String),
}

/// What a connection is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    /// [`Report`]s to the hub and [`Order`]s from it, for as long as the colony runs. A new one ends
    /// all of the keeper's other connections.
    Control,
    /// The hub sends a `Result<Brief>`.
    Brief,
    /// The hub sends the [tree](crate::tree) of the brief's asset with this index.
    Asset(usize),
    /// The hub sends the tree of the colony's files. Then it answers each list of [`Wanted`] pieces
    /// with their bytes.
    Files,
    /// The hub sends a `Result<Provided>`, and then the values of the secrets.
    Provisions,
    /// The same with no variables, to renew the secrets.
    Secrets,
    /// The keeper sends what has changed in its tree, and the hub an empty message once it has that.
    Upload {
        /// Counts the uploads, so that one which was held up cannot follow a later one.
        number: u64,
        /// How many of the agent's turns this tree has whole.
        turns: usize,
    },
    /// One model call: its origin, and then HTTP.
    Models,
    /// The guest's words to search for. The hub answers with a `Result<String>`.
    Recall,
    /// What an [`Order::Open`] with this number has asked for.
    Opened(u64),
}

/// What a keeper is to run.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    /// The colony.
    pub spec: Spec,
    /// What it boots, each with its digest.
    pub assets: Vec<(Asset, String)>,
    /// The network rules that were added since its launch.
    pub amendments: Amendments,
    /// Whether its last guest wrote all its files.
    pub was_synced: bool,
}

/// A piece that a member's cache lacks.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    /// The name of its root.
    pub root: String,
    /// Its file.
    pub path: TreePath,
    /// Its place in that.
    pub index: u64,
}

/// What comes before the values of the secrets.
#[derive(Serialize, Deserialize)]
pub struct Provided {
    /// The variables of the colony's commands.
    pub environment: Vec<(String, OsString)>,
    /// How soon to ask for the secrets again, if ever.
    pub renew_in: Option<Duration>,
}

/// One of a colony's logs that is plain bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Log {
    /// What its command prints.
    Output,
    /// What its kernel prints.
    Console,
    /// What its keeper prints.
    Keeper,
}

impl Log {
    /// Each of them, in the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Output, Self::Console, Self::Keeper];

    pub(crate) fn path(self, colony: &Colony) -> std::path::PathBuf {
        match self {
            Self::Output => colony.output_log(),
            Self::Console => colony.console_log(),
            Self::Keeper => colony.keeper_log(),
        }
    }
}

/// How much of an attempt's history the hub has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Received {
    /// How many bytes of each [`Log`].
    pub logs: [u64; 3],
    /// The number of the last event.
    pub events: u64,
    /// How many pieces of [`News`]. A hub that has restarted asks for all of them again.
    pub news: usize,
}

/// From a keeper to its hub.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It is alive.
    Beat,
    /// It now waits on this.
    Phase(KeeperPhase),
    /// The next bytes of a log, in Base64.
    Log(Log, String),
    /// The next event, with its number.
    Event(LogLine),
    /// The next piece of news.
    News(News),
}

/// What a keeper keeps until the end, to say it again on a new connection.
#[derive(Clone, Serialize, Deserialize)]
pub enum News {
    /// Something to tell the user.
    Say(Message),
    /// What the colony boots.
    Booted(Booted),
    /// The command runs. Each phase of the start comes with its length.
    Running(Vec<(String, Duration)>),
    /// This member cannot run the colony, though another might.
    Unfit(Error),
    /// The run is over, and the hub has its work and its logs.
    Ended(Box<Outcome>),
}

/// How a run has ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// Its status and its exit code.
    pub ending: Ending,
    /// Whether the guest wrote all its files, and the hub has them all.
    pub synced: bool,
    /// Why the command never ran, or could not be followed.
    pub error: Option<Error>,
    /// What to tell the user once they have seen all of the output.
    pub messages: Vec<Message>,
    /// The guest's stashes and branches, if it has listed them.
    pub side_work: Option<SideWork>,
    /// The origins that a child colony has reached, if they are all known.
    pub reached: Option<Vec<Origin>>,
}

impl Outcome {
    /// An outcome of which nothing more is known.
    pub fn of(ending: Ending, synced: bool) -> Self {
        Self {
            messages: Vec::from_iter(ending.message()),
            ending,
            synced,
            error: None,
            side_work: None,
            reached: None,
        }
    }

    /// That of a colony which `error` has kept from starting.
    pub fn never_ran(error: Error, synced: bool) -> Self {
        Self {
            error: Some(error.clone()),
            ..Self::of(Ending::new(Status::Error, error), synced)
        }
    }
}

/// From a hub to a keeper.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The first one on each connection.
    Welcome {
        /// Where the keeper is to go on.
        received: Received,
        /// After this much silence, the hub gives the colony to another member.
        grace: Duration,
    },
    /// The answer to a beat.
    Beat,
    /// Pass this to the colony.
    Request(Request),
    /// Nobody will read the command's output or give it input.
    HangUp,
    /// Dial a connection, as [`Purpose::Opened`] with this number.
    Open(u64, Target),
}

/// What a connection that the hub has asked for leads to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// The colony's socket for [calls](skep_node::call).
    Call,
    /// The command's own streams.
    Streams,
    /// The keeper uploads the work, and then sends an empty message.
    Work,
}
