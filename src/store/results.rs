//! A job's result on each minion. Callers give and get a return as JSON; it is stored compressed.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;

use super::database::Transaction;
use super::dictionaries::DictionaryChoice;
use super::history::ROW_BYTES;
use super::sql::{Param, per_statement, sql};
use super::{MinionRuns, Store, StoreError, minion_of, now};
use crate::background::boxed;
use crate::compression::{self, SHORTEST_COMPRESSED, SplitRun};
use crate::json;
use crate::model::status::RunReport;
use crate::model::{LONGEST_ID, Outcome, STATE_KEY_SEPARATOR, StateCounts, StateRun};

/// Results in one statement.
const SAVE_CHUNK: usize = 128;
/// The low bits of a serial, which count the results of one save.
const SERIAL_BITS: u32 = 24;
/// For rows of [`EncodedResult::values`].
pub(super) const INSERT_RESULTS: &str = "INSERT INTO results (jid, minion, outcome, reason, retcode, pid,
    truncated, updated_at, master, states_total, states_failed, states_changed, states_would_change,
    thinned, return_json, return_bytes, return_digest, return_dictionary, return_compressed, serial) VALUES";
const SET_RETURN: &str = "states_total = excluded.states_total, states_failed = excluded.states_failed,
    states_changed = excluded.states_changed, states_would_change = excluded.states_would_change,
    thinned = excluded.thinned, return_json = excluded.return_json, return_bytes = excluded.return_bytes,
    return_digest = excluded.return_digest, return_dictionary = excluded.return_dictionary,
    return_compressed = excluded.return_compressed";
pub(super) const CLEAR_RETURN: &str = "thinned = FALSE, return_json = NULL, return_bytes = NULL,
    return_digest = NULL, return_dictionary = NULL, return_compressed = NULL";
/// What a row's return takes in the database.
pub(super) const STORED_BYTES: &str =
    "coalesce(octet_length(return_compressed), octet_length(return_json), 0)";

#[derive(Clone)]
pub(crate) struct ResultRow {
    /// In a row that is read, the result's key: see [`ResultRow::minion_id`].
    pub minion: String,
    /// The master whose gateway stored it. A save ignores this field.
    pub master: Option<String>,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub retcode: Option<i64>,
    pub pid: Option<i64>,
    pub truncated: bool,
    pub return_json: Option<String>,
    /// Set for a state run. Thinning does not change it.
    pub states: Option<StateCounts>,
    /// Whether the return has lost its unchanged states.
    pub thinned: bool,
    pub precedence: Precedence,
    /// What it means for the minion's status. Empty in a row that is read.
    pub reports: Vec<RunReport>,
}

impl ResultRow {
    pub fn minion_id(&self) -> &str {
        minion_of(&self.minion, self.master.as_deref())
    }
}

/// Which stored result a new one replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Precedence {
    /// Replaces nothing: it only says that the minion is expected.
    Placeholder,
    /// Replaces anything but a return. Only a return replaces `lost`, and `pending` replaces only
    /// `pending` or `running`.
    #[default]
    Normal,
    /// Replaces any result.
    Override,
}

impl Precedence {
    /// The end of the statement that adds results.
    fn on_conflict(self) -> String {
        let condition = match self {
            Self::Placeholder => return " ON CONFLICT DO NOTHING".into(),
            Self::Normal => {
                "results.outcome NOT IN ('succeeded', 'failed')
                AND (results.outcome <> 'lost' OR excluded.outcome IN ('succeeded', 'failed'))
                AND (excluded.outcome <> 'pending' OR results.outcome IN ('pending', 'running'))
                AND (results.outcome <> excluded.outcome
                    OR (results.outcome IN ('pending', 'running') AND results.reason <> excluded.reason))"
            }
            Self::Override => {
                "results.outcome <> excluded.outcome
                OR results.reason IS DISTINCT FROM excluded.reason
                OR results.retcode IS DISTINCT FROM excluded.retcode
                OR results.return_json IS DISTINCT FROM excluded.return_json
                OR results.return_digest IS DISTINCT FROM excluded.return_digest"
            }
        };
        format!(
            " ON CONFLICT (jid, minion) DO UPDATE SET outcome = excluded.outcome, reason = excluded.reason,
                 retcode = excluded.retcode, pid = coalesce(excluded.pid, results.pid), truncated = excluded.truncated,
                 updated_at = excluded.updated_at, serial = excluded.serial, {SET_RETURN}
             WHERE {condition}"
        )
    }
}

