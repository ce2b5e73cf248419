//! The system calls that the agent may not make. Most also need a capability that it lacks; the filter keeps the
//! kernel code behind them out of reach all the same.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::io::Errno;

/// Refused with `EPERM`, each group for its reason.
const DENIED: &[&[i64]] = &[
    // Mounts and namespaces would undo the agent's view of the files.
    &[libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot, libc::SYS_mount_setattr],
    &[libc::SYS_open_tree, libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount],
    &[libc::SYS_fspick, libc::SYS_setns, libc::SYS_open_by_handle_at],
    // These run code in the kernel.
    &[libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module, libc::SYS_bpf],
    &[libc::SYS_kexec_load, libc::SYS_kexec_file_load],
    // These are common steps in kernel exploits, and builds do without them.
    &[libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key],
    // These act on the whole machine.
    &[libc::SYS_reboot, libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_acct, libc::SYS_syslog],
    &[libc::SYS_settimeofday, libc::SYS_clock_settime, libc::SYS_iopl, libc::SYS_ioperm],
];

/// Answered with `ENOSYS`, so that programs fall back to calls whose arguments a filter can see. `clone3` could also
/// start a process outside the agent's cgroup, and io_uring could open a vsock socket.
const ABSENT: &[i64] = &[libc::SYS_clone3, libc::SYS_io_uring_setup];

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Refused with `EPERM` when the test holds for the first argument.
const DENIED_IF: [(i64, u32, libc::c_int); 3] = [
    // Only the shim and agentd speak to the host.
    (libc::SYS_socket, BPF_JEQ, libc::AF_VSOCK),
    (libc::SYS_clone, BPF_JSET, NAMESPACES),
    (libc::SYS_unshare, BPF_JSET, NAMESPACES),
];

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const X32_CALLS: u32 = 0x4000_0000;
/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn new() -> Self {
        let step = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset);
        // Skips `jt` steps if the test holds, else `jf`.
        let jump = |test: u32, k, jt: usize, jf: u8| sock_filter { jt: jt as u8, jf, ..step(BPF_JMP | test, k) };
        let fail = |errno: i32| step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32);
        let allow = step(BPF_RET, libc::SECCOMP_RET_ALLOW);

        // The 32-bit interfaces number their calls differently.
        let mut steps = vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), fail(libc::ENOSYS)];
        steps.extend([load(NUMBER), jump(BPF_JGE, X32_CALLS, 0, 1), fail(libc::ENOSYS)]);
        for (calls, errno) in [(&*DENIED.concat(), libc::EPERM), (ABSENT, libc::ENOSYS)] {
            for (index, call) in calls.iter().enumerate() {
                let left = calls.len() - 1 - index;
                steps.push(jump(BPF_JEQ, *call as u32, left, (left == 0).into()));
            }
            steps.push(fail(errno));
        }
        for (call, test, value) in DENIED_IF {
            steps.extend([jump(BPF_JEQ, call as u32, 0, 4), load(FIRST_ARGUMENT), jump(test, value as u32, 0, 1)]);
            steps.extend([fail(libc::EPERM), allow]);
        }
        steps.push(allow);
        Self(steps)
    }

    /// Filters this thread and its children, for good.
    pub fn enforce(&self) -> Result<(), Errno> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        #[allow(unsafe_code)]
        // SAFETY: the kernel only reads the program, which lives through the call.
        crate::spawn::syscall_result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
        })
        .map(drop)
    }
}
