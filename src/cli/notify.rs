//! `saltgate notify`: tries a destination. It needs neither a running gateway nor the store.

use std::io::{self, Write};
use std::sync::Arc;

use clap::Subcommand;

use super::Options;
use crate::notify;
use crate::salt::Master;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Send a test message to one destination; exits with 1 if it is not accepted
    Test {
        /// The destination's name under saltgate.notify
        name: String,
    },
}

pub(super) fn run(options: &Options, Command::Test { name }: &Command) -> Result<(), String> {
    let config = Arc::new(options.config()?);
    let destination = config.destination(name).ok_or_else(|| {
        let names: Vec<_> = config.own.destinations.iter().map(|one| one.name.as_str()).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        format!("`saltgate.notify` has no such destination; it has {known}")
    })?;
    let master = Master::new(Arc::clone(&config));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let sent = runtime.block_on(notify::send_test(destination, master.id(), &config.console_url()));
    // A lookup of the host's name cannot be cancelled, so its thread is not waited for.
    runtime.shutdown_background();
    sent.map_err(|why| format!("`{name}` did not take the test message: {why}"))?;
    writeln!(io::stdout(), "`{name}` took the test message").map_err(|error| error.to_string())
}
