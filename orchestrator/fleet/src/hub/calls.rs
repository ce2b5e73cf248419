//! Passes calls, such as `skep exec`, and the clients of forwarded ports on to a colony's member.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use skep_model::{Context, Error, Result, Spec, agent, passwords};
use skep_node::call::{self, Call};
use skep_node::egress::{Role, Withheld};
use skep_node::gateway::Keys;
use skep_node::keeper::ports;
use skep_node::link;
use tokio::task::AbortHandle;

use super::tenant::Tenant;
use crate::lock;
use crate::protocol::{Order, Target};
use crate::wire::{self, OPENING};

/// A port of the hub's loopback, with the guest's port that it leads to.
pub(super) type Forwarded = (TcpListener, u16);

pub(super) fn listen(spec: &Spec) -> Result<Vec<Forwarded>> {
    let mut forwarded = Vec::new();
    for port in &spec.ports {
        let listener = ports::listen(*port, &spec.egress.reserved_ports)?;
        listener.set_nonblocking(true).cannot("listen on a port")?;
        forwarded.push((listener, port.guest));
    }
    Ok(forwarded)
}

impl Tenant {
    /// Has the keeper dial a connection to `target`. `None` if the colony has ended.
    pub(super) fn open(&self, target: Target) -> Result<Option<UnixStream>> {
        let (sender, opened) = sync_channel(1);
        let mut state = lock(&self.state);
        let line = &mut state.line;
        line.last_awaited += 1;
        let number = line.last_awaited;
        if line.order(&Order::Open(number, target)) {
            line.awaited.insert(number, sender);
        } else {
            drop(sender);
        }
        drop(state);

        if let Ok(socket) = opened.recv_timeout(OPENING) {
            return Ok(Some(socket));
        }
        let mut state = lock(&self.state);
        state.line.awaited.remove(&number);
        if state.placement.outcome.is_some() {
            return Ok(None);
        }
        Err(Error::failed(format_args!(
            "the member that runs colony {} is out of reach; try again in a moment",
            self.id()
        )))
    }

    pub(super) fn take_opened(&self, attempt: &str, number: u64, socket: UnixStream) -> Result<()> {
        if let Some(waiting) = self.state_of(attempt)?.line.awaited.remove(&number) {
            // Whoever waited may have given up.
            let _ = waiting.send(socket);
        }
        Ok(())
    }

    /// Reads a call, passes it on, and joins the caller to the colony if that takes it.
    pub(super) fn serve_call(&self, caller: UnixStream) -> Result<()> {
        const PASSING: &str = "pass a call on";
        match call::receive(&caller)
            .cannot(PASSING)?
            .and_then(|call| self.call(&call))
        {
            Ok(Some(colony)) => {
                call::reply(&caller, Ok(true)).cannot(PASSING)?;
                wire::splice(self.hub.runtime.handle(), caller, colony).cannot(PASSING)
            }
            Ok(None) => call::reply(&caller, Ok(false)).cannot(PASSING),
            Err(error) => call::reply(&caller, Err(error)).cannot(PASSING),
        }
    }

    fn call(&self, call: &Call) -> Result<Option<UnixStream>> {
        self.check_for_provider_keys(call)?;
        match call {
            Call::Ask(text) => return self.ask(call, text),
            Call::Answer(text) | Call::AnswerTo { text, .. } | Call::Choose { words: text, .. } => {
                let answer = agent::Event::Answer { text: text.clone() };
                self.keep_passwords(self.passwords.overhear(&answer))?;
            }
            Call::Amend(amendments) => {
                if let Some(gateway) = &lock(&self.state).line.gateway {
                    gateway.amend(amendments)?;
                }
            }
            Call::Exec { .. } | Call::Attach | Call::Files | Call::Dial(_) => {}
        }
        self.pass_on(call)
    }

