//! A job's results as Salt's own client reports them, placeholders included.

use serde_json::{Value, json};

use crate::jobs::{Job, MinionResult};
use crate::model::{Jid, Lazy, Map, Outcome, Returned};
use crate::salt::Release;

impl Job {
    /// `{minion: value}`, or with `full`, `{minion: {ret, retcode, jid, out}}`.
    pub fn as_salt_reports(&self, release: Release, full: bool) -> Lazy {
        let jid = self.jid.clone();
        self.lazy_results(move |result| Some(entry(result, &jid, release, full, false)))
    }

    /// The targeted minions' results as they are now, each unpacked by `read` when it is written.
    pub fn lazy_results(
        &self,
        read: impl Fn(&MinionResult) -> Option<Value> + Send + Sync + 'static,
    ) -> Lazy {
        let mut results = self.settled(0);
        results.retain(|(_, result)| result.outcome != Outcome::NotTargeted);
        let weight = results.iter().map(|(_, result)| result.weight()).sum();
        let read = move |(_, result): &(_, MinionResult)| Ok(read(result).map(Returned::Value));
        Lazy::map(results, |(minion, _): &(String, _)| minion, read).holding(weight)
    }
}

/// `with_event` adds the fields of a full return's event.
pub(super) fn entry(
    result: &MinionResult,
    jid: &Jid,
    release: Release,
    full: bool,
    with_event: bool,
) -> Value {
    match (&result.answer, full) {
        (Some(_), false) => result.value().unwrap_or_default(),
        (Some(answer), true) => {
            let mut event = answer.to_value();
            let value = if with_event { event["return"].clone() } else { event["return"].take() };
            let mut entry = Map::from_iter([("ret".into(), value)]);
            for field in ["out", "retcode"] {
                entry.extend(event.get(field).map(|value| (field.into(), value.clone())));
            }
            entry.insert("jid".into(), jid.as_str().into());
            if let (Value::Object(event), true) = (event, with_event) {
                entry.extend(event);
            }
            entry.into()
        }
        (None, _) if !result.keyless && !release.explains_silence() => false.into(),
        (None, false) => placeholder(result, jid).into(),
        (None, true) => json!({"out": "no_return", "ret": placeholder(result, jid), "retcode": 1}),
    }
}

/// Clients compare these sentences, so they are Salt's to the letter.
fn placeholder(result: &MinionResult, jid: &Jid) -> String {
    if result.outcome == Outcome::Offline && !result.keyless {
        return "Minion did not return. [Not connected]".into();
    }
    format!(
        "Minion did not return. [No response]\nThe minions may not have all finished running and any \
         remaining minions will return upon completion. To look up the return data for this job later, \
         run the following command:\n\nsalt-run jobs.lookup_jid {jid}"
    )
}
