//! Serves the calls that later commands make to a running colony: `skep exec`, `attach`, `cp`,
//! `ssh`, `ask`, `answer`, `allow` and `deny`.

use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::{io, thread};

use skep_guest::{Execution, Input};
use skep_model::gateway::GatewayPolicy;
use skep_model::{Ending, Error, Fault, Fix, Message, Result, Status, Terminal};

use super::console::{Console, OnHangUp, feed};
use super::conversation::Conversation;
use super::network::Egress;
use super::ports::{carry, copy};
use super::shell::{Shell, relay};
use super::{Report, Reporter, accepted};
use crate::call::{Call, reply};
use crate::egress::Withheld;
use crate::{call, link};

/// What runs in the colony, which decides the calls that it takes.
pub(super) enum Partner {
    /// A command, or an agent that shows its own screen. A caller can attach to it.
    Command(Arc<Console>, Input),
    /// An agent with a task. A caller can give it follow-ups and answers.
    Agent(Arc<Conversation>),
}

/// All that it takes to serve a call.
pub(super) struct Calls {
    pub(super) shell: Arc<Shell>,
    pub(super) partner: Partner,
    pub(super) egress: Egress,
    pub(super) reporter: Reporter,
    pub(super) withheld: Withheld,
    pub(super) gateway: GatewayPolicy,
    pub(super) rules: skep_git::Rules,
}

impl Calls {
    /// Takes the calls of the user `uid`, each on a thread of its own.
    pub(super) fn answer(self, listener: UnixListener, uid: u32) {
        let calls = Arc::new(self);
        thread::spawn(move || {
            for caller in accepted(listener.incoming()) {
                if !call::is_from(&caller, uid) {
                    continue;
                }
                let calls = calls.clone();
                thread::spawn(move || calls.serve(caller));
            }
        });
    }

    /// Reads one call and carries it out.
    fn serve(&self, caller: UnixStream) -> io::Result<()> {
        let call = match call::receive(&caller)?.and_then(|call| self.check(call)) {
            Ok(call) => call,
            Err(error) => return reply(&caller, Err(error)),
        };
        match (call, &self.partner) {
            (Call::Exec { command, terminal }, _) => self.serve_exec(&caller, &command, terminal),
            (Call::Files, _) => self.serve_files(&caller),
            (Call::Amend(amendments), _) => {
                reply(&caller, self.egress.amend(&amendments).map(|()| true))
            }
            (Call::Dial(port), _) => self.serve_dial(&caller, port),
            (Call::Attach, Partner::Command(console, input)) => {
                reply(&caller, Ok(true))?;
                console.attach(caller, input.clone(), OnHangUp::KeepStdin);
                Ok(())
            }
            (Call::Ask(text), Partner::Agent(conversation)) => {
                reply(&caller, conversation.ask(text))
            }
            (Call::Answer(text), Partner::Agent(conversation)) => reply(
                &caller,
                conversation.answer(None, |open| open.interpret(&text)),
            ),
            (Call::AnswerTo { question, text }, Partner::Agent(conversation)) => {
                let taken = conversation.answer(Some(question), |open| open.interpret(&text));
                reply(&caller, taken)
            }
            (
                Call::Choose {
                    question,
                    choices,
                    words,
                },
                Partner::Agent(conversation),
            ) => {
                let taken =
                    conversation.answer(Some(question), |open| open.choose(&choices, &words));
                reply(&caller, taken)
            }
            _ => {
                let error = Error::usage("this colony's command takes its input at its terminal")
                    .with_fix(Fix::TypeInTerminal);
                reply(&caller, Err(error))
            }
        }
    }

    /// `skep exec`: runs another command in the guest, on the caller's streams.
    fn serve_exec(
        &self,
        caller: &UnixStream,
        command: &[OsString],
        terminal: Option<Terminal>,
    ) -> io::Result<()> {
        let _awake = self.shell.demand().keep_awake();
        match self.shell.exec(command, terminal, None) {
            Ok(execution) => {
                reply(caller, Ok(true))?;
                follow_exec(caller, execution, command, &self.reporter)
            }
            Err(ending) => reply(caller, Err(failure_of(&ending))),
        }
    }

    /// `skep cp`: connects the caller to the guest's files.
    fn serve_files(&self, caller: &UnixStream) -> io::Result<()> {
        let _awake = self.shell.demand().keep_awake();
        match self.shell.files() {
            Ok(guest) => {
                reply(caller, Ok(true))?;
                join(caller, &guest)
            }
            Err(ending) => self.refuse(caller, ending),
        }
    }

    /// `skep ssh`: connects the caller to a server in the guest.
    fn serve_dial(&self, caller: &UnixStream, port: u16) -> io::Result<()> {
        let _awake = self.shell.demand().keep_awake();
        match self.shell.dial(port) {
            Ok(server) => {
                reply(caller, Ok(true))?;
                carry(caller, &server)
            }
            Err(ending) => self.refuse(caller, ending),
        }
    }

    /// Tells the caller why the guest gave no connection. A defeated control also ends the colony.
    fn refuse(&self, caller: &UnixStream, ending: Ending) -> io::Result<()> {
        let failure = failure_of(&ending);
        if ending.status == Status::Flagged {
            self.reporter.send(&Report::Ended(ending));
        }
        reply(caller, Err(failure))
    }

    /// Refuses a call whose text the colony must not get, such as one with a real secret in it.
    fn check(&self, call: Call) -> Result<Call> {
        if let Some((place, text)) = call.text() {
            self.withheld.check(place, &text)?;
        }
        if let Call::Ask(text) = &call {
            skep_model::gateway::check_follow_up(&self.gateway, &self.rules, text)?;
        }
        Ok(call)
    }
}

/// Carries bytes both ways, without parsing them, until either side hangs up.
fn join(mut caller: &UnixStream, mut guest: &UnixStream) -> io::Result<()> {
    thread::scope(|scope| {
        scope.spawn(move || {
            copy(&mut caller, &mut guest);
            guest.shutdown(Shutdown::Both)
        });
        copy(&mut guest, &mut caller);
        caller.shutdown(Shutdown::Both)
    })
}

/// Joins the caller to a command that it has started, and at last tells it how that ended.
fn follow_exec(
    caller: &UnixStream,
    execution: Execution,
    command: &[OsString],
    reporter: &Reporter,
) -> io::Result<()> {
    let input = execution.input();
    let client = caller.try_clone()?;
    thread::spawn(move || {
        feed(&client, &input);
        input.disconnect();
    });

    let program = command.first().cloned().unwrap_or_default();
    let ending = relay(execution, &program, |tag, bytes| {
        link::send_frame(caller, tag, bytes)
            .map_err(|error| Ending::new(Status::Error, Error::failed(error)))
    });
    // Only a defeated control ends the whole colony.
    if ending.status == Status::Flagged {
        reporter.send(&Report::Ended(ending.clone()));
    }
    link::send(caller, &ending)
}

/// Tells a caller why its call could not be carried out in the guest.
fn failure_of(ending: &Ending) -> Error {
    let message = ending.message().unwrap_or_else(|| Message::plain(""));
    Error::from_message(Fault::Failed, message)
}
