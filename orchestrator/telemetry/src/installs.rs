//! The receiver's tables, and their limits. Anyone may write to them, so each is bounded.
//!
//! Times are seconds since the Unix epoch. Addresses and ids stay in memory; only each day's sums
//! are stored.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use skep_model::Result;

use crate::{Counts, Folder, Heartbeat, InstallId, Turn};

/// An install counts as running for this long after a heartbeat, so that it may miss two.
pub const RUNNING_SECONDS: i64 = 16 * 60;
/// How many days' sums are kept.
pub const DAYS_KEPT: i64 = 30;

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 3600;
/// The least time between two batches of one id. It is under a day, as clocks and networks vary.
const USAGE_PAUSE: i64 = 20 * 3600;
/// How many requests one address may make in a minute: the heartbeats of 600 installs behind one
/// proxy.
const MAX_REQUESTS: u32 = 120;
/// The most entries in each table.
const MAX_ENTRIES: usize = 10_000;
/// The most ids that one address may have in a table, so that it cannot fill one alone.
const MAX_IDS_OF_ADDRESS: usize = 1000;
const SUMS_FILE: &str = "received-1.json";

/// Why the receiver does not take something.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The address has asked too often.
    BusyAddress,
    /// The id has reported too recently.
    TooSoon,
    /// There is no room for another id or address.
    Full,
}

/// An install whose heartbeat is recent.
pub struct Running<'a> {
    /// Its last heartbeat.
    pub heartbeat: &'a Heartbeat,
    /// When that came.
    pub seen: i64,
}

struct Entry<T> {
    address: IpAddr,
    time: i64,
    content: T,
}

/// What each id last sent.
struct Table<T>(BTreeMap<InstallId, Entry<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    fn expire(&mut self, until: i64) {
        self.0.retain(|_, entry| entry.time > until);
    }

    fn insert(&mut self, id: InstallId, entry: Entry<T>, pause: i64) -> Result<(), Refusal> {
        match self.0.get(&id) {
            Some(last) if entry.time < last.time + pause => return Err(Refusal::TooSoon),
            Some(_) => {}
            None => {
                let all = self.0.values();
                let own = all.filter(|other| other.address == entry.address).count();
                if self.0.len() >= MAX_ENTRIES || own >= MAX_IDS_OF_ADDRESS {
                    return Err(Refusal::Full);
                }
            }
        }
        self.0.insert(id, entry);
        Ok(())
    }
}

/// The usage that came in on some days.
#[derive(Default, Serialize, Deserialize)]
pub struct Sums {
    /// How many batches there were.
    pub batches: u64,
    /// Their counts, added up.
    pub counts: Counts,
}

/// All that a receiver knows.
#[derive(Default)]
pub struct Installs {
    /// The minute in which `requests` were counted.
    minute: i64,
    requests: HashMap<IpAddr, u32>,
    heartbeats: Table<Heartbeat>,
    batches: Table<()>,
}

/// One subscriber has a whole /64 of IPv6, so that counts as one address.
fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Installs {
    /// Counts a request, before its body is parsed.
    pub fn admit(&mut self, address: IpAddr, now: i64) -> Result<(), Refusal> {
        if !(self.minute..self.minute + MINUTE).contains(&now) {
            self.minute = now;
            self.requests.clear();
            self.heartbeats.expire(now - RUNNING_SECONDS);
            self.batches.expire(now - USAGE_PAUSE);
        }
        let address = subscriber(address);
        if self.requests.len() >= MAX_ENTRIES && !self.requests.contains_key(&address) {
            return Err(Refusal::Full);
        }
        let count = self.requests.entry(address).or_default();
        if *count >= MAX_REQUESTS {
            return Err(Refusal::BusyAddress);
        }
        *count += 1;
        Ok(())
    }

    /// Takes a heartbeat, at most one a minute from each id.
    pub fn beat(&mut self, heartbeat: Heartbeat, address: IpAddr, now: i64) -> Result<(), Refusal> {
        let id = heartbeat.id.clone();
        let entry = Entry {
            address: subscriber(address),
            time: now,
            content: heartbeat,
        };
        self.heartbeats.insert(id, entry, MINUTE)
    }

    /// Notes that an id has sent its batch for the day.
    pub fn note_batch(&mut self, id: InstallId, address: IpAddr, now: i64) -> Result<(), Refusal> {
        let entry = Entry {
            address: subscriber(address),
            time: now,
            content: (),
        };
        self.batches.insert(id, entry, USAGE_PAUSE)
    }

    /// The installs that are running.
    pub fn running(&self, now: i64) -> impl Iterator<Item = Running<'_>> {
        let all = self.heartbeats.0.values();
        let recent = all.filter(move |entry| entry.time > now - RUNNING_SECONDS);
        recent.map(|entry| Running {
            heartbeat: &entry.content,
            seen: entry.time,
        })
    }

    /// Adds a batch to the day's stored sums.
    pub fn add_usage(counts: Counts, now: i64, turn: &Turn) -> Result<()> {
        let mut days = recent_days(turn.folder(), now);
        let today = days.entry(now / DAY).or_default();
        today.batches += 1;
        today.counts.add(counts);
        turn.write(SUMS_FILE, &days)
    }

    /// The usage of the last [`DAYS_KEPT`] days.
    pub fn usage(folder: &Folder, now: i64) -> Sums {
        let mut total = Sums::default();
        for day in recent_days(folder, now).into_values() {
            total.batches += day.batches;
            total.counts.add(day.counts);
        }
        total
    }

    /// Removes the stored sums.
    pub fn forget_usage(turn: &Turn) -> Result<()> {
        turn.remove(SUMS_FILE)
    }
}

