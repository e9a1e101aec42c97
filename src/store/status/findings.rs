//! The states that fail, drift or change on every run, by minion and across the fleet.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::SEPARATOR;
use super::deriving::{Log, RUN_KEY, run_key};
use super::recording::insert_rows;
use crate::model::StateResult;
use crate::model::status::{
    Assessment, Finding, Micros, NotableState, StateKey, StateStatus, StateText,
};
use crate::store::database::Transaction;
use crate::store::sql::{Param, sql};
use crate::store::{Store, StoreError};

/// Of each status on one minion.
const MOST_FINDINGS: usize = 1000;

/// An item of `states_json`.
#[derive(Serialize, Deserialize)]
struct StoredState {
    key: StateKey,
    status: StateStatus,
    by_requisite: bool,
    text: StateText,
}

pub(super) fn states_json(states: &[NotableState]) -> Option<String> {
    let stored = |state: &NotableState| {
        let status = match state.result {
            StateResult::Failed => StateStatus::Failed,
            StateResult::WouldChange => StateStatus::Drifted,
            StateResult::Changed | StateResult::Unchanged => StateStatus::Changed,
        };
        let text = state.text.clone()?;
        Some(StoredState { key: state.key, status, by_requisite: state.by_requisite, text })
    };
    let stored: Vec<_> = states.iter().filter_map(stored).collect();
    serde_json::to_string(&stored).ok().filter(|_| !stored.is_empty())
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct FindingRow {
    pub minion: String,
    pub status: StateStatus,
    pub state: StateKey,
    pub by_requisite: bool,
    pub dry_run: bool,
    pub every_run: bool,
    pub since: Micros,
    pub first_jid: String,
    pub last_good_jid: Option<String>,
    pub jid: String,
    pub call_json: String,
    pub text_json: Option<String>,
}

impl FindingRow {
    fn values(&self, place: usize) -> Vec<Param> {
        vec![
            (&self.minion).into(),
            self.status.into(),
            (place as i64).into(),
            self.state.into(),
            self.by_requisite.into(),
            self.dry_run.into(),
            self.every_run.into(),
            self.since.into(),
            (&self.first_jid).into(),
            (&self.last_good_jid).into(),
            (&self.jid).into(),
            (&self.call_json).into(),
            (&self.text_json).into(),
        ]
    }
}

/// The new findings of some minions, each with the run from which its text is yet to be read.
#[derive(Default)]
pub(super) struct FindingDrafts {
    minions: Vec<String>,
    rows: Vec<(String, FindingRow)>,
}

impl FindingDrafts {
    pub fn add(&mut self, minion: &str, assessment: &Assessment, log: &Log) {
        let draft = |(state, finding): (StateKey, &Finding)| {
            let row = FindingRow {
                minion: minion.into(),
                status: finding.status,
                state,
                by_requisite: false,
                dry_run: finding.is_dry,
                every_run: assessment.changes_every_run(state),
                since: finding.first.at,
                first_jid: finding.first.jid.clone(),
                last_good_jid: finding.last_good.map(|run| run.jid.clone()),
                jid: finding.latest.jid.clone(),
                call_json: log.call_of(finding.latest),
                text_json: None,
            };
            (run_key(minion, finding.latest), row)
        };
        self.minions.push(minion.into());
        self.rows.extend(assessment.findings().take(3 * MOST_FINDINGS).map(draft));
    }

    /// By the key of their run, their own key and their status; each with its place in the run.
    async fn read_states(
        &self,
        transaction: &mut Transaction,
    ) -> Result<HashMap<(String, StateKey, StateStatus), Vec<(usize, StoredState)>>, StoreError>
    {
        let mut states = HashMap::<_, Vec<_>>::new();
        if self.rows.is_empty() {
            return Ok(states);
        }
        let select =
            format!("SELECT {RUN_KEY}, states_json FROM state_runs WHERE states_json IS NOT NULL");
        let select = sql(select).and_in("minion", &self.minions).then(" AND");
        let select = select.then_is_among(RUN_KEY, self.rows.iter().map(|(run, _)| run));
        for (run, json) in select.all::<(String, String)>(transaction).await? {
            let stored: Vec<StoredState> = serde_json::from_str(&json).unwrap_or_default();
            for (place, state) in stored.into_iter().enumerate() {
                states
                    .entry((run.clone(), state.key, state.status))
                    .or_default()
                    .push((place, state));
            }
        }
        Ok(states)
    }

    /// Replaces the findings of its minions.
    pub async fn save(self, transaction: &mut Transaction) -> Result<(), StoreError> {
        if self.minions.is_empty() {
            return Ok(());
        }
        let mut states = self.read_states(transaction).await?;
        let mut rows = Vec::new();
        for (run, draft) in self.rows {
            let Some(states) = states.remove(&(run, draft.state, draft.status)) else {
                rows.push((0, draft));
                continue;
            };
            for (place, StoredState { by_requisite, text, .. }) in states {
                let text_json = serde_json::to_string(&text).ok();
                rows.push((place, FindingRow { by_requisite, text_json, ..draft.clone() }));
            }
        }
        fn order((place, row): &(usize, FindingRow)) -> impl Ord {
            (&row.minion, row.status, row.by_requisite, Reverse(&row.jid), *place, row.state)
        }
        rows.sort_by(|one, other| order(one).cmp(&order(other)));
        let mut values = Vec::new();
        for alike in rows.chunk_by(|(_, one), (_, next)| {
            (&one.minion, one.status) == (&next.minion, next.status)
        }) {
            let kept = alike.iter().take(MOST_FINDINGS).enumerate();
            values.extend(kept.map(|(place, (_, row))| row.values(place)));
        }
        let delete = sql("DELETE FROM state_findings WHERE TRUE").and_in("minion", &self.minions);
        delete.run(&mut *transaction).await?;
        let start =
            "INSERT INTO state_findings (minion, status, place, state, by_requisite, dry_run,
            every_run, since, first_jid, last_good_jid, jid, call_json, text_json) VALUES";
        insert_rows(transaction, start, values, "").await.map(drop)
    }
}

