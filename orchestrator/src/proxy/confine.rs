//! Confines the proxy process. It needs the host's network, so it gets no namespaces; it keeps no capability, can
//! read only what resolving names and verifying certificates takes, and can start no program.

use std::collections::BTreeMap;

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};
use skep_vmm::Layer;

use crate::error::{Context, Result};

/// The resolver's settings, the folders where network managers keep the file that `/etc/resolv.conf` links to, and
/// the libraries from which glibc loads its name-service modules.
const READABLE: &[&str] = &[
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/run/resolvconf",
    "/run/systemd/resolve",
    "/lib64",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
];

/// Any other call fails with ENOSYS rather than killing, because a name-service module may try one and carry on.
#[rustfmt::skip]
const ALLOWED: &[(&str, &[i64])] = {
    use libc::*;
    &[
        ("memory", &[SYS_brk, SYS_mmap, SYS_mremap, SYS_mprotect, SYS_munmap, SYS_madvise]),
        ("threads", &[SYS_clone, SYS_futex, SYS_rseq, SYS_set_robust_list, SYS_sched_getaffinity, SYS_sched_yield,
            SYS_gettid, SYS_getpid, SYS_exit, SYS_exit_group]),
        ("signals, as each thread starts", &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
            SYS_restart_syscall]),
        ("time and randomness", &[SYS_clock_gettime, SYS_clock_nanosleep, SYS_gettimeofday, SYS_getrandom]),
        ("the event loop", &[SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_eventfd2, SYS_poll, SYS_ppoll,
            SYS_fcntl]),
        ("data", &[SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg,
            SYS_sendmmsg, SYS_close]),
        ("connections", &[SYS_bind, SYS_connect, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
            SYS_setsockopt]),
        ("calls from later commands and forwarded ports, on the listeners that it was handed", &[SYS_accept4]),
        ("the resolver and the system's roots; Landlock limits the paths", &[SYS_openat, SYS_fstat, SYS_newfstatat,
            SYS_statx, SYS_lseek, SYS_pread64, SYS_uname]),
    ]
};

/// Calls that are allowed with these values of one argument. `socket` leaves out unix sockets, which would reach the
/// user's SSH agent, D-Bus or Docker.
const ALLOWED_WITH: &[(i64, u8, &[u64])] = &[
    (libc::SYS_socket, 0, &[libc::AF_INET as u64, libc::AF_INET6 as u64, libc::AF_NETLINK as u64]),
    (libc::SYS_socketpair, 0, &[libc::AF_UNIX as u64]),
    (libc::SYS_ioctl, 1, &[libc::FIONBIO, libc::FIONREAD]),
];

/// Only code that has taken the process over tries these. They kill it, which flags the colony.
const FATAL: &[i64] = &[
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
];

/// Call it while the process has one thread.
pub(super) fn apply(without: &[Layer]) -> Result<()> {
    crate::keeper::guard_memory()?;
    rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .cannot("drop the proxy's capabilities")?;
    if !without.contains(&Layer::Landlock) {
        restrict_files().cannot("confine the proxy with Landlock (`skep doctor` has the fix)")?;
    }
    if !without.contains(&Layer::Seccomp) {
        restrict_calls().cannot("confine the proxy with seccomp (`skep doctor` has the fix)")?;
    }
    Ok(())
}

fn restrict_files() -> Result<(), landlock::RulesetError> {
    let paths = READABLE.iter().chain(skep_proxy::SYSTEM_ROOTS);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(landlock::path_beneath_rules(paths, AccessFs::ReadFile))?
        .restrict_self()
        .map(drop)
}

fn restrict_calls() -> Result<(), seccompiler::Error> {
    let when = |argument, comparison, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?])
    };
    let install = |calls: BTreeMap<_, _>, otherwise, listed| {
        let program: BpfProgram = SeccompFilter::new(calls, otherwise, listed, TargetArch::x86_64)?.try_into()?;
        seccompiler::apply_filter(&program)
    };

    let mut fatal: BTreeMap<_, _> = FATAL.iter().map(|call| (*call, Vec::new())).collect();
    // `clone` without CLONE_THREAD is a fork. `clone3` hides its flags, so it gets ENOSYS and glibc falls back.
    fatal.insert(libc::SYS_clone, vec![when(0, SeccompCmpOp::MaskedEq(libc::CLONE_THREAD as u64), 0)?]);
    install(fatal, SeccompAction::Allow, SeccompAction::KillProcess)?;

    let mut allowed: BTreeMap<_, _> =
        ALLOWED.iter().flat_map(|(_, calls)| *calls).map(|call| (*call, Vec::new())).collect();
    for &(call, argument, values) in ALLOWED_WITH {
        let rules = values.iter().map(|value| when(argument, SeccompCmpOp::Eq, *value));
        allowed.insert(call, rules.collect::<Result<_, _>>()?);
    }
    install(allowed, SeccompAction::Errno(libc::ENOSYS as u32), SeccompAction::Allow)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::{UnixListener, UnixStream};

    #[test]
    fn the_confined_proxy_can_dial_and_reaches_no_file_or_unix_socket() {
        let folder = tempfile::tempdir().unwrap();
        let [file, new, socket] = ["file", "new", "socket"].map(|name| folder.path().join(name));
        let (_file, _unix) = (File::create(&file).unwrap(), UnixListener::bind(&socket).unwrap());
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let reach = || {
            let granted =
                [File::open("/etc/hosts").is_ok(), TcpStream::connect(upstream.local_addr().unwrap()).is_ok()];
            (granted, [File::open(&file).is_ok(), File::create(&new).is_ok(), UnixStream::connect(&socket).is_ok()])
        };
        assert_eq!(reach(), ([true; 2], [true; 3]));
        // Both layers apply to the calling thread alone.
        let confined = || {
            super::restrict_files().unwrap();
            super::restrict_calls().unwrap();
            reach()
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(confined).join().unwrap()), ([true; 2], [false; 3]));
    }
}
