//! Lists the changes that a user may see, in a few queries for a page.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::time::Instant;

use saltgate_api::changes::StartedBy;

use super::run_access::{RunAccess, RunAccessCache};
use super::{Change, Status, timestamp};
use crate::auth::Principal;
use crate::fleet::FleetError;
use crate::json;
use crate::model::Page;
use crate::model::status::RunCall;
use crate::policy::Viewer;
use crate::store::{ChangeFilter, ChangeHead, ChangeKey, ChangeRow, ChangeScope};

/// How many changes one request judges. The database passes over those on other minions, so only
/// rules on functions and arguments come near this.
const MAX_JUDGED: usize = 100_000;
const CHUNK: usize = 1000;
/// The round of reading from which the search is narrowed by minions. Most pages are full sooner.
const FIRST_ROUND_BY_MINIONS: usize = 2;
const MOST_MINIONS: usize = 250_000;

fn change(row: ChangeRow, access: RunAccess) -> Change {
    let call = RunCall::from_json(&row.call_json);
    let is_whole = access == RunAccess::Whole;
    let changes = row.changes_json.filter(|_| is_whole);
    Change {
        minion: row.minion,
        time: timestamp(row.key.at),
        jid: row.jid,
        started_by: StartedBy {
            function: call.spec().function_name(),
            source: call.source,
            user: call.user,
            schedule: call.schedule,
        },
        label: access.label(row.text_json.as_deref()),
        failed: row.failed,
        changes: changes.and_then(|text| json::parse(&text).ok()).unwrap_or_default(),
        changes_hidden: !is_whole,
        changes_truncated: row.truncated && is_whole,
        changes_every_run: row.every_run,
    }
}

/// Those that the user sees, in their order.
fn seen(
    heads: &[ChangeHead],
    accesses: &mut RunAccessCache,
) -> io::Result<Vec<(ChangeKey, RunAccess)>> {
    let mut by_call = HashMap::<_, Vec<_>>::new();
    for head in heads {
        by_call.entry(head.call_json.as_str()).or_default().push(head);
    }
    let mut seen = Vec::new();
    for (call_json, heads) in by_call {
        let (access, ids) =
            accesses.on(call_json, heads.iter().map(|it| it.minion.as_str()).collect())?;
        let mut ids = ids.into_iter().peekable();
        for head in heads {
            // A match of a name that the user may not see would reveal it.
            let may_match = access == RunAccess::Whole || (access.shows_states() && head.is_id);
            if ids.next_if_eq(&head.minion.as_str()).is_some() && may_match {
                seen.push((head.key, access));
            }
        }
    }
    seen.sort_unstable_by_key(|(key, _)| Reverse(*key));
    Ok(seen)
}

impl Status {
    /// Newest first. A page may be short, or empty, and still have a next one.
    pub async fn changes(
        &self,
        who: &Principal,
        filter: ChangeFilter,
        limit: usize,
    ) -> Result<Page<Change>, FleetError> {
        let Page { items, next } =
            self.find_changes(&self.policy.viewer(who), filter, limit).await?;
        let accesses: HashMap<_, _> = items.into_iter().collect();
        let rows = self.store.changes_at(&Vec::from_iter(accesses.keys().copied())).await?;
        let shown = |row: ChangeRow| accesses.get(&row.key).map(|access| change(row, *access));
        Ok(Page { items: rows.into_iter().filter_map(shown).collect(), next })
    }

    async fn find_changes(
        &self,
        viewer: &Viewer,
        mut filter: ChangeFilter,
        limit: usize,
    ) -> Result<Page<(ChangeKey, RunAccess)>, FleetError> {
        let began = Instant::now();
        let mut items = Vec::new();
        let mut minions = None;
        let (mut round, mut judged, mut wanted) = (0, 0, limit + 1);
        loop {
            if round == FIRST_ROUND_BY_MINIONS && filter.minion.is_none() {
                minions = self.targetable_with_changes(viewer, began).await?;
            }
            let heads = self.next_heads(viewer, &filter, minions.as_deref(), wanted).await?;
            let is_last = heads.len() < wanted;
            filter.before = heads.last().map(|head| head.key);
            judged += heads.len();
            let judging = viewer.judge(began, move |viewer, data| {
                seen(&heads, &mut RunAccessCache::new(viewer, data))
            });
            items.extend(judging.await?);
            // Only a further change that the user sees makes a next page, or that would tell of others.
            if items.len() > limit {
                items.truncate(limit);
                let next = items.last().map(|(key, _)| key.to_string());
                return Ok(Page { items, next });
            } else if is_last || judged >= MAX_JUDGED {
                let next = filter.before.filter(|_| !is_last).map(|key| key.to_string());
                return Ok(Page { items, next });
            }
            round += 1;
            wanted = wanted.max(CHUNK);
        }
    }

    async fn next_heads(
        &self,
        viewer: &Viewer,
        filter: &ChangeFilter,
        minions: Option<&[String]>,
        wanted: usize,
    ) -> Result<Vec<ChangeHead>, FleetError> {
        let name = viewer.identity().name.as_str();
        let sole_owner = (!viewer.sees_every_job()).then_some(name);
        let read = |scope| self.store.change_heads(filter, scope, sole_owner, wanted as u32);
        let Some(minions) = minions else { return Ok(read(ChangeScope::All).await?) };
        let mut heads = read(ChangeScope::OfOwner(name)).await?;
        heads.extend(read(ChangeScope::OnMinions(minions)).await?);
        heads.sort_unstable_by_key(|head| Reverse(head.key));
        heads.dedup_by_key(|head| head.key);
        heads.truncate(wanted);
        Ok(heads)
    }

    /// Beyond these minions, the user sees only their own runs. `None` if there are too many.
    async fn targetable_with_changes(
        &self,
        viewer: &Viewer,
        began: Instant,
    ) -> Result<Option<Vec<String>>, FleetError> {
        let Some(ids) = self.store.minions_with_changes(MOST_MINIONS).await? else {
            return Ok(None);
        };
        Ok(Some(viewer.judge(began, move |viewer, data| viewer.may_target(data, ids)).await?))
    }
}
