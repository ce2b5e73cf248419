//! An emulated host with true KVM, for machines that have none.
