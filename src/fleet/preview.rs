//! Whom would a target reach, and may this user run that there?

use std::io;
use std::sync::Arc;

pub(crate) use saltgate_api::minions::Preview;

use super::{Fleet, FleetError};
use crate::auth::{Principal, Rights};
use crate::model::{MinionCall, Target, Work};
use crate::policy::{Refusal, Viewer};
use crate::salt::{DataFields, MasterFiles, MinionData};

const DEPENDS_ON_DATA: &str =
    "whether it is allowed depends on grains or pillar that you may not read";

struct Forecast {
    minions: Vec<String>,
    undecided: Vec<String>,
    /// Set if the target tests data that the user may not read: every minion that it could match,
    /// visible to them or not. The verdict uses this list, since one on the real target would
    /// reveal that data.
    widest: Option<Vec<String>>,
}

fn forecast(
    files: &MasterFiles,
    data: &MinionData,
    viewer: &Viewer,
    target: &Target,
    known: Vec<String>,
) -> io::Result<Forecast> {
    let matcher = target.matcher();
    let withheld = viewer.withheld(data, matcher, &known)?;
    let is_withheld = !withheld.is_empty();
    let mut fleet = files.among(known).with_data(data).withholding(withheld);
    let possible = fleet.possible(matcher)?;
    let widest = is_withheld.then(|| possible.clone());
    fleet.ids = viewer.may_target(data, possible)?;
    let undecided = fleet.undecided(matcher)?;
    fleet.ids.retain(|id| undecided.binary_search(id).is_err());
    Ok(Forecast { minions: fleet.ids, undecided, widest })
}

impl Fleet {
    /// A forecast has no resources, and no minion behind a syndic that has not been seen.
    async fn forecasts_all(&self) -> bool {
        let lacks_resources =
            self.master.files(|files| files.read_resources().is_ok_and(|all| all.ids().is_empty()));
        lacks_resources.await.unwrap_or(false) && self.knows_all_minions().await
    }

    pub async fn preview(
        &self,
        who: &Principal,
        target: Target,
        work: Option<Work>,
    ) -> Result<Preview, FleetError> {
        let viewer = self.policy.inventory_viewer(who);
        let targets = viewer.rule_targets().chain([target.matcher()]);
        let fields = DataFields::default().with_targets(targets);
        let data = self.master.load_accepted_data(fields).await?;
        let known = self.candidates_by(&Target::glob("*"), &data).await?;
        let matched = target.clone();
        let external = data.clone();
        let forecasting = self.master.files(move |files| {
            forecast(files, &files.minion_data_with(&external), &viewer, &matched, known)
        });
        let Forecast { minions, undecided, widest } = forecasting.await??;
        let complete = self.policy.reach(who).is_known() && self.forecasts_all().await;
        let mut preview = Preview { minions, undecided, complete, ..Preview::default() };
        let Some(work) = work else { return Ok(preview) };
        let is_widened = widest.is_some();
        let asked = MinionCall::new(target, work);
        let call = match widest {
            Some(ids) => MinionCall::new(Target::list(ids), asked.work.clone()),
            None => asked.clone(),
        };
        match self.policy.preview_job(who, call.clone(), &data).await {
            Err(Refusal::Denied(_))
                if is_widened && !self.policy.refuses_on_any_target(who, &call.work) =>
            {
                preview.reason = Some(DEPENDS_ON_DATA.into())
            }
            Err(Refusal::Denied(reason) | Refusal::ClientDisabled(reason)) => {
                self.policy.note_refused_preview(who, &asked, &reason);
                (preview.allowed, preview.reason) = (Some(false), Some(reason))
            }
            Err(other) => return Err(other.into()),
            Ok(()) if matches!(who.rights, Rights::Master(_)) => {
                preview.reason = Some("the master decides this user's calls".into())
            }
            Ok(()) => {
                let policy = Arc::clone(&self.policy);
                let who = who.clone();
                (preview.allowed, preview.rules) = (
                    Some(true),
                    self.master
                        .files(move |files| policy.admitting_rules(files, &who, &call, &data))
                        .await??,
                );
            }
        }
        Ok(preview)
    }
}
