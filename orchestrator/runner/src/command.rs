//! What a command is given, and the checks before it starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use crate::group::Group;
use crate::running::{LINE_LIMIT, Running};
use crate::{Error, Output, Runner};

/// Long enough for any local command that is not a build, on a loaded host.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The most stdout that is held in memory; larger output is streamed or sent to a file.
const DEFAULT_STDOUT_LIMIT: usize = 16 << 20;

/// A command that has not started. Its environment begins empty.
#[must_use]
pub struct Command {
    runner: Runner,
    program: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    folder: Option<PathBuf>,
    stdout_file: Option<File>,
    pub(crate) stdin: Option<Vec<u8>>,
    pub(crate) secrets: Vec<String>,
    pub(crate) timeout: Duration,
    pub(crate) stdout_limit: usize,
    pub(crate) merge_stderr: bool,
}

impl Command {
    pub(crate) fn new(runner: Runner, program: OsString) -> Self {
        Self {
            runner,
            program,
            args: Vec::new(),
            env: BTreeMap::new(),
            folder: None,
            stdout_file: None,
            stdin: None,
            secrets: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            stdout_limit: DEFAULT_STDOUT_LIMIT,
            merge_stderr: false,
        }
    }

    /// Adds an argument. No shell reads it.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets the folder that it starts in.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Sets a variable. The program is looked up in the `PATH` given here, else in this process's.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Passes on each of these variables that this process has.
    pub fn inherit(mut self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.env.extend(names.into_iter().filter_map(|name| Some((name.as_ref().into(), std::env::var_os(name)?))));
        self
    }

    /// Sets a variable whose value may not be in an argument, and is blanked in stderr and in errors.
    pub fn secret_env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        if !value.as_ref().is_empty() {
            self.secrets.push(value.as_ref().to_string_lossy().into_owned());
        }
        self.env(name, value)
    }

    /// Gives it these bytes as its whole input.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Sends its stdout straight to this file, with no limit.
    pub fn stdout_file(mut self, file: File) -> Self {
        self.stdout_file = Some(file);
        self
    }

    /// By default a minute. When the time is up the group gets SIGTERM, and SIGKILL soon after.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The most stdout that is held in memory; by default 16 MiB.
    pub fn stdout_limit(mut self, bytes: usize) -> Self {
        self.stdout_limit = bytes;
        self
    }

    /// Runs it to its end; any exit but 0 is an error.
    pub fn run(self) -> Result<Output, Error> {
        self.output()?.success()
    }

    /// Runs it to its end, whatever its exit status.
    pub fn output(self) -> Result<Output, Error> {
        self.spawn()?.finish()
    }

    /// Runs it like [`run`](Self::run), handing each line of stdout and stderr to `on_line` as it comes. Only the
    /// log's tail is kept. A line longer than [`LINE_LIMIT`] comes in pieces.
    pub fn run_lines(mut self, mut on_line: impl FnMut(&str)) -> Result<Output, Error> {
        self.merge_stderr = true;
        let mut running = self.spawn()?;
        running.close_stdin();
        let (mut reader, mut line) = (BufReader::new(running), Vec::new());
        // `finish` reports whatever ended the reading.
        while reader.by_ref().take(LINE_LIMIT as u64).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            on_line(&reader.get_ref().printable(&line));
            line.clear();
        }
        reader.into_inner().finish()?.success()
    }

    /// Starts it, to be written to and read from while it runs.
    pub fn spawn(mut self) -> Result<Running, Error> {
        let program = self.program.to_string_lossy().into_owned();
        let holds_secret = |arg: &OsString| self.secrets.iter().any(|secret| arg.to_string_lossy().contains(secret));
        if self.args.iter().any(holds_secret) {
            return Err(Error::SecretInArguments { program });
        }
        if !self.runner.allows(&self.program, self.args.first()) {
            let leading = self.args.first().map(|arg| format!(" {}", arg.to_string_lossy().escape_debug()));
            return Err(Error::Refused { command: program + &leading.unwrap_or_default() });
        }
        let path = self.env.get(OsStr::new("PATH")).cloned().or_else(|| std::env::var_os("PATH"));
        let Some(file) = crate::find_in(&self.program, path.as_deref()) else {
            return Err(Error::NotFound { program });
        };
        match self.start(file) {
            Ok((group, pipes)) => Ok(Running::new(program, self, group, pipes)),
            Err(cause) => Err(Error::Io { program, cause }),
        }
    }

    /// Returns our ends of stdin, stdout and stderr, where they are pipes.
    fn start(&mut self, file: PathBuf) -> io::Result<(Group, [Option<File>; 3])> {
        let mut command = std::process::Command::new(file);
        command.args(&self.args).env_clear().envs(&self.env);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let ours = |end: OwnedFd| rustix::io::ioctl_fionbio(&end, true).map(|()| Some(File::from(end)));
        let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        command.stdin(stdin);
        command.stderr(if self.merge_stderr { stdout.try_clone()? } else { stderr });
        command.stdout(self.stdout_file.take().map_or(Stdio::from(stdout), Stdio::from));
        let pipes = [ours(to_stdin.into())?, ours(from_stdout.into())?, ours(from_stderr.into())?];
        Ok((Group::start(command)?, pipes))
    }
}
