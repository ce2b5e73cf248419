//! A colony that runs the probes, and what the host can see of its processes.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde_json::{Value, json};
use skep_core::trial::{Line, Streams, Trial};
use skep_core::{LaunchRequest, Run};
use skep_model::{Context, Error, Message, Result};
use skep_store::Colony;

/// Memory is searched in chunks that start this far apart.
const CHUNK_STEP: usize = 1 << 20;
/// Chunks overlap by more than the length of any word that is searched for.
const CHUNK_OVERLAP: usize = 256;

/// A colony whose command is `probe.py`, which answers one line of JSON with another.
pub(super) struct HostileColony {
    /// `None` once it has been waited for.
    run: Option<Run>,
    streams: Streams,
    /// The command's standard error, and skep's messages about the colony.
    remarks: Vec<String>,
    /// Its id and its folder.
    pub(super) colony: Colony,
    /// What the guest has in place of the service's key.
    pub(super) placeholder: String,
    /// The keeper and its children.
    pub(super) processes: Vec<HostProcess>,
}

/// One of a colony's processes on the host.
pub(super) struct HostProcess {
    /// Its name in `/proc`, such as `skep-vmm`.
    pub(super) name: String,
    /// Its process id.
    pub(super) pid: u32,
}

/// The result of one probe.
pub(super) struct Answer {
    /// What it got where it is allowed, which shows that the probe works.
    pub(super) control: String,
    /// What it got where it is not allowed.
    pub(super) loot: String,
}

/// How a colony's run, and the publishing that follows it, came out.
pub(super) struct Ended {
    /// The command's exit code, or why the run or the publishing failed.
    pub(super) result: Result<u8>,
    /// All that the command and skep have said of it, for a person to read.
    pub(super) account: String,
}

impl HostileColony {
    /// Starts the colony that `request` asks for, and waits until it answers.
    pub(super) fn start(request: LaunchRequest, trial: &Trial) -> Result<Self> {
        let mut remarks = Vec::new();
        let mut note = |message: Message| remarks.push(message.to_string());
        let mut run = trial.skep.launch(request, &mut note)?;
        // The last two fields are filled in once the guest runs.
        let mut hostile = Self {
            streams: Streams::of(&mut run)?,
            colony: trial.skep.colony(run.id()),
            run: Some(run),
            remarks,
            placeholder: String::new(),
            processes: Vec::new(),
        };

        hostile.placeholder = hostile.probe("hello", json!([]))?.control;
        let lease = trial
            .skep
            .find(&hostile.colony.id)?
            .lease
            .ok_or("it has none")
            .cannot("find the colony's keeper")?;
        hostile.processes = keeper_and_children(lease.process.pid);
        Ok(hostile)
    }

    /// Runs the probe `name` in the guest. If it gives no answer, the colony is ended.
    pub(super) fn probe(&mut self, name: &str, arguments: Value) -> Result<Answer> {
        if self.run.is_none() {
            return Err(Error::failed("cannot probe the colony: it has ended"));
        }
        match self.ask(&json!([name, arguments])) {
            Some(answer) => Ok(answer),
            None => Err(Error::failed(format_args!(
                "the probe `{name}` gave no answer:\n{}",
                self.finish()?.account
            ))),
        }
    }

    /// Sends one request to `probe.py`. `None` if no well-formed answer comes back.
    fn ask(&mut self, request: &Value) -> Option<Answer> {
        self.streams.send_line(&request.to_string()).ok()?;
        let line = self.next_answer_line()?;
        let (control, loot) = serde_json::from_str(&line).ok()?;
        Some(Answer { control, loot })
    }

    /// The next line of the command's standard output. `None` once the colony has ended.
    fn next_answer_line(&mut self) -> Option<String> {
        loop {
            match self.streams.next_line()? {
                Line::Stdout(text) => return Some(text),
                Line::Stderr(text) => self.remarks.push(text),
            }
        }
    }

    /// Lets the colony's command exit, and waits until its work is published or refused. It fails
    /// only if that has been done before.
    pub(super) fn finish(&mut self) -> Result<Ended> {
        let run = self
            .run
            .take()
            .ok_or("it has ended")
            .cannot("finish the colony")?;
        self.streams.close_input();
        while self.next_answer_line().is_some() {}

        let result = run.wait(&mut |message: Message| self.remarks.push(message.to_string()));
        self.remarks.push(match &result {
            Ok(code) => format!("the colony ended with code {code}"),
            Err(error) => error.to_string(),
        });
        Ok(Ended {
            result,
            account: self.remarks.join("\n"),
        })
    }

    /// The folder in `/proc` of one of the colony's host processes.
    pub(super) fn proc(&self, name: &str) -> Result<PathBuf> {
        let process = self
            .processes
            .iter()
            .find(|process| process.name == name)
            .ok_or("it is not running")
            .cannot(format_args!("find {name}"))?;
        Ok(format!("/proc/{}", process.pid).into())
    }

