//! A job's function, arguments and target, and the versioned form in which they are stored.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Map, MinionCall, Nodegroups, Target, TargetType, TaskRun, Work, seconds, secrets};
use crate::json;

/// The version of the stored form. A stored call without one is version 1.
const VERSION: u64 = 1;

/// The fields that are a `Value` hold what Salt reported, which for a job that others started may
/// have any shape. They are null where it reported nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CallSpec {
    /// A name, or a list of names. That of a runner or wheel function begins with its family.
    pub function: Value,
    /// A list, or for a list of functions one list for each. Text, if Salt trimmed the event.
    pub arguments: Value,
    /// An expression, or a list of ids or words.
    pub target: Value,
    pub target_type: Option<String>,
    pub delimiter: Option<String>,
    /// The name of the minion's schedule that started it.
    pub schedule: Option<String>,
    /// Kept only for a call that is sent later. A job's is stored beside the job.
    pub task: Option<Box<TaskRun>>,
    send_options: SendOptions,
}

/// The rest of a [`MinionCall`]. It is kept only for a call that is sent later.
#[derive(Clone, Debug, Default, PartialEq)]
struct SendOptions {
    returners: String,
    options: Map,
    timeout: Option<Duration>,
    gather_timeout: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallSpecError {
    #[error("a stored call has version {0}, and this release reads version {VERSION}")]
    UnknownVersion(u64),
    #[error("a stored call is damaged")]
    Damaged,
}

#[derive(Deserialize)]
struct Header {
    version: Option<u64>,
}

fn take(fields: &mut Value, name: &str) -> Value {
    fields.get_mut(name).map(Value::take).unwrap_or_default()
}

impl CallSpec {
    /// A call without a target, as that of a runner or wheel function is.
    pub fn new(function: Value, arguments: Value) -> Self {
        Self { function, arguments, ..Self::default() }
    }

    /// What the history keeps of a call: its returners and options may hold credentials.
    pub fn for_history(call: &MinionCall) -> Self {
        let (function, arguments) = call.work.to_wire();
        Self {
            target: call.target.expression().clone(),
            target_type: Some(call.target.kind().name().into()),
            delimiter: call.target.delimiter().map(String::from),
            ..Self::new(function, arguments)
        }
    }

    /// All of a call but its jid, since each sending gets its own.
    pub fn for_sending_later(call: &MinionCall) -> Self {
        // Without `..`, so that a new field does not compile until it is stored.
        let MinionCall {
            target: _,
            work: _,
            jid: _,
            returners,
            options,
            timeout,
            gather_timeout,
            task,
        } = call;
        let send_options = SendOptions {
            returners: returners.clone(),
            options: options.clone(),
            timeout: *timeout,
            gather_timeout: *gather_timeout,
        };
        Self { send_options, task: task.clone(), ..Self::for_history(call) }
    }

    /// `None` if it lacks a function or a valid target.
    pub fn to_minion_call(&self, groups: &Nodegroups) -> Option<MinionCall> {
        let SendOptions { returners, options, timeout, gather_timeout } = self.send_options.clone();
        Some(MinionCall {
            target: self.parse_target(groups)?,
            work: Work::from_wire(&self.function, &self.arguments)?,
            jid: None,
            returners,
            options,
            timeout,
            gather_timeout,
            task: self.task.clone(),
        })
    }

    pub fn parse_target(&self, groups: &Nodegroups) -> Option<Target> {
        let kind = TargetType::parse(self.target_type.as_deref()?).ok()?;
        Target::as_published(kind, &self.target, self.delimiter.as_deref(), groups).ok()
    }

    pub fn with_target_of(self, other: Self) -> Self {
        let Self { target, target_type, delimiter, .. } = other;
        Self { target, target_type, delimiter, ..self }
    }

    /// With a mask in place of its arguments, and without its options.
    pub fn without_data(mut self) -> Self {
        self.arguments = secrets::masked_whole(&self.function, &self.arguments);
        self.task = self.task.map(|run| run.without_inputs().into());
        self.without_options()
    }

    /// For showing a call whose arguments have been restored.
    pub fn mask_secret_inputs(&mut self) {
        if let Some(task) = &self.task {
            task.mask_secrets(&mut self.arguments);
        }
    }

    /// Options such as `ret_kwargs` may hold a password.
    pub fn without_options(mut self) -> Self {
        self.send_options.options.clear();
        self
    }

    /// The stored form. Its keys are those of Salt's `new` event.
    pub fn to_json(&self) -> String {
        let mut fields = json!({
            "version": VERSION,
            "fun": self.function,
            "arg": self.arguments,
            "tgt": self.target,
            "tgt_type": self.target_type,
            "delimiter": self.delimiter,
        });
        if let Some(schedule) = &self.schedule {
            fields["schedule"] = schedule.as_str().into();
        }
        if let Some(task) = &self.task {
            fields["task"] = json!(task);
        }
        if self.send_options != SendOptions::default() {
            fields["send_options"] = self.send_options.to_value();
        }
        fields.to_string()
    }

