//! One event, written as JSON once for all subscribers.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json;
use crate::model::{Identity, Map, Owner};
use crate::policy::Topic;
use crate::python;
use crate::salt::Tag;
use crate::store::{self, EventRow};

/// The prefix of the gateway's own tags. Bus events with it are dropped, since minions can fire any
/// tag.
pub(crate) const OWN_TAGS: &str = "saltgate/";
pub(crate) const GAP_TAG: &str = "saltgate/gap";

pub(crate) struct Event {
    pub tag: Tag,
    /// `{"tag": …, "data": …}`.
    pub json: String,
    /// Its number in the journal. A stand-in has the number of the last event that it replaces.
    pub(super) number: i64,
    /// Whether it is a stand-in: made for one subscriber, in place of events that are gone.
    pub(super) stands_in: bool,
    /// Set for progress, which has the number of the last event before it.
    pub(super) progress_serial: Option<u64>,
    pub(super) topic: Topic,
    /// When it came from the bus or the journal. Who sees it is decided by data from after this.
    pub(super) arrived: Instant,
    /// The job whose arguments or results it holds, even where its topic does not tell.
    pub(super) source_jid: Option<String>,
    /// What the journal gets, if that is not `json`.
    pub(super) stored_json: Option<String>,
    /// For an event from the journal, the fields whose secrets it lacks.
    pub(super) withheld: Vec<String>,
    /// For an event from the journal whose return is in the history, that return's digest.
    pub(super) return_digest: Option<i64>,
    /// When the gateway read it from the bus, or made it, in Unix seconds.
    pub(super) at: f64,
    /// Cached outlines of an event about one minion: `[0]` for users who see some minions, `[1]`
    /// for users who see all.
    pub(super) outlines: [OnceLock<Arc<Event>>; 2],
}

#[derive(Serialize)]
struct Envelope<'a, Data> {
    tag: &'a str,
    data: Data,
    /// Only in the journal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    withheld: Vec<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    return_digest: Option<i64>,
}

impl Event {
    pub(super) fn new(tag: Tag, data: &Value) -> Self {
        Self {
            json: envelope(&tag, data),
            number: 0,
            at: store::now(),
            stands_in: false,
            progress_serial: None,
            arrived: Instant::now(),
            topic: Topic::of(&tag, data),
            tag,
            source_jid: None,
            stored_json: None,
            withheld: Vec::new(),
            return_digest: None,
            outlines: Default::default(),
        }
    }

    pub(super) fn gap(reason: &str) -> Self {
        Self::new(Tag::parse(GAP_TAG), &json!({"reason": reason}))
    }

    /// Turns the event into a stand-in, after which the subscriber continues at number `next`.
    pub(super) fn into_stand_in(self, next: i64) -> Self {
        Self { number: next - 1, stands_in: true, ..self }
    }

    pub(super) fn with_data(&self, data: &Value) -> Self {
        Self {
            tag: self.tag.clone(),
            json: envelope(&self.tag, data),
            topic: self.topic.clone(),
            source_jid: self.source_jid.clone(),
            stored_json: None,
            withheld: Vec::new(),
            return_digest: None,
            outlines: Default::default(),
            ..*self
        }
    }

