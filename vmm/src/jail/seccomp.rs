//! The jail's last layer: an allow-list of system calls for each thread.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};

use crate::{Error, Layer};

/// Allows one system call. The constructors take the reason, so that no rule is written without one.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    call: i64,
    /// The index of an argument, a mask, and the value that the masked argument must have.
    only: Option<(u8, u32, u32)>,
}

impl Rule {
    pub(crate) const fn any(call: i64, _reason: &str) -> Self {
        Self { call, only: None }
    }

    pub(crate) const fn with(call: i64, argument: u8, value: u32, _reason: &str) -> Self {
        Self { call, only: Some((argument, u32::MAX, value)) }
    }

    const fn without_bits(call: i64, argument: u8, bits: i32, _reason: &str) -> Self {
        Self { call, only: Some((argument, bits as u32, 0)) }
    }
}

/// What any Rust thread needs.
const EVERY_THREAD: &[Rule] = &[
    Rule::any(libc::SYS_brk, "malloc grows the heap"),
    Rule::without_bits(libc::SYS_mmap, 2, libc::PROT_EXEC, "malloc maps large blocks, never executable ones"),
    Rule::any(libc::SYS_mremap, "realloc grows a large block"),
    Rule::any(libc::SYS_munmap, "free returns a large block"),
    Rule::any(libc::SYS_madvise, "free returns pages"),
    Rule::any(libc::SYS_futex, "locks and condition variables"),
    Rule::any(libc::SYS_clock_gettime, "the time, on a host whose clock source has no vDSO path"),
    Rule::any(libc::SYS_close, "dropping a descriptor"),
    Rule::with(libc::SYS_fcntl, 1, libc::F_GETFD as u32, "a debug build checks each descriptor that it drops"),
    Rule::any(libc::SYS_sendmsg, "reporting to the embedder, a panic included"),
    Rule::any(libc::SYS_rt_sigreturn, "returning from a signal handler"),
    Rule::any(libc::SYS_restart_syscall, "going on with a wait after SIGSTOP and SIGCONT"),
    Rule::any(libc::SYS_exit_group, "ending the process"),
];

#[derive(Clone)]
pub(crate) struct Filter(Option<BpfProgram>);

impl Filter {
    pub(super) const NONE: Self = Self(None);

    pub(super) fn allow(rules: &[Rule]) -> Result<Self, Error> {
        compile(rules).map(|program| Self(Some(program))).map_err(|cause| Layer::Seccomp.unavailable(cause))
    }

    /// Confines the calling thread, for good.
    pub(crate) fn apply(&self) -> Result<(), Error> {
        let applied = self.0.as_deref().map_or(Ok(()), seccompiler::apply_filter);
        applied.map_err(|cause| Layer::Seccomp.unavailable(cause))
    }
}

fn compile(rules: &[Rule]) -> Result<BpfProgram, seccompiler::BackendError> {
    let rules = || EVERY_THREAD.iter().chain(rules);
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for rule in rules() {
        if let Some((argument, mask, value)) = rule.only {
            let masked = SeccompCmpOp::MaskedEq(mask.into());
            let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value.into())?;
            calls.entry(rule.call).or_default().push(SeccompRule::new(vec![condition])?);
        }
    }
    // To seccompiler, a call with no conditions is allowed outright.
    calls.extend(rules().filter(|rule| rule.only.is_none()).map(|rule| (rule.call, Vec::new())));
    SeccompFilter::new(calls, SeccompAction::KillProcess, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
}
