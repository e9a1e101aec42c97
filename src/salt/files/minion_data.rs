//! The grains, pillar and mine data that the master caches for each minion.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use jiff::Timestamp;
use rmpv::ValueRef;
use serde_json::Value;

use super::budget::Budget;
use super::data_watch::Layout;
use super::disk::{self, read_packed, unless_absent};
use super::tested_words::TestedWords;
use super::verdict_cache::VerdictCache;
use crate::config::MasterSettings;
use crate::model::{Bank, Map, is_file_name};
use crate::python;
use crate::salt::wire::pack;
use crate::salt::{CachedMinions, ExternalData, Master, Release, addresses};

#[derive(Clone)]
pub(crate) struct MinionData {
    settings: Arc<MasterSettings>,
    release: Release,
    /// What was read from an external cache, which then stands in place of the files.
    fetched: Option<Arc<CachedMinions>>,
    /// Another master's verdicts, which then decide every test of data.
    pub(super) tested: Option<Arc<TestedWords>>,
    verdicts: Arc<VerdictCache>,
    /// Matching shows every change of the files that was made before this time.
    since: Instant,
    budget: Arc<Budget>,
}

/// One bank of one minion.
pub(super) struct Stored {
    /// `None` where the master has nothing cached.
    pub value: Option<Value>,
    /// Whether it stays the same until its file changes: it does not expire, and was not skipped
    /// for an error.
    pub is_lasting: bool,
}

/// What to remove of a minion's cached data.
#[derive(Clone, Copy)]
pub(crate) enum Clearing<'a> {
    Bank(Bank),
    Mine,
    MineFunction(&'a str),
}

impl Bank {
    fn name(self) -> &'static str {
        match self {
            Self::Grains => "grains",
            Self::Pillar => "pillar",
        }
    }
}

impl MinionData {
    pub(super) fn new(master: &Master, since: Instant, budget: Arc<Budget>) -> Self {
        Self {
            settings: master.settings(),
            release: master.release(),
            fetched: None,
            tested: None,
            verdicts: Arc::clone(&master.verdicts),
            since,
            budget,
        }
    }

    /// Has no data, and reads no file.
    pub(super) fn empty(master: &Master) -> Self {
        Self { fetched: Some(Arc::default()), ..Self::new(master, Instant::now(), Arc::default()) }
    }

    /// For work that began at this earlier time, and need not see what has changed after it.
    pub fn current_at(self, since: Instant) -> Self {
        Self { since, ..self }
    }

    pub(super) fn release(&self) -> Release {
        self.release
    }

    pub(super) fn since(&self) -> Instant {
        self.since
    }

    /// Shared by all matching by this data.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// `None` unless the data comes from the files.
    pub(super) fn synced_verdicts(&self) -> Option<&VerdictCache> {
        (self.fetched.is_none() && self.is_in_files()).then(|| {
            let layout =
                || Layout { cachedir: self.settings.cachedir.clone(), release: self.release };
            self.verdicts.sync(layout, self.since);
            &*self.verdicts
        })
    }

    pub fn with_external(self, external: &ExternalData) -> Self {
        let release = external.tested.as_ref().map_or(self.release, |tested| tested.release);
        Self { fetched: external.cached.clone(), tested: external.tested.clone(), release, ..self }
    }

    /// Whether this reflects the master's cache, so that missing data really is missing there.
    pub fn is_readable(&self) -> bool {
        self.is_in_files() || self.fetched.is_some()
    }

    /// Whether the files are what the master uses; old ones remain when a setting changes.
    pub fn is_in_files(&self) -> bool {
        self.settings.keeps_minion_data_in_files()
    }

    fn file(&self, bank: Bank, id: &str) -> Option<PathBuf> {
        let path = match self.release {
            Release::Before3008 => format!("minions/{id}/data.p"),
            Release::Since3008 => format!("{}/{id}.p", bank.name()),
        };
        (self.is_in_files() && is_file_name(id)).then(|| self.settings.cachedir.join(path))
    }

    pub fn is_cached(&self, id: &str) -> bool {
        if let Some(fetched) = &self.fetched {
            return fetched.get(id).is_some_and(|minion| minion.grains.is_some());
        }
        self.file(Bank::Grains, id).is_some_and(|file| file.exists())
    }

    /// When the minion last had its grains cached, which it does with each pillar refresh.
    pub fn refreshed_at(&self, id: &str) -> Option<Timestamp> {
        if let Some(fetched) = &self.fetched {
            return Timestamp::from_second(fetched.get(id)?.updated?).ok();
        }
        self.file(Bank::Grains, id)?.metadata().ok()?.modified().ok()?.try_into().ok()
    }

    /// The addresses in a minion's grains; none if nothing is cached.
    pub fn addresses(&self, id: &str) -> io::Result<Vec<IpAddr>> {
        Ok(addresses(&self.read(Bank::Grains, id)?.unwrap_or_default()).collect())
    }

    /// `None` where the master has nothing cached.
    pub fn read(&self, bank: Bank, id: &str) -> io::Result<Option<Value>> {
        if let Some(fetched) = &self.fetched {
            return Ok(fetched.get(id).and_then(|minion| match bank {
                Bank::Grains => minion.grains.clone(),
                Bank::Pillar => minion.pillar.clone(),
            }));
        }
        let Some(file) = self.file(bank, id) else { return Ok(None) };
        Ok(read_packed(&file)?.and_then(|stored| self.take_bank(bank, stored)))
    }

    fn take_bank(&self, bank: Bank, mut stored: Value) -> Option<Value> {
        match self.release {
            Release::Before3008 => stored.get_mut(bank.name()).map(Value::take),
            Release::Since3008 => unwrap_expiring(stored),
        }
    }

