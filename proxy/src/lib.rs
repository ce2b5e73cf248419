//! A deny-by-default TLS proxy that swaps placeholders for secrets.
