//! Answers `skep exec`, `attach`, `ask` and `answer`.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use skep_guest::{Execution, Input};

use super::console::{Console, feed};
use super::conversation::Conversation;
use super::session::{Shell, relay};
use super::{Report, Reporter, accepted};
use crate::call::{self, Call};
use crate::colony::{Ending, Status};
use crate::egress::Withheld;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{gateway, link};

/// Whom a caller talks to.
pub(super) enum Partner {
    Command(Arc<Console>, Input),
    Agent(Arc<Conversation>),
}

pub(super) struct Calls {
    pub(super) shell: Arc<Shell>,
    pub(super) partner: Partner,
    pub(super) reporter: Reporter,
    pub(super) withheld: Withheld,
    pub(super) settings: Settings,
}

impl Calls {
    /// Takes the calls of the user `uid`, each on a thread of its own.
    pub(super) fn answer(self, listener: UnixListener, uid: u32) {
        let calls = Arc::new(self);
        thread::spawn(move || {
            for caller in accepted(listener.incoming()).filter(|caller| call::is_from(caller, uid)) {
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

    /// Refuses words that the colony must not get.
    fn screen(&self, call: Call) -> Result<Call> {
        match &call {
            Call::Exec { command, .. } => {
                self.withheld.check("the command line", command.join(" ".as_ref()).as_bytes())?
            }
            Call::Ask(text) => {
                self.withheld.check("the follow-up", text.as_bytes())?;
                gateway::check_follow_up(&self.settings, text)?;
            }
            Call::Answer(text) => self.withheld.check("the answer", text.as_bytes())?,
            Call::Attach => {}
        }
        Ok(call)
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
