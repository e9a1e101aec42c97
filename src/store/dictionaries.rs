//! The dictionaries that similar state runs share, so that what they have in common is stored once.
//!
//! A dictionary is a copy of one job's return, so it must go when that job's data is deleted, and
//! must not outlive the job by much.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use memchr::{memchr, memmem};
use parking_lot::Mutex;

use super::database::Transaction;
use super::sql::sql;
use super::{Store, StoreError};
use crate::compression::{self, SplitRun};
use crate::model::Jid;

/// A dictionary serves the jobs that started within this time of its own.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// A smaller run has little to share, and a larger one is rare and slow to index.
const TEMPLATE_BYTES: std::ops::Range<usize> = 4 << 10..2 << 20;
/// About 400 dictionaries of 300 states.
const CACHED_BYTES: usize = 4 << 20;
/// The share of a run's states that a dictionary must have to be used, and to end the search.
const USABLE_SHARE: f64 = 0.7;
const BEST_SHARE: f64 = 0.95;
const STATE_ID: &[u8] = br#""__id__":""#;

pub(super) struct Dictionary {
    pub id: i64,
    jid: String,
    started_at: Timestamp,
    /// Hashes of its states' ids, sorted.
    state_ids: Vec<u32>,
    template_compressed: Vec<u8>,
}

fn state_ids(template: &[u8]) -> Vec<u32> {
    let ids = memmem::find_iter(template, STATE_ID).map(|found| {
        let rest = &template[found + STATE_ID.len()..];
        let mut hasher = DefaultHasher::new();
        rest[..memchr(b'"', rest).unwrap_or(0)].hash(&mut hasher);
        hasher.finish() as u32
    });
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids
}

impl Dictionary {
    fn share_of(&self, wanted: &[u32]) -> f64 {
        let known = wanted.iter().filter(|id| self.state_ids.binary_search(id).is_ok());
        known.count() as f64 / wanted.len().max(1) as f64
    }

    fn bytes(&self) -> usize {
        self.template_compressed.len() + size_of_val(&self.state_ids[..])
    }
}

/// The stored dictionaries that this gateway made and may use again, the last used first.
#[derive(Default)]
pub(super) struct DictionaryCache(Mutex<VecDeque<Arc<Dictionary>>>);

impl DictionaryCache {
    fn forget(&self, is_gone: impl Fn(&Dictionary) -> bool) {
        self.0.lock().retain(|dictionary| !is_gone(dictionary));
    }
}

/// Chooses and makes the dictionaries for one transaction's returns, which are all of one job.
pub(super) struct DictionaryChoice {
    jid: String,
    /// `None` for a jid without a time, whose returns get no dictionary.
    started_at: Option<Timestamp>,
    candidates: Vec<Arc<Dictionary>>,
    /// Each dictionary that was chosen, with its template.
    chosen: Vec<(Arc<Dictionary>, Vec<u8>)>,
    new_ids: HashSet<i64>,
}

impl DictionaryChoice {
    /// The run's frame, and the id of the dictionary that reading it takes.
    pub fn compress(&mut self, run: &SplitRun) -> (Vec<u8>, Option<i64>) {
        match self.choose(run) {
            Some((dictionary, template)) => (run.compress(template), Some(dictionary.id)),
            None => (run.compress(&[]), None),
        }
    }

    fn choose(&mut self, run: &SplitRun) -> Option<&(Arc<Dictionary>, Vec<u8>)> {
        let started_at = self.started_at?;
        let state_ids = state_ids(&run.template);
        if state_ids.is_empty() || !TEMPLATE_BYTES.contains(&run.template.len()) {
            return None;
        }
        let dictionary = self.most_similar(&state_ids).unwrap_or_else(|| {
            let new = Arc::new(Dictionary {
                id: rand::random(),
                jid: self.jid.clone(),
                started_at,
                state_ids,
                template_compressed: compression::compress_bytes(&run.template, &[]),
            });
            self.new_ids.insert(new.id);
            self.candidates.insert(0, Arc::clone(&new));
            new
        });
        if !self.chosen.iter().any(|(chosen, _)| chosen.id == dictionary.id) {
            let template = compression::decompress_bytes(&dictionary.template_compressed, &[]);
            self.chosen.push((Arc::clone(&dictionary), template.ok()?));
        }
        self.chosen.iter().find(|(chosen, _)| chosen.id == dictionary.id)
    }

