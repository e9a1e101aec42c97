//! What the journal may keep of an event: no secret that is known.
//!
//! A subscriber who is caught up from the journal gets such values from Salt's job cache.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Event, Events};
use crate::config::MaskSettings;
use crate::json::text_bytes;
use crate::masking::{CallSecrets, without_task_secrets};
use crate::model::secrets::masked_whole;
use crate::model::{Family, Jid, Map};
use crate::recent::Recent;
use crate::store::{Store, StoreError};

const ARGUMENT_FIELDS: [&str; 2] = ["arg", "fun_args"];
/// The fields that hold a return, or a part of one.
pub(super) const RETURN_FIELDS: [&str; 6] = ["return", "ret", "data", "changes", "comment", "name"];
/// Each of a job's returns repeats its arguments, so the bus reader does not search large ones.
const LARGEST_SEARCHED: usize = 16 << 10;
const REMEMBERED_BYTES: usize = 4 << 20;
/// How many failed states are remembered. A state's own event follows its return at once.
const FAILED_STATES: usize = 16_384;

/// Finds the secrets in a stream of events, most of which do not say what their job ran.
pub(super) struct SecretFilter {
    /// By jid, for the jobs whose returns may hold a secret.
    calls: Recent<Arc<CallSecrets>>,
    /// The jid of each failed state, whose `<module>.<function>` event has none.
    failed_states: Recent<String>,
}

impl SecretFilter {
    pub fn new() -> Self {
        Self { calls: Recent::new(REMEMBERED_BYTES), failed_states: Recent::new(FAILED_STATES) }
    }

    /// Sets the event's `source_jid`, and removes the secrets from its copy for the journal.
    /// `return_digest` is given if that copy can leave the return to the history.
    pub fn apply(
        &mut self,
        settings: &MaskSettings,
        event: &mut Event,
        data: &Value,
        return_digest: Option<i64>,
    ) {
        self.attribute(event, data);
        let mut replaced = Map::new();
        let secrets = self.secrets_of(settings, event.source_jid.as_deref(), data, &mut replaced);
        let is_stray_state = event.source_jid.is_none() && state_key(data).is_some();
        let is_start = event.tag.step_name() == Some("start");
        for field in RETURN_FIELDS {
            let is_secret = |value: &Value| {
                is_stray_state || secrets.as_ref().is_some_and(|it| it.is_in(settings, value))
            };
            // In a publish, `ret` is the name of a returner.
            let is_return = !is_start && (field != "ret" || data[field].is_object());
            if is_return && !data[field].is_null() && is_secret(&data[field]) {
                replaced.insert(field.into(), Value::Null);
            }
        }
        if event.source_jid.is_none() && is_custom_event_with_secret(settings, data) {
            replaced.insert("data".into(), Value::Null);
        }
        if event.tag.may_be_step_arguments() {
            for field in ["args", "kwargs"] {
                let step = search(settings, &data["name"], &data[field]);
                if step.masked_arguments.is_some() {
                    replaced.insert(field.into(), Value::Null);
                }
            }
        }
        // The history does not keep a secret return either.
        let return_digest = return_digest.filter(|_| !replaced.contains_key("return"));
        if !replaced.is_empty() || return_digest != event.return_digest {
            event.store_as(data, &replaced, return_digest);
        }
    }

    pub fn forget(&mut self, jid: &str) {
        self.calls.forget(jid);
    }

    fn attribute(&mut self, event: &mut Event, data: &Value) {
        let Some(jid) = event.jid().or_else(|| event.tag.find_jid()).map(String::from) else {
            let of_state = state_key(data).and_then(|key| self.failed_states.get(&key).cloned());
            event.source_jid = of_state.or(event.source_jid.take());
            return;
        };
        if data["retcode"] != 0 {
            // One run, or a run for each function of a list.
            let states = values(&data["return"]).flat_map(|it| values(it).chain([it]));
            for key in states.filter(|state| state["result"] == false).filter_map(state_key) {
                // A state that never started has no times, so its key is not unique: the newest job
                // wins.
                self.failed_states.forget(&key);
                self.failed_states.remember(&key, jid.clone(), 1);
            }
        }
        event.source_jid = Some(jid);
    }

