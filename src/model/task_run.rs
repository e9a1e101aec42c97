//! What a call carries when a task has made it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secrets::MASK;
use super::status::short_digest;
use super::{Arguments, KEYWORD_MARK, Map};

/// A claim that a call is a task's. It grants nothing: `policy` checks it against the definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskRun {
    pub name: String,
    /// Of the definition that the call was made from.
    pub digest: String,
    /// With defaults filled in, and with a mask for each secret. `None` once they are deleted.
    pub inputs: Option<Map>,
    pub part: TaskPart,
    pub is_dry_run: bool,
    /// Where this call holds secret inputs, if it does.
    pub secrets: Option<SecretArguments>,
}

/// Which of a task's calls it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskPart {
    Job,
    /// The health check of its rollout.
    Check,
}

/// Where a task puts secret inputs, and enough of its call to know that call in an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SecretArguments {
    /// As events spell it, such as `runner.state.orchestrate`.
    pub function: String,
    pub positional_count: usize,
    /// The [`fingerprint`] of the first argument, if that is fixed text such as an SLS name.
    pub first: Option<u32>,
    /// JSON pointers that begin with `/args` or `/kwargs`.
    pub pointers: Vec<String>,
}

/// Too short to confirm a guess at a password in the text.
pub(crate) fn fingerprint(text: &str) -> u32 {
    short_digest(&[text]) as u32
}

impl TaskRun {
    pub fn without_inputs(self) -> Self {
        Self { inputs: None, ..self }
    }

    /// Masks the secret inputs in the call's `arg` or `fun_args`.
    pub fn mask_secrets(&self, arg: &mut Value) {
        if let Some((secrets, list)) = self.secrets.as_ref().zip(arg.as_array_mut()) {
            secrets.mask(list);
        }
    }

    /// [`Self::mask_secrets`] for arguments whose keywords are apart.
    pub fn masked(&self, arguments: Arguments) -> Arguments {
        let Some(secrets) = &self.secrets else { return arguments };
        let mut list = arguments.positional;
        list.push(arguments.keywords.into());
        secrets.mask(&mut list);
        Arguments::from_fun_args(&list)
    }
}

impl SecretArguments {
    /// Whether `fun` and its `arg` or `fun_args` could be the task's call.
    pub fn fit(&self, function: &str, list: &[Value]) -> bool {
        let Some((positional, rest)) = list.split_at_checked(self.positional_count) else {
            return false;
        };
        self.function == function
            && matches!(rest, [] | [Value::Object(_)])
            && positional.iter().all(|argument| argument.get(KEYWORD_MARK).is_none())
            && self.first.is_none_or(|first| {
                positional.first().and_then(Value::as_str).map(fingerprint) == Some(first)
            })
    }

    /// `list` has the positional arguments, and then any keywords in one map.
    pub fn mask(&self, list: &mut [Value]) {
        for pointer in &self.pointers {
            if let Some(value) = self.value_at(list, pointer) {
                *value = MASK.into();
            }
        }
    }

    fn value_at<'a>(&self, list: &'a mut [Value], pointer: &str) -> Option<&'a mut Value> {
        if let Some(inner) = pointer.strip_prefix("/kwargs") {
            return list.get_mut(self.positional_count)?.pointer_mut(inner);
        }
        let rest = pointer.strip_prefix("/args/")?;
        let (index, inner) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        list.get_mut(index.parse::<usize>().ok()?)?.pointer_mut(inner)
    }
}
