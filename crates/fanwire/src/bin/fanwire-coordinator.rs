fn main() -> std::process::ExitCode {
    fanwire::role_main(fanwire::Role::Coordinator)
}
