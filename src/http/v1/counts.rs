//! Sums over the fleet and the history.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use saltgate_api::masters::MasterChoice;
use saltgate_api::targets::TargetType;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Caller, Params};
use super::{jobs, masters, status};
use crate::fleet::{CountFilter, KeyStatus, MinionCounts};
use crate::http::{ApiError, AppState};
use crate::jobs::{Interval, OutcomeCounts};
use crate::model::{Jid, Outcome, Source};
use crate::salt::Presence;
use crate::store::JobFilter;

const MAX_PERIODS: i32 = 1500;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MinionParams {
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    key_state: Option<KeyStatus>,
    presence: Option<Presence>,
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
}

/// Count minions
///
/// Those that `GET /minions` lists, by key state, presence, OS and Salt version.
#[utoipa::path(get, path = "/counts/minions", tag = "minions", params(MinionParams), responses((status = OK, body = MinionCounts, description = "The counts")))]
pub(super) async fn count_minions(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<MinionParams>,
) -> Result<Json<MinionCounts>, ApiError> {
    let MinionParams { target, target_type, key_state, presence, masters } = params;
    let target = status::parse_target(target, target_type, &app)?;
    let views = masters::views(&app, &session.principal, masters, target.as_ref()).await?;
    let filter = CountFilter { target, key_state, presence };
    let mut counts = match &views {
        Some(views) => app.fleet.count_minions_of(views, filter).await?,
        None => app.fleet.count_minions(&session.principal, filter).await?,
    };
    (counts.masters, counts.warnings) = masters::parts(views);
    Ok(Json(counts))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct OutcomeParams {
    /// At most 1,500 periods may lie between `since` and `until`.
    #[param(inline)]
    interval: Interval,
    /// Jobs started at this time or later.
    #[param(value_type = String, format = DateTime)]
    since: Timestamp,
    /// Jobs started before this time; now unless given.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Jobs of this function, or of those that a glob such as `state.*` matches.
    function: Option<String>,
    /// Only this minion's results.
    minion: Option<String>,
    /// Jobs under this user's name.
    user: Option<String>,
    /// Only the results with this outcome.
    outcome: Option<Outcome>,
    /// Jobs from this source; repeat it for several.
    #[serde(default)]
    source: Vec<Source>,
    /// Jobs that the orchestration or runner with this jid started.
    parent: Option<String>,
    /// Jobs in which a state changed something, or none did; with `minion`, on that minion.
    changed: Option<bool>,
    /// Dry runs, or all other jobs.
    dry_run: Option<bool>,
    /// `all`, or names separated by commas: only these masters' jobs, each by its own rules.
    #[serde(default)]
    masters: Vec<String>,
}

/// Count outcomes over time
///
/// The results that you may see, by the period in which their job started.
#[utoipa::path(get, path = "/counts/outcomes", tag = "jobs", params(OutcomeParams), responses((status = OK, body = OutcomeCounts, description = "The counts")))]
pub(super) async fn count_outcomes(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<OutcomeParams>,
) -> Result<Json<OutcomeCounts>, ApiError> {
    let OutcomeParams { interval, since, until, function, minion, user, .. } = params;
    let until = until.unwrap_or_else(Timestamp::now);
    if since.duration_until(until) > interval.length() * MAX_PERIODS {
        return Err(ApiError::invalid_field(format!(
            "the range from `since` to `until` has more than {MAX_PERIODS} periods; use a longer `interval`"
        )));
    }
    let [from, before] = [since, until].map(|time| Some(Jid::at(time).to_string()));
    let filter = JobFilter {
        without_checks: function.is_none(),
        function,
        minion,
        user,
        from,
        before,
        outcome: params.outcome,
        sources: jobs::distinct_sources(params.source),
        parent: jobs::checked_parent(params.parent)?,
        changed: params.changed,
        dry_run: params.dry_run,
        ..JobFilter::default()
    };
    let who = &session.principal;
    Ok(Json(match MasterChoice::from_query(params.masters) {
        Some(choice) => app.masters.count_outcomes(who, &choice, filter, interval).await?,
        None => app.masters.count_history(who, filter, interval).await?,
    }))
}
