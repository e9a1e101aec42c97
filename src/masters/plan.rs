//! Asks several masters whom a job would reach, and decides which of them sends it to whom.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Masters;
use super::assign::{self, Sighting};
use crate::auth::Principal;
use crate::background::boxed;
use crate::model::{Target, TargetType};
use crate::policy::Assignment;
use crate::relay::{Asked, ErrorKind, RemoteError, Request};
use crate::salt::Presence;

/// How long shared minions have to answer a probe. The wait ends as soon as all have.
const SIGN_OF_LIFE_WAIT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) struct OfferMinions {
    call_json: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    /// Those that match the target or may, and on which the caller may run the job.
    minions: Vec<String>,
    has_syndics: bool,
}

impl Request for OfferMinions {
    const KIND: &'static str = "offer_minions";
    const AUDITS_REFUSAL: bool = true;
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    type Answer = Offer;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Step {
    /// The only step that reads fingerprints and presence.
    Identify,
    Probe,
    Listen,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LocateMinions {
    ids: Vec<String>,
    step: Step,
}

impl Request for LocateMinions {
    const KIND: &'static str = "locate_minions";
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    type Answer = Vec<Sighting>;
}

pub(super) struct Plan {
    /// For each master, what it is to publish, or why it will not.
    pub parts: Vec<Result<Assignment, RemoteError>>,
    /// The listed ids for which no master has a key.
    pub keyless: Vec<String>,
}

impl Masters {
    pub(super) async fn offer_minions(
        self: Arc<Self>,
        asked: Asked,
        request: OfferMinions,
    ) -> Result<Offer, RemoteError> {
        let job = self.approve_relayed(&asked.who, &request.call_json).await?;
        self.master.joined().await.map_err(RemoteError::unavailable)?;
        let mut minions = self.fleet.candidates(&job.call.target).await?;
        minions.retain(|id| job.may_reach(id));
        Ok(Offer { minions, has_syndics: self.master.settings().order_masters })
    }

    pub(super) async fn locate_minions(
        self: Arc<Self>,
        LocateMinions { ids, step }: LocateMinions,
    ) -> Result<Vec<Sighting>, RemoteError> {
        let inventory = match step {
            Step::Identify => Some(self.registry.own_inventory().await?),
            Step::Probe => self.jobs.ask_for_sign_of_life(ids.clone()).await.map(|()| None)?,
            Step::Listen => None,
        };
        let sighting = |id: String| {
            let key = inventory.as_ref().and_then(|inventory| inventory.accepted(&id));
            Sighting {
                fingerprint: key.map(|key| key.fingerprint.clone()),
                presence: key.map_or(Presence::Unknown, |key| key.presence),
                heard_millis_ago: self.jobs.heard_ago(&id).map(|ago| ago.as_millis() as u64),
                id,
            }
        };
        Ok(ids.into_iter().map(sighting).collect())
    }

    pub(super) async fn plan(
        &self,
        who: &Principal,
        masters: &[String],
        target: &Target,
        call_json: &str,
    ) -> Plan {
        if masters.len() == 1 {
            return Plan { parts: vec![Ok(Assignment::All)], keyless: Vec::new() };
        }
        let request = OfferMinions { call_json: call_json.into() };
        let mut offers = self.ask_each(who, masters, &request).await;
        let ids =
            offers.iter().map(|offer| offer.iter().flat_map(|it| it.minions.clone()).collect());
        let left = self.shared_minions_to_leave(masters, ids.collect()).await;
        for (offer, left) in offers.iter_mut().zip(&left) {
            if let Err(error) = left {
                *offer = Err(error.clone());
            }
        }
        divide(target, offers, &Vec::from_iter(left.into_iter().map(Result::unwrap_or_default)))
    }

    /// Of each master's ids, those that it must leave to another master of the same host. A master
    /// that fails to say which hosts they are is given none of them.
    pub async fn shared_minions_to_leave(
        &self,
        masters: &[String],
        ids_by_master: Vec<Vec<String>>,
    ) -> Vec<Result<HashSet<String>, RemoteError>> {
        let located = self.identify_shared(masters, ids_by_master).await;
        let mut sightings: Vec<_> =
            located.iter().map(|it| it.clone().unwrap_or_default()).collect();
        self.listen_for_unheard(masters, &mut sightings).await;
        let left = located.into_iter().zip(assign::left_to_others(&sightings));
        left.map(|(located, ids)| located.map(|_| ids)).collect()
    }

    /// Asks each master about those of its ids that another has too. No minion is probed.
    pub(super) async fn identify_shared(
        &self,
        masters: &[String],
        ids_by_master: Vec<Vec<String>>,
    ) -> Vec<Result<Vec<Sighting>, RemoteError>> {
        self.locate(masters, named_twice(ids_by_master), Step::Identify).await
    }

    /// Asks each master about its own list of ids, unless that is empty.
    async fn locate(
        &self,
        masters: &[String],
        ids: Vec<Vec<String>>,
        step: Step,
    ) -> Vec<Result<Vec<Sighting>, RemoteError>> {
        boxed(async move {
            let asking = masters.iter().zip(ids).map(|(master, ids)| async move {
                match ids.is_empty() {
                    true => Ok(Vec::new()),
                    false => self.relay.ask_internal(master, &LocateMinions { ids, step }).await,
                }
            });
            join_all(asking).await
        })
        .await
    }

    /// Probes the shared minions that no master has heard lately, through each of their masters.
    async fn listen_for_unheard(&self, masters: &[String], sightings: &mut [Vec<Sighting>]) {
        let began = Instant::now();
        let mut step = Step::Probe;
        loop {
            let unheard = assign::unheard(sightings);
            if unheard.iter().all(Vec::is_empty) || began.elapsed() >= SIGN_OF_LIFE_WAIT {
                return;
            }
            if step == Step::Listen {
                sleep(FIRST_PAUSE.max(began.elapsed() / 4)).await;
            }
            for (known, news) in sightings.iter_mut().zip(self.locate(masters, unheard, step).await)
            {
                let news = news.into_iter().flatten();
                let news: HashMap<_, _> = news.map(|it| (it.id, it.heard_millis_ago)).collect();
                for it in known {
                    it.heard_millis_ago = news.get(&it.id).copied().unwrap_or(it.heard_millis_ago);
                }
            }
            step = Step::Listen;
        }
    }
}

/// Keeps of each master's ids those that another has too.
fn named_twice(mut ids_by_master: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let mut counts = HashMap::<String, usize>::new();
    for id in ids_by_master.iter().flatten() {
        *counts.entry(id.clone()).or_default() += 1;
    }
    ids_by_master.iter_mut().for_each(|ids| ids.retain(|id| counts[id] > 1));
    ids_by_master
}

fn divide(
    target: &Target,
    offers: Vec<Result<Offer, RemoteError>>,
    left_to_others: &[HashSet<String>],
) -> Plan {
    let offered = offers.iter().flatten().flat_map(|offer| &offer.minions);
    let offered: HashSet<_> = offered.cloned().collect();
    // A master that did not answer may have the other ids, and one with syndics finds out itself.
    let all_ids_are_known = offers.iter().all(|it| it.as_ref().is_ok_and(|it| !it.has_syndics));
    let unknown = target.listed().iter().filter(|id| all_ids_are_known && !offered.contains(*id));
    let keyless = unknown.cloned().collect();
    // Minions match such a target by their own data, which may differ from any master's copy.
    let is_exact = target.matcher().reads_ids_only() && target.kind() != TargetType::List;
    let assign = |(offer, left): (Result<Offer, RemoteError>, &HashSet<String>)| {
        let Offer { mut minions, has_syndics } = offer?;
        if has_syndics {
            let own: HashSet<_> = minions.iter().collect();
            let listed = target.listed().iter();
            let of_others = listed.filter(|id| offered.contains(*id) && !own.contains(id));
            let barred: Vec<_> = of_others.chain(left).cloned().collect();
            return Ok(if barred.is_empty() {
                Assignment::All
            } else {
                Assignment::Except(barred)
            });
        }
        minions.retain(|id| !left.contains(id));
        match (minions.is_empty(), left.is_empty()) {
            (true, true) => Err(super::part::no_minions()),
            (true, false) => Err(RemoteError::new(
                ErrorKind::NoMinions,
                "its minions get the job through other masters",
            )),
            (false, true) if is_exact => Ok(Assignment::All),
            (false, _) => Ok(Assignment::Only(minions)),
        }
    };
    Plan { parts: offers.into_iter().zip(left_to_others).map(assign).collect(), keyless }
}
