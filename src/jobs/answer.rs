//! A minion's return while a live job holds it: compressed, with the facts that are asked often.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::compression::{self, SHORTEST_COMPRESSED};
use crate::json;
use crate::large::{self, json_of};
use crate::model::runs_states;
use crate::model::status::{Returns, RunReport, StateDigest};
use crate::model::{JobSpec, StateCounts, StateRun};
use crate::salt::returns;

/// Past this, large returns that nobody waits for are left in Salt's job cache, and read from there
/// once the history has caught up.
const MAX_UNSAVED_BYTES: usize = 64 << 20;

/// The bytes of all answers that are in memory and not yet in the history.
static UNSAVED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn is_history_behind() -> bool {
    UNSAVED_BYTES.load(Ordering::Relaxed) > MAX_UNSAVED_BYTES
}

#[derive(Debug)]
enum Json {
    Plain(Box<str>),
    Compressed { frame: Vec<u8>, bytes: usize },
}

impl Json {
    fn new(text: &str) -> Self {
        match text.len() {
            ..SHORTEST_COMPRESSED => Self::Plain(text.into()),
            bytes => Self::Compressed {
                frame: large::work_on(bytes, || compression::compress(text)),
                bytes,
            },
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Plain(text) => text.to_string(),
            Self::Compressed { frame, bytes } => {
                large::work_on(*bytes, || compression::decompress(frame, &[]))
                    .expect("the frame was made in this process")
            }
        }
    }

    fn parse(&self) -> Value {
        let text = self.text();
        large::work_on(text.len(), || json::parse(&text)).unwrap_or_default()
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Plain(text) => text.len(),
            Self::Compressed { frame, .. } => frame.len(),
        }
    }
}

/// What is known of a return without reading it again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub has_failed: bool,
    /// For a list of functions, the first that is not zero; 1 if one of them raised.
    pub retcode: Option<i64>,
    /// Whether it came with a `retcode` or `success`.
    pub has_verdict: bool,
    /// Whether Salt cut the value down.
    pub is_trimmed: bool,
    pub states: Option<StateCounts>,
    /// The size and digest of the value's JSON.
    pub value_bytes: usize,
    pub digest: i64,
}

/// The return as Salt has it: `return`, `retcode`, and whatever else its event or file holds.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(super) facts: Facts,
    /// With null in place of the value. Both are `None` once they have been left to the history.
    fields: Option<Json>,
    value: Option<Json>,
    /// What status needs of a state run, so that the value is not parsed again.
    state_digest: Option<Box<StateDigest>>,
    /// Its part of `UNSAVED_BYTES`.
    unsaved_bytes: AtomicUsize,
}

/// A list of functions has a value for each, by name or under `multifunc_ordered` in order.
fn per_function(field: &Value) -> Vec<&Value> {
    match field {
        Value::Object(by_function) => by_function.values().collect(),
        Value::Array(in_order) => in_order.iter().collect(),
        single => vec![single],
    }
}

impl Facts {
    fn of(fields: &Value, value: &Value, value_json: &str, run: Option<&StateRun>) -> Self {
        // A function of a list that raises has no retcode.
        let has_raised = per_function(&fields["success"]).into_iter().any(|it| it == false);
        let retcode = match &fields["retcode"] {
            each @ (Value::Object(_) | Value::Array(_)) => {
                let mut codes = per_function(each).into_iter().filter_map(Value::as_i64);
                Some(codes.find(|code| *code != 0).unwrap_or(has_raised.into()))
            }
            single => single.as_i64(),
        };
        let has_verdict = returns::has_verdict(fields);
        let states = run.map(StateRun::counts);
        Self {
            has_failed: has_raised
                || retcode.is_some_and(|code| code != 0)
                || (!has_verdict && states.is_some_and(|counts| counts.failed > 0)),
            retcode,
            has_verdict,
            is_trimmed: returns::is_trimmed(value),
            states,
            value_bytes: value_json.len(),
            digest: compression::digest(value_json),
        }
    }
}

impl Answer {
    pub(super) fn new(mut fields: Value) -> Self {
        let value = fields.get_mut("return").map(Value::take);
        let value_json = value.as_ref().map(json_of);
        let run = value.as_ref().and_then(StateRun::parse);
        // A return from the job cache does not name its function.
        let for_status = run.as_ref().filter(|_| fields["fun"].as_str().is_none_or(runs_states));
        let state_digest = for_status.map(|run| Box::new(StateDigest::of(run)));
        let facts = Facts::of(
            &fields,
            value.as_ref().unwrap_or_default(),
            value_json.as_deref().unwrap_or_default(),
            run.as_ref(),
        );
        let fields = Json::new(&json_of(&fields));
        let value = value_json.as_deref().map(Json::new);
        let mut answer =
            Self { facts, fields: Some(fields), value, state_digest, unsaved_bytes: 0.into() };
        answer.unsaved_bytes = answer.held_bytes().into();
        UNSAVED_BYTES.fetch_add(answer.held_bytes(), Ordering::Relaxed);
        answer
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.fields.iter().chain(&self.value).map(Json::held_bytes).sum::<usize>()
            + self.state_digest.as_ref().map_or(0, |digest| digest.weight())
    }

    /// Only the facts, for a job that leaves the rest to the history.
    pub(super) fn released(&self) -> Self {
        Self {
            facts: self.facts,
            fields: None,
            value: None,
            state_digest: None,
            unsaved_bytes: 0.into(),
        }
    }

    pub(super) fn is_released(&self) -> bool {
        self.fields.is_none()
    }

    pub(super) fn is_large(&self) -> bool {
        [&self.fields, &self.value].iter().any(|it| matches!(it, Some(Json::Compressed { .. })))
    }

    pub(super) fn mark_saved(&self) {
        UNSAVED_BYTES.fetch_sub(self.unsaved_bytes.swap(0, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// The whole return. Each call decompresses and parses it.
    pub fn to_value(&self) -> Value {
        let mut whole = self.fields();
        if let Some((place, value)) = whole.get_mut("return").zip(self.value()) {
            *place = value;
        }
        whole
    }

    /// The return with null in place of its value.
    pub(super) fn fields(&self) -> Value {
        self.fields.as_ref().map(Json::parse).unwrap_or_default()
    }

    pub(super) fn has_value(&self) -> bool {
        self.value.is_some()
    }

    pub(super) fn value(&self) -> Option<Value> {
        self.value.as_ref().map(Json::parse)
    }

    /// What it means for the minion's status. Only errors and lists of functions are parsed again.
    pub(super) fn run_reports(&self, spec: &JobSpec) -> Vec<RunReport> {
        match &self.state_digest {
            Some(digest) => RunReport::all_of(spec, &Returns::Digest(digest)),
            None => {
                self.value().map_or(Vec::new(), |it| RunReport::all_of(spec, &Returns::Value(&it)))
            }
        }
    }

    pub(super) fn value_json(&self) -> Option<String> {
        self.value.as_ref().map(Json::text)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.mark_saved();
    }
}
