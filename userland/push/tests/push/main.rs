//! Pushes of made-up stores, to a receiver on the loopback address.

mod delivery;
mod profiles;
mod receiver;
mod scene;
