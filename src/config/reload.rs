//! Reading the config again, while some of it is in use.

use super::{Config, Flavor, Problem, files};
use crate::model::Map;
use crate::python;

/// Settings that are bound to sockets, files and processes which outlive a reload, by section.
pub(super) const AT_RESTART: [(Option<&str>, &[&str]); 4] = [
    (
        None,
        &[
            "root_dir",
            "cachedir",
            "pki_dir",
            "cluster_id",
            "cluster_pki_dir",
            "sock_dir",
            "user",
            "id",
            "interface",
            "ret_port",
            "transport",
            "ssl",
            "ipc_mode",
            "tcp_master_pub_port",
            "tcp_master_pull_port",
            "hash_type",
            "job_cache",
            "job_cache_store_endtime",
            "api_logfile",
            "api_pidfile",
            "log_level",
            "log_level_logfile",
        ],
    ),
    (Some("rest_cherrypy"), &["host", "port", "disable_ssl", "log_access_file", "log_error_file"]),
    (
        Some("rest_tornado"),
        &["address", "port", "disable_ssl", "log_access_file", "log_error_file"],
    ),
    (Some("saltgate"), &["state_dir", "database", "database_file", "master_name", "log_format"]),
];

/// Gives `key` its old value, and tells whether it had another.
fn restore_old_value(new: &mut Map, old: Option<&Map>, key: &str) -> bool {
    let old = old.and_then(|old| old.get(key));
    let replaced = match old {
        Some(old) => new.insert(key.into(), old.clone()),
        None => new.shift_remove(key),
    };
    replaced.as_ref() != old
}

impl Config {
    /// The files as they are now, and the changed settings that keep their value until a restart.
    pub fn read_again(&self) -> Result<(Self, Vec<String>), Vec<Problem>> {
        let mut files = files::read(&self.file, None);
        // Check the files as written first, since they must also work for the next start.
        validated(&files)?;
        let new = &mut files.merged;
        let mut kept = Vec::new();
        for section in [Flavor::CherryPy, Flavor::Tornado].map(Flavor::section) {
            let is_in = |settings: &Map| settings.get(section).is_some_and(python::truthy);
            if is_in(new) != is_in(&self.written)
                && restore_old_value(new, Some(&self.written), section)
            {
                kept.push(section.into());
            }
        }
        for (section, keys) in AT_RESTART {
            let old =
                section.map_or(Some(&self.written), |name| self.written.get(name)?.as_object());
            let mut part = match section {
                Some(name) => {
                    new.get(name).and_then(|part| part.as_object()).cloned().unwrap_or_default()
                }
                None => std::mem::take(new),
            };
            let changed = keys.iter().filter(|key| restore_old_value(&mut part, old, key));
            kept.extend(
                changed.map(|key| section.map_or((*key).into(), |name| format!("{name}.{key}"))),
            );
            match section {
                Some(name) if part.is_empty() => drop(new.shift_remove(name)),
                Some(name) => drop(new.insert(name.into(), part.into())),
                None => *new = part,
            }
        }
        Ok((validated(&files)?, kept))
    }
}

fn validated(files: &files::Files) -> Result<Config, Vec<Problem>> {
    let (config, problems) = Config::of_files(files);
    if problems.is_empty() { Ok(config) } else { Err(problems) }
}
