//! Rewrites stored returns: to compress those of 0.1.0, to thin them, or to free them of a dictionary.
//!
//! Each page of a job's results is one transaction, so the work can be killed at any point, and
//! readers always find every return in one form or the other.

use super::results::{INSERT_RESULTS, STORED_BYTES, offload};
use super::sql::sql;
use super::{ResultRow, Store, StoreError};
use crate::background::boxed;
use crate::compression::SHORTEST_COMPRESSED;
use crate::json;
use crate::model::StateRun;

const PAGE_ROWS: usize = 200;
const PAGE_BYTES: usize = 4 << 20;
const CONVERTED_AT_ONCE: u32 = 200;

fn thin(row: &mut ResultRow) {
    let thinned = match row.states {
        Some(counts) if counts.is_clean() => Some("{}".to_owned()),
        _ => (row.return_json.as_deref().and_then(|json| json::parse(json).ok()))
            .and_then(|value| Some(StateRun::parse(&value)?.thinned().to_string())),
    };
    if thinned.is_some() {
        row.return_json = thinned;
        row.thinned = true;
    }
}

impl Store {
    /// Compresses the returns that 0.1.0 stored, newest first, and counts the jobs.
    pub async fn convert_returns(&self) -> Result<usize, StoreError> {
        let mut converted = 0;
        loop {
            let jids = sql("SELECT jid FROM jobs WHERE NOT converted ORDER BY jid DESC LIMIT $1");
            let jids: Vec<String> = jids.bind(CONVERTED_AT_ONCE).column(&self.database).await?;
            if jids.is_empty() {
                return Ok(converted);
            }
            let large = |columns: &str| {
                let select =
                    format!("SELECT {columns} FROM results WHERE octet_length(return_json) >= $1");
                sql(select).bind(SHORTEST_COMPRESSED as i64)
            };
            let with_large = large("DISTINCT jid").and_in("jid", &jids).then(" ORDER BY jid DESC");
            for jid in with_large.column::<String>(&self.database).await? {
                let returns = large("jid, minion").and_in("jid", [&jid]).then(" ORDER BY minion");
                self.rewrite_by_job(returns.all(&self.database).await?).await?;
            }
            let mark = sql("UPDATE jobs SET converted = TRUE WHERE TRUE").and_in("jid", &jids);
            mark.run(&self.database).await?;
            converted += jids.len();
        }
    }

    pub(super) async fn is_converted(&self) -> Result<bool, StoreError> {
        let select = sql("SELECT jid FROM jobs WHERE NOT converted LIMIT 1");
        Ok(select.value::<String>(&self.database).await?.is_none())
    }

    /// Compresses anew the returns that use a retired dictionary, and removes it. False if there
    /// was none.
    pub async fn replace_retired_dictionaries(&self) -> Result<bool, StoreError> {
        boxed(async move {
        let retired = sql("SELECT id FROM return_dictionaries WHERE retired");
        let retired: Vec<i64> = retired.column(&self.database).await?;
        for &id in &retired {
            let users =
                "SELECT jid, minion FROM results WHERE return_dictionary = $1 ORDER BY jid, minion";
            self.rewrite_by_job(sql(users).bind(id).all(&self.database).await?).await?;
            sql("DELETE FROM return_dictionaries WHERE id = $1")
                .bind(id)
                .run(&self.database)
                .await?;
        }
        Ok(!retired.is_empty())
}).await
    }

