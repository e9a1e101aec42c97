//! What this gateway's master contributes to a new rollout: its verdict on the calls, and its
//! minions with their keys and groups.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::fingerprint_of;
use super::{NewRollout, RolloutError, Rollouts};
use crate::audit::{Action, Entry};
use crate::auth::{AuthError, Principal, Rights};
use crate::config::JobClient;
use crate::fleet::FleetError;
use crate::jobs::JobError;
use crate::model::{Bank, CallSpec, MinionCall};
use crate::policy::Refusal;
use crate::python;
use crate::relay::{Asked, RemoteError, Request};
use crate::salt::{DataFields, MinionData};

/// In characters. A group's value is stored for each of its minions.
const LONGEST_GROUP: usize = 255;

/// Asks a master for its [`Survey`]. It publishes nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct SurveyMinions {
    job_json: String,
    check_json: Option<String>,
    group_by: Option<String>,
}

impl Request for SurveyMinions {
    const KIND: &'static str = "survey_for_rollout";
    const AUDITS_REFUSAL: bool = true;
    type Answer = Survey;
}

impl SurveyMinions {
    pub fn of(new: &NewRollout) -> Self {
        let calls = new.calls();
        Self {
            job_json: calls.job.to_json(),
            check_json: calls.check.map(|check| check.call.to_json()),
            group_by: new.plan.stages.group_by.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Survey {
    pub minions: Vec<SurveyedMinion>,
    /// Whether the user could have read the grain of `group_by` on all of them.
    pub is_grain_readable: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SurveyedMinion {
    pub id: String,
    pub fingerprint: Option<String>,
    pub group: Option<String>,
}

/// `None` if the minion lacks the grain.
fn group_of(data: &MinionData, id: &str, path: &str) -> io::Result<Option<String>> {
    let grains = data.read(Bank::Grains, id)?.unwrap_or_default();
    let value = path.split(':').try_fold(&grains, Value::get).filter(|value| !value.is_null());
    Ok(value.map(|value| python::text(value).chars().take(LONGEST_GROUP).collect()))
}

impl Rollouts {
    /// Sets the handler of what other masters' gateways ask.
    pub fn serve(self: &Arc<Self>) {
        self.masters.relay.serve(self, Self::answer_survey);
    }

    async fn answer_survey(
        self: Arc<Self>,
        asked: Asked,
        request: SurveyMinions,
    ) -> Result<Survey, RemoteError> {
        let read = |json: &str| {
            let call = CallSpec::from_json(json).ok();
            let call =
                call.and_then(|call| call.to_minion_call(&self.master.settings().nodegroups));
            call.ok_or_else(|| Refusal::Denied("its gateway cannot read the call".into()))
        };
        let job = read(&request.job_json)?;
        let check = request.check_json.as_deref().map(read).transpose()?;
        Ok(self.survey(&asked.who, job, check, request.group_by).await?)
    }

    /// The user as each batch will find them, so that the start refuses what a batch would.
    async fn owner_of_batches(&self, who: &Principal) -> Result<Principal, RolloutError> {
        match self.auth.as_if_saved(who).await {
            Err(AuthError::BadToken) => {
                let why = "a rollout outlives the login, and without one this user has no usable account or no rules on this master";
                self.audit.note(Entry::new(Action::Call, &who.actor()).refused(why));
                Err(Refusal::Denied(why.into()).into())
            }
            owner => Ok(owner?),
        }
    }

    pub(super) async fn survey(
        &self,
        who: &Principal,
        call: MinionCall,
        check: Option<MinionCall>,
        group_by: Option<String>,
    ) -> Result<Survey, RolloutError> {
        if !matches!(who.rights, Rights::Rules { .. }) {
            let why = "a rollout outlives the login, so it needs rules that the gateway can read";
            return Err(Refusal::Denied(why.into()).into());
        }
        let who = &self.owner_of_batches(who).await?;
        let job = self.dispatch.approve_job(who, call, JobClient::Rollout).await?;
        let mut ids = self.fleet.candidates(&job.call.target).await?;
        ids.retain(|id| job.may_reach(id));
        if let Some(check) = check {
            let check = self.dispatch.approve_job(who, check, JobClient::Rollout).await?;
            if !ids.iter().all(|id| check.may_reach(id)) {
                let why =
                    "no single rule admits the check on every minion that the target may match";
                return Err(Refusal::Denied(why.into()).into());
            }
        }
        if group_by.is_some() && !self.master.settings().minion_data_cache {
            let why = "`group_by` needs the master's `minion_data_cache`, which is off";
            return Err(RolloutError::Invalid(why.into()));
        }
        let viewer = self.policy.viewer(who);
        let fields = match group_by.as_deref().and_then(|path| path.split(':').next()) {
            Some(grain) => {
                DataFields::default().with_targets(viewer.rule_targets()).with_grains([grain])
            }
            None => DataFields::default(),
        };
        let external =
            self.master.load_minion_data(&ids, fields).await.map_err(FleetError::from)?;
        let path = group_by.clone();
        let reading = self.master.files(move |files| {
            let data = files.minion_data_with(&external);
            let is_grain_readable =
                path.is_some() && viewer.may_not_read(&data, Bank::Grains, &ids)?.is_empty();
            let mut minions = Vec::with_capacity(ids.len());
            for id in ids {
                let group =
                    path.as_ref().map(|path| group_of(&data, &id, path)).transpose()?.flatten();
                minions.push(SurveyedMinion {
                    fingerprint: fingerprint_of(files, &id)?,
                    group,
                    id,
                });
            }
            io::Result::Ok(Survey { minions, is_grain_readable })
        });
        let survey = reading.await.flatten().map_err(JobError::Files)?;
        // The batches would show which minions share a value, even with the values hidden.
        // A task's grain is the site's choice, not the caller's.
        if group_by.is_some() && !survey.is_grain_readable && job.call.task.is_none() {
            let why = "`group_by` needs the right to `grains.items` on every minion of the rollout";
            return Err(Refusal::Denied(why.into()).into());
        }
        Ok(survey)
    }
}
