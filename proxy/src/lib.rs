//! A deny-by-default egress proxy that lets untrusted code use secrets without holding them.
//!
//! The client gets a placeholder. The proxy swaps it for the real value on the way to the hosts
//! that the secret is bound to, and swaps the value back wherever a response repeats it. It serves
//! any tokio byte stream.
//!
//! ```
//! use skep_proxy::{Credential, Policy, Proxy, Secret};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::default()
//!     .allow("@npm".parse()?)?
//!     .bind("API_KEY@api.example.com".parse()?);
//! let proxy = Proxy::builder(policy)
//!     .secret("API_KEY", Credential::token(Secret::new("the real value".to_owned()))?)
//!     .events(|event| eprintln!("{event}"))
//!     .build()?;
//!
//! // The client trusts `proxy.ca_pem()` and gets these as its environment.
//! for (variable, placeholder) in proxy.placeholders() {
//!     println!("{variable}={placeholder}");
//! }
//!
//! let (mut client, stream) = tokio::io::duplex(4096);
//! tokio::spawn(async move { proxy.serve("example.org", 80, stream).await });
//! client.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
//! let mut answer = String::new();
//! client.read_to_string(&mut answer).await?;
//! assert!(answer.contains("403 Forbidden") && answer.contains("--allow http://example.org"));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Policy`] is made of [`Rule`]s and [`Binding`]s, and the [`Builder`] takes everything else.
//! The text of a [`Refusal`] names flags of the `skep` command; an embedder with flags of its own
//! can match on its fields.
//!
//! Only [`Service`], with which an embedder answers for some origins itself, has other crates'
//! types in its signatures beside tokio's streams: those of `http` 1, `http-body` 1 and `bytes` 1.

// To follow a connection through the source, start at `relay::accept`. It asks `policy` what is
// allowed, and hands each HTTP request to `relay::exchange`. That puts real values in with
// `secrets`, sends the request through `upstream`, and masks the response. Each decision goes to
// `journal`.

#![forbid(unsafe_code)]

/// Serialises types as the text that they print and parse.
macro_rules! serde_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

mod authority;
mod error;
mod events;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod http1;
mod journal;
mod limits;
mod live_policy;
mod policy;
mod proxy;
mod relay;
mod secrets;
mod summary;
mod tls;
mod tunnel;
mod upstream;
mod wire;

pub use authority::Authority;
pub use error::{Error, Failure};
pub use events::{Event, RequestLine};
#[cfg(fuzzing)]
pub use fuzz::fuzz_parsers;
pub use limits::Limits;
pub use policy::{Binding, Host, Origin, Overlap, Policy, Reach, Refusal, Rule, Scheme, Verdict};
pub use proxy::{Builder, Proxy};
pub use relay::{Content, Mask, Service, Upstreams};
pub use secrets::{Credential, Secret};
pub use summary::{Summary, Tally};
pub use upstream::{Parent, RootCache, Roots, SYSTEM_ROOTS};
