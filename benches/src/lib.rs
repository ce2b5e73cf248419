//! skep's benchmarks, each beside its peers.
