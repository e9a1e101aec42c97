//! saltctl: the command-line client of saltgate.

use clap::Parser;

/// Runs Salt jobs through a saltgate gateway.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {}

fn main() {
    Cli::parse();
}