    /// The event with this compact JSON as the `return` in `data`. That is not parsed, since it is
    /// large and every subscriber who catches up needs it.
    pub(super) fn with_return_json(&self, data: &Value, return_json: &str) -> Self {
        let fields = data.as_object().into_iter().flatten().map(|(name, value)| {
            let value =
                if name == "return" { python::respaced(return_json) } else { python::json(value) };
            format!("{}: {value}", python::json(name))
        });
        let fields = fields.collect::<Vec<_>>().join(", ");
        let json =
            format!(r#"{{"tag": {}, "data": {{{fields}}}}}"#, python::json(&self.tag.as_str()));
        Self { json, withheld: self.withheld.clone(), ..self.with_data(&Value::Null) }
    }

    /// Like [`Self::with_data`], but also rebuilds the topic, which holds the call's arguments.
    pub(super) fn replaced_by(&self, data: &Value) -> Self {
        let mut event = Self { topic: Topic::of(&self.tag, data), ..self.with_data(data) };
        event.set_owner(self.owner());
        event
    }

    /// Sets the journal's copy of the event to `data`, with the fields in `replaced` substituted.
    /// With a digest, it also leaves the return to the history.
    pub(super) fn store_as(&mut self, data: &Value, replaced: &Map, return_digest: Option<i64>) {
        let fields = data.as_object().into_iter().flatten();
        let mut data: IndexMap<_, _> = fields
            .map(|(name, value)| (name.as_str(), replaced.get(name).unwrap_or(value)))
            .collect();
        if return_digest.is_some() {
            data.insert("return", &Value::Null);
        }
        let earlier = self.withheld.iter().filter(|name| !replaced.contains_key(*name));
        let withheld = earlier.chain(replaced.keys()).collect();
        let stored = Envelope { tag: &self.tag, data, withheld, return_digest };
        self.stored_json = Some(python::json(&stored));
    }

    pub(super) fn bytes(&self) -> usize {
        self.json.len() + self.stored_json.as_ref().map_or(0, String::len)
    }

    fn owner(&self) -> Option<Owner> {
        if let Topic::Job { owner, .. } = &self.topic { owner.clone() } else { None }
    }

    pub(super) fn is_gap(&self) -> bool {
        self.tag.as_str() == GAP_TAG
    }

    /// `None` for a stand-in, which is made long after the events that it replaces.
    pub fn time(&self) -> Option<Timestamp> {
        (!self.stands_in).then(|| store::timestamp(self.at))
    }

    pub fn data(&self) -> Value {
        data_of(&self.json)
    }

    /// The job or rollout that it belongs to.
    pub(super) fn jid(&self) -> Option<&str> {
        if let Topic::Job { jid, .. } = &self.topic { Some(jid) } else { None }
    }

    /// Set if it is about one minion's part in a job.
    pub(super) fn minion(&self) -> Option<&str> {
        if let Topic::Job { minion, .. } = &self.topic { minion.as_deref() } else { None }
    }

    pub(super) fn set_owner(&mut self, started_by: Option<Owner>) {
        if let Topic::Job { owner, .. } = &mut self.topic {
            *owner = started_by;
        }
    }

    pub(super) fn to_row(&self) -> EventRow {
        let jid = self.source_jid.as_deref().or(self.jid());
        let (owner_eauth, owner_name) =
            self.owner().map(|owner| (owner.identity.eauth, owner.identity.name)).unzip();
        EventRow {
            number: self.number,
            at: self.at,
            tag: self.tag.to_string(),
            jid: jid.or(self.is_gap().then_some("")).map(String::from),
            owner_eauth,
            owner_name,
            json: self.stored_json.as_ref().unwrap_or(&self.json).clone(),
        }
    }

    pub(super) fn from_row(row: EventRow) -> Self {
        let stored = json::parse(&row.json).unwrap_or_default();
        let withheld = Vec::deserialize(&stored["withheld"]).unwrap_or_default();
        let return_digest = stored["return_digest"].as_i64();
        let is_whole = withheld.is_empty() && return_digest.is_none();
        let tag = Tag::parse(row.tag);
        let topic = Topic::of(&tag, &stored["data"]);
        let mut event = Self {
            json: if is_whole { row.json } else { envelope(&tag, &stored["data"]) },
            tag,
            source_jid: row.jid.filter(|jid| !jid.is_empty()),
            stored_json: None,
            withheld,
            return_digest,
            number: row.number,
            at: row.at,
            stands_in: false,
            progress_serial: None,
            arrived: Instant::now(),
            topic,
            outlines: Default::default(),
        };
        let identity =
            row.owner_eauth.zip(row.owner_name).map(|(eauth, name)| Identity { eauth, name });
        event.set_owner(identity.map(|identity| Owner { identity, api_key: None }));
        event
    }
}

fn envelope(tag: &str, data: &Value) -> String {
    python::json(&Envelope { tag, data, withheld: Vec::new(), return_digest: None })
}

fn data_of(json: &str) -> Value {
    json::parse(json)
        .ok()
        .and_then(|mut envelope| envelope.get_mut("data").map(Value::take))
        .unwrap_or_default()
}
