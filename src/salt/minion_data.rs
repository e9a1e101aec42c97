//! The grains, pillar and mine data that the master caches for each minion.

use std::collections::HashSet;
use std::path::PathBuf;
use std::{fs, io};

use jiff::Timestamp;
use serde_json::Value;

use super::Release;
use super::files::{self, read_packed, unless_absent};
use crate::call::{Bank, is_file_name};
use crate::config::{Data, MasterSettings};

pub(crate) struct MinionData<'a> {
    settings: &'a MasterSettings,
    release: Release,
}

impl Bank {
    fn name(self) -> &'static str {
        match self {
            Self::Grains => "grains",
            Self::Pillar => "pillar",
        }
    }
}

impl<'a> MinionData<'a> {
    pub(super) fn new(settings: &'a MasterSettings, release: Release) -> Self {
        Self { settings, release }
    }

    /// Whether the files are what the master uses; old ones remain when a setting changes.
    pub fn is_in_files(&self) -> bool {
        self.settings.minion_data_cache && self.settings.moved_by(Data::Minions).is_none()
    }

    fn file(&self, bank: Bank, id: &str) -> Option<PathBuf> {
        let path = match self.release {
            Release::Before3008 => format!("minions/{id}/data.p"),
            Release::Since3008 => format!("{}/{id}.p", bank.name()),
        };
        (self.is_in_files() && is_file_name(id)).then(|| self.settings.cachedir.join(path))
    }

    pub fn is_cached(&self, id: &str) -> bool {
        self.file(Bank::Grains, id).is_some_and(|file| file.exists())
    }

    /// `None` where the master has nothing cached.
    pub fn read(&self, bank: Bank, id: &str) -> io::Result<Option<Value>> {
        let Some(file) = self.file(bank, id) else { return Ok(None) };
        Ok(read_packed(&file)?.and_then(|mut stored| match self.release {
            Release::Before3008 => stored.get_mut(bank.name()).map(Value::take),
            Release::Since3008 => unwrap_expiring(stored),
        }))
    }

    /// Drops the data of every id that is not in `keyed`. 3008 leaves the mine.
    pub(super) fn drop_all_but(&self, keyed: &HashSet<&str>) -> io::Result<()> {
        let banks: &[&str] = match self.release {
            Release::Before3008 => &["minions"],
            Release::Since3008 => &["grains", "pillar"],
        };
        for bank in banks.iter().map(|bank| self.settings.cachedir.join(bank)) {
            for (name, kind) in files::entries(&bank)? {
                // `<id>:<pillarenv>.p` belongs to that id.
                let is_kept = |id: &str| {
                    keyed.contains(id)
                        || id.split_once(':').is_some_and(|(id, _)| keyed.contains(id))
                };
                if kind.is_dir() && !keyed.contains(name.as_str()) {
                    unless_absent(fs::remove_dir_all(bank.join(&name)))?;
                } else if !kind.is_dir() && name.strip_suffix(".p").is_some_and(|id| !is_kept(id)) {
                    unless_absent(fs::remove_file(bank.join(&name)))?;
                }
            }
        }
        Ok(())
    }
}

/// 3008 may wrap a cached value with the time when it stops counting.
pub(super) fn unwrap_expiring(mut stored: Value) -> Option<Value> {
    let is_wrapper = stored.as_object().is_some_and(|map| {
        map.len() == 2 && map.contains_key("data") && map.contains_key("_expires")
    });
    if !is_wrapper {
        return Some(stored);
    }
    let expired =
        stored["_expires"].as_f64().is_some_and(|time| time <= Timestamp::now().as_second() as f64);
    (!expired).then(|| stored["data"].take())
}
