//! Who started a run, and with what. Status outlives the job, so it keeps what it needs to decide
//! who may see the run.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clip;
use crate::model::{CallSpec, Identity, JobKind, JobSpec, Owner, Source, secrets};

/// Larger arguments are masked as a whole, since many rows repeat them.
const MOST_BYTES: usize = 2048;
const NAME_BYTES: usize = 200;

/// It has no target or jid, so that most runs of a fleet have the same text and are judged once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunCall {
    #[serde(rename = "fun")]
    function: Value,
    /// With its secrets masked, as in the history.
    #[serde(rename = "arg")]
    arguments: Value,
    pub source: Source,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The back end, the name and the API key.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<(String, String, Option<String>)>,
}

impl RunCall {
    pub fn new(spec: &JobSpec, owner: Option<Owner>, source: Source) -> Self {
        let fits = |value: &Value| crate::json::text_bytes(value) <= MOST_BYTES;
        let mut call = Self {
            function: spec.call.function.clone(),
            arguments: spec.call.arguments.clone(),
            source,
            user: clip(&spec.user, NAME_BYTES),
            schedule: spec.schedule().map(|name| clip(name, NAME_BYTES)),
            owner: owner.map(|it| (it.identity.eauth, it.identity.name, it.api_key)),
        };
        if !fits(&call.arguments) {
            call = call.without_arguments();
        }
        if !fits(&call.arguments) || !fits(&call.function) {
            (call.function, call.arguments) = Default::default();
        }
        call
    }

    pub fn without_arguments(self) -> Self {
        Self { arguments: secrets::masked_whole(&self.function, &self.arguments), ..self }
    }

    pub fn with_arguments(self, arguments: Value) -> Self {
        Self { arguments, ..self }
    }

    pub fn owner(&self) -> Option<Owner> {
        let (eauth, name, api_key) = self.owner.clone()?;
        Some(Owner { identity: Identity { eauth, name }, api_key })
    }

    /// The job, without its target.
    pub fn spec(&self) -> JobSpec {
        let mut call = CallSpec::new(self.function.clone(), self.arguments.clone());
        call.schedule = self.schedule.clone();
        JobSpec { kind: JobKind::Minion, call, user: self.user.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// A text that cannot be read gives a call that only those see who see every job.
    pub fn from_json(text: &str) -> Self {
        // `Value`'s own parser gives some keys a special meaning, and arguments can have any key.
        let Ok(Value::Object(mut fields)) = crate::json::parse(text) else {
            return Self::default();
        };
        let mut take = |name| fields.shift_remove(name).unwrap_or_default();
        let (function, arguments) = (take("fun"), take("arg"));
        Self { function, arguments, ..serde_json::from_value(fields.into()).unwrap_or_default() }
    }
}
