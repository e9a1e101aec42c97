//! The master: its sockets, its files, its release and its Python.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::AccessFlags;
use tokio::time::timeout;

use super::Report;
use crate::config::Config;
use crate::functions;
use crate::salt::{Master, RequestError, Sockets};
use crate::store::Store;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
const SERIES: RangeInclusive<u32> = 3006..=3008;

pub(super) fn check(report: &mut Report, config: &Arc<Config>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let master = Arc::new(Master::new(Arc::clone(config)));
        sockets(report, &master).await;
        files(report, &master).await?;
        database(report, config).await;
        python(report, &master);
        for (cause, functions) in master.files(functions::off_native_path).await? {
            report.note(format!("{cause}, so these are not native: {}", functions.join(", ")));
        }
        Ok(())
    })
}

fn as_its_user(master: &Master) -> String {
    match master.settings().user.as_str() {
        "root" => "run saltgate as root, on its host".into(),
        user => format!("run saltgate as `{user}` or as root, on its host"),
    }
}

async fn sockets(report: &mut Report, master: &Master) {
    let settings = master.settings();
    let silent =
        |_| Err(io::Error::other(format!("no reply in {} seconds", PING_TIMEOUT.as_secs())));
    let sockets = Sockets::new(&master.settings());
    match timeout(PING_TIMEOUT, sockets.ping()).await.unwrap_or_else(silent) {
        Ok(()) => {
            report.ok(format!("the master answers at {}:{}", settings.address, settings.ret_port));
        }
        Err(error) => report.problem(
            format!("the master does not answer: {error}"),
            "start salt-master; if it runs, restart it so that it has this `interface`, `ret_port`, `transport` and `ssl`",
        ),
    }
    match sockets.reach_bus().await {
        Ok(()) => report.ok("the master's event bus is open"),
        Err(error) => report.problem(
            format!("the master's event bus cannot be reached: {error}"),
            format!("start salt-master with this `sock_dir`, and {}", as_its_user(master)),
        ),
    }
}

async fn files(report: &mut Report, master: &Arc<Master>) -> io::Result<()> {
    let settings = master.settings();
    let before = report.problems.len();
    let remedy = format!("let salt-master start once, and {}", as_its_user(master));
    let all = AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK;
    if let Err(RequestError::NotSent(why)) = master.root_key().await {
        report.problem(format!("the master cannot be given calls: {why}"), &remedy);
    }
    let (has_keys, has_jobs) =
        master.files(|files| (files.keys().is_ok(), files.job_cache().is_ok())).await?;
    let folders = [
        (
            has_keys,
            "the folder of accepted minion keys",
            settings.minion_keys_dir().join("minions"),
        ),
        (has_jobs, "the job cache", settings.cachedir.join("jobs")),
    ];
    for (is_in_use, name, folder) in folders {
        if is_in_use {
            report.needs(name, &folder, all, &remedy);
        }
    }
    if report.problems.len() == before {
        report.ok("the master's root key and files can be used");
    }
    let state = &master.config().own.state_dir;
    let nearest = state.ancestors().find(|folder| folder.exists()).unwrap_or(state);
    let remedy = format!(
        "give {} to saltgate's account, as the packaged unit does at each start, or set `saltgate.state_dir`",
        state.display()
    );
    // The slash makes a plain file in its place an error.
    if report.needs("the place for saltgate's state", &nearest.join(""), all, &remedy) {
        report.ok(format!("state can be kept in {}", state.display()));
    }
    Ok(())
}

async fn database(report: &mut Report, config: &Config) {
    let Some(url) = &config.own.database else { return };
    match Store::reach(url).await {
        Ok(()) => report.ok("PostgreSQL answers"),
        Err(error) => report.problem(error, "start PostgreSQL, or correct `saltgate.database`"),
    }
}

fn python(report: &mut Report, master: &Master) {
    let config = master.config();
    let has_ssh = config.access.enables("ssh");
    let install = match master.install() {
        Ok(install) => install,
        Err(why) if has_ssh => {
            return report.problem(why, "the ssh client needs it: name it in `saltgate.python`");
        }
        Err(why) if config.own.use_workers => {
            let remedy = "name it in `saltgate.python`; or set `saltgate.python_runners: master`, and the master forks for each runner that needs it";
            return report.problem(why, remedy);
        }
        Err(why) => return report.note(format!("the master's release is not known: {why}")),
    };
    let found = format!("Salt {}, run by {}", install.version, install.python.display());
    match install.series() {
        Some(series) if SERIES.contains(&series) => report.ok(found),
        Some(series) if series < *SERIES.start() => {
            let remedy = format!("upgrade the master to {} or later", SERIES.start());
            report.problem(format!("{found}, is too old"), remedy);
        }
        _ => report.note(format!("{found}, is a release that saltgate has not been tested with")),
    }
    if !config.own.use_workers {
        report.note(
            "`saltgate.python_runners` has the master fork for each runner that needs Python",
        );
    }
}
