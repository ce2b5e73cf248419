//! The stub resolver. It asks nobody: every name gets the next synthetic address, and the host resolves the name itself
//! when a connection to that address is made.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use super::OWN_ADDRESS;
use crate::egress::{self, Host};

/// Synthetic addresses follow the guest's own, to the end of 198.18.0.0/15: a range that no real host has.
const ADDRESSES: u32 = (1 << 17) - 3;
/// The names that are remembered, far more than a build looks up. An older name's address means nothing any more, and
/// is not given out again until the range wraps.
const MAX_NAMES: u32 = 8192;
/// Short, so that no client keeps an address for much longer than it is remembered.
const TTL_SECONDS: u32 = 60;

const HEADER_LEN: usize = 12;
const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
const NO_SUCH_NAME: u8 = 3;

#[derive(Default)]
pub(crate) struct Resolver {
    addresses: BTreeMap<String, Ipv4Addr>,
    names: BTreeMap<Ipv4Addr, String>,
    next: u32,
}

impl Resolver {
    /// The answer to a query, or `None` for a packet that is not one plain question.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (header, mut rest) = query.split_first_chunk::<HEADER_LEN>()?;
        if header[2] & 0xf8 != 0 || header[4..6] != [0, 1] {
            return None;
        }
        let mut labels = Vec::new();
        while let len @ 1.. = usize::from(*rest.split_off_first()?) {
            labels.push(rest.split_off(..len).filter(|_| len < 64)?);
        }
        let kind = rest.split_off(..4)?;
        let name = labels.join(&b'.').to_ascii_lowercase();
        let exists = egress::is_name(&name) && !labels.iter().any(|label| label.contains(&b'.'));
        let address = (exists && kind == TYPE_A_CLASS_IN).then(|| self.address(&String::from_utf8_lossy(&name)));

        // An authoritative response, with recursion available. Other types, AAAA among them, get no records.
        let flags = [0x84 | (header[2] & 1), 0x80 | if exists { 0 } else { NO_SUCH_NAME }];
        let counts = [0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        let mut answer = [&header[..2], &flags, &counts, &query[HEADER_LEN..query.len() - rest.len()]].concat();
        if let Some(address) = address {
            let name_in_question = [0xc0, HEADER_LEN as u8];
            answer.extend([&name_in_question, kind, &TTL_SECONDS.to_be_bytes(), &[0, 4], &address.octets()].concat());
        }
        Some(answer)
    }

    /// What a client means by dialling `address`.
    pub fn host(&self, address: IpAddr) -> Host {
        match address {
            IpAddr::V4(v4) if let Some(name) = self.names.get(&v4) => Host::Name(name.clone()),
            _ => Host::Address(address),
        }
    }

    fn address(&mut self, name: &str) -> Ipv4Addr {
        if name.rsplit('.').next() == Some("localhost") {
            return Ipv4Addr::LOCALHOST;
        }
        if let Some(address) = self.addresses.get(name) {
            return *address;
        }
        let nth = |index: u32| Ipv4Addr::from_bits(OWN_ADDRESS.to_bits() + 1 + index % ADDRESSES);
        if let Some(oldest) = self.names.remove(&nth(self.next + ADDRESSES - MAX_NAMES)) {
            self.addresses.remove(&oldest);
        }
        let address = nth(self.next);
        self.next = (self.next + 1) % ADDRESSES;
        self.addresses.insert(name.into(), address);
        self.names.insert(address, name.into());
        address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(labels: &[&str], kind: u8) -> Vec<u8> {
        let name = labels.iter().flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        [0xab, 0xcd, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(name).chain([0, 0, kind, 0, 1]).collect()
    }

    #[test]
    fn a_name_keeps_one_address_in_any_letter_case() {
        let mut resolver = Resolver::default();
        let first = resolver.answer(&query(&["Example", "TEST"], 1)).unwrap();
        assert_eq!(first[..8], [0xab, 0xcd, 0x85, 0x80, 0, 1, 0, 1]);
        assert!(first.ends_with(&[198, 18, 0, 2]));
        assert!(resolver.answer(&query(&["example", "test"], 1)).unwrap().ends_with(&[198, 18, 0, 2]));
        assert_eq!(resolver.host([198, 18, 0, 2].into()), Host::Name("example.test".into()));
        assert_eq!(resolver.host([198, 18, 0, 3].into()), Host::Address([198, 18, 0, 3].into()));
    }

    #[test]
    fn other_types_have_no_records_and_impossible_names_do_not_exist() {
        let code_and_records = |labels: &[&str], kind| {
            Resolver::default().answer(&query(labels, kind)).map(|answer| (answer[3] & 0xf, answer[7]))
        };
        assert_eq!(code_and_records(&["example", "test"], 28), Some((0, 0)));
        let long = "x".repeat(63);
        for labels in [&["a b"][..], &["a.b"], &["a\0"], &[], &[long.as_str(); 4]] {
            assert_eq!(code_and_records(labels, 1), Some((NO_SUCH_NAME, 0)), "{labels:?}");
        }
        assert_eq!(code_and_records(&[&"x".repeat(64)], 1), None);
    }

    #[test]
    fn old_names_are_forgotten_and_addresses_stay_in_their_range() {
        let mut resolver = Resolver::default();
        let first = resolver.address("first.test");
        for index in 1..ADDRESSES + 10 {
            let address = resolver.address(&format!("{index}.test"));
            assert!((Ipv4Addr::new(198, 18, 0, 2)..Ipv4Addr::new(198, 19, 255, 255)).contains(&address));
            if index == MAX_NAMES {
                assert_eq!(resolver.host(first.into()), Host::Address(first.into()));
            }
        }
        assert_eq!([resolver.names.len(), resolver.addresses.len()], [MAX_NAMES as usize; 2]);
    }
}
