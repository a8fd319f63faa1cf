fn main() -> std::process::ExitCode {
    fanwire::cli_main()
}
