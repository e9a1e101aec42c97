//! How runner and wheel calls show in the master's files and events.

use std::io;

use serde_json::Value;

use super::{Master, files};
use crate::call::secrets;

/// Whether a load in the job cache is a call's, and not a minion job's.
pub(crate) fn is_call(load: &Value) -> bool {
    load["return"]["fun"] == load["fun"]
}

/// Before 3008 a wheel call fires a second pair of events, and is stored again, as this user.
pub(crate) fn is_echo(record: &Value) -> bool {
    record["user"] == "UNKNOWN"
}

impl Master {
    /// Salt also removes the files of calls that have ended. From another PID namespace all would look so.
    pub fn running_calls(&self) -> io::Result<Vec<Value>> {
        let folder = self.settings().cachedir.join("proc");
        let mut running = Vec::new();
        for (name, _) in files::entries(&folder)? {
            let is_alive = |call: &Value| call["pid"].as_u64().is_some_and(is_salt_process);
            running.extend(files::read_packed(&folder.join(name))?.filter(is_alive));
        }
        running.iter_mut().for_each(secrets::clean_function_record);
        Ok(running)
    }
}

/// Another program may have been given the id since.
fn is_salt_process(pid: u64) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline"))
        .is_ok_and(|command| String::from_utf8_lossy(&command).contains("salt"))
}
