//! Derives minions' rows and findings from their logs, and tells whose status has changed.

use std::collections::HashMap;

use super::findings::FindingDrafts;
use super::recording::insert_rows;
use super::{SEPARATOR, StatusRow, now_in_micros};
use crate::background::boxed;
use crate::model::status::{
    Assessment, Micros, MinionStatus, Run, RunCall, SECOND, StateSet, StateStatus, Verdict,
    minion_of, prune,
};
use crate::model::{Alert, LONGEST_ID, Notice, NoticeKind};
use crate::store::database::Transaction;
use crate::store::sql::{Param, sql};
use crate::store::{JobRow, Store, StoreError};

/// A run that is dated later than this from now was stored while the clock was ahead.
const CLOCK_SLACK: Micros = 120 * SECOND;
/// Of one minion. Past this the oldest is forgotten, and may be told again.
const MOST_ALERTS: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    /// A return of this job has come through this gateway's master.
    Run(&'a JobRow),
    Upkeep,
}

impl Cause<'_> {
    /// Whether it is the latest run to show some failure.
    fn has_failed(self, assessment: &Assessment) -> bool {
        let Self::Run(job) = self else { return false };
        assessment
            .findings()
            .any(|(_, it)| it.status == StateStatus::Failed && it.latest.jid == job.jid)
    }
}

#[derive(sqlx::FromRow)]
struct RunRow {
    minion: String,
    jid: String,
    part: i64,
    at: Micros,
    arrived_at: Micros,
    verdict_json: String,
    ran: Option<Vec<u8>>,
    call_json: String,
}

/// One minion's runs, and the call of each job.
#[derive(Default)]
pub(super) struct Log {
    runs: Vec<Run>,
    calls: HashMap<String, String>,
}

impl Log {
    pub fn call_of(&self, run: &Run) -> String {
        self.calls.get(&run.jid).cloned().unwrap_or_default()
    }
}

/// As the SQL in `RUN_KEY` spells it.
pub(super) fn run_key(minion: &str, run: &Run) -> String {
    format!("{minion}{SEPARATOR}{}{SEPARATOR}{}", run.jid, run.part)
}

pub(super) const RUN_KEY: &str = "minion || '/' || jid || '/' || CAST(part AS TEXT)";

async fn read_logs(
    transaction: &mut Transaction,
    minions: &[&str],
    now: Micros,
) -> Result<HashMap<String, Log>, StoreError> {
    let select = sql("SELECT minion, jid, part, at, arrived_at, verdict_json, ran, call_json
        FROM state_runs WHERE TRUE");
    let select = select.and_in("minion", minions.iter().copied());
    let mut rows: Vec<RunRow> = select.all(&mut *transaction).await?;
    if rows.iter().any(|row| row.at > now + CLOCK_SLACK) {
        // Or the status would stand still until the clock had caught up.
        let redate = sql("UPDATE state_runs SET at = $1 WHERE at > $2");
        let redate = redate.bind(now - CLOCK_SLACK).bind(now + CLOCK_SLACK);
        redate.and_in("minion", minions.iter().copied()).run(transaction).await?;
        for row in rows.iter_mut().filter(|row| row.at > now + CLOCK_SLACK) {
            row.at = now - CLOCK_SLACK;
        }
    }
    let mut logs = HashMap::<_, Log>::new();
    for RunRow { minion, jid, part, at, arrived_at, verdict_json, ran, call_json } in rows {
        let verdict = serde_json::from_str(&verdict_json);
        let verdict: Verdict = verdict.map_err(|error| StoreError::Return(error.into()))?;
        let verdict = Verdict { ran: StateSet::from_bytes(&ran.unwrap_or_default()), ..verdict };
        let log = logs.entry(minion).or_default();
        log.calls.insert(jid.clone(), call_json);
        log.runs.push(Run { at, jid, part, arrived_at, verdict });
    }
    Ok(logs)
}

impl StatusRow {
    /// The row as the log has it. Only `stale` rests on what the row said before.
    fn following(&self, assessment: &Assessment, log: &Log) -> Self {
        let highstate = assessment.rhythm.last_highstate();
        let mut next = Self {
            status: assessment.status,
            since: assessment.since.map(|run| run.at),
            last_run_at: assessment.newest.map(|run| run.at),
            highstate_at: highstate.map(|run| run.at),
            heard_at: highstate.map(|run| run.arrived_at.min(now_in_micros())),
            usual_interval: assessment.rhythm.interval(),
            allowance: assessment.rhythm.allowance(),
            has_findings: assessment.findings().next().is_some(),
            ..self.clone()
        };
        if self.stale_at.is_some() && (highstate.is_none() || next.highstate_at > self.highstate_at)
        {
            (next.stale_at, next.resumed_at) = (None, next.highstate_at);
        }
        let mut evidence = assessment.evidence();
        match (assessment.status, next.stale_at) {
            (MinionStatus::Failed | MinionStatus::Unknown, _) => {}
            (_, None) => next.since = next.since.max(next.resumed_at),
            (_, stale_at) => {
                next.since = match self.status {
                    MinionStatus::Stale => self.since,
                    MinionStatus::Failed => stale_at.max(next.since),
                    _ => stale_at,
                };
                (next.status, evidence) = (MinionStatus::Stale, highstate);
            }
        }
        next.jid = evidence.map(|run| run.jid.clone());
        next.call_json = evidence.map(|run| log.call_of(run));
        next
    }

    /// Also keeps the row's alerts. A minion that is failed already gets a notice for each further
    /// kind of run that fails, since a destination's filters may have skipped the others.
    fn notice(
        &mut self,
        before: MinionStatus,
        cause: Cause,
        assessment: &Assessment,
    ) -> Option<Notice> {
        use MinionStatus::{Failed, Stale, Unknown};
        let mut alerts = Alert::list_from_json(self.alerts_json.as_deref());
        if !matches!(self.status, Failed | Stale) {
            self.alerts_json = None;
        }
        let kind = match (before, self.status) {
            (Failed, Failed) if cause.has_failed(assessment) => NoticeKind::MinionFailed,
            (before, now) if before == now => return None,
            (_, Failed) => NoticeKind::MinionFailed,
            (_, Stale) => NoticeKind::MinionStale,
            (Failed | Stale, now) if now != Unknown => NoticeKind::MinionRecovered,
            _ => return None,
        };
        let (jid, function, source) = match cause {
            Cause::Run(job) => (job.jid.clone(), job.function.clone(), job.source),
            Cause::Upkeep => {
                let call = RunCall::from_json(self.call_json.as_deref()?);
                (self.jid.clone()?, call.spec().function_name(), call.source)
            }
        };
        let mut earlier = alerts.clone();
        if kind != NoticeKind::MinionRecovered {
            let function = function[..function.floor_char_boundary(LONGEST_ID)].to_owned();
            let alert = Alert { function, source, is_current: true };
            if before != self.status {
                for known in &mut alerts {
                    known.is_current = false;
                }
            } else if alerts.contains(&alert) {
                return None;
            }
            earlier = alerts.iter().filter(|known| known.is_current).cloned().collect();
            alerts.retain(|known| known.function != alert.function || known.source != source);
            alerts.push(alert);
            let newest = &alerts[alerts.len().saturating_sub(MOST_ALERTS)..];
            self.alerts_json = Alert::list_to_json(newest);
        }
        let (jid, function, source) = (Some(jid), Some(function), Some(source));
        Some(Notice {
            jid,
            function,
            source,
            earlier,
            ..Notice::new(kind, minion_of(&self.minion))
        })
    }

    fn values(&self) -> Vec<Param> {
        vec![
            (&self.minion).into(),
            self.status.into(),
            self.since.into(),
            (&self.jid).into(),
            (&self.call_json).into(),
            self.last_run_at.into(),
            self.highstate_at.into(),
            self.heard_at.into(),
            self.usual_interval.into(),
            self.allowance.into(),
            self.stale_at.into(),
            self.resumed_at.into(),
            self.has_findings.into(),
            (&self.master).into(),
            (&self.alerts_json).into(),
        ]
    }
}

const SAVE_START: &str =
    "INSERT INTO minion_status (minion, status, since, jid, call_json, last_run_at,
    highstate_at, heard_at, usual_interval, allowance, stale_at, resumed_at, has_findings, master,
    alerts_json) VALUES";
