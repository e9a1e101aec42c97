//! Lists the changes that a user may see, in a few queries for a page.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use saltgate_api::changes::StartedBy;

use super::run_access::{Judge, RunAccess, RunJudges};
use super::{Change, Status, timestamp};
use crate::auth::Principal;
use crate::fleet::FleetError;
use crate::json;
use crate::model::status::{RunCall, long_host_key, minion_of};
use crate::model::{MasterName, Page};
use crate::policy::Viewer;
use crate::registry::{Inventory, MasterView};
use crate::salt::MinionData;
use crate::store::{ChangeFilter, ChangeHead, ChangeKey, ChangeRow, ChangeScope};

/// How many changes one request judges. The database passes over those on other minions, so only
/// rules on functions and arguments come near this.
const MAX_JUDGED: usize = 100_000;
const CHUNK: usize = 1000;
/// The round of reading from which the search is narrowed by minions. Most pages are full sooner.
const FIRST_ROUND_BY_MINIONS: usize = 2;
const MOST_MINIONS: usize = 250_000;

fn change(row: ChangeRow, access: RunAccess, masters: Option<Vec<String>>) -> Change {
    let call = RunCall::from_json(&row.call_json);
    let is_whole = access == RunAccess::Whole;
    let changes = row.changes_json.filter(|_| is_whole);
    Change {
        minion: minion_of(&row.minion).into(),
        masters,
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

/// A change that the user sees, with the places of the judges that show it.
type Seen = (ChangeKey, RunAccess, Vec<usize>);

/// The masters whose changes are listed.
struct Sources {
    names: Vec<MasterName>,
    /// One for each name.
    judges: Vec<Judge>,
    own_name: MasterName,
    /// Of every master. `None` if there is only this gateway's.
    inventories: Option<Vec<Arc<Inventory>>>,
}

impl Sources {
    /// A change is that of the master through which it came, and of those that have the same host.
    /// One of a master that is not registered counts as this gateway's.
    fn judges_of(&self, head: &ChangeHead) -> Vec<usize> {
        let inventories = self.inventories.as_deref().unwrap_or_default();
        let inventory_of = |name: &str| inventories.iter().find(|it| it.master.as_str() == name);
        let source = head.master.as_deref().and_then(inventory_of);
        let id = minion_of(&head.minion);
        let host_on = |inventory: &Arc<Inventory>| {
            Some(long_host_key(id, &inventory.accepted(id)?.fingerprint))
        };
        let host =
            if id == head.minion { source.and_then(host_on) } else { Some(head.minion.clone()) };
        let has_it = |name: &MasterName| {
            name == source.map_or(&self.own_name, |source| &source.master)
                || (host.is_some() && inventory_of(name.as_str()).and_then(host_on) == host)
        };
        (0..self.names.len()).filter(|place| has_it(&self.names[*place])).collect()
    }

    fn sees_every_job(&self) -> bool {
        self.judges.iter().any(|judge| judge.viewer.sees_every_job())
    }

    /// Newest first.
    fn seen(&self, heads: &[ChangeHead], data: &MinionData) -> io::Result<Vec<Seen>> {
        let mut judges = RunJudges::new(&self.judges, data, None);
        let mut by_call = HashMap::<_, Vec<_>>::new();
        for head in heads {
            by_call.entry(head.call_json.as_str()).or_default().push((head, self.judges_of(head)));
        }
        let mut seen = HashMap::<_, Seen>::new();
        for (call_json, heads) in by_call {
            let keys = heads.iter().map(|(head, judges)| (head.minion.as_str(), &judges[..]));
            for (place, judge, access) in judges.verdicts(call_json, keys)? {
                let head = heads[place].0;
                // A match of a name that the user may not see would reveal it.
                if access == RunAccess::Whole || (access.shows_states() && head.is_id) {
                    let (_, most, shown_by) =
                        seen.entry(head.key).or_insert((head.key, access, Vec::new()));
                    *most = access.max(*most);
                    shown_by.push(judge);
                }
            }
        }
        let mut seen: Vec<_> = seen.into_values().collect();
        seen.sort_unstable_by_key(|(key, ..)| Reverse(*key));
        Ok(seen)
    }

    /// Those of these status keys whose minions the user may target on one of the masters.
    fn targetable(&self, mut keys: Vec<String>, data: &MinionData) -> io::Result<Vec<String>> {
        let mut targetable = HashSet::new();
        for judge in &self.judges {
            let ids = keys.iter().map(|key| minion_of(key).to_owned()).collect();
            targetable
                .extend(judge.viewer.may_target(&data.clone().with_external(&judge.data), ids)?);
        }
        keys.retain(|key| targetable.contains(minion_of(key)));
        Ok(keys)
    }
}

impl Status {
    /// Newest first. A page may be short, or empty, and still have a next one. Without `masters`,
    /// they are those of this gateway's master.
    pub async fn changes(
        &self,
        who: &Principal,
        masters: Option<Vec<MasterView>>,
        filter: ChangeFilter,
        limit: usize,
    ) -> Result<Page<Change>, FleetError> {
        let (viewer, own_name) = (self.policy.viewer(who), self.registry.own_name().clone());
        let own = Judge { viewer: viewer.clone(), data: Default::default() };
        let (names, judges) = match &masters {
            Some(views) => views.iter().map(|view| (view.name().clone(), Judge::of(view))).unzip(),
            None => (vec![own_name.clone()], vec![own]),
        };
        let inventories = self.inventories(masters.as_deref()).await?;
        let sources = Arc::new(Sources { names, judges, own_name, inventories });
        let Page { items, next } = self.find_changes(&viewer, &sources, filter, limit).await?;
        let seen: HashMap<_, _> = items.into_iter().map(|seen| (seen.0, seen)).collect();
        let rows = self.store.changes_at(&Vec::from_iter(seen.keys().copied())).await?;
        let shown = |row: ChangeRow| {
            let (_, access, shown_by) = seen.get(&row.key)?;
            let mut names =
                Vec::from_iter(shown_by.iter().map(|at| sources.names[*at].to_string()));
            names.sort_unstable();
            Some(change(row, *access, masters.is_some().then_some(names)))
        };
        Ok(Page { items: rows.into_iter().filter_map(shown).collect(), next })
    }

    /// `viewer` is the user's on this master, in whose turns the changes are judged.
    async fn find_changes(
        &self,
        viewer: &Viewer,
        sources: &Arc<Sources>,
        mut filter: ChangeFilter,
        limit: usize,
    ) -> Result<Page<Seen>, FleetError> {
        let began = Instant::now();
        let name = viewer.identity().name.as_str();
        let sole_owner = (!sources.sees_every_job()).then_some(name);
        let mut items = Vec::new();
        let mut minions = None;
        let (mut round, mut judged, mut wanted) = (0, 0, limit + 1);
        loop {
            if round == FIRST_ROUND_BY_MINIONS && filter.minion.is_none() && sole_owner.is_some() {
                minions = self.targetable_with_changes(viewer, sources, began).await?;
            }
            let heads = self.next_heads(sole_owner, &filter, minions.as_deref(), wanted).await?;
            let is_last = heads.len() < wanted;
            filter.before = heads.last().map(|head| head.key);
            judged += heads.len();
            let sources = Arc::clone(sources);
            items.extend(viewer.judge(began, move |_, data| sources.seen(&heads, data)).await?);
            // Only a further change that the user sees makes a next page, or that would tell of others.
            if items.len() > limit {
                items.truncate(limit);
                let next = items.last().map(|(key, ..)| key.to_string());
                return Ok(Page { items, next });
            } else if is_last || judged >= MAX_JUDGED {
                let next = filter.before.filter(|_| !is_last).map(|key| key.to_string());
                return Ok(Page { items, next });
            }
            round += 1;
            wanted = wanted.max(CHUNK);
        }
    }

    /// `sole_owner` is the user's name, unless they see every job.
    async fn next_heads(
        &self,
        sole_owner: Option<&str>,
        filter: &ChangeFilter,
        minions: Option<&[String]>,
        wanted: usize,
    ) -> Result<Vec<ChangeHead>, FleetError> {
        let read = |scope| self.store.change_heads(filter, scope, sole_owner, wanted as u32);
        let (Some(minions), Some(name)) = (minions, sole_owner) else {
            return Ok(read(ChangeScope::All).await?);
        };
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
        sources: &Arc<Sources>,
        began: Instant,
    ) -> Result<Option<Vec<String>>, FleetError> {
        let Some(keys) = self.store.minions_with_changes(MOST_MINIONS).await? else {
            return Ok(None);
        };
        let sources = Arc::clone(sources);
        Ok(Some(viewer.judge(began, move |_, data| sources.targetable(keys, data)).await?))
    }
}
