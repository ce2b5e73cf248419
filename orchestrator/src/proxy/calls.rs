//! Answers `skep exec`, `attach`, `ask` and `answer`.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use skep_guest::{Execution, Input};
use skep_redact::Redactor;

use super::console::{Console, feed};
use super::conversation::Conversation;
use super::session::{Shell, relay};
use super::{Ending, Report, Reporter};
use crate::call::{self, Call};
use crate::colony::Status;
use crate::error::{Error, Result};
use crate::link;

/// Whom a caller talks to.
pub(super) enum Partner {
    Command(Arc<Console>, Input),
    Agent(Arc<Conversation>),
}

pub(super) struct Calls {
    pub(super) shell: Arc<Shell>,
    pub(super) partner: Partner,
    pub(super) reporter: Reporter,
    /// It knows the colony's real secrets.
    pub(super) redactor: Redactor,
}

impl Calls {
    /// Takes the calls of the user `uid`, each on a thread of its own.
    pub(super) fn answer(self, listener: UnixListener, uid: u32) {
        let calls = Arc::new(self);
        thread::spawn(move || {
            // Out of descriptors, `accept` fails at once and keeps the caller waiting.
            let pause = |_| thread::sleep(Duration::from_secs(1));
            let callers = listener.incoming().filter_map(|caller| caller.map_err(pause).ok());
            for caller in callers.filter(|caller| call::is_from(caller, uid)) {
                let calls = calls.clone();
                thread::spawn(move || calls.serve(caller));
            }
        });
    }

    fn serve(&self, caller: UnixStream) -> io::Result<()> {
        let reply = |taken: Result<bool>| link::send(&caller, &taken);
        match (call::receive(&caller)?.and_then(|call| self.screen(call)), &self.partner) {
            (Ok(Call::Exec { command, terminal }), _) => match self.shell.exec(&command, terminal, None) {
                Ok(execution) => reply(Ok(true)).and_then(|()| exec(&caller, execution, &command, &self.reporter)),
                Err(ending) => reply(Err(Error::failed(ending.reason.unwrap_or_default()))),
            },
            (Ok(Call::Attach), Partner::Command(console, input)) => {
                reply(Ok(true)).map(|()| console.attach(caller, input.clone(), false))
            }
            (Ok(Call::Ask(text)), Partner::Agent(conversation)) => reply(conversation.ask(text)),
            (Ok(Call::Answer(text)), Partner::Agent(talk)) => reply(talk.answer(&text).map(|()| true)),
            (Ok(_), _) => reply(Err(Error::usage("this colony's command takes its input through `skep attach`"))),
            (Err(error), _) => reply(Err(error)),
        }
    }

    fn screen(&self, call: Call) -> Result<Call> {
        let words = match &call {
            Call::Exec { command, .. } => command.join(" ".as_ref()).to_string_lossy().into_owned(),
            Call::Ask(text) | Call::Answer(text) => text.clone(),
            Call::Attach => String::new(),
        };
        let known = |text: &str| text.matches("[REDACTED:known]").count();
        match known(&self.redactor.redact_str(&words)) > known(&words) {
            true => {
                Err(Error::usage("that holds the real value of one of the colony's secrets; name its variable instead"))
            }
            false => Ok(call),
        }
    }
}

fn exec(caller: &UnixStream, execution: Execution, command: &[OsString], reporter: &Reporter) -> io::Result<()> {
    let (input, client) = (execution.input(), caller.try_clone()?);
    thread::spawn(move || {
        feed(&client, &input);
        input.disconnect();
    });
    let gone = |error| Ending::new(Status::Error, Error::failed(error));
    let program = command.first().cloned().unwrap_or_default();
    let ending = relay(execution, &program, |tag, bytes| link::send_frame(caller, tag, bytes).map_err(gone));
    if ending.status == Status::Flagged {
        reporter.send(&Report::Ended(ending.clone()));
    }
    link::send(caller, &ending)
}
