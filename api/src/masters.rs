//! The masters whose gateways share a database.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

const ALL: &str = "all";

/// The value of `masters` in a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenChoice", into = "WrittenChoice")]
pub enum MasterChoice {
    All,
    Named(Vec<String>),
}

/// `all`, one master's name, or a list of names.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "`all`, a master's name, or a list of names")]
enum WrittenChoice {
    One(String),
    Several(Vec<String>),
}

impl MasterChoice {
    /// From a parameter that may be repeated, or hold names joined by commas. `None` if it is absent.
    pub fn from_query(values: Vec<String>) -> Option<Self> {
        (!values.is_empty()).then(|| WrittenChoice::Several(values).into())
    }
}

impl From<WrittenChoice> for MasterChoice {
    fn from(written: WrittenChoice) -> Self {
        let values = match written {
            WrittenChoice::One(value) => vec![value],
            WrittenChoice::Several(values) => values,
        };
        let names = values.iter().flat_map(|value| value.split(',')).map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).map(String::from).collect();
        if names == [ALL] { Self::All } else { Self::Named(names) }
    }
}

impl From<MasterChoice> for WrittenChoice {
    fn from(choice: MasterChoice) -> Self {
        match choice {
            MasterChoice::All => Self::One(ALL.into()),
            MasterChoice::Named(names) => Self::Several(names),
        }
    }
}

impl PartialSchema for MasterChoice {
    fn schema() -> RefOr<Schema> {
        WrittenChoice::schema()
    }
}

impl ToSchema for MasterChoice {}

/// A running gateway.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gateway {
    /// New at each start.
    pub id: String,
    #[schema(example = "salt1")]
    pub host: String,
    /// Of saltgate.
    pub version: String,
    /// Whether it is connected to its master.
    pub connected: bool,
    #[schema(value_type = String, format = DateTime)]
    pub last_heard: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Master {
    #[schema(example = "east")]
    pub name: String,
    /// Whether it is the master of the gateway that answers.
    pub own: bool,
    /// Of Salt. Null if its gateways have not found Salt's Python.
    #[schema(required, example = "3007.16")]
    pub release: Option<String>,
    /// Whether a running gateway is connected to it.
    pub reachable: bool,
    /// How many minion keys it has accepted. Null unless you may call `key.list_all` there.
    #[schema(required)]
    pub minions: Option<u64>,
    /// When one of its gateways last reported. They do so every 5 seconds.
    #[schema(value_type = String, format = DateTime)]
    pub last_heard: Timestamp,
    /// When its minions were last reported. That begins once there are several masters.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub inventory_at: Option<Timestamp>,
    pub gateways: Vec<Gateway>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MasterList {
    pub items: Vec<Master>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ListPartState {
    Current,
    /// No gateway has reported the master's minions for 15 seconds.
    Old,
    /// Some or all of its minions are left out. `warnings` says why.
    Missing,
}

/// One master's part of a list that was asked for with `masters`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListPart {
    #[schema(example = "east")]
    pub name: String,
    pub state: ListPartState,
    /// When its minions were last reported.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub as_of: Option<Timestamp>,
}
