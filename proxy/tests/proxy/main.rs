//! The proxy through its public interface: tables for the policy, and real TLS and sockets on loopback for the rest.

mod limits;
mod masking;
mod protocols;
mod rig;
mod routes;
mod swapping;
