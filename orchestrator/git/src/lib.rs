//! Everything between a user's repository and a colony: the worktree and git objects that the colony gets, and the way
//! from what it leaves there to a patch, the user's checkout or a pushed branch.
//!
//! ```
//! use skep_git::{Git, Message, Rules, Source};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let [repository, cache, colony] = ["repository", "cache", "colony"].map(|name| scratch.path().join(name));
//! # std::process::Command::new("git").env_clear().args(["init", "--quiet"]).arg(&repository).status()?;
//! let git = Git::from_env();
//! # let git = Git::from_vars([("PATH", std::env::var("PATH")?)]);
//! let checkout = Source::resolve(&git, &repository, None, &cache)?.prepare(&colony, &Rules::default(), false)?;
//! checkout.check_publish(&git, "amber")?;
//!
//! // A guest that has `checkout.shares()` mounted would do this.
//! std::fs::write(checkout.worktree().join("README.md"), "Hello\n")?;
//! std::fs::write(checkout.worktree().join(".env"), "KEY=1\n")?;
//!
//! let candidate = checkout.read(&git)?;
//! assert_eq!(candidate.changes()[0].to_string(), "A README.md");
//! assert_eq!(candidate.dropped()[0].to_string(), ".env (masked)");
//! let commit = candidate.propose()?.commit(&Message::new("Add a README"), "")?;
//! assert_eq!(checkout.destination(&git)?.push(&commit, "amber")?.branch, "skep/amber");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! git never runs in a colony's worktree, and only reads in the user's repository. It writes in bare repositories that
//! skep owns, where it finds no hook, filter or attribute.

mod additions;
mod apply;
mod audit;
mod base_file;
mod cache;
mod candidate;
mod checkout;
mod convert;
mod derive;
mod destination;
mod dirty;
mod dropped;
mod error;
mod folder;
mod git;
mod history;
mod ignore;
mod index;
mod leftovers;
mod manifest;
mod merge;
mod message;
mod mirror;
mod npmrc;
mod operator;
mod path;
mod pattern;
mod prepare;
mod publish;
mod push;
mod remote;
mod rules;
mod source;
mod store;
mod text;
mod tree;
mod view;
mod walk;

pub use additions::Addition;
pub use apply::Applied;
pub use audit::Mirror;
pub use cache::Unused;
pub use candidate::Candidate;
pub use checkout::{Checkout, Share};
pub use destination::{Destination, repository_name};
pub use dropped::{Dropped, Reason};
pub use error::{Error, ErrorKind, Fault};
pub use git::{Git, OPERATOR_VARIABLES};
pub use leftovers::Saved;
pub use merge::CONFLICT_MARKER;
pub use message::{Message, read_output};
pub use publish::Proposal;
pub use push::{Commit, Pushed, Readiness, branch_of};
pub use rules::Rules;
pub use source::Source;
pub use tree::{Change, ChangeKind};