    pub fn from_json(text: &str) -> Result<Self, CallSpecError> {
        let header: Option<Header> =
            serde_json::from_str(text).map_err(|_| CallSpecError::Damaged)?;
        match header.and_then(|header| header.version) {
            None | Some(VERSION) => {}
            Some(other) => return Err(CallSpecError::UnknownVersion(other)),
        }
        // The text is valid JSON, so this fails only on arguments that are nested too deeply. Any
        // minion can report such a job, and an error would fail every listing that includes it.
        let mut fields = json::parse(text).unwrap_or_default();
        let text_of = |value: &Value| value.as_str().map(String::from);
        Ok(Self {
            function: take(&mut fields, "fun"),
            arguments: take(&mut fields, "arg"),
            target: take(&mut fields, "tgt"),
            target_type: text_of(&fields["tgt_type"]),
            delimiter: text_of(&fields["delimiter"]),
            schedule: text_of(&fields["schedule"]),
            task: Deserialize::deserialize(&fields["task"]).map_err(|_| CallSpecError::Damaged)?,
            send_options: SendOptions::from_value(&fields["send_options"])
                .ok_or(CallSpecError::Damaged)?,
        })
    }
}

impl SendOptions {
    fn to_value(&self) -> Value {
        let Self { returners, options, timeout, gather_timeout } = self;
        json!({
            "returners": returners,
            "options": options,
            "timeout": timeout.map(|time| time.as_secs_f64()),
            "gather_timeout": gather_timeout.map(|time| time.as_secs_f64()),
        })
    }

    fn from_value(fields: &Value) -> Option<Self> {
        if fields.is_null() {
            return Some(Self::default());
        }
        let optional_time = |name: &str| match &fields[name] {
            Value::Null => Some(None),
            time => seconds(time).map(Some),
        };
        Some(Self {
            returners: fields["returners"].as_str()?.into(),
            options: fields["options"].as_object()?.clone(),
            timeout: optional_time("timeout")?,
            gather_timeout: optional_time("gather_timeout")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call_with_options() -> MinionCall {
        MinionCall {
            returners: "redis,syslog".into(),
            options: Map::from_iter([("ret_kwargs".to_owned(), json!({"password": "hunter2"}))]),
            timeout: Some(Duration::from_millis(1500)),
            gather_timeout: Some(Duration::from_secs(3)),
            ..MinionCall::new(Target::glob("web*"), Work::one("test.arg", vec![json!(1)]))
        }
    }

    #[test]
    fn a_call_that_is_sent_later_comes_back_whole() {
        let call = call_with_options();
        let stored = CallSpec::from_json(&CallSpec::for_sending_later(&call).to_json()).unwrap();
        let read = stored.to_minion_call(&Nodegroups::default()).unwrap();
        assert_eq!(read.target.expression(), "web*");
        assert_eq!(read.work.to_wire(), call.work.to_wire());
        assert_eq!((read.returners, read.options), (call.returners, call.options));
        assert_eq!((read.timeout, read.gather_timeout), (call.timeout, call.gather_timeout));
    }

    #[test]
    fn options_stay_out_of_the_history_and_are_deleted_with_the_arguments() {
        let call = call_with_options();
        for spec in
            [CallSpec::for_history(&call), CallSpec::for_sending_later(&call).without_data()]
        {
            assert!(!spec.to_json().contains("hunter2"));
        }
    }

    #[test]
    fn a_call_without_a_version_is_read_whatever_it_lacks() {
        let trimmed =
            r#"{"fun":"a.b","arg":"VALUE_TRIMMED","tgt":null,"tgt_type":7,"delimiter":null}"#;
        let expected = CallSpec::new(json!("a.b"), json!("VALUE_TRIMMED"));
        assert_eq!(CallSpec::from_json(trimmed).unwrap(), expected);
        let too_deep = format!(r#"{{"fun":"a.b","arg":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        for text in ["{}", "null", &too_deep] {
            assert_eq!(CallSpec::from_json(text).unwrap(), CallSpec::default());
        }
    }

    #[test]
    fn an_unknown_version_or_a_damaged_text_is_an_error() {
        let newer = CallSpec::from_json(r#"{"version":2,"fun":"a.b"}"#);
        assert!(matches!(newer, Err(CallSpecError::UnknownVersion(2))));
        for text in [r#"{"version":"1"}"#, r#"{"fun":"#, r#"{"send_options":{"returners":1}}"#] {
            assert!(matches!(CallSpec::from_json(text), Err(CallSpecError::Damaged)), "{text}");
        }
    }
}
