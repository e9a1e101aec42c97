//! Jobs on the resources of Salt 3008. A resource answers no probe: its managing minion runs its
//! jobs, and is asked in its place.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::probe::Question;
use crate::jobs::{Job, Jobs};
use crate::salt::wire::markers::killed_jid;
use crate::salt::{MasterFiles, Resources};

/// The minions that run the jobs of each resource among some ids.
pub(in crate::jobs) type Managers = HashMap<String, Vec<String>>;

/// An id with a key is a minion, whatever another minion has registered.
fn managers_among(files: &MasterFiles, ids: &[String]) -> Managers {
    let resources = files.read_resources().unwrap_or_else(|error| {
        tracing::warn!(%error, "the master's registry of resources cannot be read");
        files.resources()
    });
    let is_resource =
        |id: &&String| !resources.managers_of(id).is_empty() && !files.has_accepted_key(id);
    let with_managers = |id: &String| (id.clone(), resources.managers_of(id).to_vec());
    ids.iter().filter(is_resource).map(with_managers).collect()
}

impl Jobs {
    /// The managing minions of those of `ids` that are resources. Probes and kills go to them.
    pub(in crate::jobs) async fn managing_minions(&self, ids: &[String]) -> Managers {
        if !self.master.may_have_resources() {
            return Managers::new();
        }
        let ids = ids.to_vec();
        self.master.files(move |files| managers_among(files, &ids)).await.unwrap_or_default()
    }

    /// `None` if none of `ids` is a resource.
    pub(in crate::jobs) async fn route(&self, ids: &[String]) -> Option<Route> {
        let managers = self.managing_minions(ids).await;
        (!managers.is_empty()).then(|| Route::new(ids, &managers))
    }

    /// The reason to show if Salt dropped this minion's own return in favour of its resources'
    /// returns.
    pub(in crate::jobs) fn dropped_for_resources(&self, job: &Job, minion: &str) -> Option<String> {
        let function = job.spec.as_ref()?.call.function.as_str()?;
        let has_returned = |id: &String| job.result(id).is_some_and(|it| it.outcome.is_return());
        let is_dropped = Resources::replace_own_return(function)
            && self.master.resources().managed_by(minion).iter().any(has_returned);
        is_dropped.then(|| {
            "The job has ended on the minion, and its own states may have been applied. When a state \
             run also reaches a minion's resources, Salt returns only theirs. For the minion's own \
             result, target it by its exact id."
                .into()
        })
    }
}

/// Who is sent a probe, and for whom each one's answer counts.
pub(in crate::jobs) struct Route {
    answers_for: HashMap<String, Vec<String>>,
    /// How many minions have yet to answer for each id.
    awaited: HashMap<String, usize>,
}

impl Route {
    fn new(ids: &[String], managers: &Managers) -> Self {
        let mut route = Self { answers_for: HashMap::new(), awaited: HashMap::new() };
        for id in ids.iter().collect::<HashSet<_>>() {
            let recipients = managers.get(id).map_or(std::slice::from_ref(id), Vec::as_slice);
            route.awaited.insert(id.clone(), recipients.len());
            for recipient in recipients {
                route.answers_for.entry(recipient.clone()).or_default().push(id.clone());
            }
        }
        route
    }

    pub fn recipients(&self) -> Vec<String> {
        self.answers_for.keys().cloned().collect()
    }

    /// Turns one minion's answer into an answer for each id that it was asked for.
    pub fn hand_out(
        &mut self,
        minion: &str,
        question: &Question,
        value: &Value,
    ) -> Vec<(String, Value)> {
        let has_job = match value {
            Value::Object(process) => !process.is_empty(),
            Value::Array(pids_or_files) => !pids_or_files.is_empty(),
            _ => killed_jid(value).is_some(),
        };
        let mut answers = Vec::new();
        for id in self.answers_for.remove(minion).unwrap_or_default() {
            let Some(awaited) = self.awaited.get_mut(&id) else { continue };
            *awaited -= 1;
            // Of several managers, one that runs the job is enough.
            if *awaited == 0 || has_job {
                self.awaited.remove(&id);
                let own = answer_for(&id, minion, question, value);
                answers.push((id, own));
            }
        }
        answers
    }
}

/// The part of a minion's answer that applies to `id`: null if the answer is about another id.
fn answer_for(id: &str, minion: &str, question: &Question, value: &Value) -> Value {
    let subject = match question {
        Question::Matches(_) => minion,
        Question::HasCachedReturn(_) => value["resource_id"].as_str().unwrap_or(minion),
        _ => id,
    };
    if subject == id { value.clone() } else { Value::Null }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Jid;

    fn route(ids: &[&str], managers: Value) -> Route {
        let ids: Vec<_> = ids.iter().map(|id| id.to_string()).collect();
        Route::new(&ids, &serde_json::from_value(managers).unwrap())
    }

    fn answers(route: &mut Route, minion: &str, question: &Question, value: &Value) -> Value {
        route.hand_out(minion, question, value).into_iter().collect()
    }

    #[test]
    fn a_match_and_a_cached_return_count_only_for_whom_they_are_about() {
        let jid = Jid::generate();
        let cached = json!({"return": 1, "resource_id": "r1"});
        for (question, value, expected) in [
            (Question::IsRunning(jid.clone()), json!({}), json!({"web1": {}, "r1": {}, "r2": {}})),
            (
                Question::HasCachedReturn(jid),
                cached.clone(),
                json!({"web1": null, "r1": cached, "r2": null}),
            ),
            (
                Question::Matches(Vec::new()),
                json!(false),
                json!({"web1": false, "r1": null, "r2": null}),
            ),
        ] {
            let mut route = route(&["web1", "r1", "r2"], json!({"r1": ["web1"], "r2": ["web1"]}));
            assert_eq!(route.recipients(), ["web1"]);
            assert_eq!(answers(&mut route, "web1", &question, &value), expected);
        }
    }

    #[test]
    fn a_resource_is_idle_only_when_no_manager_has_a_process() {
        let question = Question::IsRunning(Jid::generate());
        for (first, second, after_first, after_second) in [
            (json!({}), json!({"pid": 7}), json!({}), json!({"r1": {"pid": 7}})),
            (json!([7]), json!(null), json!({"r1": [7]}), json!({})),
            (json!({}), json!({}), json!({}), json!({"r1": {}})),
        ] {
            let mut route = route(&["r1"], json!({"r1": ["a", "b"]}));
            assert_eq!(answers(&mut route, "a", &question, &first), after_first);
            assert_eq!(answers(&mut route, "b", &question, &second), after_second);
        }
    }
}
