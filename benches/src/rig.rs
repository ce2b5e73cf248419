//! What the suites that start guests share: a scratch folder, each subject's command, and the
//! taking of turns.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use skep_assets::{Assets, BASE_IMAGE};
use tempfile::TempDir;

use crate::{Error, Measure, Options, Report};

/// Every guest has this much memory, and one vCPU.
pub(crate) const MEMORY_MIB: u32 = 256;
/// What skep's VMM tells its kernel, so that no peer is slower because of its command line.
const PEER_KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce";

/// Runs the guest's second disk as a program. A disk is the one thing that both VMMs can hand over.
pub(crate) const PROGRAM_INIT: &str = "init=/usr/bin/python3 -S /dev/vdb";

/// What one subject's turn has measured.
pub(crate) type Samples = Result<Vec<(Measure, f64)>, Error>;
/// A subject's name, and what it does in each round.
pub(crate) type Turn<'a> = (&'a str, Box<dyn FnMut() -> Samples + 'a>);

pub(crate) fn turn<'a>(subject: &'a str, measure: impl FnMut() -> Samples + 'a) -> Turn<'a> {
    (subject, Box::new(measure))
}

/// A scratch folder with the guest's kernel and image in it, in which all subjects run.
pub(crate) struct Rig<'a> {
    pub(crate) options: &'a Options,
    scratch: TempDir,
}

impl<'a> Rig<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self, Error> {
        skep_vmm::check_kvm()
            .map_err(|cause| format!("{cause}, or run `skep lab -- skep bench`"))?;
        let rig = Self {
            options,
            scratch: tempfile::tempdir()?,
        };
        let assets = Assets::new(&options.cache);

        // Links whose names need no quoting in any peer's syntax.
        symlink(assets.kernel()?, rig.path("kernel"))?;
        symlink(assets.image(BASE_IMAGE)?, rig.path("root"))?;
        Ok(rig)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Runs in the scratch folder, with none of the user's settings. `words` are split at spaces.
    pub(crate) fn command(&self, program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(words.split_whitespace())
            .current_dir(&self.scratch)
            .env_clear();
        if let Some(path) = std::env::var_os("PATH") {
            command.env("PATH", path);
        }
        command
            .env("HOME", self.scratch.path())
            .env("TMPDIR", self.scratch.path());
        command
    }

    /// Writes a Python program as a disk for [`PROGRAM_INIT`], and returns its path.
    pub(crate) fn write_program(&self, name: &str, program: &str) -> Result<PathBuf, Error> {
        // It is padded, since a disk has whole sectors.
        fs::write(self.path(name), format!("{program:\n<4096}"))?;
        Ok(self.path(name))
    }

    /// Makes `folder` a repository, with all its files in one commit.
    pub(crate) fn commit_all(&self, folder: &str) -> Result<(), Error> {
        let commit = "-c user.name=skep -c user.email=skep@localhost commit -qm files";
        for words in ["init -q -b main", "add .", commit] {
            output(&mut self.command("git", &format!("-C {folder} {words}")))?;
        }
        Ok(())
    }

    /// `msb run` on the base image's files, followed by `words`. `None` if microsandbox is no peer.
    pub(crate) fn microsandbox(&self, words: &str) -> Result<Option<Command>, Error> {
        let Some(program) = &self.options.microsandbox else {
            return Ok(None);
        };
        if !self.path("unpacked").exists() {
            self.options
                .progress("unpacking the image for microsandbox");
            output(&mut self.command("fsck.erofs", "--extract=unpacked root"))?;
        }
        let words =
            format!("run --quiet --no-tty --cpus 1 --memory {MEMORY_MIB}M ./unpacked {words}");
        Ok(Some(self.command(program, &words)))
    }

    /// The command that boots QEMU's microvm with the kernel argument `init`, if QEMU is installed.
    pub(crate) fn qemu(&self, init: &str) -> Option<Command> {
        let mut qemu = self.command(skep_runner::find_program("qemu-system-x86_64")?, "");
        let args = fill(include_str!("../peers/qemu-microvm.args"), init);
        qemu.args(
            args.lines()
                .filter(|line| line.starts_with('-'))
                .flat_map(|line| line.splitn(2, ' ')),
        );
        Some(qemu)
    }

    /// The command that boots Firecracker with the kernel argument `init`, if it is a peer. `edit`
    /// may add to the machine's configuration.
    pub(crate) fn firecracker(
        &self,
        words: &str,
        init: &str,
        edit: fn(&mut Value),
    ) -> Result<Option<Command>, Error> {
        let Some(program) = &self.options.firecracker else {
            return Ok(None);
        };
        let mut config =
            serde_json::from_str(&fill(include_str!("../peers/firecracker.json"), init))?;
        edit(&mut config);
        fs::write(self.path("firecracker.json"), json!(config).to_string())?;
        Ok(Some(self.command(
            program,
            &format!("--level Error --config-file firecracker.json {words}"),
        )))
    }

    /// Gives each subject a turn in each round, and records all rounds but the first.
    pub(crate) fn rounds(
        &self,
        title: &str,
        report: &mut Report,
        mut turns: Vec<Turn<'_>>,
    ) -> Result<(), Error> {
        for round in 0..=self.options.rounds {
            self.options.announce_round(title, round);
            let is_warm_up = round == 0;
            for (subject, measure) in &mut turns {
                let samples = measure().map_err(|cause| format!("{title}, {subject}: {cause}"))?;
                if !is_warm_up {
                    for (measure, value) in samples {
                        report.record(measure, subject, value);
                    }
                }
            }
            // The order rotates, so that no subject always follows the same one's teardown.
            if !is_warm_up {
                turns.rotate_left(1);
            }
        }
        Ok(())
    }
}

/// Fills in the slots of a peer's configuration from `peers/`.
fn fill(template: &str, init: &str) -> String {
    template
        .replace("{kernel}", "kernel")
        .replace("{root}", "root")
        .replace("{kernel_args}", &format!("{PEER_KERNEL_ARGS} {init}"))
        .replace("{memory_mib}", &MEMORY_MIB.to_string())
}

/// The standard output of a command that must succeed.
pub(crate) fn output(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|cause| format!("cannot run {program}: {cause}"))?;
    if !output.status.success() {
        return Err(format!(
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )
        .into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs a command that prints nothing but `date +%s%N`, three times, and returns the milliseconds
/// between those. A guest times itself so because a shell in microsandbox does not answer on an open
/// pipe.
pub(crate) fn times_between_dates(command: &mut Command) -> Result<[f64; 2], Error> {
    let dates = output(command)?
        .lines()
        .map(str::parse)
        .collect::<Result<Vec<i64>, _>>()?;
    let [first, second, third] = dates[..] else {
        return Err("the guest did not print its times".into());
    };
    Ok([second - first, third - second].map(|nanoseconds| nanoseconds as f64 / 1e6))
}