const SAVE_END: &str =
    " ON CONFLICT (minion) DO UPDATE SET status = excluded.status, since = excluded.since,
    jid = excluded.jid, call_json = excluded.call_json, last_run_at = excluded.last_run_at,
    highstate_at = excluded.highstate_at, heard_at = excluded.heard_at, usual_interval = excluded.usual_interval,
    allowance = excluded.allowance, stale_at = excluded.stale_at, resumed_at = excluded.resumed_at,
    has_findings = excluded.has_findings, master = excluded.master,
    alerts_json = excluded.alerts_json, outdated = FALSE";

impl Store {
    /// Locks the rows of these minions, adding those that are missing. The ids must be sorted and
    /// different, and no more than `CHUNK`.
    pub(super) async fn lock_minions(
        transaction: &mut Transaction,
        minions: &[&str],
    ) -> Result<Vec<StatusRow>, StoreError> {
        sql("INSERT INTO minion_status (minion) VALUES")
            .then_rows(minions.iter().map(|minion| vec![(*minion).into()]))
            .then(" ON CONFLICT (minion) DO UPDATE SET had_key = minion_status.had_key RETURNING *")
            .all(transaction)
            .await
    }

    /// Brings these locked rows up to date, and prunes their logs. Gives the notices for the caller
    /// to add.
    pub(super) async fn derive(
        &self,
        transaction: &mut Transaction,
        rows: Vec<StatusRow>,
        cause: Cause<'_>,
    ) -> Result<Vec<Notice>, StoreError> {
        boxed(async move {
            if rows.is_empty() {
                return Ok(Vec::new());
            }
            let now = now_in_micros();
            let minions: Vec<_> = rows.iter().map(|row| row.minion.as_str()).collect();
            let mut logs = read_logs(transaction, &minions, now).await?;
            let (mut saved, mut pruned, mut notices) = (Vec::new(), Vec::new(), Vec::new());
            let mut findings = FindingDrafts::default();
            for row in &rows {
                let log = logs.remove(&row.minion).unwrap_or_default();
                let mut runs: Vec<_> = log.runs.iter().collect();
                runs.sort_unstable();
                pruned
                    .extend(prune(&mut runs, now).into_iter().map(|run| run_key(&row.minion, run)));
                let assessment = Assessment::of(&runs);
                let mut next = row.following(&assessment, &log);
                if let Cause::Run(_) = cause {
                    next.master = self.master().map(String::from);
                }
                if row.has_findings || row.outdated || next.has_findings {
                    findings.add(&row.minion, &assessment, &log);
                }
                notices.extend(next.notice(row.status, cause, &assessment));
                saved.push(next.values());
            }
            if !pruned.is_empty() {
                let delete = sql("DELETE FROM state_runs WHERE TRUE");
                let delete = delete.and_in("minion", minions.iter().copied()).then(" AND");
                delete.then_is_among(RUN_KEY, &pruned).run(&mut *transaction).await?;
            }
            findings.save(transaction).await?;
            insert_rows(transaction, SAVE_START, saved, SAVE_END).await?;
            Ok(notices)
        })
        .await
    }
}
