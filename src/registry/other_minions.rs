//! What the other masters know about a job that goes to this one alone.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use saltgate_api::minions::Presence;

use super::views::Found;
use super::{Inventory, MasterEntry, MasterView, Registry, RegistryError};
use crate::auth::Principal;
use crate::model::{MasterName, OTHER_MASTERS, TASK_MASTERS, Target};
use crate::salt::{ExternalData, KeyState, MasterFiles};
use crate::store::KeyEntry;

/// How long a job is held up for another master's gateway to test grains and pillar.
const JOB_WAIT: Duration = Duration::from_secs(1);
const SILENCE_WAIT: Duration = Duration::from_secs(4);

/// Where else a silent minion is. From the weakest evidence that it is alive to the strongest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Whereabouts {
    /// That master has its minion key, and no connection from it.
    Disconnected(MasterName),
    /// That master has its minion key, and it is not known whether it is connected there.
    Unknown(MasterName),
    Connected(MasterName),
    /// It is connected to that master, whose data shows that it does not match the target.
    NotMatching(MasterName),
}

impl Whereabouts {
    fn of(master: &MasterEntry, key: &KeyEntry) -> Self {
        let name = master.name.clone();
        match Some(key.presence).filter(|_| master.has_current_inventory()) {
            Some(Presence::Connected) => Self::Connected(name),
            Some(Presence::Disconnected) => Self::Disconnected(name),
            _ => Self::Unknown(name),
        }
    }
}

/// Whether a job on this master misses the host that another master has under this key.
fn is_missed(own: &Inventory, key: &KeyEntry) -> bool {
    let same_host = own.accepted(&key.minion).filter(|own| own.fingerprint == key.fingerprint);
    same_host.is_none_or(|own| {
        (own.presence, key.presence) == (Presence::Disconnected, Presence::Connected)
    })
}

/// The missed minions of one master that match, as far as the user may find that out, and whether
/// more of them match. That is told only for a task, whose target the user cannot vary to guess data.
fn missed_matches<'a>(
    files: &MasterFiles,
    own: &Inventory,
    view: &'a MasterView,
    target: &Target,
    is_task: bool,
) -> io::Result<(Vec<&'a KeyEntry>, bool)> {
    let (matcher, data) = (target.matcher(), files.minion_data_with(&view.data));
    let mut ids: Vec<_> = match matcher.bounding_list() {
        Some(listed) => listed.iter().cloned().collect(),
        None => view.inventory.accepted_keys().map(|key| key.minion.clone()).collect(),
    };
    ids.retain(|id| view.inventory.accepted(id).is_some_and(|key| is_missed(own, key)));
    let all = match is_task {
        true => files.among(ids.clone()).with_data(&data).covered(matcher)?.len(),
        false => 0,
    };
    let ids = view.lister.may_target(&data, ids)?;
    let withheld = view.lister.withheld(&data, matcher, &ids)?;
    let matched = files.among(ids).with_data(&data).withholding(withheld).covered(matcher)?;
    let keys = matched.iter().filter_map(|id| view.inventory.accepted(id)).collect();
    Ok((keys, all > matched.len()))
}

