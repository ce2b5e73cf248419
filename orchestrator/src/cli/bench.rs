//! `skep bench`.

use std::io::Write;
use std::path::PathBuf;

use skep_bench::{Options, Report, boot};

use crate::error::{Context, Error, Result};
use crate::folders::Folders;
use crate::text::say;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to measure [default: all that this host can]
    suites: Vec<Suite>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// How many rounds count, after one that is dropped
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure this Firecracker executable too [default: the one on PATH]
    #[arg(long, value_name = "PATH")]
    firecracker: Option<PathBuf>,
    /// Be the process whose boot is timed
    #[arg(long, hide = true)]
    one_vm: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// Cold boot and the VMM's memory, beside QEMU microvm and Firecracker
    Boot,
    /// The proxy, beside nginx and HAProxy
    Proxy,
}

pub(super) fn run(mut args: Args) -> Result<u8> {
    let cache = Folders::from_env()?.cache;
    if args.one_vm {
        return boot::one_vm(&cache).map(|()| 0).map_err(Error::failed);
    }
    if let Some(path) = args.firecracker.as_ref().filter(|path| !path.is_file()) {
        return Err(Error::usage(format_args!("--firecracker: {} is not a file", path.display())));
    }
    let options = Options {
        skep: std::env::current_exe().cannot("find skep's own executable")?,
        cache,
        rounds: args.rounds.into(),
        firecracker: args.firecracker.or_else(|| skep_runner::find_program("firecracker")),
        on_progress: |doing| say(doing),
    };
    let mut report = Report::of_this_host();
    if args.suites.is_empty() {
        match skep_vmm::check_kvm() {
            Ok(()) => args.suites.push(Suite::Boot),
            Err(_) => report.note("boot is left out, for want of KVM; run `skep lab -- skep bench boot`"),
        }
        match skep_lab::inside() {
            false => args.suites.push(Suite::Proxy),
            true => report.note("the proxy is left out, since emulation distorts it; run `skep bench proxy` outside"),
        }
    }
    for suite in args.suites {
        let measure = match suite {
            Suite::Boot => boot::run,
            Suite::Proxy => skep_bench::proxy::run,
        };
        measure(&options, &mut report).map_err(Error::failed)?;
    }
    let text = if args.json { report.json() + "\n" } else { report.to_string() };
    std::io::stdout().write_all(text.as_bytes()).cannot("print the report").map(|()| 0)
}
