//! The one way that skep runs a program on the host.
