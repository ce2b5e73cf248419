//! A tamper-evident chain of signed statements, and the grants that it holds.