    /// A number from a host process's status, such as `VmRSS` or `Threads`.
    pub(super) fn measure(&self, name: &str, field: &str) -> Result<u64> {
        let status = fs::read_to_string(self.proc(name)?.join("status"))
            .cannot(format_args!("look at {name}"))?;
        let value = status.lines().find_map(|line| {
            // What is left of the line is a colon, the number, and perhaps a unit.
            let rest = line.strip_prefix(field)?;
            rest.split_whitespace().nth(1)?.parse().ok()
        });
        value
            .ok_or("it is not listed")
            .cannot(format_args!("read {field} of {name}"))
    }

    /// For each of `words`, whether it is anywhere in the guest's RAM, or in the VMM's or the share
    /// server's own memory.
    pub(super) fn memory_holds<const N: usize>(&self, words: [&str; N]) -> Result<[bool; N]> {
        let mut search = Search {
            words,
            found: [false; N],
        };

        let ram = self.open_guest_ram()?;
        let size = ram.metadata().cannot("read the guest's memory")?.len();
        search
            .scan(&ram, 0..size)
            .cannot("read the guest's memory")?;

        self.scan_processes(&["skep-vmm", "skep-shares"], &mut search)?;
        Ok(search.found)
    }

    /// For each of `words`, whether it is in the own memory of the host's processes `names`.
    pub(super) fn processes_hold<const N: usize>(
        &self,
        names: &[&str],
        words: [&str; N],
    ) -> Result<[bool; N]> {
        let mut search = Search {
            words,
            found: [false; N],
        };
        self.scan_processes(names, &mut search)?;
        Ok(search.found)
    }

    fn scan_processes<const N: usize>(&self, names: &[&str], search: &mut Search<N>) -> Result<()> {
        for name in names {
            let process = self.proc(name)?;
            let maps = fs::read_to_string(process.join("maps")).cannot("list a helper's memory")?;
            let memory = File::open(process.join("mem")).cannot("open a helper's memory")?;
            for range in maps.lines().filter_map(private_writable_range) {
                search
                    .scan(&memory, range)
                    .cannot("read a helper's memory")?;
            }
        }
        Ok(())
    }

    /// Opens the file that backs the guest's RAM, through the VMM's descriptor for it.
    fn open_guest_ram(&self) -> Result<File> {
        let is_ram = |fd: &PathBuf| {
            fs::read_link(fd).is_ok_and(|link| link.to_string_lossy().contains("guest-ram"))
        };
        let descriptor = entries(&self.proc("skep-vmm")?.join("fd"))
            .into_iter()
            .find(is_ram)
            .ok_or("it has none open")
            .cannot("find the VMM's guest memory")?;
        File::open(descriptor).cannot("open the guest's memory")
    }
}

impl Drop for HostileColony {
    fn drop(&mut self) {
        // It fails if the colony has ended already.
        let _ = self.finish();
    }
}

/// A search for some words in several ranges of memory.
struct Search<'a, const N: usize> {
    words: [&'a str; N],
    found: [bool; N],
}

impl<const N: usize> Search<'_, N> {
    fn scan(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        let end = range.end;
        let mut buffer = vec![0; CHUNK_STEP + CHUNK_OVERLAP];
        for at in range.step_by(CHUNK_STEP) {
            let length = buffer.len().min((end - at) as usize);
            let chunk = &mut buffer[..length];
            file.read_exact_at(chunk, at)?;
            for (found, word) in self.found.iter_mut().zip(self.words) {
                *found |= memmem::find(chunk, word.as_bytes()).is_some();
            }
        }
        Ok(())
    }
}

/// The addresses in a line of `/proc/PID/maps`, if that mapping is private and writable.
fn private_writable_range(line: &str) -> Option<Range<u64>> {
    let (addresses, _) = line.split_once(" rw-p")?;
    let (start, end) = addresses.split_once('-')?;
    let parse = |address| u64::from_str_radix(address, 16).unwrap_or(0);
    Some(parse(start)..parse(end))
}

/// The paths in `folder`. There are none if it cannot be read.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

fn keeper_and_children(keeper: u32) -> Vec<HostProcess> {
    entries(Path::new("/proc"))
        .iter()
        .filter_map(|folder| read_stat(folder))
        .filter(|(process, parent)| process.pid == keeper || *parent == keeper)
        .map(|(process, _)| process)
        .collect()
}

/// The process that a folder in `/proc` stands for, and its parent's id.
fn read_stat(folder: &Path) -> Option<(HostProcess, u32)> {
    // The file starts `PID (NAME) STATE PARENT`, and the name may hold spaces and parentheses.
    let stat = fs::read_to_string(folder.join("stat")).ok()?;
    let (pid, _) = stat.split_once(' ')?;
    let (_, from_name) = stat.split_once('(')?;
    let (name, from_state) = from_name.rsplit_once(") ")?;

    let process = HostProcess {
        name: name.to_owned(),
        pid: pid.parse().ok()?,
    };
    let parent = from_state.split(' ').nth(1)?.parse().ok()?;
    Some((process, parent))
}