    fn pass_on(&self, call: &Call) -> Result<Option<UnixStream>> {
        match self.open(Target::Call)? {
            Some(colony) => call::make_on(colony, call),
            None => Ok(None),
        }
    }

    /// On one machine the broker makes this check, but a member's has no key to compare with.
    fn check_for_provider_keys(&self, call: &Call) -> Result<()> {
        let Some((place, text)) = call.text() else {
            return Ok(());
        };
        let policy = self.hub.host.spec(self.id())?.settings.gateway;
        let keys = Keys::fetch(&policy, self.hub.folders())?;
        Withheld::default()
            .and(Role::ProviderKey, keys.named())
            .check(place, &text)
    }

    /// The hub learns passwords from what people say, and takes none from a member, which could
    /// otherwise hide any text from a reviewer.
    fn keep_passwords(&self, new: Vec<String>) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        self.records()?.add_passwords(new)
    }

    /// Notes a follow-up before the colony gets it, so that no member can die with the only copy.
    fn ask(&self, call: &Call, text: &str) -> Result<Option<UnixStream>> {
        self.keep_passwords(self.passwords.add(passwords::in_words(text)))?;
        let _turn = lock(&self.asking);
        let Some(colony) = self.open(Target::Call)? else {
            return Ok(None);
        };
        let mut state = lock(&self.state);
        if state.line.is_fenced {
            return Ok(None);
        }
        let attempt = state.placement.attempt.id.clone();
        state.placement.attempt.follow_ups.push(text.to_owned());
        let noted = self.save(&state);
        drop(state);

        let taken = noted.and_then(|()| call::make_on(colony, call));
        if !matches!(taken, Ok(Some(_)))
            && let Ok(mut state) = self.state_of(&attempt)
        {
            state.placement.attempt.follow_ups.pop();
            self.save(&state)?;
        }
        taken
    }

    /// Gives the colony the rules that may have changed while its member was out of reach.
    pub(super) fn repeat_amendments(&self) {
        let repeated = self
            .colony
            .lock(skep_store::Lock::Amending, &mut drop)
            .and_then(|_turn| {
                let amendments = self.records()?.amendments()?;
                self.pass_on(&Call::Amend(amendments))
            });
        if let Err(error) = repeated {
            self.hub.log(self.id(), &error);
        }
    }

    /// Returns once the hub has the work as it is now.
    pub(super) fn fetch_work(&self) -> Result<()> {
        if !lock(&self.state).placement.attempt.has_run {
            return Ok(());
        }
        let Some(keeper) = self.open(Target::Work)? else {
            return Ok(());
        };
        let answer = link::receive(&keeper);
        if lock(&self.state).placement.outcome.is_some() {
            return Ok(());
        }
        answer.cannot("fetch the work from its member")
    }

    /// Starts to carry the clients of each port into the guest.
    pub(super) fn forward(self: &Arc<Self>, ports: Vec<Forwarded>) -> Vec<AbortHandle> {
        let tasks = ports.into_iter().map(|(listener, guest_port)| {
            self.hub
                .runtime
                .spawn(self.clone().accept_clients(listener, guest_port))
        });
        tasks.map(|task| task.abort_handle()).collect()
    }

    async fn accept_clients(self: Arc<Self>, listener: TcpListener, guest_port: u16) {
        let Ok(listener) = tokio::net::TcpListener::from_std(listener) else {
            return;
        };
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(super::door::ACCEPT_PAUSE).await;
                continue;
            };
            let tenant = self.clone();
            tokio::spawn(async move {
                let runtime = tenant.hub.runtime.handle().clone();
                let dial = move || tenant.pass_on(&Call::Dial(guest_port));
                // If nothing listens in the guest, the client sees its connection close.
                if let Ok(Ok(Some(server))) = tokio::task::spawn_blocking(dial).await
                    && let Ok(server) = wire::adopt(&runtime, server)
                {
                    let _ = client.set_nodelay(true);
                    wire::join(client, server).await;
                }
            });
        }
    }
}
