//! A colony that runs the probes, and what the host can see of its processes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde_json::{Value, json};
use skep_runner::{Output, Running};

use crate::colony::{Colony, Store};
use crate::error::{Context, Error, Result};
use crate::trial::Trial;

pub(super) struct Inmate {
    cli: Option<BufReader<Running>>,
    pub(super) colony: Colony,
    pub(super) placeholder: String,
    /// The keeper and its children, by name.
    pub(super) processes: Vec<(String, u32)>,
}

/// What a probe got where it was allowed to, and what it got elsewhere.
pub(super) struct Answer {
    pub(super) control: String,
    pub(super) loot: String,
}

impl Inmate {
    pub(super) fn start(command: skep_runner::Command, trial: &Trial) -> Result<Self> {
        let command = command.args(["--", "python3", "-S", "-c", include_str!("probe.py")]);
        let cli = Some(BufReader::new(command.spawn().cannot("start a colony")?));
        let mut inmate =
            Self { cli, colony: Colony::at(&trial.folders, ""), placeholder: String::new(), processes: Vec::new() };
        let Answer { control: id, loot: placeholder } = inmate.probe("hello", json!([]))?;
        let record = Store::open(&trial.folders)?.find(&id)?;
        (inmate.colony, inmate.placeholder) = (Colony::at(&trial.folders, &record.id), placeholder);
        inmate.processes = family(record.keeper.map_or(0, |keeper| keeper.process.pid));
        Ok(inmate)
    }

    pub(super) fn probe(&mut self, name: &str, arguments: Value) -> Result<Answer> {
        let cli = self.cli.as_mut().ok_or("it has ended").cannot("probe the colony")?;
        let mut line = String::new();
        let asked = writeln!(cli.get_mut(), "{}", json!([name, arguments])).and_then(|()| cli.read_line(&mut line));
        match asked.ok().and_then(|_| serde_json::from_str(&line).ok()) {
            Some((control, loot)) => Ok(Answer { control, loot }),
            None => Err(Error::failed(format_args!(
                "the probe `{name}` gave no answer:\n{}",
                self.finish()?.stderr.trim_end()
            ))),
        }
    }

    /// Lets the colony's command exit, and waits for `skep run`.
    pub(super) fn finish(&mut self) -> Result<Output> {
        let mut cli = self.cli.take().ok_or("it has ended").cannot("finish the colony")?.into_inner();
        cli.close_stdin();
        cli.finish().cannot("finish the colony")
    }

    /// The folder in `/proc` of one of the colony's host processes.
    pub(super) fn proc(&self, name: &str) -> Result<PathBuf> {
        let pid = self.processes.iter().find(|(found, _)| found == name).ok_or("it is not running");
        Ok(format!("/proc/{}", pid.cannot(format_args!("find {name}"))?.1).into())
    }

    /// A number from a host process's status, such as `VmRSS` or `Threads`.
    pub(super) fn measure(&self, name: &str, field: &str) -> Result<u64> {
        let status = fs::read_to_string(self.proc(name)?.join("status")).cannot(format_args!("look at {name}"))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
        value.ok_or("it is not listed").cannot(format_args!("read {field} of {name}"))
    }

    /// For each of `words`, whether it is anywhere in the guest's RAM, or in the VMM's or the share server's own memory.
    pub(super) fn memory_holds<const N: usize>(&self, words: [&str; N]) -> Result<[bool; N]> {
        let mut found = [false; N];
        let mut search = |file: &File, start: u64, end: u64| {
            // Chunks overlap by more than any word's length.
            let mut chunk = vec![0; (1 << 20) + 256];
            for at in (start..end).step_by(1 << 20) {
                let length = chunk.len().min((end - at) as usize);
                file.read_exact_at(&mut chunk[..length], at)?;
                for (found, word) in found.iter_mut().zip(words) {
                    *found |= memmem::find(&chunk[..length], word.as_bytes()).is_some();
                }
            }
            Ok::<_, std::io::Error>(())
        };
        let is_ram = |fd: &PathBuf| fs::read_link(fd).is_ok_and(|link| link.to_string_lossy().contains("guest-ram"));
        let ram = entries(&self.proc("skep-vmm")?.join("fd")).into_iter().find(is_ram).ok_or("it has none open");
        let ram = File::open(ram.cannot("find the VMM's guest memory")?).cannot("open the guest's memory")?;
        ram.metadata().and_then(|size| search(&ram, 0, size.len())).cannot("read the guest's memory")?;
        for name in ["skep-vmm", "skep-shares"] {
            let process = self.proc(name)?;
            let (maps, memory) = (fs::read_to_string(process.join("maps")), File::open(process.join("mem")));
            let (maps, memory) = (maps.cannot("list a helper's memory")?, memory.cannot("open a helper's memory")?);
            for range in maps.lines().filter_map(|line| line.split_once(" rw-p")?.0.split_once('-')) {
                let [start, end] = [range.0, range.1].map(|address| u64::from_str_radix(address, 16).unwrap_or(0));
                search(&memory, start, end).cannot("read a helper's memory")?;
            }
        }
        Ok(found)
    }
}

impl Drop for Inmate {
    fn drop(&mut self) {
        // It fails if the colony has ended already.
        let _ = self.finish();
    }
}

pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn family(keeper: u32) -> Vec<(String, u32)> {
    let member = |process: PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        let ((pid, _), (name, rest)) = (stat.split_once(' ')?, stat.split_once('(')?.1.rsplit_once(") ")?);
        let (pid, parent) = (pid.parse().ok()?, rest.split(' ').nth(1)?.parse().ok()?);
        [pid, parent].contains(&keeper).then(|| (name.to_owned(), pid))
    };
    entries(Path::new("/proc")).into_iter().filter_map(member).collect()
}
