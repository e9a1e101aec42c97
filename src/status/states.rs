//! The status by state: on which minions each fails or drifts, since when, and with what message.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use saltgate_api::status::{FirstMinion, StateLabel, StateMessage};

use super::roster::{Listed, Roster, Scope};
use super::run_access::{RunAccess, RunJudges};
use super::{FleetState, FleetStateDetail, Status, timestamp};
use crate::auth::Principal;
use crate::fleet::FleetError;
use crate::model::Page;
use crate::model::status::{Micros, StateKey, StateStatus, minion_of, split_host_key};
use crate::store::{FindingGroup, FindingRow};

const MOST_MESSAGES: usize = 100;

pub(super) fn state_key(status: StateStatus, state: StateKey) -> String {
    format!("{}-{state:016x}", <&str>::from(status))
}

fn parse_key(key: &str) -> Option<(StateStatus, StateKey)> {
    let (status, state) = key.split_once('-')?;
    Some((status.parse().ok()?, u64::from_str_radix(state, 16).ok()?.cast_signed()))
}

/// Minions, each with the time since which it has a finding.
#[derive(Default)]
struct AffectedMinions<'a>(Vec<(&'a str, Micros)>);

impl<'a> AffectedMinions<'a> {
    /// Those of the group whose states the user sees, by how much they see.
    fn of(
        group: &'a FindingGroup,
        listed: &HashMap<String, Listed>,
        accesses: &mut RunJudges,
    ) -> io::Result<BTreeMap<RunAccess, Self>> {
        let minions: Vec<_> = group.minions().filter(|(id, _)| listed.contains_key(*id)).collect();
        let keys: Vec<_> = minions.iter().map(|(key, _)| *key).collect();
        let mut seen = BTreeMap::<_, Self>::new();
        for (minion, access) in minions.into_iter().zip(accesses.each(&group.call_json, &keys)?) {
            if access.shows_states() {
                seen.entry(access).or_default().0.push(minion);
            }
        }
        Ok(seen)
    }

    /// The minion that has had it longest, and since when.
    fn first(&self) -> (&'a str, Micros) {
        self.0.iter().copied().min_by_key(|(id, since)| (*since, *id)).unwrap_or_default()
    }

    fn ids(&self) -> Vec<&'a str> {
        let mut ids: Vec<_> = self.0.iter().map(|(id, _)| *id).collect();
        ids.sort_unstable_by_key(|key| split_host_key(key));
        ids.dedup();
        ids
    }
}

/// One state's groups, as far as the user sees them.
#[derive(Default)]
struct Tally<'a> {
    minions: AffectedMinions<'a>,
    has_own_cause: bool,
    changes_every_run: bool,
}

/// A state whose label is yet to be read, from the finding of its first minion.
struct Unlabelled {
    state: FleetState,
    key: StateKey,
    first: String,
}

impl<'a> Tally<'a> {
    fn add(&mut self, group: &FindingGroup, minions: &AffectedMinions<'a>) {
        self.minions.0.extend(&minions.0);
        self.has_own_cause |= !group.by_requisite;
        self.changes_every_run |= group.every_run;
    }

    fn summary(&self, status: StateStatus, key: StateKey) -> Unlabelled {
        let (first, since) = self.minions.first();
        let state = FleetState {
            key: state_key(status, key),
            status,
            label: StateLabel::default(),
            count: self.minions.ids().len() as u64,
            since: timestamp(since),
            by_requisite: !self.has_own_cause,
            changes_every_run: self.changes_every_run,
        };
        Unlabelled { state, key, first: first.into() }
    }
}

/// Sorts as the list does, and so serves as its cursor.
fn sort_key(state: &FleetState) -> String {
    let (status, by_requisite) = (state.status as u8, u8::from(state.by_requisite));
    format!("{status}{by_requisite}{:016x}{}", u64::MAX - state.count, state.key)
}

impl Status {
    pub async fn states(
        &self,
        who: &Principal,
        scope: impl Into<Scope>,
        statuses: &[StateStatus],
        after: Option<String>,
        limit: usize,
    ) -> Result<Page<FleetState>, FleetError> {
        let mut statuses = statuses.to_vec();
        statuses.sort_unstable();
        statuses.dedup();
        let (roster, groups) =
            tokio::join!(self.roster(who, scope.into()), self.store.finding_groups(&statuses));
        let (roster, groups) = (Arc::new(roster?), groups?);
        let listed = Arc::clone(&roster);
        let tallying = self.judge(&roster, move |accesses| {
            let mut tallies = HashMap::<_, Tally>::new();
            for group in &groups {
                for minions in AffectedMinions::of(group, &listed.minions, accesses)?.into_values()
                {
                    tallies.entry((group.status, group.state)).or_default().add(group, &minions);
                }
            }
            let states = tallies.iter().map(|((status, key), tally)| tally.summary(*status, *key));
            let sorted: BTreeMap<_, _> = states.map(|it| (sort_key(&it.state), it)).collect();
            let rest =
                sorted.into_iter().filter(|(key, _)| after.as_ref().is_none_or(|it| key > it));
            Ok(Page::cut(rest, limit, |(key, _)| key))
        });
        let Page { items, next } = tallying.await?;
        let wanted: Vec<_> =
            items.iter().map(|(_, it)| (it.first.as_str(), it.state.status, it.key)).collect();
        let mut findings = self.seen_findings(&roster, &wanted).await?;
        let labelled = items.into_iter().map(|(_, Unlabelled { mut state, key, first })| {
            if let Some((access, row)) = findings.remove(&(first, state.status, key)) {
                state.label = access.label(row.text_json.as_deref());
            }
            state
        });
        Ok(Page { items: labelled.collect(), next })
    }

