//! saltctl: the command-line client of saltgate. It speaks `/api/v1` and nothing else.
//!
//! `commands` has one file for each command, `follow` waits for jobs and rollouts, `gateway` sends
//! requests, and `output` is the only module that writes to the terminal.

mod cli;
mod commands;
mod credentials;
mod exit;
mod flags;
mod follow;
mod gateway;
mod output;
mod prompt;

use std::process::ExitCode;

use clap::Parser;

use crate::exit::{Error, Exit};
use crate::output::Output;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let out = Output::new(cli.global.json);
    let ended = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let ended = runtime.block_on(cli.run(&out));
            // A lookup of a host's name cannot be cancelled, and must not delay the exit.
            runtime.shutdown_background();
            ended
        }
        Err(error) => Err(Error::new(Exit::NotSent, error)),
    };
    let exit = ended.unwrap_or_else(|error| {
        out.note(format!("saltctl: {}", error.message));
        error.exit
    });
    match out.write_error() {
        Some(error) if exit == Exit::Ok => {
            out.note(format!("saltctl: the output is incomplete: {error}"));
            Exit::Failed.into()
        }
        _ => exit.into(),
    }
}
