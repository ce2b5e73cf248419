//! `skep bench`: picks the suites that this host can run, and prints what [`skep_bench`] measures.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use skep_bench::{
    Options, Report, boot, builds, chart, colonies, egress, page, proxy, restore, vsock, workspace,
};
use skep_model::{Context, Error, Folders, Result};
use skep_node::process::vmm_program;

use crate::output::say;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("outputs").multiple(true))]
pub(super) struct Args {
    /// What to measure [default: all that this host can]
    #[arg(ignore_case = true)]
    suites: Vec<Suite>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the headline measures into this SVG file
    #[arg(long, value_name = "FILE", group = "outputs")]
    chart: Option<PathBuf>,
    /// Also write the host, the figures and the chart into this HTML file
    #[arg(long, value_name = "FILE", group = "outputs")]
    report: Option<PathBuf>,
    /// Measure nothing, and make the chart or the report from a file that holds the output of --json, once or more
    #[arg(long, value_name = "FILE", requires = "outputs", conflicts_with_all = ["suites", "json"])]
    from: Option<PathBuf>,
    /// How many rounds count, after one that is dropped
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The size of the sample repository
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(10..=200_000))]
    files: u32,
    /// How many colonies run at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    colonies: u16,
    /// The size of each transfer to or from a guest
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    transfer_mib: u16,
    /// Measure this skep executable too, as skep-other; it must have had its own `setup`
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// Measure this Firecracker executable too [default: the one on PATH]
    #[arg(long, value_name = "PATH")]
    firecracker: Option<PathBuf>,
    /// Measure this microsandbox executable too [default: msb on PATH]
    #[arg(long, value_name = "PATH")]
    microsandbox: Option<PathBuf>,
    /// Be the process whose boot is timed
    #[arg(long, hide = true)]
    one_vm: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Cold boot, the starts from a spare and a template, a whole run and the VMM's memory, beside Firecracker, QEMU and microsandbox
    Boot,
    /// The restore of a bare VM, beside Firecracker's, and forks of a running one
    Restore,
    /// VM exits and system calls for each boot
    Counts,
    /// The memory and wake-ups of an idle colony, many colonies at once, and a spare's memory
    Colonies,
    /// vsock's throughput and round trip, beside Firecracker
    Vsock,
    /// A download from a guest, through the shim, vsock and the proxy
    Egress,
    /// git status, rg and Python tests in the workspace, beside the guest's own disk
    Workspace,
    /// Unpacking and deleting files in the workspace, beside microsandbox
    Unpack,
    /// npm ci and cargo build in the workspace, beside the guest's own disk
    Builds,
    /// The start of a second colony on a repository, beside one with a hundredth of its files
    Checkout,
    /// The proxy, beside nginx and HAProxy
    Proxy,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let cache = Folders::from_env()?.cache;
    if args.one_vm {
        boot::one_vm(&cache, &vmm_program()).map_err(Error::failed)?;
        return Ok(0);
    }
    if let Some(file) = &args.from {
        let unusable = |cause| Error::usage(format_args!("--from {}: {cause}", file.display()));
        let saved = fs::read(file).map_err(|cause| unusable(cause.into()))?;
        write_files(&args, &saved, unusable)?;
        return Ok(0);
    }
    for file in args.chart.iter().chain(&args.report) {
        check_writable(file)?;
    }

    let options = Options {
        skep: std::env::current_exe().cannot("find skep's own executable")?,
        vmm: vmm_program(),
        against: named_program("--against", args.against.as_deref())?,
        cache,
        rounds: args.rounds.into(),
        files: args.files as usize,
        colonies: args.colonies.into(),
        transfer_mib: args.transfer_mib.into(),
        firecracker: find_peer("--firecracker", args.firecracker.as_deref(), "firecracker")?,
        microsandbox: find_peer("--microsandbox", args.microsandbox.as_deref(), "msb")?,
        on_progress: |doing| say(doing),
    };
    let mut report = Report::of_this_host(command_without_paths(&args));
    let suites = if args.suites.is_empty() {
        possible_suites(&mut report)
    } else {
        args.suites.clone()
    };
    note_missing_peers(&options, &suites, &mut report);

    // If a suite fails, the results of those before it are still printed.
    let outcome = suites
        .iter()
        .try_for_each(|&suite| measure(suite, &options, &mut report));
    if !report.is_empty() {
        let text = if args.json {
            report.json() + "\n"
        } else {
            report.to_string()
        };
        std::io::stdout()
            .write_all(text.as_bytes())
            .cannot("print the report")?;
    }
    let mut written = Ok(());
    if !report.is_empty() {
        written = write_files(&args, report.json().as_bytes(), Error::usage);
    }
    outcome.and(written)?;
    Ok(0)
}

