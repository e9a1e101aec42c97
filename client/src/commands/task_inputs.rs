//! Turns `NAME=VALUE` into a task's inputs. The input's type decides, so `1.10` stays text.

use clap::Args;
use saltgate_api::Map;
use saltgate_api::tasks::{InputType, Task, TaskInput};
use serde_json::Value;

use crate::exit::{Error, Result};
use crate::prompt;

#[derive(Args)]
pub struct InputFiles {
    /// Read a task's input from a file, or from standard input for -. Use it for secrets, since other
    /// users can see a command line
    #[arg(long = "input-file", value_name = "NAME=FILE")]
    input_files: Vec<String>,
}

impl InputFiles {
    pub fn is_empty(&self) -> bool {
        self.input_files.is_empty()
    }
}

pub fn read(task: &Task, words: &[String], files: &InputFiles) -> Result<Map> {
    let mut inputs = Map::new();
    let all =
        words.iter().map(|it| (it, false)).chain(files.input_files.iter().map(|it| (it, true)));
    for (word, is_file) in all {
        // The word is not quoted, since it may be a secret.
        let misnamed = || {
            let names = Vec::from_iter(task.inputs.iter().map(|it| it.name.as_str())).join(", ");
            Error::usage(format!("give each input as NAME=VALUE; this task has: {names}"))
        };
        let (name, text) = word.split_once('=').ok_or_else(misnamed)?;
        let text = if is_file { prompt::read_value(text)? } else { text.into() };
        let value = match task.inputs.iter().find(|input| input.name == name) {
            Some(input) => typed(input, &text),
            // The gateway's error would repeat the name, which may be a secret that holds a `=`.
            None if task.inputs.iter().any(|input| input.secret) => return Err(misnamed()),
            None => text.into(),
        };
        if inputs.insert(name.into(), value).is_some() {
            return Err(Error::usage(format!("the input `{name}` is given twice")));
        }
    }
    Ok(inputs)
}

/// Text that does not fit the type is passed on, for the gateway to refuse by name.
pub fn typed(input: &TaskInput, text: &str) -> Value {
    match input.r#type {
        InputType::List if text.is_empty() => Value::Array(Vec::new()),
        InputType::List if text.starts_with('[') => {
            serde_json::from_str(text).unwrap_or(text.into())
        }
        InputType::List => text.split(',').map(|item| scalar(input.item_type, item)).collect(),
        kind => scalar(Some(kind), text),
    }
}

fn scalar(kind: Option<InputType>, text: &str) -> Value {
    match (kind, text.to_lowercase().as_str()) {
        (Some(InputType::Boolean), "true" | "yes") => true.into(),
        (Some(InputType::Boolean), "false" | "no") => false.into(),
        (Some(InputType::Integer), _) => text.parse::<i64>().map_or(text.into(), Value::from),
        _ => text.into(),
    }
}
