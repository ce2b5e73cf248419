//! The system calls that the agent may not make. Most also need a capability that it lacks; the
//! filter keeps the kernel code behind them out of reach all the same.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use rustix::io::Errno;

use crate::sys::syscall_result;

/// These calls fail with `EPERM`.
const DENIED: &[i64] = &[
    // Mounts and namespaces would undo the agent's view of the files.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_mount_setattr,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // These run code in the kernel.
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_bpf,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    // These are common steps in kernel exploits, and builds do without them.
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // These act on the whole machine.
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_syslog,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    libc::SYS_iopl,
    libc::SYS_ioperm,
];

/// Answered with `ENOSYS`, so that programs fall back to calls whose arguments a filter can see.
/// `clone3` could also start a process outside the agent's cgroup, and io_uring could open a vsock
/// socket.
const ABSENT: &[i64] = &[libc::SYS_clone3, libc::SYS_io_uring_setup];

/// The flags with which `clone` and `unshare` make a namespace.
const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// A call that fails with `EPERM` for some values of its first argument.
struct DeniedIf {
    call: i64,
    /// How the argument is tested against `value`: `BPF_JEQ` for equal, `BPF_JSET` for a shared
    /// bit.
    test: u32,
    value: libc::c_int,
}

const DENIED_IF: [DeniedIf; 3] = [
    // Only the shim and agentd speak to the host.
    DeniedIf {
        call: libc::SYS_socket,
        test: BPF_JEQ,
        value: libc::AF_VSOCK,
    },
    DeniedIf {
        call: libc::SYS_clone,
        test: BPF_JSET,
        value: NAMESPACES,
    },
    DeniedIf {
        call: libc::SYS_unshare,
        test: BPF_JSET,
        value: NAMESPACES,
    },
];

/// The only families of socket in a native guest, each with its protocols. The host's kernel has many
/// more of both, and would load their modules on demand.
const NATIVE_SOCKETS: [(libc::c_int, &[libc::c_int]); 4] = [
    (libc::AF_UNIX, &[0, libc::PF_UNIX]),
    (libc::AF_INET, &IP_PROTOCOLS),
    (libc::AF_INET6, &IP_PROTOCOLS),
    (
        libc::AF_NETLINK,
        &[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG],
    ),
];
/// With 0, the type decides. Only the two of [`IP_TYPES`] lead to no module.
const IP_PROTOCOLS: [libc::c_int; 5] = [
    0,
    libc::IPPROTO_TCP,
    libc::IPPROTO_UDP,
    libc::IPPROTO_ICMP,
    libc::IPPROTO_ICMPV6,
];
const IP_TYPES: [libc::c_int; 2] = [libc::SOCK_STREAM, libc::SOCK_DGRAM];
/// The bits of a socket's type that are not flags.
const TYPE_BITS: u32 = 0xf;

/// In a native guest these succeed and do nothing.
const NATIVE_IGNORED: &[i64] = &[
    // It would write out every disk of the host, and the guest has none.
    libc::SYS_sync,
    // Root is the only user, so tar and dpkg would else fail on each file of another.
    libc::SYS_chown,
    libc::SYS_fchown,
    libc::SYS_lchown,
    libc::SYS_fchownat,
    // For the same reason, so would sudo and apt when they change user for a moment.
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
];

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// The calls of the x32 interface are numbered from here up.
const X32_CALLS: u32 = 0x4000_0000;

// Offsets in `seccomp_data`, the kernel's description of a call.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;
const THIRD_ARGUMENT: u32 = 32;

/// The lists above as a classic BPF program. It allows every other call.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn new() -> Self {
        // The 32-bit interfaces number their calls differently, so they are refused altogether.
        let mut program = vec![
            load(ARCH),
            jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
            fail(libc::ENOSYS),
            load(NUMBER),
            jump(BPF_JGE, X32_CALLS, 0, 1),
            fail(libc::ENOSYS),
        ];

        fail_each(&mut program, DENIED, libc::EPERM);
        fail_each(&mut program, ABSENT, libc::ENOSYS);
        for DeniedIf { call, test, value } in DENIED_IF {
            program.extend([
                // Any other call skips the rest of this block, and keeps its number loaded.
                jump(BPF_JEQ, call as u32, 0, 4),
                load(FIRST_ARGUMENT),
                jump(test, value as u32, 0, 1),
                fail(libc::EPERM),
                allow(),
            ]);
        }
        program.push(allow());
        Self(program)
    }

    /// What a native guest adds to [`Self::new`], which has refused the other interfaces.
    pub fn native() -> Self {
        let mut program = vec![load(NUMBER)];
        fail_each(&mut program, NATIVE_IGNORED, 0);
        program.extend([
            jump(BPF_JEQ, libc::SYS_socket as u32, 2, 0),
            jump(BPF_JEQ, libc::SYS_socketpair as u32, 1, 0),
            allow(),
            load(FIRST_ARGUMENT),
        ]);
        for (family, protocols) in NATIVE_SOCKETS {
            let mut rules = Vec::new();
            if protocols == IP_PROTOCOLS {
                rules.push(load(SECOND_ARGUMENT));
                rules.push(statement(BPF_ALU | BPF_AND, TYPE_BITS));
                fail_all_but(&mut rules, &IP_TYPES);
            }
            rules.push(load(THIRD_ARGUMENT));
            fail_all_but(&mut rules, protocols);
            rules.push(allow());

            program.push(jump(BPF_JEQ, family as u32, 0, rules.len() as u8));
            program.extend(rules);
        }
        program.push(fail(libc::EPERM));
        Self(program)
    }

    /// Filters this thread and its children. It cannot be undone.
    pub fn enforce(&self) -> Result<(), Errno> {
        let program = libc::sock_fprog {
            len: self.0.len() as u16,
            filter: self.0.as_ptr().cast_mut(),
        };
        #[allow(unsafe_code)]
        // SAFETY: the kernel only reads the program, which lives through the call.
        let result = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                0,
                &raw const program,
            )
        };
        syscall_result(result)?;
        Ok(())
    }
}

/// Adds a test for each of `calls`, and then one `fail` that they share. A match jumps over the
/// remaining tests to it; if the last test misses too, the `fail` is skipped.
fn fail_each(program: &mut Vec<sock_filter>, calls: &[i64], errno: i32) {
    for (index, call) in calls.iter().enumerate() {
        let remaining = (calls.len() - 1 - index) as u8;
        let skip_on_miss = if remaining == 0 { 1 } else { 0 };
        program.push(jump(BPF_JEQ, *call as u32, remaining, skip_on_miss));
    }
    program.push(fail(errno));
}

/// Fails a socket unless what was loaded is one of `allowed`. The error is that of a kernel without
/// the protocol, upon which sudo goes on without its audit log, and Go without multipath TCP.
fn fail_all_but(program: &mut Vec<sock_filter>, allowed: &[libc::c_int]) {
    for (index, value) in allowed.iter().enumerate() {
        let past_the_failure = (allowed.len() - index) as u8;
        program.push(jump(BPF_JEQ, *value as u32, past_the_failure, 0));
    }
    program.push(fail(libc::EPROTONOSUPPORT));
}

/// Loads the 32 bits at `offset` of `seccomp_data`.
fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Tests what was loaded against `value`, and skips that many instructions.
fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter {
        jt: skip_if_true,
        jf: skip_if_false,
        ..statement(BPF_JMP | test, value)
    }
}

fn fail(errno: i32) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn allow() -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn statement(code: u32, operand: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: operand,
    }
}
