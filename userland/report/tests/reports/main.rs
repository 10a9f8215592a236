//! Every format, from made-up profiles.

mod diff;
mod formats;
mod hangs;
mod peers;
#[allow(dead_code)]
#[path = "../visual/scenes.rs"]
mod scenes;
mod selection;
mod sizes;
mod stuck;
mod support;
mod text;
mod waits;
mod wakers;