/// A result as a row holds it.
#[derive(sqlx::FromRow)]
pub(super) struct EncodedResult {
    pub minion: String,
    /// Set if its key is not its minion's id.
    #[sqlx(skip)]
    pub longer_key: Option<String>,
    master: Option<String>,
    pub serial: Option<i64>,
    outcome: Outcome,
    reason: Option<String>,
    retcode: Option<i64>,
    pid: Option<i64>,
    truncated: bool,
    pub updated_at: f64,
    states_total: Option<i64>,
    states_failed: Option<i64>,
    states_changed: Option<i64>,
    states_would_change: Option<i64>,
    thinned: bool,
    return_json: Option<String>,
    return_bytes: Option<i64>,
    return_digest: Option<i64>,
    return_dictionary: Option<i64>,
    return_compressed: Option<Vec<u8>>,
    #[sqlx(skip)]
    precedence: Precedence,
    #[sqlx(skip)]
    reports: Vec<RunReport>,
}

impl EncodedResult {
    fn new(row: ResultRow, dictionaries: &mut DictionaryChoice) -> Self {
        let count = |of: fn(StateCounts) -> u32| row.states.map(|counts| of(counts).into());
        let large = row.return_json.as_deref().filter(|json| json.len() >= SHORTEST_COMPRESSED);
        let compressed = large.map(|json| match SplitRun::of(json) {
            // A thinned run is kept long after the whole ones, and would keep their dictionary.
            Some(run) if !row.thinned => dictionaries.compress(&run),
            _ => (compression::compress(json), None),
        });
        let (return_compressed, dictionary) = compressed.unzip();
        Self {
            states_total: count(|counts| counts.total),
            states_failed: count(|counts| counts.failed),
            states_changed: count(|counts| counts.changed),
            states_would_change: count(|counts| counts.would_change),
            return_bytes: large.map(|json| json.len() as i64),
            return_digest: large.map(compression::digest),
            return_dictionary: dictionary.flatten(),
            return_json: row.return_json.filter(|_| return_compressed.is_none()),
            return_compressed,
            minion: row.minion,
            longer_key: None,
            master: row.master,
            serial: None,
            outcome: row.outcome,
            reason: row.reason,
            retcode: row.retcode,
            pid: row.pid,
            truncated: row.truncated,
            updated_at: now(),
            thinned: row.thinned,
            precedence: row.precedence,
            reports: row.reports,
        }
    }

    fn states(&self) -> Option<StateCounts> {
        let count = |column: Option<i64>| column?.try_into().ok();
        Some(StateCounts {
            total: count(self.states_total)?,
            failed: count(self.states_failed)?,
            changed: count(self.states_changed)?,
            would_change: count(self.states_would_change)?,
        })
    }

    fn decode(self, template: &[u8]) -> io::Result<ResultRow> {
        // A return that 0.1.0 stored has no counts until it is converted, and a small one never.
        let states = self.states().or_else(|| {
            let json = self.return_json.as_ref().filter(|it| it.contains(STATE_KEY_SEPARATOR))?;
            Some(StateRun::parse(&json::parse(json).ok()?)?.counts())
        });
        let return_json = match &self.return_compressed {
            Some(frame) => Some(compression::decompress(frame, template)?),
            None => self.return_json,
        };
        Ok(ResultRow {
            minion: self.minion,
            master: self.master,
            outcome: self.outcome,
            reason: self.reason,
            retcode: self.retcode,
            pid: self.pid,
            truncated: self.truncated,
            return_json,
            states,
            thinned: self.thinned,
            precedence: self.precedence,
            reports: self.reports,
        })
    }

    fn key(&self) -> &str {
        self.longer_key.as_ref().unwrap_or(&self.minion)
    }

