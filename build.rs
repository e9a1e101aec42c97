fn main() {
    // The migrations are embedded by a macro, which cargo cannot see into.
    println!("cargo::rerun-if-changed=src/store/migrations");
    println!("cargo::rerun-if-changed=src/store/journal_migrations");
    // So is the console.
    println!("cargo::rerun-if-changed=static/dist");
}
