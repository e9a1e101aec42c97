//! The events of a job, as far as the history has them, in the shapes of Salt's and of our own.

use std::collections::BTreeSet;

use saltgate_api::events::{DoneEventData, OutcomeEventData, ProgressEventData};
use serde_json::{Value, json};

pub(super) use crate::events::GAP_TAG;
use crate::events::{OWN_TAGS, done_tag};
use crate::jobs::JobSummary;
use crate::model::{Family, Outcome, Progress};
use crate::policy::HIDDEN_FIELD;
use crate::store::{ResultHead, ResultRow, minion_of};

pub(super) const RETURN_GONE: &str =
    "an event's return is not whole in the history, and Salt's job cache does not give it";

pub(super) struct Event {
    pub tag: String,
    data: Value,
    /// Added to `data` as text, since a large return costs much more once parsed.
    return_json: Option<String>,
}

impl Event {
    fn new(tag: String, data: Value) -> Self {
        Self { tag, data, return_json: None }
    }

    pub fn into_json(self) -> String {
        let mut data = self.data.to_string();
        if let Some(returned) = self.return_json {
            data.pop();
            data = format!(r#"{data},"return":{returned}}}"#);
        }
        format!(r#"{{"tag": {}, "data": {data}}}"#, json!(self.tag))
    }
}

fn salt_tag(job: &JobSummary, step: &str) -> String {
    match Family::of(job.spec.kind) {
        Some(family) => format!("{}/{step}", family.tag(job.jid.as_str())),
        None => format!("salt/job/{}/{step}", job.jid),
    }
}

pub(in crate::masters) fn return_tag(job: &JobSummary, minion: &str) -> String {
    match Family::of(job.spec.kind) {
        Some(_) => salt_tag(job, "ret"),
        None => salt_tag(job, &format!("ret/{minion}")),
    }
}

pub(in crate::masters) fn outcome_tag(job: &JobSummary, minion: &str) -> String {
    format!("{OWN_TAGS}job/{}/outcome/{minion}", job.jid)
}

/// The fields that each of Salt's events about the job has.
fn salt_fields(job: &JobSummary) -> Value {
    let mut data =
        json!({"jid": job.jid.as_str(), "fun": job.spec.call.function, "user": job.spec.user});
    if job.data_deleted {
        data["data_deleted"] = true.into();
    }
    data
}

pub(super) fn gap(reason: &str) -> Event {
    Event::new(GAP_TAG.into(), json!({"reason": reason}))
}

pub(super) fn opening(job: &JobSummary, results: &[ResultHead]) -> Event {
    let call = &job.spec.call;
    let mut data = salt_fields(job);
    data["_stamp"] = job.jid.time().strftime("%Y-%m-%dT%H:%M:%S.%6f").to_string().into();
    let arguments = if Family::of(job.spec.kind).is_some() { "fun_args" } else { "arg" };
    data[arguments] = call.arguments.clone();
    if Family::of(job.spec.kind).is_none() {
        let visible = results.iter().filter(|it| job.shows(&it.key));
        let ids: BTreeSet<_> = visible.map(|it| minion_of(&it.key, it.master.as_deref())).collect();
        data["tgt"] = call.target.clone();
        data["tgt_type"] = json!(call.target_type);
        data["minions"] = json!(ids);
    }
    if job.hides_returns() || job.target_hidden {
        let hidden = [(arguments, job.arguments_hidden), ("tgt", job.target_hidden)];
        data[HIDDEN_FIELD] = hidden.iter().filter(|(_, is)| *is).map(|(name, _)| *name).collect();
    }
    Event::new(salt_tag(job, "new"), data)
}

/// Gives the event's tag instead if its return is gone or thinned.
pub(super) fn returned(job: &JobSummary, row: &ResultRow) -> Result<Event, String> {
    let tag = return_tag(job, row.minion_id());
    let is_hidden = job.outline_of(row.master.as_deref()).is_some();
    if row.thinned || (row.return_json.is_none() && !is_hidden && !job.data_deleted) {
        return Err(tag);
    }
    let mut data = salt_fields(job);
    if Family::of(job.spec.kind).is_none() {
        data["id"] = row.minion_id().into();
    }
    data["success"] = (row.outcome == Outcome::Succeeded).into();
    data["retcode"] = json!(row.retcode);
    data["master"] = json!(row.master);
    if is_hidden {
        data[HIDDEN_FIELD] = json!(["return"]);
    }
    let return_json = row.return_json.clone().or_else(|| is_hidden.then(|| "null".into()));
    Ok(Event { return_json, ..Event::new(tag, data) })
}

pub(super) fn outcome(job: &JobSummary, row: &ResultRow) -> Event {
    let data = OutcomeEventData {
        jid: job.jid.to_string(),
        minion: row.minion_id().into(),
        outcome: row.outcome,
        reason: row.reason.clone(),
        retcode: row.retcode,
        master: row.master.clone(),
    };
    Event::new(outcome_tag(job, row.minion_id()), json!(data))
}

pub(super) fn progress(job: &JobSummary, result: &ResultHead, progress: Progress) -> Event {
    let minion = minion_of(&result.key, result.master.as_deref());
    let tag = format!("{OWN_TAGS}job/{}/progress/{minion}", job.jid);
    let master = result.master.clone();
    let data =
        ProgressEventData { jid: job.jid.to_string(), minion: minion.into(), master, progress };
    Event::new(tag, json!(data))
}

pub(super) fn done(job: &JobSummary) -> Event {
    let jid = job.jid.to_string();
    let data = DoneEventData { jid, counts: job.counts.clone(), warnings: job.warnings.clone() };
    Event::new(done_tag(&job.jid), json!(data))
}
