//! What Salt reads from a `local` command beside the call itself. Each field is passed on, honoured
//! or refused. Those that Salt ignores are not named here.

use serde_json::Value;

use super::lowstate::Delivery;
use super::report::entry;
use crate::http::{ApiError, AppState};
use crate::jobs::Job;
use crate::model::{self, JOB_OPTIONS, Lazy, Map};
use crate::python;
use crate::salt::Release;

/// Fields that only Salt's own daemons may set, each with the effect that it would have.
const DAEMON_ONLY_FIELDS: [(&str, &str); 2] =
    [("auth_list", "replace the caller's rules"), ("id", "name a minion as the sender of the job")];
/// Switches that make Salt's client write for a terminal.
const FOR_TERMINALS: [&str; 2] = ["raw", "progress"];
/// Before 3008 the master takes a wheel call's record from these.
const WHEEL_RECORD: [&str; 3] = ["__user__", "__jid__", "__tag__"];

fn given<'a>(fields: &'a Map, name: &str) -> Option<&'a Value> {
    fields.get(name).filter(|value| !value.is_null())
}

fn is_on(fields: &Map, name: &str) -> bool {
    given(fields, name).is_some_and(model::flag)
}

/// The fields that go to the master with the job.
pub(super) fn job_options(
    app: &AppState,
    fields: &Map,
    delivery: Delivery,
) -> Result<Map, ApiError> {
    let mut options: Map = JOB_OPTIONS
        .into_iter()
        .filter_map(|name| Some((name.into(), given(fields, name)?.clone())))
        .collect();
    if is_on(fields, "nocache") {
        // The gateway keeps a return out of its history by the `nocache` marker in the master's job
        // cache, and only `local_cache` writes that marker.
        let cache = given(&app.config.written, "master_job_cache");
        if cache.is_some_and(|name| python::truthy(name) && name != "local_cache") {
            return Err(ApiError::bad_request(
                "`nocache` is refused: only with `master_job_cache: local_cache` can the gateway keep the returns off the disk",
            ));
        }
        options.insert("nocache".into(), true.into());
    }
    // Salt's batch reads none of the fields below.
    if matches!(delivery, Delivery::Batch { .. }) {
        return Ok(options);
    }
    if let Some((name, effect)) =
        DAEMON_ONLY_FIELDS.iter().find(|(name, _)| given(fields, name).is_some())
    {
        return Err(ApiError::bad_request(format!("`{name}` is refused: it would {effect}")));
    }
    if is_on(fields, "start_event") {
        options.insert("start_event".into(), true.into());
    }
    match given(fields, "master_id") {
        // A syndic files returns under it, and fails on a list or a map.
        Some(Value::Array(_) | Value::Object(_)) => {
            return Err(ApiError::bad_request("`master_id` must be text"));
        }
        Some(id) => drop(options.insert("master_id".into(), id.clone())),
        None => {}
    }
    Ok(options)
}

/// The fields of a wheel command that are arguments of its function.
pub(super) fn wheel_keywords(mut fields: Map) -> Result<Map, ApiError> {
    if let Some(name) = WHEEL_RECORD.iter().find(|name| fields.contains_key(**name)) {
        return Err(ApiError::bad_request(format!(
            "`{name}` is refused: it would change the call's record"
        )));
    }
    fields.retain(|name, _| !matches!(name.as_str(), "cmd" | "print_event"));
    Ok(fields)
}

/// How `local` and `local_subset` write each minion's entry on a rest_cherrypy port.
#[derive(Clone, Copy, Default)]
pub(super) struct ReportStyle {
    full_return: bool,
    /// `expect_minions: false`: a silent minion is `false`, and not a sentence.
    bare_silence: bool,
    /// `_cmd_meta`: a full return also has the fields of its event.
    with_event: bool,
}

impl ReportStyle {
    pub fn read(app: &AppState, fields: &Map, is_subset: bool) -> Result<Self, ApiError> {
        if app.is_tornado() {
            return Ok(Self::default());
        }
        let mut refused = FOR_TERMINALS.into_iter().chain(is_subset.then_some("cli"));
        if let Some(name) = refused.find(|name| is_on(fields, name)) {
            return Err(ApiError::bad_request(format!(
                "`{name}` is refused with this client: it is for Salt's command line; use `full_return`"
            )));
        }
        let names_silence = given(fields, "expect_minions").is_none_or(model::flag)
            || is_on(fields, "verbose")
            || is_on(fields, "show_timeout");
        Ok(Self {
            full_return: is_on(fields, "full_return"),
            bare_silence: !names_silence,
            with_event: is_on(fields, "_cmd_meta"),
        })
    }

    pub fn report(self, job: &Job, release: Release) -> Lazy {
        let jid = job.jid.clone();
        job.lazy_results(move |result| {
            Some(match result.answer {
                None if self.bare_silence && !result.keyless => false.into(),
                _ => entry(result, &jid, release, self.full_return, self.with_event),
            })
        })
    }
}
