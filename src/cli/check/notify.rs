//! Whether notifications can reach their destinations. None is sent.

use std::io;

use futures_util::future::join_all;

use super::Report;
use crate::config::{Config, Data, MessageFormat};
use crate::model::NoticeKind;
use crate::notify;
use crate::store::Store;

pub(super) fn check(report: &mut Report, config: &Config) -> io::Result<()> {
    let own = &config.own;
    if own.destinations.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reached = runtime.block_on(join_all(own.destinations.iter().map(notify::reach)));
    let reading = Store::failing_destinations(&own.state_dir, own.database.as_ref());
    // A store that cannot be read is reported by another check, and an older one has no outbox.
    let failing = runtime.block_on(reading).unwrap_or_default();
    // A lookup of a host's name cannot be cancelled, so its thread is not waited for.
    runtime.shutdown_background();
    for (destination, reached) in own.destinations.iter().zip(reached) {
        let name = &destination.name;
        let setting = format!("`saltgate.notify.{name}`");
        match (reached, failing.iter().find(|(failing, _)| failing == name)) {
            (Err(why), _) => report.problem(
                format!("{setting} cannot be reached: {why}"),
                "correct its `url`, or give it a `ca_file` if a private certificate authority signed its certificate",
            ),
            // No problem, since the config may be mended already, and waiting for its reload.
            (Ok(()), Some((_, why))) => report.note(format!(
                "{setting} did not take the gateway's last message: {why}; try it with `saltgate notify test {name}`"
            )),
            (Ok(()), None) => report.ok(format!(
                "{setting} takes connections; `saltgate notify test {name}` sends it a message"
            )),
        }
        if destination.key.is_none() && destination.format == MessageFormat::Json {
            report.note(format!("{setting} has no `secret`, so its messages are not signed"));
        }
        if destination.kinds.contains(&NoticeKind::KeyPending)
            && let Some(mover) = config.master.moved_by(Data::Keys)
        {
            report.note(format!("{setting} gets no `key.pending`, since `{mover}` moves the minion keys out of the master's files"));
        }
    }
    if own.public_url.is_none() {
        let console = config.console_url();
        report.note(format!("notifications link to {console}; `saltgate.public_url` changes that"));
    }
    Ok(())
}
