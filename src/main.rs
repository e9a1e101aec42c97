/// The system's keeps the memory of each large answer, once for every thread that has made one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    saltgate::main()
}
