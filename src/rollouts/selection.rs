//! Finds a new rollout's minions on this master or on several, and gives each to one of them.

use std::collections::{BTreeSet, HashMap};

use saltgate_api::rollout_plans::{RolloutMaster, RolloutMasterState};

use super::durable::is_owner;
use super::survey::{Survey, SurveyMinions};
use super::{NewRollout, RolloutError, Rollouts};
use crate::auth::Principal;
use crate::dispatch::{Cause, DispatchError};
use crate::masters::{all_failed, warning};
use crate::model::{Stages, StoredPlan};
use crate::policy::Refusal;
use crate::relay::RemoteError;
use crate::store::{PlannedMinion, RolloutRow};

/// A rollout's minions before they are divided into batches.
pub(super) struct Selection {
    pub minions: Vec<PlannedMinion>,
    /// Without its stages.
    pub plan: StoredPlan,
}

/// What several masters have answered.
struct Answers {
    selection: Selection,
    failures: Vec<(String, RemoteError)>,
}

impl Selection {
    fn new() -> Self {
        let plan = StoredPlan { is_grain_readable: true, ..StoredPlan::default() };
        Self { minions: Vec::new(), plan }
    }

    fn add(&mut self, master: &str, survey: Survey) {
        self.plan.is_grain_readable &= survey.is_grain_readable;
        self.minions.extend(survey.minions.into_iter().map(|it| PlannedMinion {
            minion: it.id,
            fingerprint: it.fingerprint.unwrap_or_default(),
            master: master.into(),
            batch: 0,
            group_value: it.group,
        }));
    }

    fn note_planned(&mut self, master: &str) {
        let state = RolloutMasterState::Planned;
        self.plan.masters.push(RolloutMaster { master: master.into(), state, reason: None });
    }

    fn note_missing(&mut self, master: String, error: RemoteError) {
        let state = match error.kind.is_refusal() {
            true => RolloutMasterState::Refused,
            false => RolloutMasterState::NotReached,
        };
        let reason = Some(error.message.clone());
        self.plan.warnings.push(warning(&master, error, "Its minions are left out."));
        self.plan.masters.push(RolloutMaster { master, state, reason });
    }
}

impl Rollouts {
    /// Has the calls approved, and finds the minions that the target matches now.
    pub(super) async fn select(
        &self,
        who: &Principal,
        new: &NewRollout,
    ) -> Result<Selection, RolloutError> {
        let Some(choice) = &new.masters else {
            let mut selection = self.select_here(who, new).await?;
            let (target, is_task) = (&new.call.target, new.call.task.is_some());
            let others = self.masters.registry.warning_of_others(who, target, is_task).await;
            if selection.minions.is_empty() {
                let only_elsewhere = |it| DispatchError::from(Cause::NoMinionsHere(it)).into();
                return Err(others.map_or(RolloutError::NoMinions, only_elsewhere));
            }
            selection.plan.warnings.extend(others);
            selection.plan.only_master = Some(self.own_master().to_owned());
            return Ok(selection);
        };
        let names = self.masters.choose(choice).await?;
        let Answers { mut selection, failures } = self.ask(who, new, &names).await;
        if selection.minions.is_empty() {
            return Err(all_failed(failures).into());
        }
        failures.into_iter().for_each(|(master, error)| selection.note_missing(master, error));
        Ok(selection)
    }

    async fn select_here(
        &self,
        who: &Principal,
        new: &NewRollout,
    ) -> Result<Selection, RolloutError> {
        let check = new.check.as_ref().map(|check| check.call.clone());
        let group_by = new.plan.stages.group_by.clone();
        let mut selection = Selection::new();
        selection
            .add(self.own_master(), self.survey(who, new.call.clone(), check, group_by).await?);
        Ok(selection)
    }

    async fn ask(&self, who: &Principal, new: &NewRollout, names: &[String]) -> Answers {
        let surveys = self.masters.ask_each(who, names, &SurveyMinions::of(new)).await;
        let ids_of = |survey: &Result<Survey, RemoteError>| -> Vec<String> {
            survey.iter().flat_map(|it| &it.minions).map(|it| it.id.clone()).collect()
        };
        let ids = surveys.iter().map(ids_of).collect();
        let left = self.masters.shared_minions_to_leave(names, ids).await;
        let mut answers = Answers { selection: Selection::new(), failures: Vec::new() };
        for ((master, survey), left) in names.iter().zip(surveys).zip(left) {
            match (survey, left) {
                (Ok(mut survey), Ok(left)) => {
                    survey.minions.retain(|it| !left.contains(&it.id));
                    answers.selection.add(master, survey);
                    answers.selection.note_planned(master);
                }
                (Err(error), _) | (_, Err(error)) => answers.failures.push((master.clone(), error)),
            }
        }
        answers
    }

