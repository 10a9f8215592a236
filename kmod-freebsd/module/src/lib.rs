//! `sample_driver.ko`: binds the engine and the native architecture to FreeBSD, through the C
//! shim in `shim/`. Build it with `cargo xtask build-kmod`.
#![no_std]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod device;
mod events;
mod ffi;
mod life;
mod locks;
mod memory;
mod processes;
mod runs;
mod session;
mod shared;

/// Nothing defines the function that this calls, so a module in which a panic can be reached
/// does not build.
#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn sample_kernel_code_must_not_panic() -> !;
    }
    sample_kernel_code_must_not_panic()
}
