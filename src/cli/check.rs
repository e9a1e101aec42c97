//! `saltgate check`: every problem with the set-up in one run. It serves and changes nothing.

mod access;
mod master;
mod notify;
mod ports;
mod shares;
mod tasks;
mod users;
mod visibility;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use nix::unistd::{AccessFlags, eaccess};

use super::{Options, serve};
use crate::config::Config;
use crate::http::tls;

#[derive(Default)]
struct Report {
    lines: Vec<String>,
    problems: Vec<String>,
}

impl Report {
    fn ok(&mut self, what: impl Display) {
        self.lines.push(format!("ok       {what}"));
    }

    /// Works, but perhaps not as the operator expects.
    fn note(&mut self, what: impl Display) {
        self.lines.push(format!("note     {what}"));
    }

    fn problem(&mut self, what: impl Display, remedy: impl Display) {
        self.lines.push(format!("PROBLEM  {what}\n         remedy: {remedy}"));
        self.problems.push(format!("{what}; {remedy}"));
    }

    /// Tells whether this process may use the path so, and reports it if not.
    fn needs(&mut self, name: &str, path: &Path, access: AccessFlags, remedy: &str) -> bool {
        let verb = if access.contains(AccessFlags::W_OK) { "written" } else { "read" };
        let verdict = eaccess(path, access).inspect_err(|error| {
            let cause = error.desc();
            self.problem(format!("{name}, {}, cannot be {verb}: {cause}", path.display()), remedy);
        });
        verdict.is_ok()
    }
}

/// What keeps users from logging in or calling, though the config can be served.
pub(super) fn access_problems(config: &Arc<Config>) -> Vec<String> {
    let mut report = Report::default();
    access::check(&mut report, config);
    tasks::check(&mut report, config);
    report.problems
}

/// Checks only the config, so that a service manager can learn whether a reload would be refused. A
/// signal gives no answer.
pub(super) fn config_only(options: &Options) -> Result<(), String> {
    let listeners = serve::listeners(options, &options.config()?)?;
    listeners
        .iter()
        .flat_map(|listener| &listener.tls)
        .try_for_each(|files| tls::acceptor(files).map(drop))
}

pub(super) fn run(options: &Options) -> Result<(), String> {
    let (config, mistakes) = Config::read(&options.config_file());
    let config = Arc::new(config);
    let mut report = Report::default();
    // With no setting read, all else would be about a master with Salt's defaults.
    if config.written.is_empty() && mistakes.len() == 1 && !config.file.exists() {
        let what = format!("there is no config at {}", config.file.display());
        report.problem(what, "name the folder of the master's config with -c");
    } else {
        if mistakes.is_empty() {
            report.ok(format!("{} and the files that it includes are read", config.file.display()));
        }
        for mistake in mistakes {
            report.problem(
                mistake,
                "fix that line, or the file that it names; saltgate does not start until then",
            );
        }
        config.overridden.iter().for_each(|sentence| report.note(sentence));
        if !config.is_whole {
            report.note("the rest is checked once every file can be read");
        } else if !config.written.is_empty() {
            ports::check(&mut report, options, &config);
            master::check(&mut report, &config).map_err(|error| error.to_string())?;
            access::check(&mut report, &config);
            tasks::check(&mut report, &config);
            users::check(&mut report, &config).map_err(|error| error.to_string())?;
            visibility::check(&mut report, &config);
            shares::check(&mut report, &config);
            notify::check(&mut report, &config).map_err(|error| error.to_string())?;
        }
    }
    // A reader such as `head` may have closed the pipe. The exit status still reports the result.
    let _ = writeln!(io::stdout(), "{}", report.lines.join("\n"));
    match report.problems.len() {
        0 => Ok(()),
        1 => Err("found 1 problem".into()),
        count => Err(format!("found {count} problems")),
    }
}
