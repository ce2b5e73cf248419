//! Remembers who has been shown which question. An answer that names no question is taken to be for
//! the last one that its sender saw.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::Colony;

/// Someone who is shown questions, such as a terminal or a token. Each has a file in the colony's
/// folder, which holds the id of the newest question that they have seen.
pub struct Viewer(String);

impl Viewer {
    /// Whoever reads this command's output: its terminal, or else one viewer for all scripts.
    pub fn of_this_command() -> Self {
        for stream in [io::stdin().as_fd(), io::stderr().as_fd()] {
            if stream.is_terminal()
                && let Ok(terminal) = rustix::fs::fstat(stream)
            {
                return Self(format!("terminal-{}", terminal.st_rdev));
            }
        }
        Self("script".to_owned())
    }

    /// A caller of the API: the named token, or else the operator.
    pub fn of_api(token: Option<&str>) -> Self {
        match token {
            Some(name) => Self(format!("token-{name}")),
            None => Self("operator".to_owned()),
        }
    }

    /// A person in the cockpit.
    pub fn of_person(name: &str) -> Self {
        Self(format!("person-{name}"))
    }

    /// A viewer who counts as having seen all that any other viewer has.
    pub fn anyone() -> Self {
        Self("anyone".to_owned())
    }

    /// Notes that this viewer has been shown the question with this id.
    pub fn saw(&self, colony: &Colony, question: u64) {
        for viewer in [self, &Self::anyone()] {
            // Ids rise, so a look at an old part of the log changes nothing.
            if viewer.noted(colony) < Some(question) {
                // Errors are ignored, as a question must still be shown when the disk is full.
                let _ = fs::create_dir(folder(colony));
                let _ = fs::write(folder(colony).join(&viewer.0), question.to_string());
            }
        }
    }

    /// The newest question that this viewer has seen. One who has been shown none must have read it
    /// elsewhere, such as on another terminal, so the newest that anyone has seen counts.
    pub fn last_seen(&self, colony: &Colony) -> Option<u64> {
        self.noted(colony).or_else(|| Self::anyone().noted(colony))
    }

    /// The id in this viewer's own file.
    fn noted(&self, colony: &Colony) -> Option<u64> {
        fs::read_to_string(folder(colony).join(&self.0))
            .ok()?
            .parse()
            .ok()
    }
}

fn folder(colony: &Colony) -> PathBuf {
    colony.folder.join("questions-shown")
}
