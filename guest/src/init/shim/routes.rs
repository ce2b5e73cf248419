//! Sends every address but the guest's own to the forwarder. By netlink, this does what these commands would:
//!
//! ```text
//! ip link set lo up
//! ip address add 198.18.0.1/32 dev lo
//! ip route add local default dev lo src 198.18.0.1 table main
//! ip -6 route add local default dev lo table main
//! nft add table inet skep
//! nft add chain inet skep out '{ type filter hook prerouting priority 0; }'
//! nft add rule inet skep out ip daddr != 127.0.0.0/8 ip daddr != 198.18.0.1 tproxy ip to 198.18.0.0:1
//! nft add rule inet skep out ip6 daddr != ::1 tproxy ip6 to [100::]:1
//! ```
//!
//! No address is rewritten, so the kernel needs neither NAT nor connection tracking.

use std::io;
use std::net::Ipv6Addr;

use libc::{AF_INET, AF_INET6, NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, socket_with};

use super::{FORWARDER_PORT, FORWARDER_V4, FORWARDER_V6, OWN_ADDRESS};
use crate::init::Context;

const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const CREATE: i32 = libc::NLM_F_CREATE;
const HEADER_LEN: usize = 16;

pub(super) fn install() -> io::Result<()> {
    send(None, &routes()).context("route all addresses to loopback")?;
    send(Some(netlink::NETFILTER), &rules()).context("add the forwarder's rules (the kernel needs NFT_TPROXY)")
}

fn routes() -> Vec<u8> {
    let (up, own) = ((libc::IFF_UP as u32).to_ne_bytes(), OWN_ADDRESS.octets());
    let route = |family: i32, source: &[u8]| {
        let (table, origin, scope) = (libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST);
        let header = [family as u8, 0, 0, 0, table, origin, scope, libc::RTN_LOCAL, 0, 0, 0, 0];
        message(libc::RTM_NEWROUTE, CREATE, &[&header, &attribute(libc::RTA_OIF, &LOOPBACK), source])
    };
    [
        message(libc::RTM_SETLINK, 0, &[&[0; 4], &LOOPBACK, &up, &up]),
        message(libc::RTM_NEWADDR, CREATE, &[&[AF_INET as u8, 32, 0, 0], &LOOPBACK, &attribute(libc::IFA_LOCAL, &own)]),
        route(AF_INET, &attribute(libc::RTA_PREFSRC, &own)),
        route(AF_INET6, &[]),
    ]
    .concat()
}

/// The attribute numbers are those of `linux/netfilter/nf_tables.h`.
fn rules() -> Vec<u8> {
    let (table, chain) = (attribute(1, b"skep\0"), b"out\0");
    let object = |kind: i32, attributes: &[&[u8]]| {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
        message(kind, CREATE | libc::NLM_F_APPEND, &[&[NFPROTO_INET as u8, 0, 0, 0], &table, &attributes.concat()])
    };
    let batch = |kind: i32| message(kind as u16, 0, &[&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]]);
    let rule = |steps: &[Vec<u8>]| object(libc::NFT_MSG_NEWRULE, &[&attribute(2, chain), &nested(4, steps)]);
    let hook = nested(4, &[number(1, libc::NF_INET_PRE_ROUTING), number(2, 0)]);
    // Where the destination is in each header. A `tproxy` step passes over packets of the other family by itself.
    let (v4, v6) = (16, 24);
    [
        batch(libc::NFNL_MSG_BATCH_BEGIN),
        object(libc::NFT_MSG_NEWTABLE, &[]),
        object(libc::NFT_MSG_NEWCHAIN, &[&attribute(3, chain), &hook, &attribute(7, b"filter\0")]),
        rule(&[unless(v4, &[127]), unless(v4, &OWN_ADDRESS.octets()), divert(NFPROTO_IPV4, &FORWARDER_V4.octets())]),
        rule(&[unless(v6, &Ipv6Addr::LOCALHOST.octets()), divert(NFPROTO_IPV6, &FORWARDER_V6.octets())]),
        batch(libc::NFNL_MSG_BATCH_END),
    ]
    .concat()
}

/// Ends the rule for a packet whose IP header has `bytes` at `offset`.
fn unless(offset: i32, bytes: &[u8]) -> Vec<u8> {
    let (register, header) = (number(1, libc::NFT_REG_1), number(2, libc::NFT_PAYLOAD_NETWORK_HEADER));
    let load = expression(b"payload\0", &[register.clone(), header, number(3, offset), number(4, bytes.len() as i32)]);
    let compare = expression(b"cmp\0", &[register, number(2, libc::NFT_CMP_NEQ), nested(3, &[attribute(1, bytes)])]);
    [load, compare].concat()
}

/// Hands the packet to the forwarder's listener at `address`.
fn divert(family: i32, address: &[u8]) -> Vec<u8> {
    let set = |register, value| expression(b"immediate\0", &[number(1, register), nested(2, &[attribute(1, value)])]);
    let port = FORWARDER_PORT.to_be_bytes();
    let tproxy = expression(b"tproxy\0", &[number(1, family), number(2, libc::NFT_REG_1), number(3, libc::NFT_REG_2)]);
    [set(libc::NFT_REG_1, address), set(libc::NFT_REG_2, &port), tproxy].concat()
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn message(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let (len, flags) = ((HEADER_LEN + body.len()) as u32, (flags | libc::NLM_F_REQUEST) as u16);
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

/// The kernel acts on the messages inside `send`, and as no acknowledgement is asked for, it answers only with errors.
fn send(protocol: Option<Protocol>, messages: &[u8]) -> io::Result<()> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, messages, SendFlags::empty())?;
    let mut answer = [0; HEADER_LEN + 4];
    match rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT) {
        Err(rustix::io::Errno::AGAIN) => {
            // Closing a netfilter socket can wait for an RCU grace period, which is milliseconds of boot time.
            std::mem::forget(socket);
            Ok(())
        }
        Err(error) => Err(error.into()),
        Ok(_) => {
            let [.., a, b, c, d] = answer;
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
    }
}