    pub(super) fn read_for_matching(&self, bank: Bank, id: &str) -> io::Result<Stored> {
        let Some(file) = self.file(bank, id).filter(|_| self.fetched.is_none()) else {
            return Ok(Stored { value: self.read(bank, id)?, is_lasting: false });
        };
        #[cfg(test)]
        self.verdicts.reads.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let stored = read_packed(&file)?;
        let is_lasting = match &stored {
            Some(stored) => stored.get("_expires").is_none_or(Value::is_null),
            None => matches!(file.try_exists(), Ok(false)),
        };
        Ok(Stored { value: stored.and_then(|stored| self.take_bank(bank, stored)), is_lasting })
    }

    /// [`Self::read`] as JSON text. Empty data also gives `None`.
    pub fn read_json(&self, bank: Bank, id: &str) -> io::Result<Option<String>> {
        let Some(file) = self.file(bank, id) else { return Ok(None) };
        let Ok(bytes) = fs::read(file) else { return self.read_json_via_value(bank, id) };
        let stored = pack::decode_exact(&bytes).unwrap_or(ValueRef::Nil);
        let data = match self.release {
            Release::Before3008 => pack::field(&stored, bank.name()),
            Release::Since3008 => pack::field(&stored, "_expires").is_none().then_some(&stored),
        };
        match data {
            Some(data @ ValueRef::Map(pairs)) => {
                Ok((!pairs.is_empty()).then(|| python::json(&pack::AsJson(data))))
            }
            _ => self.read_json_via_value(bank, id),
        }
    }

    /// The slow path of [`Self::read_json`], for a file that is absent, damaged or unusual.
    fn read_json_via_value(&self, bank: Bank, id: &str) -> io::Result<Option<String>> {
        Ok(self.read(bank, id)?.filter(python::truthy).map(|data| python::json(&data)))
    }

    /// The ids that the master counts as cached, sorted. On 3008 those are the ids with grains.
    pub fn ids(&self) -> io::Result<Vec<String>> {
        let (bank, suffix) = match self.release {
            Release::Before3008 => ("minions", ""),
            Release::Since3008 => ("grains", ".p"),
        };
        let entries = disk::entries(&self.settings.cachedir.join(bank))?;
        let ids = entries.iter().filter_map(|(name, _)| name.strip_suffix(suffix));
        let mut ids: Vec<_> = ids.map(String::from).collect();
        ids.sort();
        Ok(ids)
    }

    fn mine_file(&self, id: &str) -> Option<PathBuf> {
        let path = match self.release {
            Release::Before3008 => format!("minions/{id}/mine.p"),
            Release::Since3008 => format!("mine/{id}.p"),
        };
        (self.is_in_files() && is_file_name(id)).then(|| self.settings.cachedir.join(path))
    }

    /// The entries by function, as stored: one with an access rule is still wrapped.
    pub fn mine(&self, id: &str) -> io::Result<Map> {
        let stored = self.mine_file(id).map(|file| read_packed(&file)).transpose()?.flatten();
        Ok(if let Some(Value::Object(entries)) = stored { entries } else { Map::new() })
    }

    pub fn clear(&self, id: &str, what: Clearing) -> io::Result<()> {
        let file = match what {
            Clearing::Bank(bank) => self.file(bank, id),
            Clearing::Mine | Clearing::MineFunction(_) => self.mine_file(id),
        };
        let Some(file) = file else { return Ok(()) };
        let is_true = |value: &ValueRef| python::truthy(&pack::to_json(value));
        match what {
            // Grains and pillar share a file, which goes when neither is left.
            Clearing::Bank(bank) if self.release == Release::Before3008 => {
                let other = if bank == Bank::Grains { Bank::Pillar } else { Bank::Grains };
                if retain(&file, |name, value| name == other.name() && is_true(value))? == 0 {
                    unless_absent(fs::remove_file(&file))?;
                }
            }
            // Salt leaves an entry whose value is false or empty.
            Clearing::MineFunction(function) => {
                retain(&file, |name, value| name != function || !is_true(value))?;
            }
            _ => drop(unless_absent(fs::remove_file(&file))?),
        }
        Ok(())
    }

    /// Drops the data of every id that is not in `keyed`. 3008 leaves the mine.
    pub(super) fn drop_all_but(&self, keyed: &HashSet<&str>) -> io::Result<()> {
        let banks: &[&str] = match self.release {
            Release::Before3008 => &["minions"],
            Release::Since3008 => &["grains", "pillar"],
        };
        for bank in banks.iter().map(|bank| self.settings.cachedir.join(bank)) {
            for (name, kind) in disk::entries(&bank)? {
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

/// Rewrites a stored map with the pairs that pass, in their exact types, and counts those.
fn retain(file: &Path, keeps: impl Fn(&str, &ValueRef) -> bool) -> io::Result<usize> {
    let bytes = unless_absent(fs::read(file))?.unwrap_or_default();
    let Ok(ValueRef::Map(mut pairs)) = pack::decode_exact(&bytes) else { return Ok(0) };
    let before = pairs.len();
    pairs.retain(|(name, value)| keeps(&python::text(&pack::to_json(name)), value));
    let kept = pairs.len();
    if kept < before {
        disk::write(file, &pack::encode_exact(&ValueRef::Map(pairs)), 0o600)?;
    }
    Ok(kept)
}

/// 3008 may wrap a cached value with the time when it stops counting.
pub(in crate::salt) fn unwrap_expiring(mut stored: Value) -> Option<Value> {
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
