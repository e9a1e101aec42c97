//! Which minions a call is for.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An expression, or for the type `list`, also a list of ids.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected text, or a list of texts")]
pub enum Target {
    Expression(String),
    Ids(Vec<String>),
}

/// How `target` is read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TargetType {
    #[default]
    Glob,
    List,
    Pcre,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Ipcidr,
    Nodegroup,
    Compound,
}
