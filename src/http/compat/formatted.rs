//! salt-api's "formatted" stream, which sends all that it knows of jobs or minions at each change.

use std::sync::Arc;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::auth::Principal;
use crate::config::JobClient;
use crate::events::Event;
use crate::http::AppState;
use crate::model::{Map, MinionCall, Target, Work, weight_of};
use crate::policy::HIDDEN_FIELD;
use crate::python;
use crate::recent::Recent;
use crate::salt::wire::markers::TRIMMED;
use crate::salt::{Published, TagKind};

/// salt-api keeps every job for the life of the connection, and sends them all each time.
const MAX_JOBS: usize = 200;
/// The memory of the jobs, and as much for the grains. One highstate would take gigabytes.
const MAX_WEIGHT: usize = 16 << 20;
/// What all formatted streams' jobs share, and as much for their grains.
const TOTAL_WEIGHT: usize = 64 << 20;
const MAX_FORGOTTEN: usize = 1000;
const GRAINS: &str = "grains.items";

/// Each stream holds a clone, which counts them.
static STREAMS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

pub(super) struct Formatted {
    is_tornado: bool,
    jobs: Map,
    minions: Map,
    /// Jobs that were dropped for room. Without their other minions, none can be called complete.
    forgotten: Recent<()>,
    streams: Arc<()>,
}

impl Formatted {
    pub fn for_cherrypy() -> Self {
        Self {
            is_tornado: false,
            jobs: Map::new(),
            minions: Map::new(),
            forgotten: Recent::new(MAX_FORGOTTEN),
            streams: Arc::clone(&STREAMS),
        }
    }

    pub fn for_tornado() -> Self {
        Self { is_tornado: true, ..Self::for_cherrypy() }
    }

    fn max_weight(&self) -> usize {
        MAX_WEIGHT.min(TOTAL_WEIGHT / (Arc::strong_count(&self.streams) - 1).max(1))
    }

    /// rest_tornado opens the stream by asking every minion for its grains.
    pub async fn start(&self, app: &AppState, who: &Principal) {
        if self.is_tornado {
            ask_for_grains(app, who, Target::glob("*")).await;
        }
    }

