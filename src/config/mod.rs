//! The master's config files, and our `saltgate:` section in them.

mod access;
mod files;
mod issuers;
mod listener;
mod live;
mod master;
mod notify;
mod own;
mod reference;
mod reload;
mod section;
mod tasks;
mod transport_tls;
pub(crate) mod url_path;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use access::{AccessSettings, JobClient, clients_of, entries_for};
pub(crate) use issuers::{Issuer, OidcClient, is_secure_url};
pub(crate) use listener::{Flavor, Listener, TlsFiles};
pub(crate) use live::LiveConfig;
pub(crate) use master::{BusAddress, Data, MasterSettings, Transport};
pub(crate) use notify::{Destination, MessageFormat};
pub(crate) use own::{
    MaskSettings, MetricsAccess, OwnSettings, RateLimit, Retention, SignatureScheme, Webhook,
};
use section::Section;
pub(crate) use tasks::{CallTemplate, Input, InputError, ScalarType, Task, TaskRollout};
pub(crate) use transport_tls::TransportTls;

use crate::model::Map;

pub(crate) struct Config {
    /// The master's main config file.
    pub file: PathBuf,
    /// Every setting as written, without Salt's defaults.
    pub written: Map,
    /// A sentence for each section that is written twice, and counts only once.
    pub overridden: Vec<String>,
    /// False if a file could not be read.
    pub is_whole: bool,
    pub master: Arc<MasterSettings>,
    pub access: AccessSettings,
    /// rest_cherrypy's first, where both are configured.
    pub listeners: Vec<Listener>,
    pub own: OwnSettings,
}

/// One mistake in the config, with its file and line.
#[derive(Debug)]
pub(crate) struct Problem {
    file: PathBuf,
    line: Option<u64>,
    message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.file.display(), self.message)
    }
}

impl Config {
    /// Reads the config, and returns every problem beside the best reading of the rest.
    pub fn read(file: &Path) -> (Self, Vec<Problem>) {
        Self::of_files(&files::read(file, None))
    }

    /// The new problems that the config would have if the file `other` held `text`.
    pub fn new_problems(file: &Path, other: &Path, text: &str) -> Vec<String> {
        let present = Self::read(file).1;
        let is_new = |found: &&Problem| {
            !present.iter().any(|old| old.file != other && old.message == found.message)
        };
        let (_, problems) = Self::of_files(&files::read(file, Some((other.into(), text.into()))));
        problems.iter().filter(is_new).map(Problem::to_string).collect()
    }

    fn of_files(files: &files::Files) -> (Self, Vec<Problem>) {
        let top = Section::top(files);
        let master = Arc::new(MasterSettings::read(&top));
        let config = Self {
            file: files.main.clone(),
            access: AccessSettings::read(&top),
            listeners: Listener::read_all(&top, files.is_whole),
            is_whole: files.is_whole,
            own: OwnSettings::read(&top.child("saltgate"), &master),
            master,
            written: files.merged.clone(),
            overridden: files.overridden.clone(),
        };
        issuers::refuse_rules_for_anyone(&top, &config.own.issuers, &config.access);
        (config, files.problems.take())
    }
}

#[cfg(test)]
pub(crate) mod tests;
