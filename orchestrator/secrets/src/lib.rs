//! Where the real values of secrets come from.
