//! `sample` for the tests on the host, as cargo builds only a package's own programs for its tests.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    sample_cli::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!("on this system the tests run the `sample` on the PATH");
    std::process::ExitCode::FAILURE
}
