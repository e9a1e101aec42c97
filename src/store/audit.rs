//! The audit trail's rows.

use std::ops::Range;

use serde_json::Value;

use super::ages::Dates;
use super::sql::{Param, Sql, sql};
use super::{Ages, Store, StoreError, function_filter, timestamp};
use crate::model::{Jid, RetentionClass};

pub(super) const ROWS_PER_CLASS: u32 = 1_000_000;
const SWEEP_CHUNK: u32 = 5000;
/// How many records one statement's text search covers.
const SCAN_WINDOW: u32 = if cfg!(test) { 150 } else { 5000 };
/// The fewest rows fetched at once, since the caller's filter may reject some.
const FEWEST_ROWS: usize = 64;
const HAS_TEXT: &str = " AND replace(json, ?, '') <> json";
/// Also passes records with a glob target and no list of minions, since the glob may match.
const MAY_HAVE_MINION: &str = r#" AND function IS NOT NULL
    AND (replace(json, ?, '') <> json OR json LIKE '%"target_type":"glob","minions":null%')"#;

/// A record as it is read back.
#[derive(sqlx::FromRow)]
pub(crate) struct AuditJson {
    pub id: String,
    pub json: String,
}

/// A record, with the fields that it can be looked up by.
pub(crate) struct AuditRow {
    pub id: String,
    pub at: f64,
    pub retention: RetentionClass,
    pub keys: AuditKeys,
    /// For a list of functions, the names joined by commas.
    pub function: Option<String>,
    pub json: String,
}

/// The columns that are looked up by their whole value.
#[derive(Default)]
pub(crate) struct AuditKeys {
    pub user: Option<String>,
    pub eauth: Option<String>,
    pub action: Option<String>,
    pub verdict: Option<String>,
    pub jid: Option<String>,
    pub request_id: Option<String>,
}

#[derive(Default)]
pub(crate) struct AuditFilter {
    pub keys: AuditKeys,
    /// A name or a glob.
    pub function: Option<String>,
    /// `minion`, `argument` and `api_key` have no column. The store only narrows by them, and the
    /// caller decides.
    pub minion: Option<String>,
    /// A part of an argument, or of a `keyword=value`.
    pub argument: Option<String>,
    pub api_key: Option<String>,
    pub without: Option<RetentionClass>,
    /// The masters whose records are left out. If there are any, so are those of forgotten masters.
    pub hidden_masters: Vec<String>,
}

impl AuditKeys {
    fn columns(&self) -> [(&'static str, &Option<String>); 6] {
        [
            ("user_name", &self.user),
            ("eauth", &self.eauth),
            ("action", &self.action),
            ("verdict", &self.verdict),
            ("jid", &self.jid),
            ("request_id", &self.request_id),
        ]
    }
}

impl AuditFilter {
    /// The records in a range of ids that pass the conditions on whole columns.
    fn select(&self, columns: &str, from: Option<&str>, before: Option<&str>) -> Sql {
        let all = sql(format!("SELECT {columns} FROM audit WHERE TRUE"));
        let select = self.keys.columns().into_iter().fold(all, |select, (column, value)| {
            select.then_if(&format!(" AND {column} = ?"), value.as_ref())
        });
        let select = self.hidden_masters.iter().fold(select, |select, master| {
            select.then_if(" AND coalesce(master, '') <> ?", Some(master))
        });
        let select = match self.hidden_masters.is_empty() {
            true => select,
            false => select.then(" AND (master IS NULL OR master IN (SELECT name FROM masters))"),
        };
        (select.then_if(" AND id >= ?", from).then_if(" AND id < ?", before))
            .then_if(" AND shelf <> ?", self.without)
    }

    /// Adds the text-search conditions. They are approximate, and let through some records that do
    /// not match.
    fn narrow(&self, select: Sql) -> Sql {
        let as_in_json = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        // The record has no `=` between a keyword and its value.
        let parts = self.argument.iter().flat_map(|text| text.split('='));
        let argument = parts.max_by_key(|part| part.len()).filter(|part| !part.is_empty());
        function_filter::narrow(select, self.function.as_deref())
            .then(if self.argument.is_some() { " AND function IS NOT NULL" } else { "" })
            .then_if(HAS_TEXT, argument.map(as_in_json).as_ref())
            .then_if(MAY_HAVE_MINION, self.minion.as_deref().map(as_in_json).as_ref())
            .then_if(HAS_TEXT, self.api_key.as_deref().map(as_in_json).as_ref())
    }
}

/// Ids begin with the time, and have the index that `at` lacks.
fn id_at(date: f64) -> Jid {
    Jid::at(timestamp(date.max(0.0)))
}

impl Store {
    /// A record with a known id replaces the earlier one. No id may come twice in `rows`.
    pub async fn add_audit_rows(&self, rows: &[AuditRow]) -> Result<(), StoreError> {
        let values = rows.iter().map(|row| {
            let head = [(&row.id).into(), row.at.into(), row.retention.into()];
            let keys = row.keys.columns().map(|(_, value)| Param::from(value));
            let tail = [(&row.function).into(), (&row.json).into(), self.master().into()];
            head.into_iter().chain(keys).chain(tail).collect()
        });
        let insert = sql(
            "INSERT INTO audit (id, at, shelf, user_name, eauth, action, verdict, jid, request_id, function, json, master) VALUES",
        );
        let upsert = insert.then_rows(values).then(
            " ON CONFLICT (id) DO UPDATE SET jid = excluded.jid, json = excluded.json,
                verdict = excluded.verdict, shelf = excluded.shelf",
        );
        upsert.run(&self.database).await.map(drop)
    }

