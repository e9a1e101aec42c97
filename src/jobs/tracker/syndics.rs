//! Minions behind syndics. A syndic says whom it expects only if that is anyone at all, so its
//! silence may mean "no match" or "dead"; a probe tells which.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::follow::Plan;
use super::probe::Question;
use crate::jobs::{Job, Jobs, MinionResult};
use crate::model::{Outcome, Target};
use crate::salt::{Announcement, MasterFiles, Published};
use crate::store::BehindSyndic;

/// How many of a syndic's minions are probed: enough that its master probably still knows one.
const SAMPLE: usize = 5;
/// After a syndic is found silent, it causes no further probe of `*` for this long.
const SILENT_SYNDIC_TTL: Duration = Duration::from_secs(300);

type BySyndic = HashMap<String, Vec<String>>;

pub(in crate::jobs) fn behind_silent_syndic(syndic: &str) -> MinionResult {
    let reason = format!(
        "It was last known behind the syndic {syndic}, which does not answer. The job may still run."
    );
    MinionResult::without_return(Outcome::Offline, reason)
}

/// The name under which a job records a syndic behind another. It cannot clash with an id, since
/// ids have no slash.
fn nested_name(syndic: &str, nested: &str) -> String {
    format!("{syndic}/{nested}")
}

impl Jobs {
    /// Handles an event that a syndic has relayed. Called by the bus reader.
    pub(in crate::jobs) fn relayed(&self, tag: &str, data: &Value) {
        let Some(Announcement { syndic, nested, jid }) = Announcement::parse(tag, data) else {
            return;
        };
        self.silent_syndics.lock().remove(syndic);
        let Some(job) = self.live(jid) else { return };
        let mut minions = Published::from_fields(data).minions;
        // Every master expects the resource in `T@type:id`, whether it knows of it or not.
        let resources = self.master.resources();
        minions.retain(|id| resources.managers_of(id).is_empty());
        job.expect_behind(syndic, minions);
        for inner in nested {
            job.expect_behind(&nested_name(syndic, inner), Vec::new());
        }
    }

    /// Whether this silent id is only the key of a syndic that has relayed the job.
    ///
    /// A master expects such a key like a minion's. That is not known beforehand of a syndic behind
    /// another, or of one that has never passed on a return.
    pub(in crate::jobs) async fn is_only_a_syndic(&self, job: &Job, id: &str) -> bool {
        let name = job.syndic_of(id).map_or_else(|| id.into(), |outer| nested_name(&outer, id));
        job.has_heard(&name) && matches!(self.store.last_returned(id).await, Ok(None))
    }

    async fn read_syndics(&self) -> Vec<String> {
        if !self.master.settings().order_masters {
            return Vec::new();
        }
        self.master.files(MasterFiles::read_syndics).await.unwrap_or_default()
    }

    /// Waits for the syndics' announcements, and names each syndic that has gone silent.
    pub(in crate::jobs) async fn await_syndics(self: &Arc<Self>, job: &Job, plan: &Plan) {
        let wait = self.master.settings().syndic_wait;
        let enough = Instant::now() + wait;
        let forecast = job.forecast();
        if self.master.may_have_resources() {
            // Load the resources now: `relayed` needs them, and the bus reader must not read files.
            let _ = self.master.files(MasterFiles::read_resources).await;
        }
        for minion in self.syndics_with_minions().await.iter().filter(|id| forecast.contains(id)) {
            job.expect(minion);
        }
        sleep(wait / 3).await;
        let mut unheard = self.read_syndics().await;
        unheard.retain(|syndic| !job.has_heard(syndic));
        let known = self.last_known_behind(&unheard).await;
        let matched = self.matching(plan, known.clone()).await;
        let behind = |syndic: &str| known.get(syndic).cloned().unwrap_or_default();
        let matching = |syndic: &str| matched.get(syndic).map_or(&[][..], Vec::as_slice);
        unheard.retain(|syndic| {
            !job.has_heard(syndic)
                && (job.is_empty() || behind(syndic).is_empty() || !matching(syndic).is_empty())
        });

        // Also probe the minions that the target names, since a syndic that is up can still drop a
        // job.
        let sample: BTreeSet<_> = unheard
            .iter()
            .map(|syndic| behind(syndic))
            .flat_map(|known| {
                self.named(plan, known.clone()).into_iter().chain(known.into_iter().take(SAMPLE))
            })
            .collect();
        let mut could_probe = sample.is_empty()
            || self
                .remove_responding_syndics(
                    job,
                    plan,
                    &mut unheard,
                    Target::list(sample.into_iter().collect()),
                    wait * 2 / 3,
                )
                .await;
        let needs_wide_probe = |syndic: &String| {
            self.silent_syndics
                .lock()
                .get(syndic)
                .is_none_or(|since| since.elapsed() > SILENT_SYNDIC_TTL)
                || behind(syndic).is_empty()
        };
        if could_probe && unheard.iter().any(needs_wide_probe) {
            could_probe = self
                .remove_responding_syndics(
                    job,
                    plan,
                    &mut unheard,
                    Target::glob("*"),
                    plan.gather_timeout,
                )
                .await;
            self.silent_syndics.lock().extend(
                unheard
                    .iter()
                    .filter(|_| could_probe)
                    .map(|syndic| (syndic.clone(), Instant::now())),
            );
        }
        sleep_until(enough).await;

        for syndic in unheard.iter().filter(|syndic| !job.has_heard(syndic)) {
            if !could_probe {
                job.warn(format!("Whether the syndic {syndic} got this job is not known: the master could not be reached to ask."));
                continue;
            }
            job.warn(format!("The syndic {syndic} answered neither this job nor a probe, so the minions behind it may not have got the job."));
            for minion in matching(syndic) {
                job.set(minion, behind_silent_syndic(syndic));
            }
        }
        if job.is_empty() {
            job.warn("No minion was expected and none returned. Behind syndics it cannot be known whether the target matches any.".into());
        }
    }