fn recent_days(folder: &Folder, now: i64) -> BTreeMap<i64, Sums> {
    let mut days: BTreeMap<i64, Sums> = folder.read(SUMS_FILE).unwrap_or_default();
    days.retain(|day, _| *day > now / DAY - DAYS_KEPT);
    days
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn address(number: usize) -> IpAddr {
        Ipv4Addr::from_bits(number as u32).into()
    }

    fn heartbeat(number: usize) -> Heartbeat {
        let id = format!("{number:032x}");
        let json = serde_json::json!({ "id": id, "version": "1.2.3", "platform": "linux-x86_64", "colonies": 1 });
        serde_json::from_value(json).unwrap()
    }

    fn with_heartbeats(count: usize, address_of: fn(usize) -> IpAddr) -> Installs {
        let mut installs = Installs::default();
        for number in 0..count {
            let taken = installs.beat(heartbeat(number), address_of(number), NOW);
            assert_eq!(taken, Ok(()));
        }
        installs
    }

    #[test]
    fn a_full_table_takes_no_new_id_until_others_have_expired() {
        let mut installs = with_heartbeats(MAX_ENTRIES, address);
        let mut beat_at = |now| {
            installs.admit(address(0), now)?;
            installs.beat(heartbeat(MAX_ENTRIES), address(0), now)
        };
        assert_eq!(beat_at(NOW), Err(Refusal::Full));
        assert_eq!(beat_at(NOW + RUNNING_SECONDS), Ok(()));
    }

    #[test]
    fn one_address_cannot_fill_a_table() {
        let mut installs = with_heartbeats(MAX_IDS_OF_ADDRESS, |_| address(1));
        let mut beat_from = |address| installs.beat(heartbeat(MAX_ENTRIES), address, NOW);
        assert_eq!(beat_from(address(1)), Err(Refusal::Full));
        assert_eq!(beat_from(address(2)), Ok(()));
    }

    #[test]
    fn the_addresses_of_one_ipv6_network_share_a_minutes_requests() {
        let mut installs = Installs::default();
        let in_network = |host| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, host]);
        for host in 0..MAX_REQUESTS as u16 {
            assert_eq!(installs.admit(in_network(host), NOW), Ok(()));
        }
        let other = in_network(u16::MAX);
        assert_eq!(installs.admit(other, NOW), Err(Refusal::BusyAddress));
        assert_eq!(installs.admit(other, NOW + MINUTE), Ok(()));
    }

    #[test]
    fn the_table_of_addresses_is_bounded() {
        let mut installs = Installs::default();
        let all = (0..=MAX_ENTRIES).map(|number| installs.admit(address(number), NOW));
        assert_eq!(all.filter(Result::is_ok).count(), MAX_ENTRIES);
    }

    #[test]
    fn an_install_that_falls_silent_leaves_the_map() {
        let installs = with_heartbeats(1, address);
        assert_eq!(installs.running(NOW + RUNNING_SECONDS - 1).count(), 1);
        assert_eq!(installs.running(NOW + RUNNING_SECONDS).count(), 0);
    }
}
