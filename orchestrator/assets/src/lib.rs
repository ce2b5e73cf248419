//! Builds and finds the guest kernel, the root image and scratch disks.
