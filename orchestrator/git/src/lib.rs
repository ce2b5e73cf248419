//! Everything between a user's repository and a colony: the worktree and git objects that the
//! colony gets, and the way from what it leaves there to a patch, the user's checkout or a pushed
//! branch.
//!
//! The work passes through these types, in this order:
//!
//! 1. A [`Source`] is the user's repository and one commit in it, the *base*.
//! 2. A [`Checkout`] is the colony's own folder, prepared from a source under some [`Rules`].
//! 3. A [`Candidate`] is what the colony's worktree held when skep read it. It can be shown as a
//!    patch, or [merged](Merged) into the user's checkout.
//! 4. A [`Proposal`] is that work as a tree on the base, stored for the gates to inspect.
//! 5. A [`Commit`] is made of the proposal, and pushed to a [`Destination`].
//!
//!
//! ```
//! use skep_git::{Git, Message, Rules, Source};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let [repository, cache, colony] =
//! #     ["repository", "cache", "colony"].map(|name| scratch.path().join(name));
//! # let mut init = std::process::Command::new("git");
//! # init.env_clear().args(["init", "--quiet"]).arg(&repository).status()?;
//! let git = Git::from_env();
//! # let git = Git::from_vars([("PATH", std::env::var("PATH")?)]);
//! let source = Source::resolve(&git, &repository, None, &cache)?;
//! let checkout = source.prepare(&colony, &Rules::default(), false)?;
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
//! git never runs in a colony's worktree. In the user's repository it only reads, except that an
//! apply which reaches beyond a sparse checkout updates the index. git writes in *stores*: bare
//! repositories that skep owns, where it finds no hook, filter or attribute.
//!
//! The *operator* is the user in their role as git's owner: the one whose git config, identity and
//! credentials are used to fetch, sign and push.

mod additions;
mod apply;
mod audit;
mod base_file;
mod base_tree;
mod cache;
mod candidate;
mod carry;
mod checkout;
mod ci_inputs;
mod convert;
mod copier;
mod derive;
mod destination;
mod dirty;
mod disk;
mod dropped;
mod error;
mod file_patch;
mod folder;
mod fork;
mod git;
mod guest_git;
mod head;
mod held;
mod history;
mod ignore;
mod index;
mod journal;
mod layout;
mod leftovers;
mod lfs;
mod manifest;
mod merge;
mod message;
mod mirror;
mod npmrc;
mod operator;
mod overlay;
mod own_git;
mod part;
mod path;
mod pattern;
mod prepare;
mod protection;
mod publish;
mod push;
mod refs;
mod remote;
mod rules;
mod scratch;
mod source;
mod sparse;
mod stand_ins;
mod store;
mod swap;
mod text;
mod tree;
mod unpushed;
mod upgrade;
mod view;
mod walk;

pub use additions::Addition;
pub use apply::{Applied, Merged};
pub use audit::Mirror;
pub use cache::Unused;
pub use candidate::Candidate;
pub use checkout::{Checkout, Share};
pub use ci_inputs::TreeFile;
pub use copier::{copy_sparse, copy_untrusted};
pub use destination::{Destination, repository_name};
pub use dropped::{Dropped, Reason};
pub use error::{Error, ErrorKind, Fault};
pub use file_patch::FilePatch;
pub use git::{Git, OPERATOR_VARIABLES};
pub use journal::{Journals, Recovery};
pub use leftovers::Saved;
pub use merge::CONFLICT_MARKER;
pub use message::{Message, read_output};
pub use own_git::OwnGit;
pub use publish::Proposal;
pub use push::{Commit, Pushed, Readiness, branch_of, name_under_prefix};
pub use rules::Rules;
pub use source::Source;
pub use tree::{Change, ChangeKind};