    pub fn values(&self, jid: &str, master: Option<&str>) -> Vec<Param> {
        vec![
            jid.into(),
            self.key().into(),
            self.outcome.into(),
            (&self.reason).into(),
            self.retcode.into(),
            self.pid.into(),
            self.truncated.into(),
            self.updated_at.into(),
            master.into(),
            self.states_total.into(),
            self.states_failed.into(),
            self.states_changed.into(),
            self.states_would_change.into(),
            self.thinned.into(),
            (&self.return_json).into(),
            self.return_bytes.into(),
            self.return_digest.into(),
            self.return_dictionary.into(),
            self.return_compressed.clone().into(),
            self.serial.into(),
        ]
    }

    fn runs(&self) -> MinionRuns<'_> {
        MinionRuns {
            minion: &self.minion,
            reports: &self.reports,
            replaces: self.precedence == Precedence::Override,
            arrived_at: self.updated_at,
            return_digest: self.return_digest.or_else(|| {
                self.return_json
                    .as_deref()
                    .filter(|_| !self.reports.is_empty())
                    .map(compression::digest)
            }),
        }
    }

    pub fn stored_bytes(&self) -> usize {
        let compressed = self.return_compressed.as_ref().map(Vec::len);
        compressed.or(self.return_json.as_ref().map(String::len)).unwrap_or(0)
    }

    pub fn is_thinnable(&self) -> bool {
        self.return_compressed.is_some()
            && !self.thinned
            && self.states().is_some_and(|counts| counts.unchanged() > 0)
    }

    /// Whether it has ended in a way that someone may look for later. A state function that gives
    /// no run did not render or did not start, whatever its retcode says.
    fn is_notable(&self, is_state_function: bool) -> bool {
        match self.outcome {
            Outcome::Succeeded => self.states().map_or(is_state_function, |it| !it.is_clean()),
            outcome => !outcome.is_open(),
        }
    }
}

/// One job's results, ready to be written.
pub(super) struct EncodedResults {
    pub rows: Vec<EncodedResult>,
    pub dictionaries: Option<DictionaryChoice>,
    has_dropped_returns: bool,
}

impl EncodedResults {
    /// Gives each a serial above those of the job's earlier saves.
    pub fn number(&mut self, earlier_saves: i64) {
        for (serial, row) in ((earlier_saves << SERIAL_BITS) + 1..).zip(&mut self.rows) {
            row.serial = Some(serial);
        }
    }

    pub fn drop_returns(&mut self) {
        self.dictionaries = None;
        self.has_dropped_returns = true;
        for row in &mut self.rows {
            row.return_json = None;
            row.return_bytes = None;
            row.return_digest = None;
            row.return_dictionary = None;
            row.return_compressed = None;
            row.reports.iter_mut().for_each(RunReport::drop_text);
        }
    }

    pub fn committed(self, store: &Store) {
        if let Some(dictionaries) = self.dictionaries {
            store.cache_dictionaries(dictionaries);
        }
    }
}

/// Does the work on a blocking thread if it is heavy.
pub(super) async fn offload<T: Send + 'static>(
    is_heavy: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    match is_heavy {
        true => tokio::task::spawn_blocking(work).await.map_err(|it| StoreError::Return(it.into())),
        false => Ok(work()),
    }
}

fn has_large_return(json: &Option<String>) -> bool {
    json.as_ref().is_some_and(|json| json.len() >= SHORTEST_COMPRESSED)
}

impl Store {
    pub(super) async fn encode_results(
        &self,
        jid: &str,
        rows: Vec<ResultRow>,
    ) -> Result<EncodedResults, StoreError> {
        let mut dictionaries = self.choose_dictionaries(jid);
        let is_heavy = rows.iter().any(|row| has_large_return(&row.return_json));
        let encoding = offload(is_heavy, move || {
            let rows = rows.into_iter().map(|row| EncodedResult::new(row, &mut dictionaries));
            EncodedResults {
                rows: rows.collect(),
                dictionaries: Some(dictionaries),
                has_dropped_returns: false,
            }
        });
        encoding.await
    }

