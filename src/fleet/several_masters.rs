//! The lists of minions and of minion keys over several masters.
//!
//! A minion is its id and its key's fingerprint. So one that several masters have is listed once,
//! and two hosts with one id are listed twice.

use std::collections::{BTreeMap, HashSet};
use std::io;

use saltgate_api::masters::ListPartState;
use saltgate_api::minions::Minion;

use super::inventory::choose;
use super::keys::{KeyFilter, KeyPage};
use super::{
    CountFilter, Fleet, FleetError, InventoryFilter, Key, KeyStatus, MinionCounts, matching_ids,
};
use crate::model::{Bank, Map, Matcher, Page, Target};
use crate::policy::Refusal;
use crate::registry::{Census, MasterView, Views};
use crate::salt::{DataFields, MasterFiles, Presence};
use crate::store::KeyEntry;

/// A minion's key on one master, where the user may know of it.
struct Holding<'a> {
    view: &'a MasterView,
    key: &'a KeyEntry,
    shows_grains: bool,
    matches: bool,
}

impl Holding<'_> {
    fn presence(&self) -> Presence {
        if self.view.is_current { self.key.presence } else { Presence::Unknown }
    }
}

/// One minion. It has at least one holding, and those with the best key state come first.
struct Host<'a>(&'a [Holding<'a>]);

impl<'a> Host<'a> {
    fn key(&self) -> &'a KeyEntry {
        self.0[0].key
    }

    /// The masters on which its key is in the state that is shown.
    fn holders(&self) -> impl Iterator<Item = &'a Holding<'a>> {
        let state = self.key().state;
        self.0.iter().filter(move |holding| holding.key.state == state)
    }

    fn presence(&self) -> Presence {
        let has = |presence| self.holders().any(|holding| holding.presence() == presence);
        let found = [Presence::Connected, Presence::Unknown].into_iter().find(|it| has(*it));
        found.unwrap_or(Presence::Disconnected)
    }

    fn is(&self, key_state: Option<KeyStatus>, presence: Option<Presence>) -> bool {
        key_state.is_none_or(|state| state == self.key().state)
            && presence.is_none_or(|presence| presence == self.presence())
    }

    /// The key that comes with grains which the user may read.
    fn with_grains(&self) -> Option<&'a KeyEntry> {
        let readable = self.0.iter().filter(|holding| holding.shows_grains).map(|it| it.key);
        readable.into_iter().find(|key| key.os.is_some() || key.saltversion.is_some())
    }

    fn shown(&self, grains: &[String]) -> Minion {
        let connected = self.holders().filter(|it| it.presence() == Presence::Connected);
        let values = self.with_grains().map(|key| [&key.os, &key.osrelease, &key.saltversion]);
        let stored = Census::GRAINS.into_iter().zip(values.into_iter().flatten());
        let stored: Map =
            stored.filter_map(|(name, value)| Some((name.into(), value.clone()?.into()))).collect();
        Minion {
            id: self.key().minion.clone(),
            key_state: self.key().state,
            presence: self.presence(),
            last_seen: None,
            grains: choose(stored.into(), grains),
            fingerprint: Some(self.key().fingerprint.clone()),
            masters: Some(sorted_names(self.holders().map(|holding| holding.view))),
            connected_to: Some(sorted_names(connected.map(|holding| holding.view))),
        }
    }
}

fn sorted_names<'a>(views: impl Iterator<Item = &'a MasterView>) -> Vec<String> {
    let mut names: Vec<_> = views.map(|view| view.name().to_string()).collect();
    names.sort_unstable();
    names
}

/// What one master's own gateway would list for this user.
fn holdings_on<'a>(
    files: &MasterFiles,
    view: &'a MasterView,
    matcher: Option<&Matcher>,
) -> io::Result<Vec<Holding<'a>>> {
    let (lister, data) = (&view.lister, files.minion_data_with(&view.data));
    let ids_of = |keys: &[&KeyEntry]| Vec::from_iter(keys.iter().map(|key| key.minion.clone()));
    // Each id once, so that a denied second key does not hide an accepted one.
    let by_id = view.inventory.keys().chunk_by(|one, next| one.minion == next.minion);
    let mut keys: Vec<_> = by_id.map(|keys| &keys[0]).filter(|key| !key.is_syndic).collect();
    if !lister.sees_keys() {
        keys.retain(|key| key.state == KeyStatus::Accepted);
        let targetable = HashSet::<_>::from_iter(lister.may_target(&data, ids_of(&keys))?);
        keys.retain(|key| targetable.contains(&key.minion));
    }
    let ids = ids_of(&keys);
    let unreadable = lister.may_not_read(&data, Bank::Grains, &ids)?;
    let matched = matcher.map(|it| matching_ids(files, &data, lister, it, ids)).transpose()?;
    let holding = |key: &'a KeyEntry| Holding {
        view,
        key,
        shows_grains: !unreadable.contains(&key.minion),
        matches: matched.as_ref().is_none_or(|matched| matched.contains(&key.minion)),
    };
    Ok(keys.into_iter().map(holding).collect())
}

/// Sorted for [`hosts`].
fn holdings<'a>(
    files: &MasterFiles,
    views: &'a [MasterView],
    matcher: Option<&Matcher>,
) -> io::Result<Vec<Holding<'a>>> {
    let mut all = Vec::new();
    for view in views {
        all.extend(holdings_on(files, view, matcher)?);
    }
    all.sort_by_key(|holding| {
        let key: &'a KeyEntry = holding.key;
        (&key.minion, &key.fingerprint, key.state)
    });
    Ok(all)
}