    /// The secrets of the event's job. Also adds its masked arguments to `replaced`.
    fn secrets_of(
        &mut self,
        settings: &MaskSettings,
        jid: Option<&str>,
        data: &Value,
        replaced: &mut Map,
    ) -> Option<Arc<CallSecrets>> {
        let mut own = None;
        for field in ARGUMENT_FIELDS.into_iter().filter(|field| !data[field].is_null()) {
            let mut secrets = search(settings, &data["fun"], &data[field]);
            replaced.extend(secrets.masked_arguments.take().map(|masked| (field.into(), masked)));
            own = Some(secrets).filter(|it| !it.has_open_returns()).map(Arc::new).or(own);
        }
        // Every return of a schedule that stores none has the jid `nocache`.
        let jid = jid.filter(|jid| Jid::parse(jid).is_some());
        if let Some((jid, own)) = jid.zip(own.as_ref()) {
            self.calls.remember(jid, Arc::clone(own), own.weight());
        }
        let by_name = || Some(CallSecrets::of(settings, data.get("fun")?, &Value::Null).into());
        own.or_else(|| self.calls.get(jid?).cloned()).or_else(by_name)
    }
}

fn search(settings: &MaskSettings, fun: &Value, arg: &Value) -> CallSecrets {
    if text_bytes(arg) <= LARGEST_SEARCHED {
        return CallSecrets::of(settings, fun, arg);
    }
    let mut secrets = CallSecrets::of(settings, fun, &Value::Null).with_unknown_arguments();
    secrets.masked_arguments = Some(masked_whole(fun, arg));
    secrets
}

/// `event.send` fires its arguments, and if asked, the minion's pillar or environment.
fn is_custom_event_with_secret(settings: &MaskSettings, data: &Value) -> bool {
    let sent = &data["data"];
    let has_masked_part =
        || CallSecrets::of(settings, &"event.send".into(), sent).masked_arguments.is_some();
    ["pillar", "environ"].iter().any(|field| !sent[field].is_null())
        || (sent.get("__pub_fun").is_some()
            && text_bytes(sent) <= LARGEST_SEARCHED
            && has_masked_part())
}

fn values(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(Map::values);
    fields.chain(value.as_array().into_iter().flatten())
}

/// A key that identifies one state's result. `None` if the value is not a state result.
fn state_key(state: &Value) -> Option<String> {
    let number = state.get("__run_num__")?;
    let start: String = state["start_time"].as_str().unwrap_or_default().chars().take(32).collect();
    Some(json!([number.as_u64(), start, state["duration"].as_f64()]).to_string())
}

impl Events {
    /// The event as it was fired. `None` if Salt's job cache does not give what the journal lacks.
    pub(super) async fn restored(&self, event: &Event) -> Option<Event> {
        let jid = Jid::parse(event.source_jid.as_deref()?)?;
        if self.store.job(jid.as_str()).await.ok()?.is_some_and(|job| job.data_deleted) {
            return None;
        }
        let mut data = event.data();
        let is_return = event.tag.may_be_return();
        let is_call = data["fun"].as_str().and_then(Family::split).is_some();
        for field in &event.withheld {
            let value = match field.as_str() {
                "return" if is_return && !is_call => {
                    let minion = data["resource_id"].as_str().or(data["id"].as_str())?;
                    let returns = self.master.cached_returns_of(&jid, vec![minion.into()]).await;
                    returns.ok()?.get_mut(minion)?["return"].take()
                }
                "return" if is_return => {
                    self.master.cached_job(&jid, &data["fun"]).await.ok()??.get_mut(field)?.take()
                }
                "arg" | "fun_args" => {
                    let job = self.master.cached_job(&jid, &data["fun"]).await.ok()??;
                    job.get(field).or(job.get("arg"))?.clone()
                }
                _ => return None,
            };
            data[field] = value;
        }
        let shown = without_task_secrets(&self.master.config().own.masks, &data);
        Some(event.with_data(&shown.unwrap_or(data)))
    }
}

/// Takes the secrets out of the events that the journals already hold, and counts those events.
pub(crate) async fn forget_secrets(
    store: &Store,
    settings: &MaskSettings,
) -> Result<u64, StoreError> {
    let mut filter = SecretFilter::new();
    let rewriting = store.rewrite_events(None, |row| {
        let mut event = Event::from_row(row);
        let data = event.data();
        let return_digest = event.return_digest;
        filter.apply(settings, &mut event, &data, return_digest);
        event.stored_json.is_some().then(|| event.to_row())
    });
    rewriting.await
}
