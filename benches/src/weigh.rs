//! Reads the memory and the wake-ups of a subject's processes from `/proc`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::Error;
use crate::rig::MEMORY_MIB;

/// The message for when the benchmark may not read a colony's memory.
pub(crate) const NEEDS_ROOT: &str =
    "a colony's processes hide their memory from their own user; run as root to weigh them";

/// The name of the memory file that holds the RAM of skep's guest.
const GUEST_RAM: &str = "guest-ram";
/// `stat` counts blocks of 512 bytes.
const BLOCKS_PER_MIB: f64 = 2048.0;

/// Whether this process may read the memory of a colony's processes.
pub(crate) fn is_allowed() -> bool {
    rustix::process::geteuid().is_root()
}

/// The paths in `folder`; none if it cannot be read.
pub(crate) fn entries(folder: impl Into<PathBuf>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder.into())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// `pid` and its descendants.
fn family(pid: u32) -> Vec<u32> {
    let threads = entries(format!("/proc/{pid}/task"));
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.join("children")).ok())
        .collect();
    let mut pids = vec![pid];
    for child in children.split_whitespace() {
        if let Ok(child) = child.parse() {
            pids.extend(family(child));
        }
    }
    pids
}

/// The user and system time of `pid`'s family, in hundredths of a second.
pub(crate) fn cpu_ticks(pid: u32) -> u64 {
    let mut ticks = 0;
    for pid in family(pid) {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The process's name may have spaces. `utime` and `stime` are the 12th and 13th fields
        // after it.
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let times = after_name.split_whitespace().skip(11).take(2);
        ticks += times.flat_map(str::parse::<u64>).sum::<u64>();
    }
    ticks
}

/// Whether a thread in `pid`'s family runs a vCPU.
pub(crate) fn has_vcpu(pid: u32) -> bool {
    sleeps(pid).vcpu > 0.0
}

fn read_smaps(pid: u32) -> io::Result<String> {
    fs::read_to_string(format!("/proc/{pid}/smaps"))
}

/// A VMM's own memory in MiB, without its guest's RAM.
pub(crate) struct VmmMemory {
    pub resident: f64,
    pub private: f64,
}

/// The memory of the process in `pid`'s family that runs a vCPU, if that can be read.
pub(crate) fn vmm(pid: u32) -> Option<VmmMemory> {
    let mappings = family(pid)
        .into_iter()
        .filter_map(|pid| read_smaps(pid).ok())
        .find(|mappings| mappings.contains("kvm-vcpu"))?;
    Some(VmmMemory {
        resident: sums(&mappings, "Rss:").own,
        private: sums(&mappings, "Anonymous:").own,
    })
}

/// A colony's memory in MiB.
pub(crate) struct ColonyMemory {
    /// The proportional set size (PSS) of its processes on the host.
    pub host: f64,
    /// The guest's RAM, and its share of the template's pages.
    pub guest: f64,
}

impl ColonyMemory {
    pub fn total(&self) -> f64 {
        self.host + self.guest
    }
}

/// The memory of the colony that `pid` has started. The guest's RAM is counted in its memory file,
/// since PSS misses the pages that a template has filled and no process has touched.
pub(crate) fn colony(pid: u32) -> Result<ColonyMemory, Error> {
    let mut host = 0.0;
    let mut template = 0.0;
    let mut ram = None;
    for pid in family(pid) {
        let mappings = read_smaps(pid).map_err(|_| NEEDS_ROOT)?;
        let pss = sums(&mappings, "Pss:");
        host += pss.own;
        template += pss.template;
        ram = ram.or_else(|| guest_ram(pid, &mappings));
    }

    let ram = ram.ok_or("the guest's memory was not found")?;
    Ok(ColonyMemory {
        host,
        guest: template + ram,
    })
}

