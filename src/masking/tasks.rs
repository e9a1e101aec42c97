//! The secret inputs of tasks, which unlike other secrets are shown to nobody.

use serde_json::{Value, json};

use super::{ArgumentPlace, functions, secret_arguments};
use crate::config::{MaskSettings, Task};
use crate::model::secrets::MASK;
use crate::model::{Arguments, Map};

const ARGUMENT_FIELDS: [&str; 2] = ["arg", "fun_args"];

/// The data of an event without secret inputs. `None` if it holds none, as nearly all do.
pub(crate) fn without_task_secrets(settings: &MaskSettings, data: &Value) -> Option<Value> {
    let mut shown = None;
    let mut mask_job = |pointer: String, job: &Value| {
        for field in ARGUMENT_FIELDS {
            if let Some(masked) = settings.task_secrets.masked(&job["fun"], &job[field])
                && let Some(job) = shown.get_or_insert_with(|| data.clone()).pointer_mut(&pointer)
            {
                job[field] = masked;
            }
        }
    };
    mask_job(String::new(), data);
    // The gateway's own probes, for one, return the job that they ask after.
    if data["fun"].as_str().is_some_and(functions::lists_jobs) {
        match &data["return"] {
            Value::Array(jobs) => (jobs.iter().enumerate())
                .for_each(|(index, job)| mask_job(format!("/return/{index}"), job)),
            job => mask_job("/return".into(), job),
        }
    }
    shown
}

/// A run's inputs as they may be kept. Besides those that are declared secret, this masks those
/// that the usual rules find by their name or by their place in a call. Inline pillar does not count
/// as such a place, or the audit trail would not tell which version was deployed.
pub(crate) fn masked_inputs(settings: &MaskSettings, task: &Task, values: &Map) -> Map {
    let as_keywords = Arguments { positional: Vec::new(), keywords: values.clone() };
    let mut kept = masked(settings, "task.run", as_keywords).keywords;
    for template in task.templates() {
        let mut arguments = template.fill(values);
        let pillar = arguments.keywords.shift_remove("pillar").unwrap_or_default();
        let keywords = pillar.as_object().cloned().unwrap_or_default();
        let pillar = masked(settings, "task.run", Arguments { positional: Vec::new(), keywords });
        let mut call = masked(settings, &template.function, arguments);
        call.keywords.insert("pillar".into(), pillar.keywords.into());
        let call = json!({"args": call.positional, "kwargs": call.keywords});
        for (name, pointer) in template.slots() {
            let is_declared = task.input(name).is_some_and(|input| input.is_secret);
            if is_declared || call.pointer(pointer) != values.get(name) {
                kept.insert(name.into(), MASK.into());
            }
        }
    }
    kept
}

fn masked(settings: &MaskSettings, function: &str, mut arguments: Arguments) -> Arguments {
    for secret in secret_arguments(settings, function, &arguments.positional, &arguments.keywords) {
        match secret.place {
            ArgumentPlace::Positional(index) => arguments.positional[index] = secret.masked,
            ArgumentPlace::Keyword(name) => arguments.keywords[&name] = secret.masked,
        }
    }
    arguments
}
