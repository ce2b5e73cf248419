//! Confines the broker, its resolvers and the ledger's signers. They keep no capability and can start
//! no program. A resolver can open only the files that a lookup takes, and the others none. The first
//! two need the host's network, so there are no namespaces here.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use skep_model::{Context, Result};
use skep_vmm::{Layer, Witness};

/// The kinds of process that this module confines.
#[derive(Clone, Copy)]
pub(crate) enum Confined {
    Broker,
    Resolver,
    Signer,
}

impl Confined {
    /// What messages call it.
    fn name(self) -> &'static str {
        match self {
            Self::Broker => "the broker",
            Self::Resolver => "the resolver",
            Self::Signer => "the ledger's signer",
        }
    }

    /// The paths that Landlock lets it read.
    fn readable(self) -> &'static [&'static str] {
        match self {
            Self::Broker | Self::Signer => &[],
            Self::Resolver => RESOLVER_FILES,
        }
    }
}

/// The resolver's settings, and the libraries from which glibc loads its name-service modules. The
/// rule for a symlink applies to the file that it leads to.
const RESOLVER_FILES: &[&str] = &[
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/lib64",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
];

/// The system calls that are allowed with any arguments, grouped by purpose. A call that is in no
/// list fails with ENOSYS and does not kill, because a name-service module may try one and carry
/// on.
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
        ("the event loop", &[SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd2, SYS_poll,
            SYS_ppoll, SYS_fcntl]),
        ("data", &[SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg,
            SYS_sendmmsg, SYS_close]),
        ("tunnels, whose bytes stay in the kernel", &[SYS_pipe2, SYS_splice]),
        ("taking its colony's log as standard error", &[SYS_dup2]),
        ("connections", &[SYS_bind, SYS_connect, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
            SYS_setsockopt]),
        ("calls from later commands and forwarded ports, on the listeners that it was handed", &[SYS_accept4]),
        ("the resolver's files and the system's roots; Landlock limits the paths", &[SYS_openat, SYS_fstat,
            SYS_newfstatat, SYS_statx, SYS_lseek, SYS_pread64, SYS_uname]),
    ]
};

/// Calls that are allowed only with certain values of one argument: the call, the argument's index,
/// and the values. `socket` leaves out unix sockets, which would reach the user's SSH agent, D-Bus
/// or Docker.
const ALLOWED_WITH: &[(i64, u8, &[u64])] = &[
    (
        libc::SYS_socket,
        0,
        &[
            libc::AF_INET as u64,
            libc::AF_INET6 as u64,
            libc::AF_NETLINK as u64,
        ],
    ),
    (libc::SYS_socketpair, 0, &[libc::AF_UNIX as u64]),
    (libc::SYS_ioctl, 1, &[libc::FIONBIO, libc::FIONREAD]),
];

/// Only code that has taken the process over tries these. The process reports the call to its
/// [`Witness`] and dies, which flags the colony.
const FATAL: &[i64] = &[
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
];

/// Confines this process with every layer but those in `without`. Call it while the process has one
/// thread, because the layers apply only to the calling thread and those that it starts.
pub(crate) fn apply(process: Confined, without: &[Layer]) -> Result<()> {
    let name = process.name();
    crate::process::guard_memory()?;
    rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none)
        .cannot(format_args!("drop {name}'s capabilities"))?;
    if !without.contains(&Layer::Landlock) {
        restrict_files(process).cannot(format_args!(
            "confine {name} with Landlock (`skep doctor` has the fix)"
        ))?;
    }
    if !without.contains(&Layer::Seccomp) {
        Witness::prepare().cannot("handle forbidden system calls")?;
        restrict_calls().cannot(format_args!(
            "confine {name} with seccomp (`skep doctor` has the fix)"
        ))?;
    }
    Ok(())
}

/// Describes the end of a confined process, if it was killed for a forbidden system call.
pub(crate) fn seccomp_kill(
    process: Confined,
    status: ExitStatus,
    witness: &Witness,
) -> Option<String> {
    let kill = format!(
        "{} made a forbidden system call and was killed",
        process.name()
    );
    match witness.forbidden_call() {
        Some(call) => Some(format!("{kill}: {call}")),
        None if status.signal() == Some(libc::SIGSYS) => Some(kill),
        None => None,
    }
}

