//! Previews a job on several masters, each by its own rules and data.

use std::collections::HashSet;
use std::sync::Arc;

use saltgate_api::masters::MasterChoice;
use saltgate_api::minions::{MasterPreview, MasterPreviewState, Preview};
use serde::{Deserialize, Serialize};

use super::assign::{self, Sighting};
use super::part::unreadable_call;
use super::{Masters, warning};
use crate::auth::Principal;
use crate::model::{CallSpec, MinionCall, Target, Work};
use crate::relay::{Asked, RemoteError, Request};

#[derive(Serialize, Deserialize)]
pub(super) struct PreviewJob {
    call_json: String,
    has_function: bool,
}

impl Request for PreviewJob {
    const KIND: &'static str = "preview_job";
    type Answer = Preview;
}

fn of_master(master: &str, answer: Result<Preview, RemoteError>) -> MasterPreview {
    let (state, preview) = match answer {
        Ok(preview) => (MasterPreviewState::Answered, preview),
        Err(error) => {
            let (state, allowed) = match error.kind.is_refusal() {
                true => (MasterPreviewState::Refused, Some(false)),
                false => (MasterPreviewState::NotReached, None),
            };
            (state, Preview { allowed, reason: Some(error.message), ..Preview::default() })
        }
    };
    let Preview { minions, undecided, allowed, reason, rules, .. } = preview;
    MasterPreview { master: master.into(), state, allowed, reason, minions, undecided, rules }
}

fn ids_in(answer: &Result<Preview, RemoteError>) -> Vec<String> {
    answer.iter().flat_map(|it| it.minions.iter().chain(&it.undecided)).cloned().collect()
}

/// The hosts that match and those that may, so an id comes once for each host that has it. A host
/// that matches on one master is not undecided.
fn hosts(masters: &[MasterPreview], sightings: &[Vec<Sighting>]) -> (Vec<String>, Vec<String>) {
    let matching: Vec<HashSet<&str>> =
        masters.iter().map(|it| it.minions.iter().map(String::as_str).collect()).collect();
    let repeats = assign::counted_elsewhere(sightings, |master, id| matching[master].contains(id));
    let (mut minions, mut undecided) = (Vec::new(), Vec::new());
    for (master, repeats) in masters.iter().zip(&repeats) {
        minions.extend(master.minions.iter().filter(|id| !repeats.contains(*id)).cloned());
        undecided.extend(master.undecided.iter().filter(|id| !repeats.contains(*id)).cloned());
    }
    minions.sort();
    undecided.sort();
    (minions, undecided)
}

/// `sightings` is in the order of `masters`.
fn sum_up(
    mut masters: Vec<MasterPreview>,
    sightings: &[Vec<Sighting>],
    has_function: bool,
) -> Preview {
    let (minions, undecided) = hosts(&masters, sightings);
    masters.sort_by(|one, other| one.master.cmp(&other.master));
    let allowed = match masters.iter().any(|it| it.allowed == Some(false)) {
        true => Some(false),
        false => masters.iter().all(|it| it.allowed == Some(true)).then_some(true),
    };
    let reasons = masters.iter().filter(|it| has_function && it.allowed == allowed);
    let reasons =
        reasons.filter_map(|it| Some(format!("on {}: {}", it.master, it.reason.as_ref()?)));
    let mut rules = Vec::new();
    for rule in masters.iter().flat_map(|it| &it.rules) {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    Preview {
        minions,
        undecided,
        allowed: allowed.filter(|_| has_function),
        reason: Some(reasons.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()),
        rules,
        masters,
        ..Preview::default()
    }
}

impl Masters {
    pub(super) async fn preview_here(
        self: Arc<Self>,
        asked: Asked,
        request: PreviewJob,
    ) -> Result<Preview, RemoteError> {
        let call = CallSpec::from_json(&request.call_json).ok();
        let call = call.and_then(|call| call.to_minion_call(&self.master.settings().nodegroups));
        let MinionCall { target, work, .. } = call.ok_or_else(unreadable_call)?;
        Ok(self.fleet.preview(&asked.who, target, request.has_function.then_some(work)).await?)
    }

    pub async fn preview(
        &self,
        who: &Principal,
        choice: &MasterChoice,
        target: Target,
        work: Option<Work>,
    ) -> Result<Preview, RemoteError> {
        let names = self.choose(choice).await?;
        let has_function = work.is_some();
        let call = MinionCall::new(target, work.unwrap_or_else(|| Work::one("", Vec::new())));
        let request =
            PreviewJob { call_json: CallSpec::for_history(&call).to_json(), has_function };
        let answers = self.ask_each(who, &names, &request).await;
        let located = self.identify_shared(&names, answers.iter().map(ids_in).collect()).await;
        let mut masters = Vec::new();
        let mut sightings = Vec::new();
        let mut warnings = Vec::new();
        let mut complete = true;
        for ((name, answer), located) in names.iter().zip(answers).zip(located) {
            // As in a job, a master that fails to say which hosts its ids are is left out.
            sightings.push(located.clone().unwrap_or_default());
            let answer = located.and(answer);
            if let Err(error) = &answer {
                warnings.push(warning(name, error.clone(), "Its minions are missing here."));
            }
            complete &= answer.as_ref().is_ok_and(|preview| preview.complete);
            masters.push(of_master(name, answer));
        }
        Ok(Preview { complete, warnings, ..sum_up(masters, &sightings, has_function) })
    }
}