    /// The minions that each of these syndics has announced lately, the most recent first.
    async fn last_known_behind(&self, syndics: &[String]) -> BySyndic {
        let mut known: BySyndic = syndics.iter().map(|id| (id.clone(), Vec::new())).collect();
        if !known.is_empty() {
            for BehindSyndic { minion, syndic } in
                self.store.behind_syndics().await.unwrap_or_default()
            {
                known.entry(syndic).and_modify(|minions| minions.push(minion));
            }
        }
        known
    }

    /// Those of each syndic's minions that may match the job's target.
    async fn matching(&self, plan: &Plan, known: BySyndic) -> BySyndic {
        let Some(target) = plan.target.clone().filter(|_| !known.is_empty()) else { return known };
        let matching = move |files: &MasterFiles| {
            let each = known.into_iter().map(|(syndic, minions)| {
                let candidates = files.among(minions);
                // If matching fails, each may match: a silent syndic must not go unnoticed.
                (syndic, candidates.possible(target.matcher()).unwrap_or(candidates.ids))
            });
            each.collect()
        };
        self.master.files(matching).await.unwrap_or_default()
    }

    /// Those of these minions that must get the job, as their ids alone show.
    fn named(&self, plan: &Plan, minions: Vec<String>) -> Vec<String> {
        let matcher = plan.target.as_ref().map(Target::matcher);
        matcher
            .filter(|matcher| matcher.reads_ids_only() && !plan.is_authorized_behind_syndics)
            .and_then(|matcher| self.master.among_ids(minions).possible(matcher).ok())
            .unwrap_or_default()
    }

    /// The syndics whose key a minion shares, as a return under that id has shown.
    pub(in crate::jobs) async fn syndics_with_minions(&self) -> Vec<String> {
        let mut shared = Vec::new();
        for syndic in self.read_syndics().await {
            if let Ok(Some(_)) = self.store.last_returned(&syndic).await {
                shared.push(syndic);
            }
        }
        shared
    }

    /// Probes `target`, and drops from `unheard` those that announce it. False if that failed.
    ///
    /// Minions that such a syndic should have announced for the job are expected from then on.
    async fn remove_responding_syndics(
        self: &Arc<Self>,
        job: &Job,
        plan: &Plan,
        unheard: &mut Vec<String>,
        target: Target,
        time_limit: Duration,
    ) -> bool {
        let connection = self.master.connection().ok();
        let Ok(probe) =
            self.send_probe(&target, Question::IsRunning(job.jid.clone()), time_limit).await
        else {
            return false;
        };
        let _ = timeout(time_limit, probe.job().hears_from(unheard)).await;
        for syndic in unheard.extract_if(.., |syndic| probe.job().has_heard(syndic)) {
            let missed = self.named(plan, probe.job().behind(&syndic));
            if !missed.is_empty() && !job.has_heard(&syndic) {
                job.expect_behind(&syndic, missed);
            }
        }
        self.master.connection().ok() == connection
    }
}
