//! The doctor's last check: a real colony, which finds the problems that the other checks do not
//! look for.
//!
//! The server runs it too, so it cannot replace the process's environment as other trials do. It
//! need not: this colony has no network and no secret, and nothing is committed or published for
//! it.

use std::fs::{self, File};

use skep_config::Overrides;
use skep_model::{Context, Error, Folders, Message, Result, Sandbox};
use skep_store::create_private;

use crate::trial::{Line, Streams, Trial};

/// The content of the sample repository's one file, which the colony must print.
const WORD: &str = "healthy";

/// Reads and writes the worktree, moves a file between its folders, and uses the scratch disk.
const SCRIPT: &str = "mkdir moved; mv word moved/; cp moved/word ~/; cat ~/word";

/// Runs a small colony on a sample repository, apart from the user's colonies. Its files stay only
/// if it fails.
pub(super) fn try_one(folders: &Folders, sandbox: Sandbox) -> Result<()> {
    let folder = folders.state.join("doctor");
    create_private(&folder)?;
    // Only one doctor runs at a time, since each starts by clearing what the last has left.
    let lock = File::open(&folder).cannot(format_args!("open {}", folder.display()))?;
    lock.lock().cannot("wait for another `skep doctor`")?;

    let trial = Trial::new(folders, folder.join("trial"))?;
    trial.repository(&[("word", WORD)])?;

    if let Err(error) = run_script(&trial, sandbox) {
        return Err(Error::failed(format_args!(
            "{error} (its files are in {})",
            trial.folder.display()
        )));
    }
    fs::remove_dir_all(&trial.folder).cannot(format_args!("remove {}", trial.folder.display()))
}

/// Runs [`SCRIPT`] in a colony, and fails unless it succeeds and prints [`WORD`].
fn run_script(trial: &Trial, sandbox: Sandbox) -> Result<()> {
    let mut request = trial.request(&["sh", "-ec", SCRIPT]);
    // With a named base, skep runs no `git status`, which could start a filter of the user's.
    request.base = Some("main".to_owned());
    request.overrides = Overrides {
        sandbox: Some(sandbox.to_string()),
        memory: Some("256M".to_owned()),
        cpus: Some("1".to_owned()),
        timeout: Some("2m".to_owned()),
        ..Overrides::default()
    };

    let mut run = trial.skep.launch(request, &mut drop)?;
    let mut streams = Streams::of(&mut run)?;
    streams.close_input();
    let mut printed = Vec::new();
    let mut complaints = Vec::new();
    while let Some(line) = streams.next_line() {
        match line {
            Line::Stdout(text) => printed.push(text),
            Line::Stderr(text) => complaints.push(text),
        }
    }
    let code = run.wait(&mut |message: Message| complaints.push(message.text))?;

    if code != 0 {
        complaints.push(format!("the colony ended with code {code}"));
        return Err(Error::failed(complaints.join("\n")));
    }
    if printed != [WORD] {
        return Err(Error::failed(format_args!(
            "the colony printed {printed:?} in place of {WORD:?}"
        )));
    }
    Ok(())
}
