//! The `jobs` runner reads everyone's jobs from Salt's cache. Without the right to
//! `jobs.lookup_jid`, its caller gets those of others in outline.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::lazy_listings::Outliner;
use super::outline::emptied;
use super::{HIDDEN_FIELD, JobCall, Outline, Policy, Refusal, Scope, Viewer, Visibility, denied};
use crate::auth::Principal;
use crate::model::{Family, FunctionCall, Map, Owner, Returned, Signature, as_list};
use crate::python;
use crate::salt::MinionData;

const LISTINGS: [&str; 6] = [
    "jobs.active",
    "jobs.last_run",
    "jobs.list_job",
    "jobs.list_jobs",
    "jobs.list_jobs_filter",
    "jobs.print_job",
];
/// Listings that cannot be outlined: the records of `jobs.master` have no fixed shape, and
/// `jobs.exit_success` consists only of which returns were true.
const WITHOUT_OUTLINE: [&str; 2] = ["jobs.master", "jobs.exit_success"];
/// Parameters that leak hidden fields: a search reveals what it matched, and progress events name
/// every minion.
const LEAKING_PARAMETERS: [&str; 5] =
    ["search_metadata", "search_target", "metadata", "target", "display_progress"];
const OPEN_FIELDS: [&str; 8] =
    ["jid", "JID", "Function", "Target-type", "User", "StartTime", "EndTime", "Error"];

impl Policy {
    /// The viewer for whom this call's value must be outlined, if it must.
    pub(super) fn listing_viewer(&self, who: &Principal, call: &FunctionCall) -> Option<Viewer> {
        let reads_jobs = call.family == Family::Runner
            && LISTINGS.iter().chain(&WITHOUT_OUTLINE).any(|name| *name == call.function);
        // Where the master decides, its answer stands.
        let viewer = (reads_jobs && self.rules(who).is_some()).then(|| self.viewer(who));
        viewer.filter(|viewer| !viewer.sees_every_job())
    }

    /// Refuses a call that reads others' jobs in a way that cannot be outlined. Salt's own code
    /// fires and stores its whole value, so the call must be native.
    pub fn check_job_listing(
        &self,
        who: &Principal,
        call: &FunctionCall,
        signature: Option<&Signature>,
        is_native: bool,
    ) -> Result<(), Refusal> {
        if self.listing_viewer(who, call).is_none() {
            return Ok(());
        }
        let bound = signature.and_then(|signature| signature.both_ways(&call.arguments));
        let keywords = &bound.as_ref().unwrap_or(&call.arguments).keywords;
        let is_given = |name: &&str| keywords.get(*name).is_some_and(python::truthy);
        let how = match LEAKING_PARAMETERS.into_iter().find(is_given) {
            Some(name) => format!(" with `{name}`"),
            None if WITHOUT_OUTLINE.contains(&call.function.as_str()) => String::new(),
            None if is_native => return Ok(()),
            None => ", run by Salt itself,".into(),
        };
        let reason = format!(
            "`{}`{how} reveals other users' jobs, so it also needs a rule for `jobs.lookup_jid`",
            call.function
        );
        self.audited(who, Err(denied(who, reason)), |entry| entry.function(call))
    }

    /// The value of one of the listings, as the viewer may see it.
    pub async fn outline_listing(
        &self,
        viewer: &Viewer,
        listing: Returned,
    ) -> Result<Returned, Refusal> {
        let owners = self.store.jobs_of(viewer.identity()).await?;
        let viewer = viewer.clone();
        let outlining = self.master.files(move |files| {
            Arc::new(Outliner { viewer, data: files.minion_data(), owners }).listing(listing)
        });
        Ok(outlining.await?)
    }
}

/// A listing is one job, a list of them or a map by jid, and may be wrapped for an outputter.
pub(super) fn outline_jobs(
    viewer: &Viewer,
    data: &MinionData,
    owners: &HashMap<String, Owner>,
    listing: &mut Value,
) {
    let outline =
        |jid: &str, job: &mut Value| drop(outline_job(viewer, data, owners.get(jid), job));
    if listing.as_object().is_some_and(|map| map.keys().eq(["outputter", "data"])) {
        return outline_jobs(viewer, data, owners, &mut listing["data"]);
    }
    if let Some(jid) = listing["jid"].as_str().map(String::from) {
        return outline(&jid, listing);
    }
    match listing {
        Value::Object(by_jid) => by_jid.iter_mut().for_each(|(jid, job)| outline(jid, job)),
        Value::Array(jobs) => {
            for job in jobs {
                let jid = python::text(&job["JID"]).into_owned();
                outline(&jid, job);
            }
        }
        _ => {}
    }
}

/// Each text in the job's record that may be a minion's id.
fn named_minions(job: &Value) -> Vec<String> {
    let lists = ["Minions", "Returned", "Target"].into_iter().flat_map(|name| as_list(&job[name]));
    let listed = lists.filter_map(Value::as_str).flat_map(|ids| ids.split(','));
    let maps = as_list(&job["Running"]).iter().chain([&job["Result"]]).filter_map(Value::as_object);
    let ids: HashSet<_> = listed.chain(maps.flat_map(Map::keys).map(String::as_str)).collect();
    ids.into_iter().map(String::from).collect()
}

/// Returns the outline, unless the viewer sees the whole job.
pub(super) fn outline_job(
    viewer: &Viewer,
    data: &MinionData,
    owner: Option<&Owner>,
    job: &mut Value,
) -> Option<Outline> {
    if viewer.sees_whole_job(owner) {
        return None;
    }
    let function = &job["Function"];
    let arguments = &job["Arguments"];
    let asked = JobCall::function(&json!({"fun": function}))
        .or_else(|| JobCall::minions(function, arguments, named_minions(job)));
    let seen = asked.map_or(Visibility::Hidden, |call| viewer.others_job(data, &call));
    let outline = match seen {
        Visibility::Whole => return None,
        Visibility::Outline(outline) => outline,
        // The rule that allows the listing also allows knowing that the job ran.
        Visibility::Hidden => {
            Outline { scope: Scope::Minions(HashSet::new()), shows_states: false }
        }
    };
    let is_visible = |process: &&Value| {
        process.as_object().is_some_and(|pids| pids.keys().all(|id| outline.scope.contains(id)))
    };
    let mut shown = Map::new();
    let mut hidden = Vec::new();
    for (name, value) in job.as_object().into_iter().flatten() {
        let seen = match name.as_str() {
            name if OPEN_FIELDS.contains(&name) => value.clone(),
            "Arguments" => outline.arguments(function, value),
            "Target" => outline.target(&job["Target-type"], value),
            "Minions" | "Returned" => outline.cut_ids(value),
            "Running" => as_list(value).iter().filter(is_visible).cloned().collect(),
            "Result" => outline_results(&outline, value),
            _ => emptied(value),
        };
        if seen != *value {
            hidden.push(name.as_str());
        }
        shown.insert(name.clone(), seen);
    }
    shown.insert(HIDDEN_FIELD.into(), hidden.into());
    *job = shown.into();
    Some(outline)
}

fn outline_results(outline: &Outline, results: &Value) -> Value {
    let results = results.as_object().into_iter().flatten();
    let visible = results.filter(|(id, _)| outline.scope.contains(id));
    visible.map(|(id, stored)| (id, outline_result(outline, stored))).collect()
}

pub(super) fn outline_result(outline: &Outline, stored: &Value) -> Value {
    let mut shown = json!({"return": outline.returned(&stored["return"])});
    for field in ["retcode", "success", "out"] {
        if let Some(value) = stored.get(field) {
            shown[field] = value.clone();
        }
    }
    shown
}