    fn most_similar(&self, state_ids: &[u32]) -> Option<Arc<Dictionary>> {
        let mut best = None;
        let mut best_share = USABLE_SHARE;
        for candidate in &self.candidates {
            let share = candidate.share_of(state_ids);
            if share > best_share {
                best = Some(candidate);
                best_share = share;
            }
            if share >= BEST_SHARE {
                break;
            }
        }
        best.cloned()
    }
}

impl Store {
    pub(super) fn choose_dictionaries(&self, jid: &str) -> DictionaryChoice {
        let started_at = Jid::parse(jid).map(|jid| jid.time());
        let is_near = |dictionary: &&Arc<Dictionary>| {
            started_at.is_some_and(|time| time.duration_until(dictionary.started_at).abs() < WINDOW)
        };
        DictionaryChoice {
            jid: jid.into(),
            started_at,
            candidates: self.dictionaries.0.lock().iter().filter(is_near).cloned().collect(),
            chosen: Vec::new(),
            new_ids: HashSet::new(),
        }
    }

    /// Stores the new dictionaries. False if an older one has been retired or removed meanwhile:
    /// the returns must then be compressed again.
    pub(super) async fn save_dictionaries(
        &self,
        transaction: &mut Transaction,
        choice: &DictionaryChoice,
    ) -> Result<bool, StoreError> {
        for (dictionary, _) in &choice.chosen {
            if choice.new_ids.contains(&dictionary.id) {
                let insert =
                    sql("INSERT INTO return_dictionaries (id, jid, retired, template_compressed)
                    VALUES ($1, $2, FALSE, $3)");
                let insert = insert.bind(dictionary.id).bind(&dictionary.jid);
                insert
                    .bind(Some(dictionary.template_compressed.clone()))
                    .run(&mut *transaction)
                    .await?;
                continue;
            }
            // On PostgreSQL, the lock makes a retirement wait for this commit, and so see its rows.
            let select = sql("SELECT id FROM return_dictionaries WHERE id = $1 AND NOT retired");
            let is_postgres = matches!(self.database, super::Database::Postgres(_));
            let select = select.then(if is_postgres { " FOR SHARE" } else { "" });
            if select.bind(dictionary.id).value::<i64>(&mut *transaction).await?.is_none() {
                self.dictionaries.forget(|cached| cached.id == dictionary.id);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Offers the dictionaries to later saves. Call it once they are committed.
    pub(super) fn cache_dictionaries(&self, choice: DictionaryChoice) {
        let mut cache = self.dictionaries.0.lock();
        for (dictionary, _) in choice.chosen {
            cache.retain(|cached| cached.id != dictionary.id);
            cache.push_front(dictionary);
        }
        let mut bytes = 0;
        cache.retain(|dictionary| {
            bytes += dictionary.bytes();
            bytes <= CACHED_BYTES
        });
    }

    /// The compressed templates of these dictionaries, by id.
    pub(super) async fn read_dictionaries(
        &self,
        ids: HashSet<i64>,
    ) -> Result<HashMap<i64, Vec<u8>>, StoreError> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let select = sql("SELECT id, template_compressed FROM return_dictionaries WHERE TRUE");
        Ok(select.and_in("id", ids).all(&self.database).await?.into_iter().collect())
    }

    /// Marks the dictionaries that were taken from this job, for
    /// [`Self::replace_retired_dictionaries`].
    pub(super) async fn retire_dictionaries(
        &self,
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        self.dictionaries.forget(|dictionary| dictionary.jid == jid);
        let retire = sql("UPDATE return_dictionaries SET retired = TRUE WHERE jid = $1");
        retire.bind(jid).run(transaction).await.map(drop)
    }

    /// Removes the dictionaries that no return uses, and forgets those that are gone or retired.
    pub(super) async fn drop_unused_dictionaries(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM return_dictionaries WHERE NOT EXISTS
            (SELECT 1 FROM results WHERE return_dictionary = return_dictionaries.id)");
        delete.run(&self.database).await?;
        let cached: HashSet<_> = self.dictionaries.0.lock().iter().map(|it| it.id).collect();
        if !cached.is_empty() {
            let select = sql("SELECT id FROM return_dictionaries WHERE NOT retired");
            let usable: Vec<i64> =
                select.and_in("id", cached.clone()).column(&self.database).await?;
            self.dictionaries.forget(|it| cached.contains(&it.id) && !usable.contains(&it.id));
        }
        Ok(())
    }
}
