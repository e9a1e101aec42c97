//! The status by minion, and its counts.

use std::collections::HashMap;
use std::io;

use saltgate_api::status::MinionState;
use strum::VariantArray;

use super::members::rows_of;
use super::roster::{Listed, Roster, Scope};
use super::run_access::{RunAccess, RunJudges};
use super::states::state_key;
use super::{MinionStatusItem, Status, StatusCounts, timestamp};
use crate::auth::Principal;
use crate::background::boxed;
use crate::fleet::FleetError;
use crate::metrics::METRICS;
use crate::model::Page;
use crate::model::status::{MinionStatus, SECOND, StateStatus, minion_of, split_host_key};
use crate::store::{FindingRow, StatusRow};

/// Of each minion in a list, so many failing and so many drifting states are shown.
const STATES_IN_LIST: u32 = 10;

fn unknown_status(key: &str, roster: &Roster) -> MinionStatusItem {
    MinionStatusItem {
        minion: minion_of(key).into(),
        masters: roster.masters_of(key),
        warnings: None,
        status: MinionStatus::Unknown,
        since: None,
        jid: None,
        hidden: false,
        failed_states: Vec::new(),
        failed_count: 0,
        drifted_states: Vec::new(),
        drifted_count: 0,
        last_highstate: None,
        highstate_interval_seconds: None,
    }
}

/// It is judged again, since another run may have come since the roster was made.
fn show(item: &mut MinionStatusItem, row: StatusRow, accesses: &mut RunJudges) -> io::Result<()> {
    let Some(call_json) = &row.call_json else { return Ok(()) };
    item.hidden = accesses.of(call_json, &row.minion)? == RunAccess::Hidden;
    if !item.hidden {
        item.status = row.status;
        item.since = row.since.map(timestamp);
        item.jid = row.jid;
        item.last_highstate = row.highstate_at.map(timestamp);
        item.highstate_interval_seconds = row.usual_interval.map(|it| it as f64 / SECOND as f64);
    }
    Ok(())
}

fn states_mut(
    item: &mut MinionStatusItem,
    status: StateStatus,
) -> (&mut Vec<MinionState>, &mut u64) {
    match status {
        StateStatus::Failed => (&mut item.failed_states, &mut item.failed_count),
        _ => (&mut item.drifted_states, &mut item.drifted_count),
    }
}

fn minion_state(row: FindingRow, access: RunAccess) -> MinionState {
    MinionState {
        key: state_key(row.status, row.state),
        label: access.label(row.text_json.as_deref()),
        since: timestamp(row.since),
        jid: row.jid,
        by_requisite: row.by_requisite,
        dry_run: row.dry_run,
        changes_every_run: row.every_run,
    }
}

fn count_mut(counts: &mut StatusCounts, status: MinionStatus) -> &mut u64 {
    match status {
        MinionStatus::Failed => &mut counts.failed,
        MinionStatus::Stale => &mut counts.stale,
        MinionStatus::Drifted => &mut counts.drifted,
        MinionStatus::Changed => &mut counts.changed,
        MinionStatus::Clean => &mut counts.clean,
        MinionStatus::Unknown => &mut counts.unknown,
    }
}

impl Status {
    /// By id. With no `statuses`, of any status.
    pub async fn minions(
        &self,
        who: &Principal,
        scope: impl Into<Scope>,
        statuses: &[MinionStatus],
        after: Option<String>,
        limit: usize,
    ) -> Result<Page<MinionStatusItem>, FleetError> {
        let roster = self.roster(who, scope.into()).await?;
        let is_wanted = |(id, listed): &(&String, &Listed)| {
            (statuses.is_empty() || statuses.contains(&listed.status))
                && after.as_ref().is_none_or(|after| split_host_key(id) > split_host_key(after))
        };
        let mut ids: Vec<_> =
            roster.minions.iter().filter(is_wanted).map(|(id, _)| id.as_str()).collect();
        if ids.len() > limit {
            ids.select_nth_unstable_by_key(limit, |key| split_host_key(key));
            ids.truncate(limit + 1);
        }
        ids.sort_unstable_by_key(|key| split_host_key(key));
        let page = Page::cut(ids, limit, |id| id);
        Ok(Page {
            items: self.describe(&roster, &page.items, STATES_IN_LIST).await?,
            next: page.next,
        })
    }

