//! A keeper with no guest, which speaks the fleet's protocol as a test tells it to.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use skep_fleet::member::Dialer;
use skep_fleet::protocol::{
    BEAT, Brief, Log, News, Order, Outcome, Provided, Purpose, Received, Report,
};
use skep_model::{Ending, Status};
use skep_node::egress::Values;
use skep_node::link;

use super::stand_in::Allocation;

pub struct Keeper {
    pub allocation: Allocation,
    pub dialer: Dialer,
    /// The variables of its guest.
    pub environment: Vec<(String, std::ffi::OsString)>,
    pub secrets: Values,
    control: Arc<Mutex<UnixStream>>,
    uploads: u64,
}

impl Keeper {
    /// Connects, takes its secrets, and says that the command runs.
    pub fn start(dialer: Dialer, allocation: Allocation) -> Self {
        let (control, _) = open_control(&dialer);
        let hub = dialer.dial(Purpose::Provisions).unwrap();
        let provided = link::receive::<skep_model::Result<Provided>>(&hub).unwrap();
        let keeper = Self {
            environment: provided.unwrap().environment,
            secrets: Values::receive(&hub).unwrap().unwrap(),
            allocation,
            dialer,
            control,
            uploads: 0,
        };
        keeper
            .report(&Report::News(News::Running(Vec::new())))
            .unwrap();
        keeper
    }

    pub fn id(&self) -> &str {
        &self.allocation.colony
    }

    /// Opens a new control connection, and returns how much of its history the hub has.
    pub fn reconnect(&mut self) -> Received {
        let (control, received) = open_control(&self.dialer);
        self.control = control;
        received
    }

    /// Gives no more signs of life, and leaves its connection open. Returns that.
    pub fn fall_silent(&mut self) -> UnixStream {
        let socket = self.control.lock().unwrap().try_clone().unwrap();
        self.control = Arc::new(Mutex::new(socket.try_clone().unwrap()));
        socket
    }

    pub fn brief(&self) -> Brief {
        let hub = self.dialer.dial(Purpose::Brief).unwrap();
        link::receive::<skep_model::Result<Brief>>(&hub)
            .unwrap()
            .unwrap()
    }

    pub fn report(&self, report: &Report) -> io::Result<()> {
        link::send(&*self.control.lock().unwrap(), report)
    }

    /// Reports `text` as the command's output.
    pub fn print(&self, text: &str) -> io::Result<()> {
        self.report(&Report::Log(Log::Output, STANDARD.encode(text)))
    }

    /// Reports the end of the run.
    pub fn end(&self, status: Status, code: u8) {
        let ending = Ending {
            status,
            code,
            reason: None,
            fix: None,
        };
        let outcome = Box::new(Outcome::of(ending, true));
        self.report(&Report::News(News::Ended(outcome))).unwrap();
    }

    /// The name of the root that is the colony's worktree.
    pub fn worktree(&self) -> String {
        let mut shares = self.brief().spec.repository.into_iter();
        shares
            .find(|share| share.folder.ends_with("worktree"))
            .unwrap()
            .name
    }

    /// Sends `steps` for `root`, and after them one file. Fails unless the hub takes it all.
    pub fn upload(
        &mut self,
        root: &str,
        steps: &[Value],
        path: &str,
        content: &str,
    ) -> io::Result<()> {
        self.uploads += 1;
        let purpose = Purpose::Upload {
            number: self.uploads,
            turns: 0,
        };
        let hub = self
            .dialer
            .dial(purpose)
            .map_err(|_| io::ErrorKind::PermissionDenied)?;
        link::send(&hub, &json!({ "Root": root }))?;
        for step in steps {
            link::send(&hub, step)?;
        }
        let attributes = json!({ "mode": 0o644, "modified": [0, 0] });
        link::send(&hub, &json!({ "File": [path, content.len(), attributes] }))?;
        link::send(&hub, &json!({ "Piece": [0, "Follows"] }))?;
        link::send_frame(&hub, link::BYTES, content.as_bytes())?;
        link::send(&hub, &"End")?;
        link::receive(&hub)
    }

    /// Passes on a call to Anthropic's API, and returns the whole reply.
    pub fn ask_model(&self) -> io::Result<String> {
        let hub = self.dialer.dial(Purpose::Models);
        self.ask_model_on(
            hub.map_err(|_| io::ErrorKind::PermissionDenied)?,
            "api.anthropic.com",
        )
    }

    /// The same on a connection that is open already, for any `host`.
    pub fn ask_model_on(&self, mut hub: UnixStream, host: &str) -> io::Result<String> {
        let mut variables = self.environment.iter();
        let (_, token) = variables
            .find(|(name, _)| name == "SKEP_GATEWAY_TOKEN")
            .unwrap();
        let body = json!({ "model": "claude-haiku-4-5", "max_tokens": 1000 }).to_string();
        link::send(&hub, &format!("https://{host}"))?;
        write!(
            hub,
            "POST /v1/messages HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {}\r\n\
             Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            token.display(),
            body.len()
        )?;
        let mut reply = String::new();
        hub.read_to_string(&mut reply)?;
        Ok(reply)
    }
}

/// Returns a connection on which a thread gives signs of life, for as long as the caller has it.
fn open_control(dialer: &Dialer) -> (Arc<Mutex<UnixStream>>, Received) {
    let hub = dialer.dial(Purpose::Control).unwrap();
    let Order::Welcome { received, .. } = link::receive(&hub).unwrap() else {
        panic!("the hub's first order is no welcome");
    };
    let orders = hub.try_clone().unwrap();
    let control = Arc::new(Mutex::new(hub));
    let held = Arc::downgrade(&control);
    std::thread::spawn(move || -> io::Result<()> {
        while let Some(control) = held.upgrade() {
            link::send(&*control.lock().unwrap(), &Report::Beat)?;
            drop(control);
            while !matches!(link::receive(&orders)?, Order::Beat) {}
            std::thread::sleep(BEAT);
        }
        Ok(())
    });
    (control, received)
}
