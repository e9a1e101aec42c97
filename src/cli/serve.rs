//! Starts the gateway, and stops it in order.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, process};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::{NotifyState, notify};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::{Options, check, logging, reload};
use crate::config::{Config, Listener};
use crate::gateway::Gateway;
use crate::http::{Limits, Server};
use crate::idle_memory;
use crate::salt::Master;

/// The three shutdown timeouts add up to less than the 10 seconds that container runtimes allow.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const FINAL_RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The exit status after a supervised task has failed: `EX_SOFTWARE` of sysexits.h. Not 1, which
/// stands for a bad set-up, and after which the systemd unit does not restart.
const TASK_FAILED: u8 = 70;

/// The configured ports. With `--listen`, only as many as it gives addresses for.
pub(super) fn listeners(options: &Options, config: &Config) -> Result<Vec<Listener>, String> {
    if options.listen.len() > config.listeners.len() {
        return Err(
            "--listen is given more often than there are rest_cherrypy and rest_tornado sections"
                .into(),
        );
    }
    let moved = config
        .listeners
        .iter()
        .zip(options.listen.clone())
        .map(|(listener, (host, port))| Listener { host, port, ..listener.clone() });
    Ok(if options.listen.is_empty() { config.listeners.clone() } else { moved.collect() })
}

/// The error has one problem a line.
pub(super) fn run(options: &Options) -> Result<ExitCode, String> {
    let config = Arc::new(options.config()?);
    let servers = listeners(options, &config)?
        .into_iter()
        .map(Server::bind)
        .collect::<Result<Vec<_>, _>>()?;
    logging::start(options, &config);
    warn_of_settings(&config);
    let pid_file =
        options.pid_file.clone().or(options.daemon.then(|| config.master.api_pidfile.clone()));
    let serve = || -> Result<ExitCode, Box<dyn Error>> {
        // Fork before any thread starts, but after the checks whose errors should reach the
        // terminal.
        if options.daemon {
            nix::unistd::daemon(true, false)?;
        }
        // Each stream holds a descriptor, and the usual soft limit is 1024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most.min(65_536), most)?;
        let runtime = idle_memory::runtime("saltgate")?;
        let served = runtime.block_on(serve(options, config, servers, pid_file.as_deref()));
        // A PAM call cannot be cancelled, so its thread is not waited for.
        runtime.shutdown_background();
        served
    };
    serve().map_err(|error| error.to_string()).inspect_err(|error| {
        if options.daemon {
            tracing::error!("{error}");
        }
    })
}

pub(super) fn warn_of_settings(config: &Arc<Config>) {
    let ignored = config.listeners.iter().flat_map(Listener::ignored_settings);
    for sentence in ignored.chain(config.overridden.clone()).chain(check::access_problems(config)) {
        tracing::warn!("{sentence}");
    }
}

async fn serve(
    options: &Options,
    config: Arc<Config>,
    servers: Vec<Server>,
    pid_file: Option<&Path>,
) -> Result<ExitCode, Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let gateway = Gateway::start(Master::new(config)).await?;
    if let Some(path) = pid_file {
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, process::id().to_string()));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limits = Arc::new(Limits::new(descriptors.try_into()?));
    let ports = servers.into_iter().map(|server| server.start(&gateway, Arc::clone(&limits)));
    let ports = ports.collect::<Result<Vec<_>, _>>()?;
    // salt-api's packaged unit is of `Type=notify`.
    let _ = notify(&[NotifyState::Ready]);
    gateway.supervisor.spawn_finite("watchdog", feed_watchdog());
    let following_signals = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => {}
            }
            tokio::select! {
                _ = terminate.recv() => break,
                () = reload::run(options, &gateway, &ports) => {}
            }
        }
    };
    let status = tokio::select! {
        () = following_signals => ExitCode::SUCCESS,
        never = idle_memory::keep_releasing() => match never {},
        // The supervisor has logged which task it was.
        _ = gateway.supervisor.failure() => ExitCode::from(TASK_FAILED),
    };
    let _ = notify(&[NotifyState::Stopping]);
    stop(&gateway).await;
    if let Some(path) = pid_file {
        let _ = fs::remove_file(path);
    }
    Ok(status)
}

/// Tells systemd that the runtime still runs tasks. An unreachable master is no reason to restart.
async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        let _ = notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

async fn stop(gateway: &Gateway) {
    tracing::info!("stopping");
    gateway.closing.cancel();
    if timeout(DRAIN_TIMEOUT, gateway.tasks.drain()).await.is_err() {
        gateway.giving_up.cancel();
        let _ = timeout(FINAL_RESPONSE_TIMEOUT, gateway.tasks.drain()).await;
    }
    let _ = timeout(CLOSE_TIMEOUT, gateway.close()).await;
}