/// Applies Landlock. Its first version is required, and what later ones add is used where the
/// kernel has it.
fn restrict_files(process: Confined) -> Result<(), landlock::RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(landlock::path_beneath_rules(
            process.readable(),
            AccessFs::ReadFile,
        ))?
        .restrict_self()?;
    Ok(())
}

/// System calls by number, each with the rules of which one must match. With no rules, a call
/// always matches.
type CallRules = BTreeMap<i64, Vec<SeccompRule>>;

/// Installs two seccomp filters. The kernel runs both, and takes the stricter answer.
fn restrict_calls() -> Result<(), seccompiler::Error> {
    install_filter(fatal_calls()?, SeccompAction::Allow, SeccompAction::Trap)?;

    let unsupported = SeccompAction::Errno(libc::ENOSYS as u32);
    install_filter(allowed_calls()?, unsupported, SeccompAction::Allow)
}

fn fatal_calls() -> Result<CallRules, seccompiler::Error> {
    let mut fatal: CallRules = FATAL.iter().map(|call| (*call, Vec::new())).collect();

    // `clone` without CLONE_THREAD is a fork. `clone3` hides its flags, so it gets ENOSYS and glibc
    // falls back.
    let is_fork = argument_rule(0, SeccompCmpOp::MaskedEq(libc::CLONE_THREAD as u64), 0)?;
    fatal.insert(libc::SYS_clone, vec![is_fork]);

    // With a handler of its own for SIGSYS, the process would survive all these calls.
    let is_for_sigsys = argument_rule(0, SeccompCmpOp::Eq, libc::SIGSYS as u64)?;
    fatal.insert(libc::SYS_rt_sigaction, vec![is_for_sigsys]);
    Ok(fatal)
}

fn allowed_calls() -> Result<CallRules, seccompiler::Error> {
    let mut allowed: CallRules = ALLOWED
        .iter()
        .flat_map(|(_, calls)| *calls)
        .map(|call| (*call, Vec::new()))
        .collect();
    for &(call, argument, values) in ALLOWED_WITH {
        let rules = values
            .iter()
            .map(|value| argument_rule(argument, SeccompCmpOp::Eq, *value));
        allowed.insert(call, rules.collect::<Result<_, _>>()?);
    }
    Ok(allowed)
}

/// A rule that compares the low 32 bits of one of a call's arguments with `value`.
fn argument_rule(
    argument: u8,
    comparison: SeccompCmpOp,
    value: u64,
) -> Result<SeccompRule, seccompiler::Error> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?;
    Ok(SeccompRule::new(vec![condition])?)
}

/// Installs a filter that answers the `calls` with `listed`, and all others with `otherwise`.
fn install_filter(
    calls: CallRules,
    otherwise: SeccompAction,
    listed: SeccompAction,
) -> Result<(), seccompiler::Error> {
    let filter = SeccompFilter::new(calls, otherwise, listed, TargetArch::x86_64)?;
    let program: BpfProgram = filter.try_into()?;
    seccompiler::apply_filter(&program)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::Confined;

    #[test]
    fn the_confined_broker_can_dial_and_reaches_no_file_or_unix_socket() {
        let folder = tempfile::tempdir().unwrap();
        let [file, new, socket] = ["file", "new", "socket"].map(|name| folder.path().join(name));
        let _file = File::create(&file).unwrap();
        let _unix = UnixListener::bind(&socket).unwrap();
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let reach = || {
            let attempts = [
                (
                    "upstream",
                    TcpStream::connect(upstream.local_addr().unwrap()).is_ok(),
                ),
                ("hosts", File::open("/etc/hosts").is_ok()),
                ("file", File::open(&file).is_ok()),
                ("new", File::create(&new).is_ok()),
                ("socket", UnixStream::connect(&socket).is_ok()),
            ];
            attempts
                .into_iter()
                .filter(|(_, reached)| *reached)
                .map(|(what, _)| what)
                .collect::<Vec<_>>()
        };
        // Both layers apply to the calling thread alone.
        let reach_as = |process| {
            let confined = || {
                super::restrict_files(process).unwrap();
                super::restrict_calls().unwrap();
                reach()
            };
            std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
        };
        assert_eq!(reach(), ["upstream", "hosts", "file", "new", "socket"]);
        assert_eq!(reach_as(Confined::Broker), ["upstream"]);
        assert_eq!(reach_as(Confined::Resolver), ["upstream", "hosts"]);
    }
}