    /// Updates the state with `event`, and returns the messages to send.
    pub async fn apply(&mut self, app: &AppState, who: &Principal, event: &Event) -> Vec<String> {
        match event.tag.kind() {
            TagKind::JobNew { jid } => vec![self.add_job(jid, &event.data())],
            TagKind::JobReturn { jid, minion } => self.add_return(jid, minion, &event.data()),
            TagKind::Key => {
                let data = event.data();
                match (data["act"].as_str(), data["id"].as_str()) {
                    (Some("delete"), Some(id)) => drop(self.minions.shift_remove(id)),
                    (Some("accept" | "accepted"), Some(id)) => {
                        self.minions.entry(id).or_insert(json!({"id": id}));
                    }
                    _ => {}
                }
                vec![self.all_minions()]
            }
            TagKind::PresenceList => {
                let present: Vec<String> =
                    serde_json::from_value(event.data()["present"].take()).unwrap_or_default();
                let known = self.minions.len();
                self.minions.retain(|id, _| present.contains(id));
                let fresh: Vec<_> =
                    present.into_iter().filter(|id| !self.minions.contains_key(id)).collect();
                let changed = known != self.minions.len() || !fresh.is_empty();
                if !fresh.is_empty() {
                    ask_for_grains(app, who, Target::list(fresh)).await;
                }
                changed.then(|| self.all_minions()).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn add_job(&mut self, jid: &str, data: &Value) -> String {
        let minions: Value = Published::from_fields(data)
            .minions
            .into_iter()
            .map(|minion| (minion, json!({"success": false})))
            .collect();
        self.make_room(jid, weight_of(&minions));
        *self.job(jid) = json!({
            "jid": jid, "start_time": data["_stamp"], "minions": minions, "fun": data["fun"],
            "tgt": data["tgt"], "tgt_type": data["tgt_type"], "state": "running",
        });
        if has_grains(data) {
            self.minions.clear();
        }
        message(&json!({"jobs": self.jobs}))
    }

    fn add_return(&mut self, jid: &str, minion: &str, data: &Value) -> Vec<String> {
        let held = self.make_room(jid, weight_of(&data["return"]));
        let value = self.within(held, &data["return"]);
        let is_forgotten = self.forgotten.get(jid).is_some();
        let job = self.job(jid);
        job["minions"][minion] =
            json!({"success": data["success"], "return": value, "retcode": data["retcode"]});
        if !is_forgotten
            && job["minions"]
                .as_object()
                .into_iter()
                .flatten()
                .all(|(_, result)| python::truthy(&result["success"]))
        {
            job["state"] = "complete".into();
        }
        let mut messages = vec![message(&json!({"jobs": self.jobs}))];
        if has_grains(data) {
            self.minions.entry(minion).and_modify(|old| *old = Value::Null);
            let grains = self.within(weight(&self.minions), &data["return"]);
            self.minions.insert(minion.into(), json!({"grains": grains, "id": minion}));
            messages.push(self.all_minions());
        }
        messages
    }

    /// Trims the returns of other jobs, and then forgets those jobs, the oldest first, until there
    /// is room for `needed`. Gives the weight that is left.
    fn make_room(&mut self, jid: &str, needed: usize) -> usize {
        let room = self.max_weight().saturating_sub(needed);
        let mut held = weight(&self.jobs);
        for (_, job) in self.jobs.iter_mut().filter(|(other, _)| *other != jid) {
            if held <= room {
                break;
            }
            held -= weight_of(job);
            let results = job["minions"].as_object_mut().into_iter().flat_map(Map::values_mut);
            let values = results.filter_map(|result| result.get_mut("return"));
            values.filter(|value| !value.is_boolean()).for_each(|value| *value = TRIMMED.into());
            held += weight_of(job);
        }
        self.jobs.retain(|other, job| {
            let stays = other == jid || held <= room;
            if !stays {
                held -= weight_of(job);
                self.forgotten.remember(other, (), 1);
            }
            stays
        });
        held
    }

    /// The value, or Salt's marker if there is no room for it. While little is held, a value of any
    /// size is kept.
    fn within(&self, held: usize, value: &Value) -> Value {
        let fits = held < self.max_weight() / 16 || held + weight_of(value) <= self.max_weight();
        if fits { value.clone() } else { TRIMMED.into() }
    }

    fn job(&mut self, jid: &str) -> &mut Value {
        if self.jobs.len() >= MAX_JOBS
            && !self.jobs.contains_key(jid)
            && let Some(oldest) = self.jobs.keys().next().cloned()
        {
            self.jobs.shift_remove(&oldest);
            self.forgotten.remember(&oldest, (), 1);
        }
        self.jobs.entry(jid).or_insert(Value::Null)
    }

    fn all_minions(&self) -> String {
        let minions = if self.is_tornado {
            self.minions.clone().into()
        } else {
            self.minions.values().cloned().collect::<Value>()
        };
        message(&json!({"minions": minions}))
    }
}

fn weight(entries: &Map) -> usize {
    entries.values().map(weight_of).sum()
}

/// Whether the event is of a `grains.items` job whose data is visible. Another user's job has its
/// data hidden, and must not overwrite the known grains.
fn has_grains(data: &Value) -> bool {
    data["fun"] == GRAINS && data.get(HIDDEN_FIELD).is_none()
}

fn message(state: &Value) -> String {
    python::json(state) + "\n\n"
}

/// The returns come back through the stream. A user without the right just gets no grains.
async fn ask_for_grains(app: &AppState, who: &Principal, target: Target) {
    let call = MinionCall::new(target, Work::one(GRAINS, Vec::new()));
    if let Ok(job) = app.dispatch.approve_job(who, call, JobClient::Single).await
        && let Err(error) = app.dispatch.publish(job).await
    {
        tracing::debug!(%error, "a formatted stream gets no grains");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_gives_way_to_the_limit_is_never_called_complete() {
        let mut stream = Formatted::for_cherrypy();
        let large = json!({"success": true, "return": "a".repeat(MAX_WEIGHT / 5 * 3)});
        let small = json!({"success": true, "return": true});
        stream.add_job("1", &json!({"minions": ["a", "b", "c"]}));
        stream.add_return("1", "a", &large);
        stream.add_return("2", "a", &large);
        stream.add_return("1", "b", &small);
        assert!(stream.jobs["1"]["minions"]["a"]["return"] == TRIMMED);
        assert_eq!(stream.jobs["1"]["state"], "running");

        stream.make_room("2", MAX_WEIGHT);
        stream.add_return("1", "b", &small);
        assert_eq!(stream.jobs["1"]["state"], Value::Null);
    }
}
