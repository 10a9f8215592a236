//! The builder, segments and the capture file, through the public interface.

mod builder;
mod damage;
mod fixture;
mod round_trip;
mod script;
mod segments;
