//! `skep lab`.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use skep_assets::{Assets, Recipe};
use skep_lab::{Job, Lab, LabSpec};

use crate::colony::{LAB_VARIABLE, Process};
use crate::error::{Context, Error, Fault, Result};
use crate::folders::{Folders, create_private};
use crate::text::say;

/// The kept lab's socket, in the state folder.
const KEPT: &str = "lab.sock";

#[derive(clap::Args, Default)]
pub(super) struct Args {
    /// Let the lab write to this folder, beside the current one and skep's own
    #[arg(long, value_name = "PATH")]
    rw: Vec<PathBuf>,
    /// Give the lab a network card that reaches whatever this host reaches
    #[arg(long)]
    net: bool,
    /// Lead a port on this host's loopback to one on the lab's
    #[arg(long, value_name = "PORT[:LAB_PORT]", value_parser = ports)]
    forward: Vec<(u16, u16)>,
    /// Lead a port on the lab's loopback to one on this host's
    #[arg(long, value_name = "PORT[:HOST_PORT]", value_parser = ports)]
    reverse: Vec<(u16, u16)>,
    /// The lab's memory [default: 4096]
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// Call the lab dead when it has been silent for this long [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(2..))]
    watchdog: Option<u64>,
    /// Leave the lab running; later calls join it
    #[arg(long)]
    keep: bool,
    /// Stop the kept lab
    #[arg(long, exclusive = true)]
    stop: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present_any = ["keep", "stop"])]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args) -> Result<u8> {
    run_with(&Folders::from_env()?, &args)
}

/// Does as `skep lab -- COMMAND` does.
pub(crate) fn run_in_lab(folders: &Folders, command: Vec<OsString>) -> Result<u8> {
    run_with(folders, &Args { command, ..Args::default() })
}

fn run_with(folders: &Folders, args: &Args) -> Result<u8> {
    if skep_lab::inside() {
        return run_here(args);
    }
    if args.stop {
        let stopped = Lab::stop_kept(&folders.state.join(KEPT))?;
        say(if stopped { "the lab has stopped" } else { "no lab is running" });
        return Ok(0);
    }
    let lab = find_or_start(folders, args)?;
    let Some((program, arguments)) = args.command.split_first() else {
        say("the lab is running; `skep lab -- CMD` joins it, and `skep lab --stop` ends it");
        return Ok(0);
    };
    let job = Job::new(program).args(arguments).env("PATH", path_with_skep()?);
    Ok(lab.run(&job.env(LAB_VARIABLE, serde_json::json!(Process::of(lab.pid())).to_string()))?)
}

fn find_or_start(folders: &Folders, args: &Args) -> Result<Lab> {
    folders.all().into_iter().try_for_each(create_private)?;
    let mut spec = LabSpec::new(&folders.cache).network(args.net);
    spec = folders.all().into_iter().chain(args.rw.iter().map(AsRef::as_ref)).fold(spec, LabSpec::writable);
    spec = args.forward.iter().fold(spec, |spec, &(host, lab)| spec.forward(host, lab));
    spec = args.reverse.iter().fold(spec, |spec, &(lab, host)| spec.reverse(lab, host));
    spec = args.memory_mib.into_iter().fold(spec, LabSpec::memory_mib);
    spec = args.watchdog.map(Duration::from_secs).into_iter().fold(spec, LabSpec::watchdog);
    let with_cwd = spec.clone().writable(env::current_dir().cannot("find the current folder")?);

    let socket = folders.state.join(KEPT);
    match Lab::join(&socket) {
        Ok(Some(lab)) => {
            lab.check(spec)?;
            if lab.check(with_cwd).is_err() {
                say("the kept lab was started elsewhere, so the current folder is read-only in it");
            }
            return Ok(lab);
        }
        Ok(None) => {}
        Err(death @ skep_lab::Error::Dead(_)) => say(format_args!("{death}; starting another")),
        Err(error) => return Err(error.into()),
    }
    skep_lab::check_host()?;
    if Assets::new(&folders.cache).lab_kernel().is_err() {
        crate::assets::ensure(folders, &[Recipe::lab_kernel()])?;
    }
    Ok(if args.keep { with_cwd.keep(&socket) } else { with_cwd.start() }?)
}

/// A script that calls `skep lab` works inside the lab too.
fn run_here(args: &Args) -> Result<u8> {
    let Some((program, arguments)) = args.command.split_first().filter(|_| !args.keep) else {
        return Err(Error::usage("this is a lab; keep or stop one from outside"));
    };
    let cause = std::process::Command::new(program).args(arguments).exec();
    let fault = if cause.kind() == ErrorKind::NotFound { Fault::NotFound } else { Fault::Refused };
    Err(Error::new(fault, format_args!("cannot run {program:?} in the lab: {cause}")))
}

/// The caller's `PATH`, on which `skep` is this executable.
fn path_with_skep() -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let own = env::current_exe().cannot("find skep's own executable")?;
    if skep_runner::find_program("skep").and_then(|found| found.canonicalize().ok()).as_ref() == Some(&own) {
        return Ok(path);
    }
    env::join_paths(own.parent().map(PathBuf::from).into_iter().chain(env::split_paths(&path)))
        .cannot("put skep on PATH")
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let port = |text: &str| text.parse().ok().filter(|&port| port > 0);
    let (from, to) = text.split_once(':').unwrap_or((text, text));
    port(from).zip(port(to)).ok_or("expected a port from 1 to 65535, or two with a colon between")
}

impl From<skep_lab::Error> for Error {
    fn from(error: skep_lab::Error) -> Self {
        match error {
            skep_lab::Error::Spec(_) | skep_lab::Error::Lacks(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
