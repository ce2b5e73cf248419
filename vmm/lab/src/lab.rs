//! The caller's handle to a lab.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::machine::{open_path, proc_path};
use crate::supervisor::{Plan, Ready};
use crate::wire::{Frame, Kind, Sender, VERSION};
use crate::{Error, LabSpec, SUPERVISOR_ROLE, attach, check_host};

/// A command for a lab. It starts in the caller's folder, as the caller's user.
#[derive(Clone)]
pub struct Job {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
}

impl Job {
    /// Runs `program` with this process's environment.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), args: Vec::new(), env: std::env::vars_os().collect() }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }
}

/// A running lab. One from [`LabSpec::start`] ends when this is dropped, or when this process dies.
pub struct Lab {
    ready: Ready,
    /// The supervisor says on this why the lab died.
    watch: UnixStream,
    owned: Option<Child>,
}

impl LabSpec {
    /// Starts a lab, and returns when it is ready.
    pub fn start(self) -> Result<Lab, Error> {
        Lab::launch(Plan { spec: self.resolved()?, kept_at: None })
    }

    /// Joins the lab kept at `socket`, or starts one there that runs until [`Lab::stop_kept`].
    pub fn keep(self, socket: &Path) -> Result<Lab, Error> {
        let socket = std::path::absolute(socket)?;
        // Of two callers at once, the second joins the first one's lab.
        let turn = File::open(socket.parent().unwrap_or(&socket))?;
        turn.lock()?;
        match Lab::join(&socket)? {
            Some(lab) => lab.check(self).map(|()| lab),
            None => Lab::launch(Plan { spec: self.resolved()?, kept_at: Some(socket) }),
        }
    }
}

impl Lab {
    /// Joins the lab at `socket`, if there is one. The death of a kept lab is reported once, as [`Error::Dead`].
    pub fn join(socket: &Path) -> Result<Option<Self>, Error> {
        match call(socket, Kind::Watch) {
            Ok(watch) => Self::greeted(watch, None).map(Some),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                fs::remove_file(socket)?;
                Err(Error::Dead("it was kept running, and is gone with all that ran in it".into()))
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// Stops the lab kept at `socket`, waits until it is gone, and says whether there was one.
    pub fn stop_kept(socket: &Path) -> Result<bool, Error> {
        match call(socket, Kind::Stop) {
            Ok(mut stream) => Ok(io::copy(&mut stream, &mut io::sink()).map(|_| true)?),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(socket).map(|()| false)?),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Where this user's other processes can [`join`](Self::join) the lab.
    pub fn socket(&self) -> PathBuf {
        self.ready.address.clone()
    }

    /// The id of the host's process that lives for as long as the lab does.
    pub fn pid(&self) -> u32 {
        self.ready.pid
    }

    /// Fails unless this lab has all that `wanted` asks for.
    pub fn check(&self, wanted: LabSpec) -> Result<(), Error> {
        self.ready.spec.lacks(&wanted.resolved()?).map_or(Ok(()), |missing| Err(Error::Lacks(missing)))
    }

    /// Runs `job` on this process's stdin, stdout and stderr, and returns its exit code as a shell would.
    ///
    /// SIGINT, SIGQUIT and SIGTERM go to the job. They do not end this process afterwards either, so this is for a
    /// program's last act.
    pub fn run(&self, job: &Job) -> Result<u8, Error> {
        let Ok(socket) = call(&self.ready.address, Kind::Job) else { return Err(obituary(&self.watch)) };
        attach::run(&socket, job)?.ok_or_else(|| obituary(&self.watch))
    }

    fn launch(plan: Plan) -> Result<Self, Error> {
        check_host()?;
        skep_assets::Assets::new(&plan.spec.cache).lab_kernel()?;
        let (watch, theirs) = UnixStream::pair()?;
        let supervisor = Command::new(std::env::current_exe()?)
            .arg(SUPERVISOR_ROLE)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"))
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Sender::new(&watch).send_json(Kind::Plan, VERSION, &plan)?;
        Self::greeted(watch, plan.kept_at.is_none().then_some(supervisor))
    }

    fn greeted(watch: UnixStream, mut owned: Option<Child>) -> Result<Self, Error> {
        match Frame::read(&watch) {
            Ok(frame) if frame.kind == Kind::Ready && frame.number != VERSION => {
                Err(Error::Lacks("this version of skep".into()))
            }
            Ok(frame) if frame.kind == Kind::Ready => Ok(Self { ready: frame.json()?, watch, owned }),
            refusal => {
                owned.as_mut().map(Child::wait).transpose()?;
                Err(Error::Start(refusal.map_or_else(|_| "its supervisor ended".into(), reason)))
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.watch.shutdown(Shutdown::Both);
        let _ = self.owned.as_mut().map(Child::wait);
    }
}

/// Opens a connection to the supervisor at `socket`, however long that path is.
fn call(socket: &Path, purpose: Kind) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(proc_path(&open_path(socket)?))?;
    Sender::new(&stream).send(purpose, VERSION, &[])?;
    Ok(stream)
}

fn obituary(watch: &UnixStream) -> Error {
    Error::Dead(Frame::read(watch).map_or_else(|_| "it was stopped".into(), reason))
}

fn reason(frame: Frame) -> String {
    String::from_utf8_lossy(&frame.payload).trim().into()
}
