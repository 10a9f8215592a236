//! The builder, the window and the capture file, through the public interface.

mod builder;
mod damage;
mod files;
mod fixture;
mod round_trip;
mod script;
mod window;
