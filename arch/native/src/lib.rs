//! Selects the sample profiler's architecture for the build target.
#![no_std]

cfg_if::cfg_if! {
    if #[cfg(target_arch = "x86_64")] {
        pub use sample_arch_amd64::perf;
        pub use sample_arch_amd64::Amd64 as Native;
    } else if #[cfg(target_arch = "aarch64")] {
        pub use sample_arch_arm64::perf;
        pub use sample_arch_arm64::Arm64 as Native;
    } else {
        compile_error!("sample runs on amd64 and arm64");
    }
}