    /// For a retry of `origin` on these minions: has the calls approved for them alone. They keep
    /// their groups, and one that several masters serve may move to another of them.
    pub(super) async fn reselect(
        &self,
        who: &Principal,
        origin: &RolloutRow,
        new: &NewRollout,
        mut minions: Vec<PlannedMinion>,
    ) -> Result<Selection, RolloutError> {
        let ids: BTreeSet<_> = minions.iter().map(|it| it.minion.clone()).collect();
        let mut narrowed = new.clone();
        let target = new.call.target.within(ids.into_iter().collect()).map_err(Refusal::Target)?;
        if let Some(check) = &mut narrowed.check {
            check.call.target = target.clone();
        }
        narrowed.call.target = target;
        narrowed.plan.stages = Stages::default();

        let is_here = |it: &PlannedMinion| {
            it.master.is_empty() || self.is_own_master(&origin.home, &it.master)
        };
        let mut selection = if origin.plan.masters.is_empty() && minions.iter().all(is_here) {
            self.select_here(who, &narrowed).await?
        } else {
            let names = self.masters_for_retry(origin, &minions).await?;
            let answers = self.ask(who, &narrowed, &names).await;
            reassign(answers, origin, &mut minions)?
        };
        selection.minions = minions;
        selection.plan.only_master.clone_from(&origin.plan.only_master);
        selection.plan.is_grain_readable = origin.plan.is_grain_readable && is_owner(who, origin);
        Ok(selection)
    }

    /// A rollout without `masters` may move to this gateway's master only as in a takeover.
    async fn masters_for_retry(
        &self,
        origin: &RolloutRow,
        minions: &[PlannedMinion],
    ) -> Result<Vec<String>, RolloutError> {
        let named = origin.plan.masters.iter().map(|it| it.master.as_str());
        let mut names: BTreeSet<_> =
            named.filter(|name| origin.plan.has_planned_on(name)).collect();
        names.extend(minions.iter().map(|it| it.master.as_str()).filter(|name| !name.is_empty()));
        if origin.plan.masters.is_empty() && self.serves(origin, minions.to_vec()).await? {
            names.insert(self.own_master());
        }
        Ok(names.into_iter().map(String::from).collect())
    }
}

/// Gives each minion to the master that has offered it. Those of a master that has failed to answer
/// are taken out, and stay for a later retry.
fn reassign(
    answers: Answers,
    origin: &RolloutRow,
    minions: &mut Vec<PlannedMinion>,
) -> Result<Selection, RolloutError> {
    let Answers { mut selection, mut failures } = answers;
    let offered = std::mem::take(&mut selection.minions).into_iter();
    let offered = offered.filter(|it| !it.fingerprint.is_empty());
    let masters: HashMap<_, _> =
        offered.map(|it| ((it.minion, it.fingerprint), it.master)).collect();
    for minion in minions.iter_mut() {
        if let Some(master) = masters.get(&(minion.minion.clone(), minion.fingerprint.clone())) {
            minion.master.clone_from(master);
        }
    }
    failures.retain(|(master, _)| minions.iter().any(|it| it.master == *master));
    minions.retain(|it| failures.iter().all(|(master, _)| it.master != *master));
    if minions.is_empty() || (origin.plan.masters.is_empty() && !failures.is_empty()) {
        return Err(all_failed(failures).into());
    }
    if origin.plan.masters.is_empty() {
        selection.plan.masters.clear();
    }
    failures.into_iter().for_each(|(master, error)| selection.note_missing(master, error));
    for missing in origin.plan.masters.iter().filter(|it| it.state != RolloutMasterState::Planned) {
        let master = &missing.master;
        selection.plan.warnings.push(format!(
            "The minions of the master {master} that {} left out are left out here too.",
            origin.id
        ));
        selection.plan.masters.retain(|it| it.master != *master);
        selection.plan.masters.push(missing.clone());
    }
    Ok(selection)
}
