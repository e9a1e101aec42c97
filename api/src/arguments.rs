//! Reading a function's arguments as the `salt` command does.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Map;

/// Either `line` or `words`, of at most 1 MiB and 10,000 words.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"line": "app test=True pillar='{version: \"1.10\"}'"}))]
pub struct ArgumentsRequest {
    /// Split into words as a POSIX shell would. What a shell would expand or act on, such as `$HOME`
    /// or `|`, must be quoted.
    pub line: Option<String>,
    /// Words that a shell has already split.
    pub words: Option<Vec<String>>,
    /// Keywords whose values stay text, as with `salt --no-parse`.
    #[serde(default)]
    pub no_parse: Vec<String>,
}

/// Ready for a job, a rollout or a preview.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ParsedArguments {
    pub args: Vec<Value>,
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
}