    /// Drops the unchanged states of a job's runs, and gives the bytes that this frees.
    pub(super) async fn thin_job(&self, jid: &str) -> Result<i64, StoreError> {
        let minions = sql("SELECT minion FROM results
            WHERE jid = $1 AND return_digest IS NOT NULL AND NOT thinned
                AND states_total > states_failed + states_changed + states_would_change
            ORDER BY minion");
        let minions: Vec<String> = minions.bind(jid).column(&self.database).await?;
        let freed =
            match self.rewrite(jid, minions.iter().map(String::as_str).collect(), thin).await {
                // A damaged return must not keep every later job from its turn.
                Err(StoreError::Return(error)) => {
                    tracing::error!(jid, %error, "a job cannot be thinned");
                    0
                }
                other => other?,
            };
        let mark = sql("UPDATE jobs SET thinnable = FALSE WHERE jid = $1");
        mark.bind(jid).run(&self.database).await?;
        Ok(freed)
    }

    /// Encodes these returns again as they are. Each is a jid and a minion, sorted within its job.
    async fn rewrite_by_job(&self, returns: Vec<(String, String)>) -> Result<(), StoreError> {
        for of_job in returns.chunk_by(|one, next| one.0 == next.0) {
            let minions = of_job.iter().map(|(_, minion)| minion.as_str()).collect();
            self.rewrite(&of_job[0].0, minions, |_| {}).await?;
        }
        Ok(())
    }

    /// Edits the results of these minions, which are sorted. Gives the bytes that this frees.
    async fn rewrite(
        &self,
        jid: &str,
        minions: Vec<&str>,
        edit: fn(&mut ResultRow),
    ) -> Result<i64, StoreError> {
        let mut left = &minions[..];
        let mut freed = 0;
        while !left.is_empty() {
            let asked = &left[..left.len().min(PAGE_ROWS)];
            let page = self.dated_results(jid, asked, PAGE_BYTES).await?;
            let finished = match page.last() {
                Some((last, _)) => asked.partition_point(|minion| **minion <= *last.minion),
                None => asked.len(),
            };
            if let Some(bytes) = self.rewrite_page(jid, page, edit).await? {
                freed += bytes;
                left = &left[finished..];
            }
        }
        Ok(freed)
    }

    /// `None`, with nothing written, if a row or a dictionary has changed since it was read.
    async fn rewrite_page(
        &self,
        jid: &str,
        page: Vec<(ResultRow, f64)>,
        edit: fn(&mut ResultRow),
    ) -> Result<Option<i64>, StoreError> {
        let page = page.into_iter().filter(|(row, _)| row.return_json.is_some());
        let (mut rows, dates): (Vec<_>, Vec<_>) = page.unzip();
        let were_thinned: Vec<_> = rows.iter().map(|row| row.thinned).collect();
        let editing = offload(true, move || {
            rows.iter_mut().for_each(edit);
            rows
        });
        let mut encoded = self.encode_results(jid, editing.await?).await?;
        let mut transaction = self.database.begin().await?;
        // This locks the job's row, so a save or a deletion comes wholly before or after.
        let lock = sql("UPDATE jobs SET bytes = bytes WHERE jid = $1 RETURNING data_deleted");
        if lock.bind(jid).value(&mut transaction).await? != Some(false) {
            return Ok(Some(0));
        }
        if let Some(dictionaries) = &encoded.dictionaries
            && !self.save_dictionaries(&mut transaction, dictionaries).await?
        {
            return Ok(None);
        }
        let mut freed = 0;
        for ((row, date), was_thinned) in encoded.rows.iter_mut().zip(dates).zip(were_thinned) {
            // Not an update: SQLite gives back the space of a row that is deleted, and not of one
            // that shrinks.
            let delete = sql(format!(
                "DELETE FROM results WHERE jid = $1 AND minion = $2 AND updated_at = $3 AND thinned = $4
                 RETURNING CAST({STORED_BYTES} AS BIGINT), master, serial"
            ));
            let delete = delete.bind(jid).bind(&row.minion).bind(date).bind(was_thinned);
            let old: Option<(i64, Option<String>, Option<i64>)> =
                delete.first(&mut transaction).await?;
            let Some((old_bytes @ 1.., master, serial)) = old else { return Ok(None) };
            row.updated_at = date;
            row.serial = serial;
            let insert = sql(INSERT_RESULTS).then_rows([row.values(jid, master.as_deref())]);
            insert.run(&mut transaction).await?;
            freed += old_bytes - row.stored_bytes() as i64;
        }
        let update =
            sql("UPDATE jobs SET bytes = bytes - $2, thinnable = thinnable OR $3 WHERE jid = $1");
        let is_thinnable = encoded.rows.iter().any(|row| row.is_thinnable());
        update.bind(jid).bind(freed).bind(is_thinnable).run(&mut transaction).await?;
        transaction.commit().await?;
        encoded.committed(self);
        Ok(Some(freed))
    }
}
