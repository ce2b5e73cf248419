//! What `/proc` says of a subject's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::Error;
use crate::rig::MEMORY_MIB;

/// Why a colony's processes may be closed to the benchmark.
pub(crate) const CLOSED: &str = "a colony's processes hide their memory from their own user; run as root to weigh them";

/// The name of the file that holds it.
const GUEST_RAM: &str = "memfd:guest-ram";
/// `stat` counts blocks of 512 bytes.
const BLOCKS_PER_MIB: f64 = 2048.0;

pub(crate) fn entries(folder: impl Into<PathBuf>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder.into()).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `pid` and its descendants.
fn family(pid: u32) -> Vec<u32> {
    let threads = entries(format!("/proc/{pid}/task"));
    let children: String = threads.filter_map(|thread| fs::read_to_string(thread.join("children")).ok()).collect();
    [pid]
        .into_iter()
        .chain(children.split_whitespace().filter_map(|child| child.parse().ok()).flat_map(family))
        .collect()
}

/// The resident and the private MiB, guest RAM aside, of the process in `pid`'s family that runs a vCPU.
pub(crate) fn vmm(pid: u32) -> Option<[f64; 2]> {
    let mut all = family(pid).into_iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/smaps")).ok());
    let mappings = all.find(|mappings| mappings.contains("kvm-vcpu"))?;
    Some(["Rss:", "Anonymous:"].map(|field| sums(&mappings, field).own))
}

/// The MiB that a colony's host processes take (PSS), and those that its guest does. Its RAM is counted in its
/// memory file, since PSS misses the pages that a template has filled and no process has touched.
pub(crate) fn colony(pid: u32) -> Result<[f64; 2], Error> {
    let (mut host, mut shared, mut guest) = (0.0, 0.0, None);
    for pid in family(pid) {
        let Sums { own, template, .. } =
            sums(&fs::read_to_string(format!("/proc/{pid}/smaps")).map_err(|_| CLOSED)?, "Pss:");
        (host, shared) = (host + own, shared + template);
        let is_ram = |fd: &PathBuf| fs::read_link(fd).is_ok_and(|name| name.to_string_lossy().contains(GUEST_RAM));
        guest = guest.or_else(|| fs::metadata(entries(format!("/proc/{pid}/fd")).find(is_ram)?).ok());
    }
    Ok([host, shared + guest.ok_or("the guest's memory was not found")?.blocks() as f64 / BLOCKS_PER_MIB])
}

/// How often the family's threads have gone to sleep so far: those that run no vCPU, and those that do.
pub(crate) fn sleeps(pid: u32) -> [f64; 2] {
    let mut sums = [0.0; 2];
    for thread in family(pid).into_iter().flat_map(|pid| entries(format!("/proc/{pid}/task"))) {
        let status = fs::read_to_string(thread.join("status")).unwrap_or_default();
        let count = status.lines().find_map(|line| number(line, "voluntary_ctxt_switches:"));
        sums[usize::from(status.starts_with("Name:\tvcpu"))] += count.unwrap_or(0.0);
    }
    sums
}

fn number(line: &str, name: &str) -> Option<f64> {
    line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()
}

/// MiB, by whose memory a mapping is.
#[derive(Debug, Default, PartialEq)]
struct Sums {
    own: f64,
    template: f64,
    guest_ram: f64,
}

/// Sums `field` over the mappings of an `smaps` file. A peer's guest RAM has no name, and is known by its size.
fn sums(mappings: &str, field: &str) -> Sums {
    let (mut sums, mut heading, mut is_large) = (Sums::default(), "", false);
    for line in mappings.lines() {
        if line.split(' ').next().is_some_and(|first| !first.ends_with(':')) {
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
        let mapping = |name, size, rss| format!("0-1 rw-p 0 0:0 0 {name}\nSize:  {size} kB\nRss: {rss} kB\n");
        let parts =
            [("", 4096, 1024), ("", 262_144, 2048), ("/memfd:guest-ram", 4096, 1024), ("/a.snapshot", 512, 256)];
        let mappings = parts.map(|(name, size, rss)| mapping(name, size, rss)).concat() + &mapping("/skep", 600, 512);
        assert_eq!(sums(&mappings, "Rss:"), Sums { own: 1.5, template: 0.25, guest_ram: 3.0 });
    }
}