/// The minions on which one state has the same kind of finding, from runs of the same call.
#[derive(sqlx::FromRow)]
pub(crate) struct FindingGroup {
    pub status: StateStatus,
    pub state: StateKey,
    pub by_requisite: bool,
    pub every_run: bool,
    pub call_json: String,
    /// Set only in the groups of one state.
    pub text_json: Option<String>,
    joined: String,
}

impl FindingGroup {
    /// Each with the time since which it has the finding. One may come more than once.
    pub fn minions(&self) -> impl Iterator<Item = (&str, Micros)> {
        let mut parts = self.joined.split(SEPARATOR);
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?.parse().ok()?)))
    }
}

const GROUP: &str = "status, state, by_requisite, every_run, call_json";
const JOINED: &str = "string_agg(minion || '/' || CAST(since AS TEXT), '/') AS joined";

impl Store {
    pub async fn finding_groups(
        &self,
        statuses: &[StateStatus],
    ) -> Result<Vec<FindingGroup>, StoreError> {
        sql(format!("SELECT {GROUP}, CAST(NULL AS TEXT) AS text_json, {JOINED} FROM state_findings WHERE TRUE"))
            .and_in("status", statuses.iter().copied())
            .then(&format!(" GROUP BY {GROUP}"))
            .all(&self.database)
            .await
    }

    /// Those of one state, apart by their text too.
    pub async fn finding_groups_of(
        &self,
        status: StateStatus,
        state: StateKey,
    ) -> Result<Vec<FindingGroup>, StoreError> {
        let select = format!(
            "SELECT {GROUP}, text_json, {JOINED} FROM state_findings
             WHERE status = $1 AND state = $2 GROUP BY {GROUP}, text_json"
        );
        sql(select).bind(status).bind(state).all(&self.database).await
    }

    /// The findings that have one of these minions, statuses and states, in their order.
    pub async fn findings_at(
        &self,
        wanted: &[(&str, StateStatus, StateKey)],
    ) -> Result<Vec<FindingRow>, StoreError> {
        let key = |(minion, status, state): &(&str, StateStatus, StateKey)| {
            format!("{minion}{SEPARATOR}{}{SEPARATOR}{state}", <&str>::from(status))
        };
        sql("SELECT * FROM state_findings WHERE minion")
            .then_in(wanted.iter().map(|(minion, ..)| minion))
            .then(" AND")
            .then_is_among(
                "minion || '/' || status || '/' || CAST(state AS TEXT)",
                wanted.iter().map(key),
            )
            .then(" ORDER BY place")
            .all(&self.database)
            .await
    }

    /// The first `most` failing and drifting states of each of these minions, in their order.
    pub async fn faults_of(
        &self,
        minions: &[&str],
        most: u32,
    ) -> Result<Vec<FindingRow>, StoreError> {
        sql("SELECT * FROM state_findings WHERE minion")
            .then_in(minions)
            .then_if(" AND status <> 'changed' AND place < ? ORDER BY place", Some(most))
            .all(&self.database)
            .await
    }

    /// How many states fail or drift on these minions, by minion, status and call.
    pub async fn count_faults(
        &self,
        minions: &[&str],
    ) -> Result<Vec<(String, StateStatus, String, i64)>, StoreError> {
        sql("SELECT minion, status, call_json, count(*) FROM state_findings WHERE minion")
            .then_in(minions)
            .then(" AND status <> 'changed' GROUP BY minion, status, call_json")
            .all(&self.database)
            .await
    }

    /// The jid, time and call of each run in a minion's log.
    pub async fn logged_runs(
        &self,
        minion: &str,
    ) -> Result<Vec<(String, Micros, String)>, StoreError> {
        let select = sql("SELECT jid, at, call_json FROM state_runs WHERE minion = $1");
        select.bind(minion).all(&self.database).await
    }
}