/// The suites and the sizes of this run, as a command.
fn command_without_paths(args: &Args) -> String {
    let mut command = "skep bench".to_owned();
    for suite in args.suites.iter().filter_map(Suite::to_possible_value) {
        command += &format!(" {}", suite.get_name());
    }
    format!(
        "{command} --rounds {} --files {} --colonies {} --transfer-mib {}",
        args.rounds, args.files, args.colonies, args.transfer_mib
    )
}

/// Runs one suite, and adds its results to `report`.
fn measure(suite: Suite, options: &Options, report: &mut Report) -> Result<()> {
    let run_suite = match suite {
        Suite::Boot => boot::run,
        Suite::Restore => restore::run,
        Suite::Counts => boot::count,
        Suite::Colonies => colonies::run,
        Suite::Vsock => vsock::run,
        Suite::Egress => egress::run,
        Suite::Workspace => workspace::read,
        Suite::Unpack => workspace::write,
        Suite::Builds => builds::run,
        Suite::Checkout => workspace::check_out,
        Suite::Proxy => proxy::run,
    };
    run_suite(options, report).map_err(Error::failed)
}

/// Notes each peer that one of `suites` would compare with, but that was not found.
fn note_missing_peers(options: &Options, suites: &[Suite], report: &mut Report) {
    let runs_any = |wanted: &[Suite]| suites.iter().any(|suite| wanted.contains(suite));
    if options.firecracker.is_none()
        && runs_any(&[Suite::Boot, Suite::Restore, Suite::Counts, Suite::Vsock])
    {
        report.note("Firecracker is left out; name its executable with --firecracker");
    }
    if options.microsandbox.is_none() && runs_any(&[Suite::Boot, Suite::Egress, Suite::Unpack]) {
        report.note("microsandbox is left out; name its executable with --microsandbox");
    }
}

/// Finds a peer's executable: the file that `flag` named, or else `program` on `PATH`.
fn find_peer(flag: &str, named: Option<&Path>, program: &str) -> Result<Option<PathBuf>> {
    Ok(named_program(flag, named)?.or_else(|| skep_runner::find_program(program)))
}

/// The whole path of the file that `flag` named, if it was given.
fn named_program(flag: &str, named: Option<&Path>) -> Result<Option<PathBuf>> {
    let Some(path) = named else {
        return Ok(None);
    };
    match fs::canonicalize(path) {
        Ok(file) if file.is_file() => Ok(Some(file)),
        _ => Err(Error::usage(format_args!(
            "{flag}: {} is not a file",
            path.display()
        ))),
    }
}

/// The suites that this host can measure. Why any other is left out is noted in `report`.
fn possible_suites(report: &mut Report) -> Vec<Suite> {
    let mut suites = Suite::value_variants().to_vec();
    if skep_vmm::check_kvm().is_err() {
        suites.retain(|suite| *suite == Suite::Proxy);
        report.note("all but the proxy is left out, for want of KVM; run `skep lab -- skep bench`");
    } else if skep_runner::find_program("strace").is_none() {
        suites.retain(|suite| *suite != Suite::Counts);
        report.note("the counts are left out; install the package strace");
    }
    if skep_lab::inside() {
        suites.retain(|suite| *suite != Suite::Proxy);
        report.note(
            "the proxy is left out, since emulation distorts it; run `skep bench proxy` outside",
        );
    }
    suites
}

/// Fails now if the results could not be saved at the end. It leaves `file` as it is.
fn check_writable(file: &Path) -> Result<()> {
    let is_new = fs::symlink_metadata(file).is_err();
    let opened = fs::File::options().append(true).create(true).open(file);
    opened
        .map_err(|cause| Error::usage(format_args!("cannot write {}: {cause}", file.display())))?;
    if is_new {
        let _ = fs::remove_file(file);
    }
    Ok(())
}

/// Writes the page and the chart, where they are wanted, from the output of `--json`.
fn write_files(
    args: &Args,
    reports: &[u8],
    unusable: impl Fn(skep_bench::Error) -> Error,
) -> Result<()> {
    let save =
        |file: &Path, text| fs::write(file, text).cannot(format_args!("write {}", file.display()));
    if let Some(file) = &args.report {
        save(file, page::write(reports).map_err(&unusable)?)?;
    }
    if let Some(file) = &args.chart {
        save(file, chart::draw(reports).map_err(&unusable)?)?;
    }
    Ok(())
}
