//! Sends what a store records to Grafana Pyroscope. `docs/push.md` has the protocol.
//!
//! ```text
//! recorder ── store ── relay ── sender ── server
//! ```
//!
//! The relay reads the store and makes the requests. It is a process, as the store may hang. The
//! sender is another, which has no privilege and never sees an address.
#![forbid(unsafe_code)]

mod labels;
mod pusher;
mod relay;
mod request;
mod sender;
mod server;
mod slices;

pub use labels::Labels;
pub use pusher::Pusher;
pub use server::{Credentials, Server};
