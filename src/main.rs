fn main() -> std::process::ExitCode {
    saltgate::main()
}
