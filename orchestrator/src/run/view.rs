//! Shows a colony's logs, also as they grow. It reads what is stored, so it shows nothing that is not redacted.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Seek, SeekFrom};
use std::thread;
use std::time::Duration;

use super::Screen;
use crate::agent::Event;
use crate::call::{self, Call};
use crate::colony::{Colony, Entry, Line, Status, Store};
use crate::error::{Context, Result};
use crate::folders::Folders;
use crate::text;

/// A log's growth is polled for, as no notification crosses from a lab to its host.
const PAUSE: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Output,
    /// The agent's events.
    Conversation,
    Events,
}

pub(crate) struct View {
    pub(crate) colony: Colony,
    pub(crate) subject: Subject,
    pub(crate) json: bool,
    /// How much of the log has been shown.
    pub(crate) offset: u64,
}

impl View {
    /// Shows the log to its end, again and again until `over`. A reader that goes away ends it too.
    pub(crate) fn follow(mut self, mut over: impl FnMut() -> Result<bool>) -> Result<u8> {
        let mut screen = Screen::new(io::stdout());
        loop {
            let last = over()?;
            match self.show(&mut screen) {
                Ok(()) if !last => thread::park_timeout(PAUSE),
                shown => return text::written(shown),
            }
        }
    }

    fn show(&mut self, screen: &mut Screen) -> io::Result<()> {
        let path = if self.subject == Subject::Output { self.colony.output_log() } else { self.colony.journal() };
        // A colony in the queue has no logs yet.
        let Ok(mut log) = File::open(path) else { return Ok(()) };
        log.seek(SeekFrom::Start(self.offset))?;
        if self.subject == Subject::Output {
            return io::copy(&mut log, screen).map(|count| self.offset += count);
        }
        let (mut log, mut bytes) = (BufReader::new(log), Vec::new());
        while log.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
            self.offset += bytes.len() as u64;
            let line = serde_json::from_slice(&std::mem::take(&mut bytes)).ok();
            if let Some(shown) = line.and_then(|line| self.render(&line)) {
                io::Write::write_all(screen, text::inert(&(shown + "\n")).as_bytes())?;
            }
        }
        Ok(())
    }

    fn render(&self, line: &Line) -> Option<String> {
        match &line.event {
            event if self.subject == Subject::Conversation && !event.is_conversation() => None,
            _ if self.json => Some(text::json(line)),
            Entry::Agent(asked @ Event::Question(_)) => {
                Some(format!("{asked}\n  Answer with: skep answer {} NUMBER|WORDS", self.colony.id))
            }
            event => Some(event.to_string()),
        }
    }
}

/// Has each line that the user types answer the agent's question, or else wait for it as a follow-up.
pub(crate) fn take_replies(folders: Folders, id: String) {
    if !io::stdin().is_terminal() || super::streams::in_background() {
        return;
    }
    let reply = move |line: String| {
        let record = Store::open(&folders)?.find(&id)?;
        if record.status == Status::Waiting {
            return call::make(&record, &Call::Answer(line)).map(drop);
        }
        let prompt = crate::agent::prompt::compose(&line, &[])?;
        call::make(&record, &Call::Ask(prompt))?.ok_or("it has ended").cannot("give the agent that follow-up")?;
        text::say("the agent gets that when this turn ends");
        Ok(())
    };
    thread::spawn(move || {
        let typed = io::stdin().lines().map_while(io::Result::ok).filter(|line| !line.trim().is_empty());
        typed.map(reply).filter_map(Result::err).for_each(text::say);
    });
}