/// Those that match on one of their masters.
fn hosts<'a>(holdings: &'a [Holding<'a>]) -> impl Iterator<Item = Host<'a>> {
    let by_host = holdings.chunk_by(|Holding { key: one, .. }, Holding { key: next, .. }| {
        (&one.minion, &one.fingerprint) == (&next.minion, &next.fingerprint)
    });
    by_host.filter(|holdings| holdings.iter().any(|holding| holding.matches)).map(Host)
}

/// A minion of a page, and whether this gateway's master may supply its grains.
type Listed = (Minion, bool);

fn page_of(holdings: &[Holding], filter: &InventoryFilter) -> Page<Listed> {
    let wanted = hosts(holdings).filter(|host| {
        filter.after.as_ref().is_none_or(|after| host.key().minion > *after)
            && host.is(filter.key_state, filter.presence)
    });
    let listed = wanted.map(|host| {
        let has_own_grains = host.0.iter().any(|it| it.view.is_own && it.shows_grains);
        (host.shown(&filter.grains), has_own_grains)
    });
    Page::cut_between_keys(listed, filter.limit, |(minion, _)| &minion.id)
}

impl Fleet {
    /// By id. The hosts of one id stay on one page. It may add to the warnings of `views`.
    pub async fn minions_of(
        &self,
        views: &mut Views,
        filter: InventoryFilter,
    ) -> Result<Page<Minion>, FleetError> {
        let (masters, grains) = (views.masters.clone(), filter.grains.clone());
        let listing = self.master.files(move |files| {
            io::Result::Ok(page_of(&holdings(files, &masters, filter.matcher())?, &filter))
        });
        let Page { items, next } = listing.await??;
        let is_stored = |path: &String| path.is_empty() || Census::GRAINS.contains(&path.as_str());
        if !grains.iter().all(is_stored) && views.masters.iter().any(|view| !view.is_own) {
            views.warnings.push(format!(
                "Of other masters' minions, only the grains {} are shown.",
                Census::GRAINS.join(", ")
            ));
        }
        let mut items = self.with_own_data(items, grains).await?;
        self.add_last_returns(&mut items).await?;
        Ok(Page { items, next })
    }

    /// Adds the grains and the last pillar refresh that this gateway's master has cached.
    async fn with_own_data(
        &self,
        items: Vec<Listed>,
        grains: Vec<String>,
    ) -> Result<Vec<Minion>, FleetError> {
        let own = items.iter().filter(|(_, has_own_grains)| *has_own_grains);
        let ids: Vec<_> = own.map(|(minion, _)| minion.id.clone()).collect();
        let names = grains.iter().filter_map(|path| path.split(':').next());
        let loading = self.master.load_minion_data(&ids, DataFields::default().with_grains(names));
        let external = loading.await?;
        let reading = self.master.files(move |files| {
            let data = files.minion_data_with(&external);
            let complete = |(mut minion, has_own_grains): Listed| {
                if has_own_grains && let Some(all) = data.read(Bank::Grains, &minion.id)? {
                    minion.grains = choose(all, &grains);
                    minion.last_seen = data.refreshed_at(&minion.id);
                }
                io::Result::Ok(minion)
            };
            items.into_iter().map(complete).collect::<io::Result<Vec<_>>>()
        });
        Ok(reading.await??)
    }

    /// Counts the minions that [`Self::minions_of`] would list.
    pub async fn count_minions_of(
        &self,
        views: &Views,
        filter: CountFilter,
    ) -> Result<MinionCounts, FleetError> {
        let masters = views.masters.clone();
        let counting = self.master.files(move |files| {
            let mut counts = MinionCounts::default();
            let holdings = holdings(files, &masters, filter.target.as_ref().map(Target::matcher))?;
            for host in hosts(&holdings).filter(|host| host.is(filter.key_state, filter.presence)) {
                counts.add_minion(host.key().state, host.presence());
                if let Some(key) = host.with_grains() {
                    counts.add_grains(&key.os, &key.saltversion);
                }
            }
            Ok(counts)
        });
        counting.await?
    }

    /// One item for each id, fingerprint and state. It marks in `views` the masters whose keys the
    /// user may not list, and is refused if that is all of them.
    pub async fn keys_on(
        &self,
        views: &mut Views,
        filter: KeyFilter,
    ) -> Result<KeyPage, FleetError> {
        let (masters, refused): (Vec<_>, Vec<_>) =
            views.masters.iter().cloned().partition(|view| view.may_list_keys);
        if refused.len() == views.parts.len() {
            let why = "you may not call the wheel function `key.list_all` on any of these masters";
            return Err(Refusal::Denied(why.into()).into());
        }
        for name in refused.iter().map(|view| view.name().as_str()) {
            for part in views.parts.iter_mut().filter(|part| part.name == name) {
                part.state = ListPartState::Missing;
            }
            views.warnings.push(format!(
                "The part of the master {name} is missing: you may not call `key.list_all` there."
            ));
        }
        let listing = self.master.files(move |_| {
            let mut holders = BTreeMap::<_, Vec<_>>::new();
            for view in &masters {
                for key in view.inventory.keys() {
                    if filter.has_state(key.state) && filter.finds(&key.minion, &key.fingerprint) {
                        let place = (&key.minion, key.state, &key.fingerprint);
                        holders.entry(place).or_default().push(view);
                    }
                }
            }
            let total = filter.search.as_ref().map(|_| holders.len() as u64);
            let rest = holders.into_iter().filter(|((id, ..), _)| filter.is_after_cursor(id));
            let keys = rest.map(|((id, state, fingerprint), views)| Key {
                id: id.clone(),
                state,
                fingerprint: fingerprint.clone(),
                masters: Some(sorted_names(views.into_iter())),
            });
            KeyPage { page: Page::cut_between_keys(keys, filter.limit, |key| &key.id), total }
        });
        Ok(listing.await?)
    }
}