/// The MiB that the VMM `pid` shares with no other: its guest's memory file, and all anonymous
/// pages, which include the guest's copies of its parent's.
pub(crate) fn unshared(pid: u32) -> Result<f64, Error> {
    let mappings = read_smaps(pid)?;
    let anonymous = sums(&mappings, "Anonymous:");
    let ram = guest_ram(pid, &mappings).ok_or("the guest's memory was not found")?;
    Ok(anonymous.own + anonymous.template + anonymous.guest_ram + ram)
}

/// The MiB in the guest's memory file, if `pid` maps it. A parent's has the same name, but is
/// mapped privately.
fn guest_ram(pid: u32, mappings: &str) -> Option<f64> {
    let mut headings = mappings.lines();
    let heading = headings.find(|line| line.contains(" rw-s ") && line.contains(GUEST_RAM))?;
    let (addresses, _) = heading.split_once(' ')?;
    let file = fs::metadata(format!("/proc/{pid}/map_files/{addresses}")).ok()?;
    Some(file.blocks() as f64 / BLOCKS_PER_MIB)
}

/// How often threads have gone to sleep, and so how often they were woken.
#[derive(Default)]
pub(crate) struct Sleeps {
    /// Of the threads that run no vCPU.
    pub host: f64,
    pub vcpu: f64,
}

/// The sleeps of all threads in `pid`'s family so far.
pub(crate) fn sleeps(pid: u32) -> Sleeps {
    let mut sleeps = Sleeps::default();
    for pid in family(pid) {
        for thread in entries(format!("/proc/{pid}/task")) {
            let status = fs::read_to_string(thread.join("status")).unwrap_or_default();
            let count = status
                .lines()
                .find_map(|line| number(line, "voluntary_ctxt_switches:"))
                .unwrap_or(0.0);
            if status.starts_with("Name:\tvcpu") {
                sleeps.vcpu += count;
            } else {
                sleeps.host += count;
            }
        }
    }
    sleeps
}

/// The number after `name`, if `line` starts with that.
fn number(line: &str, name: &str) -> Option<f64> {
    line.strip_prefix(name)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The MiB of a process's mappings, split by what they map.
#[derive(Debug, Default, PartialEq)]
struct Sums {
    own: f64,
    template: f64,
    guest_ram: f64,
}

/// Sums `field` over the mappings of an `smaps` file. A peer's guest RAM has no name, and is known
/// by its size.
fn sums(mappings: &str, field: &str) -> Sums {
    let mut sums = Sums::default();
    let mut heading = "";
    let mut is_large = false;
    for line in mappings.lines() {
        // Each mapping has a heading with its file's name, and then lines such as `Size: 4 kB`.
        let first_word = line.split(' ').next().unwrap_or_default();
        if !first_word.ends_with(':') {
            heading = line;
        } else if let Some(kib) = number(line, "Size:") {
            is_large = kib > f64::from(MEMORY_MIB * 1024 * 3 / 4);
        }
        let sum = if heading.contains(".snapshot") {
            &mut sums.template
        } else if is_large || heading.contains(GUEST_RAM) {
            &mut sums.guest_ram
        } else {
            &mut sums.own
        };
        *sum += number(line, field).unwrap_or(0.0) / 1024.0;
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_ram_and_templates_are_not_counted_as_the_vmms() {
        let mapping =
            |name, size, rss| format!("0-1 rw-p 0 0:0 0 {name}\nSize:  {size} kB\nRss: {rss} kB\n");
        let parts = [
            ("", 4096, 1024),
            ("", 262_144, 2048),
            ("/memfd:guest-ram", 4096, 1024),
            ("/a.snapshot", 512, 256),
        ];
        let mappings = parts
            .map(|(name, size, rss)| mapping(name, size, rss))
            .concat()
            + &mapping("/skep", 600, 512);
        assert_eq!(
            sums(&mappings, "Rss:"),
            Sums {
                own: 1.5,
                template: 0.25,
                guest_ram: 3.0
            }
        );
    }
}
