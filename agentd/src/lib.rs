//! The service that runs commands inside a colony.