    /// Adds or updates results, and gives the indexes of those that changed anything. `None` if a
    /// dictionary that they use has gone.
    pub(super) async fn save_results(
        &self,
        transaction: &mut Transaction,
        job: &super::JobRow,
        results: &EncodedResults,
    ) -> Result<Option<Vec<usize>>, StoreError> {
        boxed(async move {
            if let Some(dictionaries) = &results.dictionaries
                && !self.save_dictionaries(transaction, dictionaries).await?
            {
                return Ok(None);
            }
            let changed = self.upsert_results(transaction, &job.jid, &results.rows).await?;
            let rows = changed.iter().map(|index| &results.rows[*index]);
            let rows: Vec<_> = rows.filter(|row| row.outcome != Outcome::Pending).collect();
            for row in &rows {
                // A rollout counts a success without looking at the result again.
                if row.precedence == Precedence::Override && row.outcome != Outcome::Succeeded {
                    let correct = sql("UPDATE rollout_minions SET outcome = $3
                    WHERE jid = $1 AND minion = $2 AND outcome = 'succeeded'");
                    correct
                        .bind(&job.jid)
                        .bind(&row.minion)
                        .bind(row.outcome)
                        .run(&mut *transaction)
                        .await?;
                }
            }
            if !rows.is_empty() {
                let bytes: usize = rows.iter().map(|row| ROW_BYTES + row.stored_bytes()).sum();
                let is_state_function = job.function.starts_with("state.");
                let update = sql("UPDATE jobs SET bytes = bytes + $2, thinnable = thinnable OR $3,
                routine = routine AND NOT $4 WHERE jid = $1");
                let update = update.bind(&job.jid).bind(bytes as i64);
                let update = update.bind(rows.iter().any(|row| row.is_thinnable()));
                let update = update.bind(rows.iter().any(|row| row.is_notable(is_state_function)));
                update.run(&mut *transaction).await?;
            }
            let runs = changed.iter().map(|index| results.rows[*index].runs()).collect();
            self.record_runs(transaction, job, results.has_dropped_returns, runs).await?;
            Ok(Some(changed))
        })
        .await
    }

    async fn upsert_results(
        &self,
        transaction: &mut Transaction,
        jid: &str,
        results: &[EncodedResult],
    ) -> Result<Vec<usize>, StoreError> {
        // One statement may not touch a row twice, so choose one result for each minion: its first
        // return, or else its last result.
        let mut latest = HashMap::new();
        // Skip overlong ids. No real minion has one, and PostgreSQL's index would fail the whole save.
        for (index, result) in
            results.iter().enumerate().filter(|(_, one)| one.minion.len() <= LONGEST_ID)
        {
            let chosen = latest.entry(result.key().replace('\0', "\u{2400}")).or_insert(index);
            if !results[*chosen].outcome.is_return() {
                *chosen = index;
            }
        }
        let mut indexes: Vec<_> = latest.values().copied().collect();
        indexes.sort_unstable_by_key(|index| (results[*index].precedence as u8, *index));
        let alike =
            indexes.chunk_by(|one, next| results[*one].precedence == results[*next].precedence);
        let mut changed = Vec::new();
        let bytes_of = |index: &usize| results[*index].stored_bytes();
        for chunk in alike.flat_map(|alike| per_statement(alike, SAVE_CHUNK, bytes_of)) {
            let rows = chunk.iter().map(|index| results[*index].values(jid, self.master()));
            let on_conflict = results[chunk[0]].precedence.on_conflict();
            let upsert = sql(INSERT_RESULTS).then_rows(rows).then(&on_conflict);
            let minions: Vec<String> =
                upsert.then(" RETURNING minion").column(&mut *transaction).await?;
            changed.extend(minions.iter().filter_map(|minion| latest.get(minion)));
        }
        changed.sort_unstable();
        Ok(changed)
    }

    /// These minions' results, by id. The list ends early once its returns pass `most_bytes` of JSON.
    pub async fn results(
        &self,
        jid: &str,
        minions: &[&str],
        most_bytes: usize,
    ) -> Result<Vec<ResultRow>, StoreError> {
        let rows = self.dated_results(jid, minions, most_bytes).await?;
        Ok(rows.into_iter().map(|(row, _)| row).collect())
    }

    pub async fn result(&self, jid: &str, minion: &str) -> Result<Option<ResultRow>, StoreError> {
        boxed(async move { Ok(self.results(jid, &[minion], 0).await?.pop()) }).await
    }

    /// Like [`Self::results`], with the time at which each was saved.
    pub(super) async fn dated_results(
        &self,
        jid: &str,
        minions: &[&str],
        most_bytes: usize,
    ) -> Result<Vec<(ResultRow, f64)>, StoreError> {
        if minions.is_empty() {
            return Ok(Vec::new());
        }
        let select = || {
            sql("SELECT * FROM results WHERE jid = $1 AND minion IN (SELECT minion FROM (
                     SELECT minion, sum(coalesce(return_bytes, octet_length(return_json), 0))
                         OVER (ORDER BY minion ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
                     FROM results WHERE jid = $2")
                .bind(jid)
                .bind(jid)
                .and_in("minion", minions.iter().copied())
                .then_if(") AS sizes WHERE coalesce(earlier, 0) <= ?)", Some(most_bytes as i64))
                .then(" ORDER BY minion")
        };
        let mut rows: Vec<EncodedResult> = select().all(&self.database).await?;
        let used = |rows: &[EncodedResult]| -> HashSet<i64> {
            rows.iter().filter_map(|row| row.return_dictionary).collect()
        };
        let mut dictionaries = self.read_dictionaries(used(&rows)).await?;
        if dictionaries.len() < used(&rows).len() {
            // The rows were rewritten between the two reads, and their dictionary has gone.
            rows = select().all(&self.database).await?;
            dictionaries = self.read_dictionaries(used(&rows)).await?;
        }
        let is_heavy = rows
            .iter()
            .any(|it| it.return_compressed.is_some() || has_large_return(&it.return_json));
        offload(is_heavy, move || decode_all(rows, &dictionaries))
            .await?
            .map_err(StoreError::Return)
    }

    /// The return with this digest, which only a compressed one has. `minion` is `None` for a
    /// runner or wheel call.
    pub async fn return_by_digest(
        &self,
        jid: &str,
        minion: Option<&str>,
        digest: i64,
    ) -> Result<DigestLookup, StoreError> {
        let select = sql("SELECT minion, outcome, return_digest FROM results WHERE jid = $1");
        let own = self.own_results(jid).await?;
        let key = minion.map(|minion| own.key(minion));
        let select = select.bind(jid).then_if(" AND minion = ?", key.as_ref()).then(" LIMIT 1");
        let found: Option<(String, Outcome, Option<i64>)> = select.first(&self.database).await?;
        Ok(match found {
            Some((minion, _, stored)) if stored == Some(digest) => {
                let json = self.result(jid, &minion).await?.and_then(|row| row.return_json);
                let json = json.filter(|json| compression::digest(json) == digest);
                json.map_or(DigestLookup::NotKept, DigestLookup::Found)
            }
            Some((_, outcome, _)) if outcome.is_return() => DigestLookup::NotKept,
            _ => DigestLookup::NoReturn,
        })
    }
}

pub(crate) enum DigestLookup {
    Found(String),
    /// The minion has returned, but the history has another value, a thinned one, or none.
    NotKept,
    NoReturn,
}

fn decode_all(
    rows: Vec<EncodedResult>,
    dictionaries: &HashMap<i64, Vec<u8>>,
) -> io::Result<Vec<(ResultRow, f64)>> {
    let mut templates = HashMap::from([(None, Vec::new())]);
    let decoded = rows.into_iter().map(|row| {
        let template = match templates.entry(row.return_dictionary) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let frame = place.key().and_then(|id| dictionaries.get(&id));
                let frame = frame.ok_or_else(|| io::Error::other("its dictionary is missing"))?;
                place.insert(compression::decompress_bytes(frame, &[])?)
            }
        };
        let updated_at = row.updated_at;
        Ok((row.decode(template)?, updated_at))
    });
    decoded.collect()
}
