//! A colony's PID 1, the host-guest wire protocol and its host-side client.