    /// `None` if it is unknown, or hidden from this user.
    pub async fn minion(
        &self,
        who: &Principal,
        scope: impl Into<Scope>,
        id: &str,
    ) -> Result<Option<MinionStatusItem>, FleetError> {
        let roster = self.roster(who, scope.into()).await?;
        let keys = roster.minions.keys().map(String::as_str).filter(|key| minion_of(key) == id);
        let keys: Vec<_> = keys.collect();
        if keys.len() > 1 {
            let hosts =
                keys.iter().map(|key| roster.masters_of(key).unwrap_or_default().join(" and "));
            let mut hosts: Vec<_> = hosts.collect();
            hosts.sort_unstable();
            return Err(FleetError::Conflict(format!(
                "different hosts have this id, one on {}; name one master in `masters`",
                hosts.join(", another on ")
            )));
        } else if keys.is_empty() {
            return Ok(None);
        }
        Ok(self.describe(&roster, &keys, u32::MAX).await?.pop())
    }

    async fn describe(
        &self,
        roster: &Roster,
        ids: &[&str],
        most_states: u32,
    ) -> Result<Vec<MinionStatusItem>, FleetError> {
        boxed(async move {
            let rows = self.store.statuses_of(ids).await?;
            let counts = self.store.count_faults(ids).await?;
            let faults = self.store.faults_of(ids, most_states).await?;
            let unknown = |id: &&str| ((*id).to_owned(), unknown_status(id, roster));
            let mut items: HashMap<_, _> = ids.iter().map(unknown).collect();
            let judging = self.judge(roster, move |accesses| {
                for row in rows {
                    if let Some(item) = items.get_mut(&row.minion) {
                        show(item, row, accesses)?;
                    }
                }
                for (minion, status, call_json, count) in counts {
                    if let Some(item) = items.get_mut(&minion)
                        && accesses.of(&call_json, &minion)?.shows_states()
                    {
                        *states_mut(item, status).1 += count.unsigned_abs();
                    }
                }
                for row in faults {
                    let access = accesses.of(&row.call_json, &row.minion)?;
                    if let Some(item) = items.get_mut(&row.minion).filter(|_| access.shows_states())
                    {
                        states_mut(item, row.status).0.push(minion_state(row, access));
                    }
                }
                Ok(items)
            });
            let mut items = judging.await?;
            Ok(ids.iter().filter_map(|id| items.remove(*id)).collect())
        })
        .await
    }

    pub async fn counts(
        &self,
        who: &Principal,
        scope: impl Into<Scope>,
    ) -> Result<StatusCounts, FleetError> {
        let building = self.store.is_status_building().await?;
        let mut counts = StatusCounts { building, ..StatusCounts::default() };
        for listed in self.roster(who, scope.into()).await?.minions.values() {
            counts.total += 1;
            counts.hidden += u64::from(listed.is_hidden);
            *count_mut(&mut counts, listed.status) += 1;
        }
        Ok(counts)
    }

    /// Sets the metric of minions by status. If they cannot be counted, it has no values.
    pub async fn measure(&self, is_store_up: bool) {
        let counting = async {
            let groups = self.store.status_groups().await.ok()?;
            let counting = self.with_members(groups, |members, groups, _| {
                let mut counts = StatusCounts::default();
                for place in members.all(groups, &rows_of(groups)).into_values() {
                    let status = place.map_or(MinionStatus::Unknown, |it| groups[it].status);
                    *count_mut(&mut counts, status) += 1;
                }
                counts
            });
            counting.await.ok()
        };
        let counts = if is_store_up { counting.await } else { None };
        let Some(mut counts) = counts else { return METRICS.minions.clear() };
        for &status in MinionStatus::VARIANTS {
            let gauge = METRICS.minions.get_or_create(&[("status", <&str>::from(status).into())]);
            gauge.set(*count_mut(&mut counts, status) as i64);
        }
    }
}
