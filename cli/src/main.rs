fn main() -> std::process::ExitCode {
    whyhung::main()
}