    /// The first finding of each of these minions, statuses and states. They are judged again, since
    /// another run may have come meanwhile.
    async fn seen_findings(
        &self,
        roster: &Roster,
        wanted: &[(&str, StateStatus, StateKey)],
    ) -> Result<HashMap<(String, StateStatus, StateKey), (RunAccess, FindingRow)>, FleetError> {
        let rows = self.store.findings_at(wanted).await?;
        let judging = self.judge(roster, move |accesses| {
            let mut seen = HashMap::new();
            for row in rows {
                let access = accesses.of(&row.call_json, &row.minion)?;
                if access.shows_states() {
                    seen.entry((row.minion.clone(), row.status, row.state))
                        .or_insert((access, row));
                }
            }
            Ok(seen)
        });
        Ok(judging.await?)
    }

    /// `None` if no minion that the user sees has it.
    pub async fn state(
        &self,
        who: &Principal,
        scope: impl Into<Scope>,
        key: &str,
    ) -> Result<Option<FleetStateDetail>, FleetError> {
        let Some((status, key)) = parse_key(key) else { return Ok(None) };
        let (roster, groups) =
            tokio::join!(self.roster(who, scope.into()), self.store.finding_groups_of(status, key));
        let (roster, groups) = (Arc::new(roster?), groups?);
        let listed = Arc::clone(&roster);
        let tallying = self.judge(&roster, move |accesses| {
            let mut tally = Tally::default();
            let mut by_comment = HashMap::<_, AffectedMinions>::new();
            for group in &groups {
                for (access, minions) in AffectedMinions::of(group, &listed.minions, accesses)? {
                    tally.add(group, &minions);
                    let comment = access.label(group.text_json.as_deref()).comment;
                    by_comment.entry(comment).or_default().0.extend(minions.0);
                }
            }
            let owned = |minions: &AffectedMinions| {
                Vec::from_iter(minions.ids().into_iter().map(String::from))
            };
            let mut messages: Vec<_> = (by_comment.into_iter())
                .map(|(comment, minions)| StateMessage {
                    comment,
                    minions: owned(&minions),
                    since: timestamp(minions.first().1),
                    jid: String::new(),
                })
                .collect();
            messages
                .sort_by_cached_key(|it| (Reverse(it.minions.len()), it.since, it.comment.clone()));
            messages.truncate(MOST_MESSAGES);
            Ok((tally.summary(status, key), owned(&tally.minions), messages))
        });
        let (Unlabelled { mut state, first, .. }, mut minions, mut messages) = tallying.await?;
        let samples = messages.iter().filter_map(|message| message.minions.first());
        let wanted: Vec<_> = samples.chain([&first]).map(|id| (id.as_str(), status, key)).collect();
        let findings = self.seen_findings(&roster, &wanted).await?;
        messages.retain_mut(|message| {
            let found =
                message.minions.first().and_then(|id| findings.get(&(id.clone(), status, key)));
            found.map(|(_, row)| message.jid.clone_from(&row.jid)).is_some()
        });
        let Some((access, row)) = findings.get(&(first, status, key)) else { return Ok(None) };
        state.label = access.label(row.text_json.as_deref());
        let first = self.first_minion(&roster, row.clone()).await?;
        for key in messages.iter_mut().flat_map(|it| &mut it.minions).chain(&mut minions) {
            key.truncate(minion_of(key).len());
        }
        Ok(Some(FleetStateDetail {
            state,
            first,
            minions,
            messages,
            masters: None,
            warnings: None,
        }))
    }

    async fn first_minion(
        &self,
        roster: &Roster,
        row: FindingRow,
    ) -> Result<FirstMinion, FleetError> {
        let runs = self.store.logged_runs(&row.minion).await?;
        let judging = self.judge(roster, move |accesses| {
            let mut seen = HashMap::new();
            for (jid, at, call_json) in runs {
                if accesses.of(&call_json, &row.minion)?.shows_states() {
                    seen.insert(jid, at);
                }
            }
            let last_good_jid = row.last_good_jid.filter(|jid| seen.contains_key(jid));
            Ok(FirstMinion {
                minion: minion_of(&row.minion).into(),
                jid: Some(row.first_jid).filter(|jid| seen.contains_key(jid)),
                last_good_at: last_good_jid.as_ref().map(|jid| timestamp(seen[jid])),
                last_good_jid,
            })
        });
        Ok(judging.await?)
    }
}