fn the_masters(names: &[String]) -> String {
    format!("the master{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
}

impl Registry {
    /// For a job without `masters`. It counts only minions that the user may target on their own
    /// master, and names none. For a task it also names the masters of the other minions.
    pub async fn warning_of_others(
        &self,
        who: &Principal,
        target: &Target,
        is_task: bool,
    ) -> Option<String> {
        if !self.has_several() {
            return None;
        }
        // The wait for the database is cut short too, since the job itself may not need it.
        let looking =
            tokio::time::timeout(2 * JOB_WAIT, self.look_for_others(who, target, is_task));
        let (count, matching, unknown) = match looking.await {
            Ok(Ok(found)) => found,
            _ => {
                let others = self.known();
                let others = others.iter().filter(|entry| entry.name != self.name);
                (None, Vec::new(), others.map(|entry| entry.name.to_string()).collect())
            }
        };
        let mut sentences = Vec::new();
        if !matching.is_empty() {
            let minions = match count {
                Some(1) => "1 minion".to_owned(),
                Some(count) => format!("{count} minions"),
                None => "minions".to_owned(),
            };
            let masters = the_masters(&matching);
            sentences.push(format!("The target also matches {minions} of {masters}."));
        }
        if !unknown.is_empty() {
            let masters = the_masters(&unknown);
            sentences
                .push(format!("It is unknown whether the target matches minions of {masters}."));
        }
        let remedy = if is_task { TASK_MASTERS } else { OTHER_MASTERS };
        (!sentences.is_empty()).then(|| format!("{} {remedy}", sentences.join(" ")))
    }

    /// How many hosts the job misses, unless some are hidden from the user; on which masters; and
    /// the masters of which that is unknown.
    async fn look_for_others(
        &self,
        who: &Principal,
        target: &Target,
        is_task: bool,
    ) -> Result<(Option<usize>, Vec<String>, Vec<String>), RegistryError> {
        let known = self.known();
        let mut own = Arc::new(Inventory::new(self.name.clone(), Vec::new()));
        let mut others = Vec::new();
        for entry in known.iter() {
            if entry.name == self.name {
                own = match entry.has_current_inventory() {
                    true => self.copy_of(entry).await?.inventory,
                    false => self.own_inventory().await?,
                };
            } else if entry.row.inventory_at.is_some() || entry.is_heard() {
                others.push(entry);
            }
        }
        let finding =
            others.iter().map(|it| self.other_view(who, it, Some(target), is_task, JOB_WAIT));
        let (mut views, mut unknown) = (Vec::new(), Vec::new());
        for (entry, found) in others.iter().zip(join_all(Vec::from_iter(finding)).await) {
            match found? {
                Found::View(view, None) => views.push(view),
                _ => unknown.push(entry.name.to_string()),
            }
        }
        let target = target.clone();
        let matching = self.master.files(move |files| {
            let (mut hosts, mut masters) = (HashSet::new(), Vec::new());
            let mut is_counted = true;
            for view in &views {
                let (keys, has_more) = missed_matches(files, &own, view, &target, is_task)?;
                is_counted &= !has_more;
                if has_more || !keys.is_empty() {
                    masters.push(view.name().to_string());
                }
                hosts.extend(keys.into_iter().map(|key| (&key.minion, &key.fingerprint)));
            }
            io::Result::Ok((is_counted.then_some(hosts.len()), masters))
        });
        let (count, masters) = matching.await??;
        Ok((count, masters, unknown))
    }

    /// For those of these minions that another master has too. If this master has no key for an id,
    /// any host with that id counts. It works from memory while the database is away.
    pub async fn whereabouts(
        &self,
        ids: Vec<String>,
        target: Option<&Target>,
    ) -> io::Result<HashMap<String, Whereabouts>> {
        let mut found = HashMap::<String, Whereabouts>::new();
        if !self.has_several() {
            return Ok(found);
        }
        let masters = self.masters().await.unwrap_or_else(|_| self.known());
        let reading = self.master.files(move |files| {
            let keys = files.keys().ok();
            let own = |id: String| {
                let key = keys.as_ref().and_then(|it| it.identity(KeyState::Accepted, &id).ok()?);
                (id, key)
            };
            Vec::from_iter(ids.into_iter().map(own))
        });
        let minions = reading.await?;
        let others = masters.iter().filter(|entry| entry.name != self.name);
        let looking = others.map(|entry| self.whereabouts_on(entry, &minions, target));
        for (id, place) in join_all(Vec::from_iter(looking)).await.into_iter().flatten() {
            if found.get(&id).is_none_or(|known| *known < place) {
                found.insert(id, place);
            }
        }
        Ok(found)
    }

    /// For an id that this master has no key for: a sentence on the master where it may be alive.
    /// From memory.
    pub fn other_home_of(&self, id: &str) -> Option<String> {
        let known = self.known();
        let others = known.iter().filter(|entry| entry.name != self.name);
        let places = others.filter_map(|entry| {
            let copy = self.copies.get(entry)?;
            Some(Whereabouts::of(entry, copy.inventory.accepted(id)?))
        });
        match places.max()? {
            Whereabouts::Connected(other) => {
                Some(format!("It is connected to the master {other}."))
            }
            Whereabouts::Unknown(other) => Some(format!("The master {other} has its minion key.")),
            _ => None,
        }
    }

    /// Each of `minions` comes with its fingerprint on this gateway's master.
    async fn whereabouts_on(
        &self,
        entry: &MasterEntry,
        minions: &[(String, Option<String>)],
        target: Option<&Target>,
    ) -> Vec<(String, Whereabouts)> {
        let copy = self.copy_of(entry).await.ok().or_else(|| self.copies.get(entry));
        let Some(copy) = copy else { return Vec::new() };
        let name = || entry.name.clone();
        let (mut found, mut connected) = (Vec::new(), Vec::new());
        for (id, own) in minions {
            let is_same = |key: &&KeyEntry| own.as_ref().is_none_or(|own| *own == key.fingerprint);
            let Some(key) = copy.inventory.accepted(id).filter(is_same) else { continue };
            match Whereabouts::of(entry, key) {
                Whereabouts::Connected(_) => connected.push(id.clone()),
                place => found.push((id.clone(), place)),
            }
        }
        let mut possible = None;
        if let (Some(target), Some(rules), false) = (target, copy.rules(), connected.is_empty()) {
            let tested = self.words.test(entry, vec![target.matcher()], SILENCE_WAIT).await;
            let data = ExternalData::of_tested_words(rules.release, tested.unwrap_or_default());
            let (ids, target) = (connected.clone(), target.clone());
            let matching = self.master.files(move |files| {
                files
                    .among(ids)
                    .with_data(&files.minion_data_with(&data))
                    .possible(target.matcher())
            });
            possible = matching.await.flatten().ok().map(HashSet::<String>::from_iter);
        }
        found.extend(connected.into_iter().map(|id| {
            match possible.as_ref().is_none_or(|possible| possible.contains(&id)) {
                true => (id, Whereabouts::Connected(name())),
                false => (id, Whereabouts::NotMatching(name())),
            }
        }));
        found
    }
}