    /// The records that are wanted, newest first, from the id `from` on and before the id
    /// `before`.
    pub async fn audit_rows(
        &self,
        filter: &AuditFilter,
        from: Option<&str>,
        mut before: Option<String>,
        limit: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<AuditJson>, StoreError> {
        let glob = function_filter::as_glob(filter.function.as_deref());
        let reads_texts = [&filter.function, &filter.minion, &filter.argument, &filter.api_key]
            .map(Option::is_some);
        let chunk = limit.max(FEWEST_ROWS);
        let mut found = Vec::new();
        while found.len() < limit {
            // Search text one window at a time: a year of records would exceed the statement's
            // deadline.
            let mut window_start: Option<String> = None;
            if reads_texts.contains(&true) {
                let ids = filter.select("id", from, before.as_deref());
                let last = ids.then_if(" ORDER BY id DESC LIMIT 1 OFFSET ?", Some(SCAN_WINDOW));
                window_start = last.value(&self.database).await?;
            }
            let start = window_start.as_deref().or(from);
            let select =
                filter.narrow(filter.select("id, function, json", start, before.as_deref()));
            let select = select.then_if(" ORDER BY id DESC LIMIT ?", Some(chunk as i64));
            let rows: Vec<(String, Option<String>, String)> = select.all(&self.database).await?;
            before = rows.get(chunk - 1).map(|(id, ..)| id.clone()).or(window_start);
            for (id, functions, record) in rows {
                let has_function = glob.as_ref().is_none_or(|glob| {
                    functions
                        .is_some_and(|functions| function_filter::any_matches(glob, &functions))
                });
                if has_function && is_wanted(&record) {
                    found.push(AuditJson { id, json: record });
                }
            }
            if before.is_none() {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Replaces each record for which `edit` gives another, and counts those.
    pub async fn rewrite_audit_rows(
        &self,
        edit: impl Fn(&str) -> Option<String>,
    ) -> Result<u64, StoreError> {
        let mut after = String::new();
        let mut changed = 0;
        loop {
            let select = sql(
                "SELECT id, json FROM audit WHERE id > $1 AND function IS NOT NULL ORDER BY id LIMIT 256",
            );
            let rows: Vec<AuditJson> = select.bind(&after).all(&self.database).await?;
            let Some(last) = rows.last() else { return Ok(changed) };
            after.clone_from(&last.id);
            for AuditJson { id, json: record } in &rows {
                let Some(edited) = edit(record) else { continue };
                let update = sql("UPDATE audit SET json = $3 WHERE id = $1 AND json = $2");
                changed += update.bind(id).bind(record).bind(&edited).run(&self.database).await?;
            }
        }
    }

    /// Deletes old and surplus records, a chunk at a time so that other writers get their turn.
    pub(super) async fn sweep_audit(
        &self,
        old: &Dates,
        rows_per_class: u32,
        ages: &Ages,
    ) -> Result<(), StoreError> {
        for range in &old.0 {
            let too_old = || {
                sql("DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id >= $1 AND id < $2 AND")
                    .bind(id_at(range.start).as_str())
                    .bind(id_at(range.end).as_str())
                    .then_among("at", old)
                    .then_if(" ORDER BY id LIMIT ?)", Some(SWEEP_CHUNK))
            };
            while too_old().run(&self.database).await? > 0 {}
        }
        for retention in
            [RetentionClass::Reads, RetentionClass::Refusals, RetentionClass::Anonymous]
        {
            self.cap_audit_class(retention, rows_per_class, ages).await?;
        }
        Ok(())
    }

    async fn cap_audit_class(
        &self,
        class: RetentionClass,
        most: u32,
        ages: &Ages,
    ) -> Result<(), StoreError> {
        let count = sql("SELECT count(*) FROM audit WHERE shelf = $1").bind(class);
        let count: i64 = count.value(&self.database).await?.unwrap_or_default();
        let mut surplus = (count as u64).saturating_sub(most.into());
        if surplus == 0 {
            return Ok(());
        }
        let within = |select: Sql, dates: &Range<f64>| {
            select
                .then_if(" FROM audit WHERE shelf = ?", Some(class))
                .then_if(" AND id >= ?", Some(id_at(dates.start).as_str()))
                .then_if(" AND id < ?", Some(id_at(dates.end).as_str()))
        };
        let add_count = |sum: Sql, dates: &Range<f64>| within(sum.then("SELECT count(*)"), dates);
        for dates in self.dates_to_evict(ages, surplus, add_count).await?.0 {
            while surplus > 0 {
                let chunk = surplus.min(SWEEP_CHUNK.into()) as i64;
                let delete = within(sql("DELETE FROM audit WHERE id IN (SELECT id"), &dates);
                let delete = delete.then_if(" ORDER BY id LIMIT ?)", Some(chunk));
                match delete.run(&self.database).await? {
                    0 => break,
                    removed => surplus = surplus.saturating_sub(removed),
                }
            }
        }
        Ok(())
    }
}
