//! The command line, which takes salt-api's flags.

mod admin;
mod check;
mod logging;
mod notify;
mod reload;
mod serve;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use logging::Level;

use crate::config::Config;
use crate::http::openapi;
use crate::salt::install;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An HTTP and WebSocket gateway to a Salt master, in place of salt-api.
#[derive(Parser)]
#[command(name = "saltgate", disable_version_flag = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,

    /// The folder with the master's config [default: $SALT_CONFIG_DIR, else /etc/salt]
    #[arg(short, long, value_name = "DIR", global = true)]
    config_dir: Option<PathBuf>,

    /// Listen here instead of at the configured address. If both rest_cherrypy and rest_tornado
    /// are configured, the second is served only if this is given twice
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse_address, global = true)]
    listen: Vec<(String, u16)>,

    /// Run in the background
    #[arg(short, long)]
    daemon: bool,

    /// What to log on standard error [default: the master's log_level, else info]
    #[arg(short, long, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Level>,

    /// The log file [default: the master's api_logfile]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,

    /// What to log in that file [default: the master's log_level_logfile, else as --log-level]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    log_file_level: Option<Level>,

    /// Write the process id here [default with --daemon: the master's api_pidfile]
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,

    /// Ignored. Accepted for compatibility with salt-api; saltgate has no wrapper process
    #[arg(long)]
    disable_keepalive: bool,

    /// Print the version
    #[arg(long)]
    version: bool,

    /// Print the versions of saltgate and of the Salt that it finds
    #[arg(short = 'V', long)]
    versions_report: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Print the OpenAPI document
    Openapi,
    /// Report every problem with the set-up and its remedy, without serving; exits with 1 if any
    Check {
        /// Report only the config errors that would make a start or a reload fail
        #[arg(long)]
        config_only: bool,
    },
    #[command(flatten)]
    Admin(admin::Command),
    /// Test notification destinations
    #[command(subcommand)]
    Notify(notify::Command),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

fn parse_address(text: &str) -> Result<(String, u16), &'static str> {
    let parsed =
        text.rsplit_once(':').and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
    parsed
        .filter(|(host, _)| !host.is_empty())
        .ok_or("expected an address and a port, such as 127.0.0.1:8001")
}

impl Options {
    /// The error has one problem a line.
    fn config(&self) -> Result<Config, String> {
        let (config, problems) = Config::read(&self.config_file());
        if problems.is_empty() {
            return Ok(config);
        }
        Err(problems.iter().map(|problem| format!("{problem}\n")).collect())
    }

    fn config_file(&self) -> PathBuf {
        let from_environment = |name| std::env::var_os(name).map(PathBuf::from);
        let in_folder = |folder: PathBuf| folder.join("master");
        let file = (self.config_dir.clone().map(in_folder))
            .or_else(|| from_environment("SALT_MASTER_CONFIG"))
            .unwrap_or_else(|| {
                in_folder(from_environment("SALT_CONFIG_DIR").unwrap_or("/etc/salt".into()))
            });
        std::path::absolute(&file).unwrap_or(file)
    }
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = if options.version {
        println!("saltgate {VERSION}");
        Ok(())
    } else if options.versions_report {
        print_versions(&options);
        Ok(())
    } else {
        match &options.command {
            Some(Command::Openapi) => writeln!(io::stdout(), "{:#}", openapi::document())
                .map_err(|error| error.to_string()),
            Some(Command::Check { config_only: true }) => check::config_only(&options),
            Some(Command::Check { config_only: false }) => check::run(&options),
            Some(Command::Admin(command)) => admin::run(&options, command),
            Some(Command::Notify(command)) => notify::run(&options, command),
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Options::command(), "saltgate", &mut script);
                io::stdout().write_all(&script).map_err(|error| error.to_string())
            }
            Some(Command::ManPages { folder }) => {
                clap_mangen::generate_to(Options::command().version(VERSION), folder)
                    .map_err(|error| error.to_string())
            }
            None => return serve::run(&options).unwrap_or_else(report_problems),
        }
    };
    outcome.map_or_else(report_problems, |()| ExitCode::SUCCESS)
}

fn report_problems(problems: String) -> ExitCode {
    problems.lines().for_each(|problem| eprintln!("saltgate: {problem}"));
    ExitCode::FAILURE
}

fn print_versions(options: &Options) {
    let (config, _) = Config::read(&options.config_file());
    println!("saltgate {VERSION}");
    match install::find(config.own.python.as_deref(), &config.master.pidfile, &config.master.user) {
        Ok(salt) => println!("Salt {}, run by {}", salt.version, salt.python.display()),
        Err(error) => println!("{error}"),
    }
}
