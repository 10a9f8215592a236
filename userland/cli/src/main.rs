fn main() -> std::process::ExitCode {
    sample_cli::main()
}
