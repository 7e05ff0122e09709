fn main() -> std::process::ExitCode {
    dispatchd::main()
}
